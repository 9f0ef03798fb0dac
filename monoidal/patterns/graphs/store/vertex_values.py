"""Operations on frames of vertex values, in which an all-null column has no type yet."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from monoidal._internal.errors import MonoidalError
from monoidal._internal.jit import Array
from monoidal.values.columns.buffers import to_readonly_array
from monoidal.values.columns.conversion import cast_to_common_type, upcast_column

#: The column with a vertex's row index in its partition.
ROW = " row"
#: The column with the round that set a value.
SINCE = " since"


def get_non_null_mask(values: pl.DataFrame) -> Array | None:
    """Return which rows have a non-null value, or None if a column has no nulls."""
    if not all(column.null_count() for column in values):
        return None
    masks = [to_readonly_array(column.is_not_null()) for column in values]
    mask: Array = np.logical_or.reduce(masks)
    return mask


def select_latest_values(history: pl.DataFrame) -> pl.DataFrame:
    """Return the last row of each vertex, in vertex order."""
    vertex_rows = history[ROW].to_numpy()
    vertex_count = int(vertex_rows.max()) + 1 if len(vertex_rows) else 0
    if vertex_count == len(vertex_rows):
        return history
    latest_indices = np.zeros(vertex_count, np.uint32)
    np.maximum.at(latest_indices, vertex_rows, np.arange(len(vertex_rows), dtype=np.uint32))
    return history[latest_indices]


def scatter_values(column: pl.Series, row_indices: Array, values: pl.Series) -> pl.Series:
    """Return a copy of `column` with `values` at the ascending `row_indices`."""
    if len(row_indices) == len(column):
        return values
    column, values = unify_types([column, values])
    if column.dtype in (pl.Int64, pl.Float64):
        return column.clone().scatter(row_indices, values)
    source_indices = np.arange(len(column), dtype=np.uint32)
    source_indices[row_indices] = np.arange(len(column), len(column) + len(row_indices))
    return pl.concat([column, values], rechunk=True).gather(source_indices)


def concat_values(frames: Sequence[pl.DataFrame]) -> pl.DataFrame:
    first_frame, *other_frames = frames
    if all(frame.schema == first_frame.schema for frame in other_frames):
        return pl.concat(frames, rechunk=bool(other_frames))
    column_chunks = ([frame[name] for frame in frames] for name in first_frame.columns)
    return pl.DataFrame([pl.concat(unify_types(chunks), rechunk=True) for chunks in column_chunks])


def unify_types(columns: list[pl.Series]) -> list[pl.Series]:
    cast_columns = cast_to_common_type(columns)
    if cast_columns is None:
        type_names = " and ".join(sorted({str(column.dtype) for column in columns} - {"Null"}))
        raise MonoidalError(
            f"the value {columns[0].name!r} is both {type_names}; give it one type in all rounds"
        )
    return list(cast_columns)


def to_storable_column(column: pl.Series) -> pl.Series:
    if column.dtype == pl.Object:
        type_names = sorted({type(value).__name__ for value in column} - {"NoneType"})
        raise MonoidalError(
            f"the value {column.name!r} must have one column type; got {' and '.join(type_names)}"
        )
    return upcast_column(column)
