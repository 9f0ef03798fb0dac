"""Batches of items, and the splitting of iterables, arrays and tables into such batches."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain, compress, groupby, islice
from typing import Any, Protocol, cast

import polars as pl

from monoidal._internal.errors import make_unknown_name_error
from monoidal._internal.jit import Array
from monoidal.monoids.inputs.polars_conversion import to_polars
from monoidal.monoids.inputs.tables import contains_table, is_table_type, iter_chunks
from monoidal.values.columns.buffers import to_readonly_array
from monoidal.values.columns.conversion import to_column, to_key_column, to_rows, to_values
from monoidal.values.columns.nested_columns import find_column
from monoidal.values.fields import get_field_values

ROWS_PER_CHUNK = 1 << 19
VALUES_PER_CHUNK = 1 << 16
_ROWS_PER_CONVERSION = 2048


class _Selector(Protocol):
    def select_values(self, items: Items) -> Items: ...


class Items:
    """A batch of items as Python values, a column or a table, converted lazily between them.

    The items of a table are its rows, as dicts.
    """

    def __init__(self, source: Sequence[Any] | pl.Series | pl.DataFrame) -> None:
        # Polars would read a name such as `^a$` as a pattern.
        self.source = source.alias("") if isinstance(source, pl.Series) else source
        self._values: Sequence[Any] | None = None
        self._column: pl.Series | None = None
        self._selections: dict[_Selector, Items] = {}

    def __len__(self) -> int:
        return len(self.source)

    @property
    def is_columnar(self) -> bool:
        return isinstance(self.source, pl.Series | pl.DataFrame)

    @property
    def values(self) -> Sequence[Any]:
        source = self.source
        if not isinstance(source, pl.Series | pl.DataFrame):
            return source
        if self._values is None:
            self._values = to_values(source) if isinstance(source, pl.Series) else to_rows(source)
        return self._values

    @property
    def column(self) -> pl.Series:
        if self._column is None:
            source = self.source
            if isinstance(source, pl.DataFrame) and source.width and pl.Object not in source.dtypes:
                source = source.to_struct()
            self._column = source if isinstance(source, pl.Series) else to_column(self.values)
        return self._column

    @property
    def key_column(self) -> pl.Series:
        return self.column if self.is_columnar else to_key_column(self.values)

    def select(self, selector: _Selector) -> Items:
        """Return the values that `selector` selects, computing them only once."""
        if selector not in self._selections:
            if (selected := selector.select_values(self)) is self:
                return self  # Caching it would create a reference cycle.
            self._selections[selector] = selected
        return self._selections[selector]

    def get_field(self, name: str) -> Items:
        source = self.source
        if isinstance(source, pl.Series) and source.dtype == pl.Struct:
            source = source.struct.unnest()
        if not isinstance(source, pl.DataFrame):
            return Items(get_field_values(self.values, name))
        if (column := find_column(source, name)) is None:
            raise make_unknown_name_error("column", name, source.columns)
        return Items(column)

    def get_validity_mask(self) -> Array | None:
        """Return a mask of the non-null items, or None if there are no nulls."""
        if isinstance(self.source, pl.DataFrame) or not self.column.null_count():
            return None
        return to_readonly_array(self.column.is_not_null())

    def where(self, mask: Array) -> Items:
        if isinstance(self.source, pl.Series | pl.DataFrame):
            return Items(self.source.filter(pl.Series(mask)))
        filtered = Items(list(compress(self.source, mask.tolist())))
        if self._column is not None:
            filtered._column = self._column.filter(mask)
        return filtered


def chunk_items(data: Any, columns: Collection[str] | None) -> Iterator[Items]:
    """Split an iterable, an array or a table into chunks. Convert only `columns` of a table."""
    if is_table_type(type(data)):
        for frame in iter_frames(data, columns):
            yield from _slice_items(frame)
    elif (source := to_polars(data, columns)) is not None:
        yield from _slice_items(source)
    else:
        for values in _iter_blocks(data):
            if contains_table(values):
                yield from _expand_tables(values, columns)
            else:
                yield Items(values)


def _slice_items(source: pl.Series | pl.DataFrame) -> Iterator[Items]:
    for start in range(0, max(len(source), 1), ROWS_PER_CHUNK):
        yield Items(source.slice(start, ROWS_PER_CHUNK))


def _iter_blocks(items: Iterable[object]) -> Iterator[Sequence[object]]:
    if isinstance(items, list | tuple):
        for start in range(0, len(items), VALUES_PER_CHUNK):
            yield items[start : start + VALUES_PER_CHUNK]
        return
    stream = iter(items)
    for first in stream:
        # A stream of tables may not fit in memory, so it is not read ahead.
        lookahead = 0 if is_table_type(type(first)) else VALUES_PER_CHUNK - 1
        yield snapshot_items(chain([first], islice(stream, lookahead)))


def _expand_tables(values: Sequence[object], columns: Collection[str] | None) -> Iterator[Items]:
    for is_table, run in groupby(values, lambda value: is_table_type(type(value))):
        if is_table:
            for table in run:
                yield from chunk_items(table, columns)
        else:
            yield Items(list(run))


def iter_frames(table: object, columns: Collection[str] | None = None) -> Iterator[pl.DataFrame]:
    """Convert `columns` of a table, or of each chunk of a reader. See `is_table_type`."""
    for chunk in iter_chunks(table):
        yield cast("pl.DataFrame", to_polars(chunk, columns))


def iter_rows(item: Any) -> Iterator[Any]:
    """Yield the rows of a table as dicts, or any other item unchanged."""
    if not is_table_type(type(item)):
        yield item
        return
    for frame in iter_frames(item):
        for start in range(0, len(frame), _ROWS_PER_CONVERSION):
            yield from to_rows(frame.slice(start, _ROWS_PER_CONVERSION))


def snapshot_items(items: Iterable[Any]) -> list[Any]:
    """Copy each dict and list on arrival, since a reader may reuse one object for every row."""
    return [item.copy() if type(item) in (dict, list) else item for item in items]
