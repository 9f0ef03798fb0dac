"""What is known about a table before it is read, propagated downstream from its sources."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Protocol, runtime_checkable

import apache_beam as beam

from monoidal.beam_compat.pipeline_graph import find_outermost_producer, get_graph_cache
from monoidal.formats.readers.reader import Reader
from monoidal.storage import File
from monoidal.values.column_uses import Use


class FileSource(Protocol):
    """The part of `Read` through which a consumer can read the files itself."""

    @property
    def files(self) -> Sequence[File]: ...

    def create_reader(self, columns: tuple[str, ...] | None) -> Reader: ...


@dataclass(frozen=True)
class TableOutline:
    #: Set only if every batch has these columns, or the required ones among them.
    columns: tuple[str, ...] | None = None
    #: The stored size of the source files, in bytes.
    size: int | None = None
    #: The `Read` that outputs the table, if no step lies between them.
    read: FileSource | None = None
    #: Whether a batch may lack a column of the table, as a batch that was built from rows may.
    is_sparse: bool = False
    #: Whether the table may be much larger than `size`, as the output of a join may.
    is_size_estimated: bool = False
    #: Maps a column name to `DECIMAL_KEY` or `TEXT_KEY` if it is known to have such a type.
    get_match_use: Callable[[str], Use] = field(default=lambda _: Use.NONE, compare=False)


@runtime_checkable
class DerivesOutline(Protocol):
    def derive_outline(self, *inputs: TableOutline) -> TableOutline:
        """Return the outline of the transform's output."""


def get_outline(table: beam.PCollection) -> TableOutline:
    outlines: dict[int, TableOutline] = get_graph_cache(table.pipeline, get_outline)
    if id(table) not in outlines:
        outlines[id(table)] = _derive_outline(table)
    return outlines[id(table)]


def _derive_outline(table: beam.PCollection) -> TableOutline:
    step = find_outermost_producer(table, lambda transform: isinstance(transform, DerivesOutline))
    if step is None:
        return TableOutline()
    transform: DerivesOutline = step.transform
    return transform.derive_outline(*map(get_outline, step.inputs))
