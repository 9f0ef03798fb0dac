"""The inputs of compiled functions: numbers and tuples of numbers.

A number's type depends only on its value, never on the dtype of its column or on the other rows:
it is bool, float64, int64, or uint64 for an integer that is too large for int64.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numba
import numpy as np
import polars as pl

from monoidal._internal.errors import UnsuitableValueError
from monoidal._internal.jit import Array
from monoidal.monoids.compiled.state_layout import SEQUENCE_TYPES, Columns, list_arrays
from monoidal.monoids.inputs.items import Items
from monoidal.monoids.inputs.tuple_items import split_tuples
from monoidal.values.columns.buffers import make_readonly, to_readonly_array
from monoidal.values.columns.conversion import upcast_column
from monoidal.values.equality import to_builtin

#: The name of a number's dtype, or a tuple of such names.
type InputDType = str | tuple[str, ...]

_NUMBER_TYPES = frozenset({bool, int, float})
_INT64_LIMIT = 1 << 63


def convert_input(value: Any) -> Any:
    """Return a built-in value or a tuple of those. A tuple with a null element is null."""
    if type(value) in _NUMBER_TYPES:
        return value
    if not isinstance(value, SEQUENCE_TYPES):
        return to_builtin(value)
    if _NUMBER_TYPES.issuperset(map(type, value)):
        return tuple(value)
    elements = tuple(map(to_builtin, value))
    return None if any(element is None for element in elements) else elements


def get_input_dtype(value: object) -> InputDType:
    """Return the type that a result of `convert_input` has in compiled code."""
    if type(value) is tuple:
        return tuple(map(_get_number_dtype, value))
    return _get_number_dtype(value)


def _get_number_dtype(value: object) -> str:
    if type(value) is float:
        return "float64"
    if type(value) is bool:
        return "bool"
    if type(value) is int and -_INT64_LIMIT <= value < 2 * _INT64_LIMIT:
        return "int64" if value < _INT64_LIMIT else "uint64"
    raise UnsuitableValueError(
        f"a monoid with a dtype takes floats, Booleans, 64-bit integers and tuples of those; got"
        f" {value!r:.60}; select or convert the input with map_input"
    )


def get_row_dtype(columns: Columns) -> InputDType:
    if isinstance(columns, tuple):
        return tuple(array.dtype.name for array in columns)
    return columns.dtype.name


def get_numba_type(dtype: InputDType) -> Any:
    if isinstance(dtype, tuple):
        return numba.types.Tuple(list(map(get_numba_type, dtype)))
    return numba.from_dtype(np.dtype(dtype))


def extract_columns(items: Items) -> tuple[Columns, Array | None] | None:
    """Return the rows of `items` without a null, and their mask unless that is all rows.

    Return None if `items` are not numbers, or tuples of numbers, of one type.
    """
    elements = split_tuples(items)
    columns = [element.column for element in elements or [items]]
    mask = None
    if any(column.has_nulls() for column in columns):
        mask = np.logical_and.reduce([to_readonly_array(c.is_not_null()) for c in columns])
        columns = [column.filter(mask) for column in columns]
    arrays = [array for array in map(_to_input_array, columns) if array is not None]
    if len(arrays) < len(columns):
        return None
    return tuple(arrays) if elements else arrays[0], mask


def _to_input_array(column: pl.Series) -> Array | None:
    column = upcast_column(column)
    if column.dtype == pl.Int128:
        column = column.cast(pl.UInt64, strict=False)
    is_supported = column.dtype in (pl.Boolean, pl.Int64, pl.UInt64, pl.Float64)
    return to_readonly_array(column) if is_supported and not column.has_nulls() else None


def has_unsigned_column(columns: Columns) -> bool:
    return any(array.dtype == np.uint64 for array in list_arrays(columns))


def split_by_input_dtype(columns: Columns) -> Iterator[tuple[Array, Columns]]:
    """Yield the indices and the values of each set of rows that have the same input dtype."""
    arrays = list_arrays(columns)
    for rows, selected in _split_arrays(np.arange(len(arrays[0])), arrays):
        yield rows, tuple(selected) if isinstance(columns, tuple) else selected[0]


def _split_arrays(rows: Array, arrays: Sequence[Array]) -> Iterator[tuple[Array, list[Array]]]:
    if not len(rows):
        return
    if not arrays:
        yield rows, []
        return
    array = arrays[0]
    subsets = [(rows, array)]
    if array.dtype == np.uint64:
        is_large = array[rows] >= _INT64_LIMIT
        subsets = [(rows[is_large], array), (rows[~is_large], array.view(np.int64))]
    for subset, typed_array in subsets:
        for selected_rows, others in _split_arrays(subset, arrays[1:]):
            yield selected_rows, [make_readonly(typed_array[selected_rows]), *others]
