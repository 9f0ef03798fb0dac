"""Reading a user's table, stream or iterable of tables as Polars frames of bounded size."""

from collections.abc import Collection, Iterable, Iterator
from functools import partial
from itertools import chain, groupby
from typing import Any, cast

import polars as pl
import pyarrow as pa

from monoidal._internal.errors import UnsuitableValueError
from monoidal._internal.threads import parallel_map
from monoidal.monoids.inputs.polars_conversion import select_lazy_columns, to_polars
from monoidal.monoids.inputs.tables import is_pandas_frame, is_table_type, iter_chunks
from monoidal.values.columns.arrow_batches import coalesce_batches

type _Columns = Collection[str] | None

#: A frame then fills a task of `TableCombiner`, which would copy smaller ones to join them.
_ROWS_PER_FRAME = 1 << 20


class FrameSource:
    def __init__(self, data: Any) -> None:
        is_iterable = isinstance(data, Iterable) and not is_table_type(type(data))
        tables = iter(data if is_iterable else [data])
        first_table = next(tables, data)
        chunks = chain.from_iterable(map(_iter_table_chunks, chain([first_table], tables)))
        first_chunk = next(chunks)
        self._chunks = chain([first_chunk], chunks)
        #: The first table without its rows, which has the kind and the types of the input.
        self.template = _create_template(first_chunk)
        if isinstance(self.template, pa.RecordBatch) and first_chunk is not data:
            self.template = pa.table(self.template)

    @property
    def column_names(self) -> list[str]:
        if is_pandas_frame(self.template):
            return list(self.template.columns)
        if isinstance(self.template, pl.DataFrame | pl.LazyFrame):
            return self.template.collect_schema().names()
        return list(self.template.column_names)

    def iter_frames(self, columns: _Columns) -> Iterator[pl.DataFrame]:
        """Yield at least one frame that has `columns`. It can be called once."""
        slices = (
            _slice_table(chunk, start, _ROWS_PER_FRAME)
            for chunk in _iter_eager_tables(self._chunks, columns)
            for start in range(0, max(len(chunk), 1), _ROWS_PER_FRAME)
        )
        is_polars = isinstance(self.template, pl.DataFrame | pl.LazyFrame)
        map_slices = map if is_polars else parallel_map
        return map_slices(partial(_convert_table, columns), slices)


def _iter_table_chunks(table: object) -> Iterator[Any]:
    if not is_table_type(type(table)):
        raise UnsuitableValueError(
            "`frame` must be a Polars, pandas or Arrow table, an Arrow stream, or a non-empty"
            f" iterable of tables; got {table!r:.60}"
        )
    return iter_chunks(table)


def _create_template(table: Any) -> Any:
    if isinstance(table, pl.LazyFrame):
        return table.clear()
    empty_table = _slice_table(table, 0, 0)
    if is_pandas_frame(table):
        return _reset_index(empty_table, table.index.names).rename(columns=str)
    return empty_table


def _iter_eager_tables(chunks: Iterable[Any], columns: _Columns) -> Iterator[Any]:
    """Join small record batches, and run lazy frames in batches."""
    for chunk_type, run in groupby(chunks, type):
        coalesce = coalesce_batches if chunk_type is pa.RecordBatch else iter
        for table in coalesce(run):
            if isinstance(table, pl.LazyFrame):
                query = select_lazy_columns(table, columns)
                yield pl.DataFrame(schema=query.collect_schema())
                yield from query.collect_batches(chunk_size=_ROWS_PER_FRAME)
            else:
                yield table


def _slice_table(table: Any, start: int, length: int) -> Any:
    if is_pandas_frame(table):
        return table.iloc[start : start + length]
    return table.slice(start, length)


def _convert_table(columns: _Columns, table: Any) -> pl.DataFrame:
    if is_pandas_frame(table):
        table = _reset_index(table, columns or ())
    return cast("pl.DataFrame", to_polars(table, columns))


def _reset_index(frame: Any, names: Collection[str | None]) -> Any:
    """Make the index levels among `names` readable, as `DataFrame.groupby` does."""
    levels = [name for name in frame.index.names if name and name in names and name not in frame]
    return frame.reset_index(levels) if levels else frame
