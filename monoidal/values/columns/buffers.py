"""Conversion between columns and the flat arrays that kernels take, zero-copy where possible."""

from dataclasses import dataclass

import numpy as np
import polars as pl
import pyarrow as pa

from monoidal._internal.jit import Array
from monoidal.values.columns.collection_types import iter_nested_types

#: The types that a round trip through Arrow preserves.
_ARROW_TYPES = frozenset(
    {pl.String, pl.Binary, pl.List, pl.Struct, pl.Null, pl.Boolean, pl.Float64, pl.Decimal}
    | {pl.Int16, pl.Int32, pl.Int64, pl.UInt8, pl.Date, pl.Datetime, pl.Duration}
)


def to_readonly_array(column: pl.Series) -> Array:
    """Return a column without nulls as a contiguous, read-only array."""
    return make_readonly(column.to_numpy())


def make_readonly(array: Array) -> Array:
    # Numba compiles a kernel again for each combination of writable and read-only arguments.
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view


@dataclass(frozen=True)
class StringViews:
    """A String or Binary column in Arrow's view layout.

    `views` has two words per row. The head has the length and the first four bytes. The tail has
    the rest of a string of up to twelve bytes, or else a buffer index and an offset. `addresses`
    has the address of each buffer, and `owner` keeps the buffers alive.
    """

    views: Array
    addresses: Array
    owner: object

    @classmethod
    def from_column(cls, column: pl.Series) -> StringViews:
        array = column.to_arrow(compat_level=pl.CompatLevel.newest())
        _, views, *buffers = array.buffers()
        words = np.frombuffer(views or b"", np.uint64, 2 * len(array), 16 * array.offset)
        addresses = np.array([buffer.address if buffer else 0 for buffer in buffers], np.uint64)
        return cls(make_readonly(words), addresses, array)


def copy_string_buffers(frame: pl.DataFrame) -> pl.DataFrame:
    """Return `frame` with its own copy of its strings.

    A few strings that were gathered from a column keep all of that column's buffers alive.
    """
    columns = frame.get_columns()
    if not any(map(_has_string_buffers, columns)):
        return frame
    for index, column in enumerate(columns):
        if _has_string_buffers(column):
            contiguous = column.to_arrow(compat_level=pl.CompatLevel.oldest())
            columns[index] = pl.Series(column.name, contiguous)
    return pl.DataFrame(columns)


def _has_string_buffers(column: pl.Series) -> bool:
    dtype = column.dtype
    if dtype in (pl.String, pl.Binary):
        return len(StringViews.from_column(column).addresses) > 0
    base_types = {inner.base_type() for inner in iter_nested_types(dtype)}
    return not base_types.isdisjoint({pl.String, pl.Binary}) and base_types <= _ARROW_TYPES


def build_list_column(offsets: Array, elements: Array | pl.Series) -> pl.Series:
    """Return a column whose list `i` is `elements[offsets[i]:offsets[i + 1]]`."""
    if isinstance(elements, np.ndarray):
        elements = pl.Series(elements)
    if _has_128_bit_integers(elements):
        return _build_list_column_without_arrow(offsets, elements)
    # `pa.array(offsets)` would import pandas, which takes a third of a second.
    offset_type = pa.from_numpy_dtype(offsets.dtype)
    arrow_offsets = pa.Array.from_buffers(offset_type, len(offsets), [None, pa.py_buffer(offsets)])
    arrow_elements = elements.to_arrow(compat_level=pl.CompatLevel.newest())
    return pl.Series(pa.LargeListArray.from_arrays(arrow_offsets, arrow_elements))


def _build_list_column_without_arrow(offsets: Array, elements: pl.Series) -> pl.Series:
    lengths = np.diff(offsets)
    parent_indices = np.repeat(np.arange(len(lengths)), lengths)
    frame = pl.DataFrame({"parent": parent_indices, "": elements[offsets[0] : offsets[-1]]})
    non_empty_lists = frame.group_by("parent", maintain_order=True).all()[""]
    empty_list = elements.alias("").clear().implode()
    list_indices = np.where(lengths, np.cumsum(lengths > 0), 0)
    return pl.concat([empty_list, non_empty_lists], rechunk=True).gather(list_indices)


def build_binary_column(offsets: Array, data: Array) -> pl.Series:
    """Return a column whose value `i` is the bytes of `data[offsets[i]:offsets[i + 1]]`."""
    buffers = [None, pa.py_buffer(offsets * data.itemsize), pa.py_buffer(data.view(np.uint8))]
    return pl.Series(pa.Array.from_buffers(pa.large_binary(), len(offsets) - 1, buffers))


def split_list_column(column: pl.Series) -> tuple[Array, pl.Series]:
    """Return the zero-based offsets and the elements of a list column."""
    if _has_128_bit_integers(column):
        lists = column.alias("")
        lengths = to_readonly_array(lists.list.len().fill_null(0))
        elements = lists.explode(empty_as_null=False, keep_nulls=False)
        return make_readonly(lengths_to_offsets(lengths)), elements
    array = column.to_arrow(compat_level=pl.CompatLevel.newest())
    offsets = np.frombuffer(array.buffers()[1], np.int64, len(array) + 1, 8 * array.offset)
    elements = pl.Series(array.values[offsets[0] : offsets[-1]])
    return make_readonly(offsets - offsets[0] if offsets[0] else offsets), elements


def _has_128_bit_integers(column: pl.Series) -> bool:
    """Arrow has no such type."""
    return any(dtype in (pl.Int128, pl.UInt128) for dtype in iter_nested_types(column.dtype))


def lengths_to_offsets(lengths: Array) -> Array:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets
