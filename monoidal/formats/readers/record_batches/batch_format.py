"""What `BatchReader` needs from a format."""

from collections.abc import Callable, Iterator, Sequence
from typing import IO, Protocol

import pyarrow as pa

from monoidal.formats.readers.splits import FileRange
from monoidal.formats.stored_fields import StoredFields
from monoidal.values.columns.arrow_trees import ArrowArray

#: Decodes consecutive rows. It may run in any thread.
type TableDecoder = Callable[[], pa.Table]


class BatchFormat(Protocol):
    """Each method gets a file at its start, and raises `ValueError` if the file is damaged."""

    #: For messages.
    name: str
    #: Whether files may have different columns.
    merges_schemas: bool

    def is_splittable(self, stream: IO[bytes]) -> bool: ...

    def read_fields(self, stream: IO[bytes], file_size: int) -> StoredFields: ...

    def iter_decoders(
        self, stream: IO[bytes], file_range: FileRange, indices: Sequence[int]
    ) -> Iterator[TableDecoder]:
        """Yield the decoders of tables that begin with the columns at the sorted `indices`."""

    def decode_default(self, default: bytes) -> ArrowArray:
        """Return an array of the one value that a `StoredField.default` stands for."""
        raise TypeError(f"{self.name} has no defaults")
