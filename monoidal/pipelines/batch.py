"""The element type of a table pipeline, and its coder."""

from typing import Any, NoReturn

import apache_beam as beam
import polars as pl

from monoidal._internal.errors import UnsuitableValueError
from monoidal.monoids.inputs.tables import FrameWrapper
from monoidal.values.columns.frame_ipc import deserialize_frame, serialize_frame

_NOT_A_ROW_MESSAGE = "a Batch has many rows; put ToRows() before this step, or use its .frame"

#: The `position`, `partition`, `tag` and `from_rows` of a batch.
type BatchMetadata = tuple[tuple[int, ...], int, int, bool]


class Batch(FrameWrapper):
    """Many rows as one Beam element.

    Indexing or iterating over a batch, as if it were one row, raises `MonoidalError`.

    Args:
        frame: The rows, as a Polars frame.
        position: A sort key that gives the order of batches in their input, or `()` if there is
            no such order.
    """

    __slots__ = ("frame", "from_rows", "partition", "position", "tag")

    def __init__(self, frame: pl.DataFrame, position: tuple[int, ...] = ()) -> None:
        self.frame = frame
        self.position = position
        # The other fields are set by `make_batch`, for the steps inside one transform.
        #: The shuffle partition or output shard that receives the batch.
        self.partition = 0
        #: Distinguishes the roles of batches in one PCollection. Each transform defines its own.
        #: Negative values are reserved for the batches that `Read` has filtered for a `Select`.
        self.tag = 0
        #: Whether the user's elements were rows. An operator's input has this flag on the empty
        #: batches that declare field orders, and its result on every batch to output as rows.
        self.from_rows = False

    @property
    def metadata(self) -> BatchMetadata:
        return self.position, self.partition, self.tag, self.from_rows

    def __len__(self) -> int:
        return self.frame.height

    def __repr__(self) -> str:
        # A coder that rejects a batch, such as that of `WriteToTFRecord`, reports only this.
        return f"<{self}, which ToRows() turns into rows>"

    def __str__(self) -> str:
        return _UnencodableText(f"Batch({len(self)} rows of {', '.join(self.frame.columns)})")

    def __reduce__(self) -> tuple[Any, ...]:
        return _deserialize_batch, (serialize_frame(self.frame), *self.metadata)

    def __getitem__(self, _: object) -> NoReturn:
        raise UnsuitableValueError(_NOT_A_ROW_MESSAGE)

    def __contains__(self, _: object) -> NoReturn:
        raise UnsuitableValueError(_NOT_A_ROW_MESSAGE)

    def __iter__(self) -> NoReturn:
        raise UnsuitableValueError(_NOT_A_ROW_MESSAGE)

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(f"no attribute {name!r}: {_NOT_A_ROW_MESSAGE}")


class _UnencodableText(str):
    """Prints normally, but fails in a sink such as `WriteToText`, which calls `encode`."""

    __slots__ = ()

    def encode(self, *_args: object, **_kwargs: object) -> NoReturn:
        raise UnsuitableValueError(_NOT_A_ROW_MESSAGE)


def make_batch(
    frame: pl.DataFrame,
    position: tuple[int, ...] = (),
    partition: int = 0,
    tag: int = 0,
    from_rows: bool = False,
) -> Batch:
    """Return a batch with the fields that the public constructor omits."""
    batch = Batch(frame, position)
    batch.partition = partition
    batch.tag = tag
    batch.from_rows = from_rows
    return batch


def _deserialize_batch(data: bytes, *metadata: Any) -> Batch:
    return make_batch(deserialize_frame(data), *metadata)


class BatchCoder(beam.coders.Coder):
    """Estimates sizes without encoding, since Beam samples them even between fused steps."""

    _tuple_coder = beam.coders.FastPrimitivesCoder()

    def encode(self, batch: Batch) -> bytes:
        encoded: bytes = self._tuple_coder.encode((serialize_frame(batch.frame), *batch.metadata))
        return encoded

    def decode(self, encoded: bytes) -> Batch:
        return _deserialize_batch(*self._tuple_coder.decode(encoded))

    def estimate_size(self, batch: Batch) -> int:
        return int(batch.frame.estimated_size())

    def to_type_hint(self) -> type:
        return Batch


beam.coders.registry.register_coder(Batch, BatchCoder)
