"""Recognition of tables among items: a table stands for its rows, and is never one item."""

import sys
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from typing import Any, Protocol, runtime_checkable

import polars as pl
import pyarrow as pa


@runtime_checkable  # `beam.Map(aggregator)` calls `issubclass` on the annotations.
class ArrowStream(Protocol):
    def __arrow_c_stream__(self, requested_schema: Any = None) -> object: ...


#: A Polars, Arrow or pandas table, a reader of such tables, or a `Batch`.
type Table = ArrowStream | pl.LazyFrame | FrameWrapper


class FrameWrapper:
    """The base of `Batch`, which this package cannot import because it depends on Beam."""

    __slots__ = ()
    frame: pl.DataFrame


def _is_table_type(item_type: type) -> bool:
    """Return whether instances are batches, data frames, Arrow streams or chunked readers."""
    if issubclass(item_type, (pl.Series, pa.ChunkedArray, *_get_pandas_types("Series", "Index"))):
        return False
    return (
        hasattr(item_type, "__arrow_c_stream__")
        or issubclass(item_type, (FrameWrapper, *_get_frame_types()))
        or _is_pandas_reader(item_type)
    )


is_table_type: Callable[[type], bool] = lru_cache(maxsize=1024)(_is_table_type)


def is_pandas_frame(table: object) -> bool:
    return isinstance(table, tuple(_get_pandas_types("DataFrame")))


def contains_table(items: Iterable[object]) -> bool:
    return any(map(is_table_type, set(map(type, items))))


def iter_chunks(table: Any) -> Iterator[Any]:
    """Yield the Polars, Arrow or pandas tables that make up `table`."""
    if isinstance(table, FrameWrapper):
        yield table.frame
    elif isinstance(table, _get_frame_types()):
        yield table
    elif _is_pandas_reader(type(table)):
        yield from table
    else:
        is_reader = isinstance(table, pa.RecordBatchReader)
        reader = table if is_reader else pa.RecordBatchReader.from_stream(table)
        yield reader.schema.empty_table()  # Declares the columns of a stream that has no batches.
        yield from reader


def _get_frame_types() -> tuple[type, ...]:
    return pl.DataFrame, pl.LazyFrame, pa.Table, pa.RecordBatch, *_get_pandas_types("DataFrame")


def _get_pandas_types(*names: str) -> list[type]:
    """Return nothing if pandas is not imported, since no instance can exist then."""
    pandas = sys.modules.get("pandas")
    return [getattr(pandas, name) for name in names] if pandas else []


def _is_pandas_reader(item_type: type) -> bool:
    """Match what `read_csv`, `read_json`, `read_sas` and others return for a `chunksize`."""
    return item_type.__module__.startswith("pandas.") and issubclass(item_type, Iterator)
