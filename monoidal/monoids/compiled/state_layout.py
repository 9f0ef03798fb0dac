"""The `dtype` of a monoid, and its states as Python values, arrays, columns and bytes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numba
import numpy as np
import numpy.typing as npt
import polars as pl

from monoidal._internal.errors import UnsuitableValueError, format_argument
from monoidal._internal.jit import Array
from monoidal.values.columns.buffers import to_readonly_array
from monoidal.values.equality import BUILTIN_TYPES, to_builtin

#: A NumPy dtype for a state of one number, or a tuple of them for a tuple of numbers.
type StateDType = npt.DTypeLike | tuple[npt.DTypeLike, ...]
#: What `intrinsics.read_row` takes: an array of numbers, or one array per element of tuples.
type Columns = Array | tuple[Array, ...]

#: The containers that count as tuples.
SEQUENCE_TYPES = (tuple, list, np.ndarray)

_POLARS_DTYPES = {
    "bool": pl.Boolean,
    "int8": pl.Int8,
    "int16": pl.Int16,
    "int32": pl.Int32,
    "int64": pl.Int64,
    "uint8": pl.UInt8,
    "uint16": pl.UInt16,
    "uint32": pl.UInt32,
    "uint64": pl.UInt64,
    "float32": pl.Float32,
    "float64": pl.Float64,
}
_INTEGER_RANGES = {
    name: range(np.iinfo(name).min, np.iinfo(name).max + 1)
    for name, dtype in _POLARS_DTYPES.items()
    if dtype.is_integer()
}


@dataclass(frozen=True)
class StateLayout:
    """A state of one number, or of a tuple of numbers.

    Its column has the number's dtype, or is a struct with a field per element.
    """

    #: NumPy's name of each element's dtype.
    dtypes: tuple[str, ...]
    is_tuple: bool

    @classmethod
    def parse(cls, dtype: StateDType) -> StateLayout:
        elements: Sequence[Any] = dtype if isinstance(dtype, tuple | list) else [dtype]
        try:
            names = tuple(np.dtype(element).name for element in elements)
        except TypeError, ValueError:
            names = ()
        if not names or not _POLARS_DTYPES.keys() >= set(names):
            raise UnsuitableValueError(
                f"{format_argument('dtype', dtype)} must be one of {', '.join(_POLARS_DTYPES)},"
                " or a tuple of those"
            )
        return cls(names, isinstance(dtype, tuple | list))

    @property
    def dtype(self) -> str | tuple[str, ...]:
        return self.dtypes if self.is_tuple else self.dtypes[0]

    @property
    def numba_type(self) -> Any:
        elements = [numba.from_dtype(np.dtype(name)) for name in self.dtypes]
        return numba.types.Tuple(elements) if self.is_tuple else elements[0]

    @cached_property
    def record_dtype(self) -> np.dtype[np.void]:
        """The stored form of a state: its elements, little-endian and without padding."""
        return np.dtype([("", np.dtype(name).newbyteorder("<")) for name in self.dtypes])

    def convert_state(self, value: Any) -> Any:
        """Return `value` as a state. Only floats are rounded; any other change is an error."""
        if not self.is_tuple:
            if (number := _convert_number(value, self.dtypes[0])) is not None:
                return number
        elif isinstance(value, SEQUENCE_TYPES) and len(value) == len(self.dtypes):
            numbers = tuple(map(_convert_number, value, self.dtypes, strict=True))
            if None not in numbers:
                return numbers
        raise UnsuitableValueError(f"expected a value of type {self.dtype}; got {value!r:.60}")

    def can_convert(self, columns: Columns) -> bool:
        """Return whether `convert_state` accepts every row of `columns`."""
        arrays = list_arrays(columns)
        if isinstance(columns, tuple) != self.is_tuple or len(arrays) != len(self.dtypes):
            return False
        return all(map(_can_convert_array, arrays, self.dtypes, strict=True))

    def repeat_state(self, state: Any, count: int) -> Columns:
        elements = zip(state if self.is_tuple else [state], self.dtypes, strict=True)
        return self.join_arrays([np.full(count, element, name) for element, name in elements])

    def join_arrays(self, arrays: Sequence[Array]) -> Columns:
        """Invert `list_arrays`."""
        return tuple(arrays) if self.is_tuple else arrays[0]

    def build_column(self, columns: Columns) -> pl.Series:
        if not isinstance(columns, tuple):
            return pl.Series(columns)
        fields = {str(index): pl.Series(array) for index, array in enumerate(columns)}
        return pl.DataFrame(fields).to_struct()

    def split_column(self, states: pl.Series) -> Columns:
        """Invert `build_column`, without copying. `states` has no nulls, and may be upcast."""
        fields = states.struct.unnest().get_columns() if self.is_tuple else [states]
        pairs = zip(fields, self.dtypes, strict=True)
        arrays = [to_readonly_array(field.cast(_POLARS_DTYPES[name])) for field, name in pairs]
        return self.join_arrays(arrays)

    def to_states(self, columns: Columns) -> list[Any]:
        if not isinstance(columns, tuple):
            return list(columns.tolist())
        return list(zip(*(array.tolist() for array in columns), strict=True))


def list_arrays(columns: Columns) -> tuple[Array, ...]:
    return columns if isinstance(columns, tuple) else (columns,)


def _convert_number(value: Any, dtype: str) -> bool | int | float | None:
    """Return what `intrinsics.make_cast` does, or None if `dtype` cannot represent `value`."""
    if type(value) not in BUILTIN_TYPES:
        value = to_builtin(value)
    if dtype == "bool":
        return value if type(value) is bool else None
    if dtype in _INTEGER_RANGES:
        is_valid = isinstance(value, int) and value in _INTEGER_RANGES[dtype]
        return int(value) if is_valid else None
    if not isinstance(value, (int, float)):
        return None
    try:
        number = float(value)
    except OverflowError:
        return None
    if dtype == "float32":
        with np.errstate(over="ignore"):
            number = float(np.float32(number))
    return number + 0.0 if number == number else math.nan


def _can_convert_array(array: Array, dtype: str) -> bool:
    if np.can_cast(array.dtype, dtype) or np.dtype(dtype).kind == "f":
        return True
    if array.dtype.kind == "f" or dtype == "bool":
        return False
    limits = int(array.min(initial=0)), int(array.max(initial=0))
    return all(limit in _INTEGER_RANGES[dtype] for limit in limits)
