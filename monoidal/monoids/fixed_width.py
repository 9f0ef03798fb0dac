"""The accumulators of monoids that have a `dtype`. Both paths run the same compiled functions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np
import polars as pl

from monoidal._internal.errors import UnsuitableValueError
from monoidal._internal.jit import Array
from monoidal.monoids.accumulator import (
    Accumulator,
    MonoidAccumulator,
    StateCodec,
    make_state_mismatch_error,
    validate_state,
)
from monoidal.monoids.compiled import numeric_inputs
from monoidal.monoids.compiled.compiled_monoid import CompiledMonoid
from monoidal.monoids.compiled.state_function import StateFunction
from monoidal.monoids.compiled.state_layout import Columns, StateLayout, list_arrays
from monoidal.monoids.grouped_reduction import compile_mapping, compile_reduction
from monoidal.monoids.inputs.items import Items
from monoidal.monoids.monoid import Monoid
from monoidal.monoids.state_codecs import ValueCodec, split_binary_column
from monoidal.monoids.window_reduction import compile_window_reduction
from monoidal.values.columns.buffers import build_binary_column, build_list_column, make_readonly
from monoidal.values.columns.collection_types import MixedTupleType, TupleType
from monoidal.values.columns.conversion import upcast_column
from monoidal.values.columns.grouping import Groups
from monoidal.values.columns.ranges import Ranges


@dataclass(frozen=True)
class FixedWidthAccumulator[S](MonoidAccumulator[S]):
    """Adapts a `Monoid` that has a `dtype`, and a `prepare` function, on both paths.

    A kernel of its own can work on the states: `layout.split_column` returns their arrays,
    `compiled.intrinsics.read_row` reads one, and `compiled_monoid.plus_function.dispatcher`
    adds two.
    """

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.monoid, self.prepare)  # Omits the compiled functions.

    @cached_property
    def compiled_monoid(self) -> CompiledMonoid:
        assert self.monoid.compiled is not None
        return self.monoid.compiled

    @cached_property
    def layout(self) -> StateLayout:
        return self.compiled_monoid.layout

    @cached_property
    def _prepare_function(self) -> StateFunction:
        return StateFunction(self.prepare, "prepare", self.layout, arity=1)

    @cached_property
    def _compile_prepare(self) -> Callable[[numeric_inputs.InputDType], Callable[[Any], Any]]:
        """Returns `prepare`, compiled for a type of input."""
        compile_function = self._prepare_function.compile
        return cache(lambda dtype: compile_function(numeric_inputs.get_numba_type(dtype)))

    @property
    def runs_user_code(self) -> bool:
        return False  # Compiled functions cannot share mutable state.

    @property
    def requires_numbers(self) -> bool:  # type: ignore[override]
        return self.layout.dtype != "bool" or self.prepare is not None

    def zero(self) -> S:
        return self.compiled_monoid.zero  # type: ignore[no-any-return]

    def add(self, state: S, value: Any) -> S:
        value = numeric_inputs.convert_input(value)
        if value is None:
            return state
        return self.compiled_monoid.plus(state, self.prepare_state(value))  # type: ignore[no-any-return]

    def prepare_state(self, value: object) -> Any:
        """Return the state of a non-null result of `numeric_inputs.convert_input`."""
        if self.prepare is None:
            return self.layout.convert_state(value)
        return self._compile_prepare(numeric_inputs.get_input_dtype(value))(value)

    def merge(self, state: S, other: S) -> S:
        try:
            return self.monoid.plus(state, other)
        except UnsuitableValueError:
            raise make_state_mismatch_error(repr(state), repr(other)) from None

    def update_groups(self, inputs: Sequence[Items], groups: Groups) -> pl.Series | None:
        extracted = numeric_inputs.extract_columns(inputs[0])
        if extracted is None:
            return None
        values, mask = extracted
        if mask is not None:
            groups = groups.filter_rows(mask)
        if self.prepare is None:
            if not self.layout.can_convert(values):
                return None  # The scalar path reports the value.
            return self._reduce(values, groups, self.compiled_monoid.cast_function)
        if not len(groups.ids):  # Without rows, a type that `prepare` rejects is no error.
            return self.layout.build_column(self._create_zeros(groups.count))
        if numeric_inputs.has_unsigned_column(values):
            states = self._prepare_by_input_dtype(values, len(groups.ids))
            return self._reduce(states, groups, self.compiled_monoid.cast_function)
        self._compile_prepare(numeric_inputs.get_row_dtype(values))
        return self._reduce(values, groups, self._prepare_function)

    def _prepare_by_input_dtype(self, values: Columns, row_count: int) -> Columns:
        states = self._create_zeros(row_count)
        for rows, subset in numeric_inputs.split_by_input_dtype(values):
            self._compile_prepare(numeric_inputs.get_row_dtype(subset))
            _map_rows(self._prepare_function, subset, rows, states)
        return self.layout.join_arrays(list(map(make_readonly, list_arrays(states))))

    def _create_zeros(self, count: int) -> Columns:
        return self.layout.repeat_state(self.compiled_monoid.zero, count)

    def _reduce(self, values: Columns, groups: Groups, prepare: StateFunction) -> pl.Series:
        plus = self.compiled_monoid.plus_function
        caches_on_disk = plus.caches_on_disk and prepare.caches_on_disk
        kernel = compile_reduction(
            plus.dispatcher, prepare.dispatcher, caches_on_disk=caches_on_disk
        )
        states = self._create_zeros(groups.count)
        kernel(values, make_readonly(groups.ids), states, groups.count)
        return self.layout.build_column(states)

    def merge_groups(self, states: pl.Series, groups: Groups) -> pl.Series:
        return self._reduce(
            self.layout.split_column(states), groups, self.compiled_monoid.cast_function
        )

    def merge_windows(self, states: pl.Series, ranges: Ranges) -> pl.Series:
        """Use two stacks even with an inverse, which would accumulate the errors of floats."""
        plus = self.compiled_monoid.plus_function
        kernel = compile_window_reduction(plus.dispatcher, caches_on_disk=plus.caches_on_disk)
        suffixes, results = self._create_zeros(len(states)), self._create_zeros(len(ranges))
        kernel(self.layout.split_column(states), ranges.starts, ranges.ends, suffixes, results)
        return self.layout.build_column(results)

    def invert_groups(self, states: pl.Series) -> pl.Series:
        inverses = self._create_zeros(len(states))
        values = self.layout.split_column(states)
        _map_rows(self.compiled_monoid.inverse_function, values, np.arange(len(states)), inverses)
        return self.layout.build_column(inverses)

    def compare_groups_to_zero(self, states: pl.Series) -> Array:
        arrays = list_arrays(self.layout.split_column(states))
        pairs = zip(arrays, list_arrays(self._create_zeros(1)), strict=True)
        differences = [
            (array != zero) & ((array == array) | (zero == zero)) for array, zero in pairs
        ]
        return np.logical_or.reduce(differences).astype(np.int8)  # type: ignore[no-any-return]

    def split_states(self, states: pl.Series) -> Columns:
        """Return the arrays of a column of states, in which a null stands for the zero state."""
        if not states.has_nulls():
            return self.layout.split_column(states)
        columns = self._create_zeros(len(states))
        rows = states.is_not_null().arg_true().to_numpy()
        valid_arrays = list_arrays(self.layout.split_column(states.drop_nulls()))
        for array, valid_array in zip(list_arrays(columns), valid_arrays, strict=True):
            array[rows] = valid_array
        return columns

    def to_states(self, states: pl.Series) -> list[S]:
        return self.layout.to_states(self.split_states(states))

    def to_results(self, states: pl.Series) -> pl.Series:
        """Return a column whose Python values are `to_states(states)`."""
        arrays = list_arrays(self.split_states(states))
        elements = [upcast_column(pl.Series(array)) for array in arrays]
        if not self.layout.is_tuple:
            return elements[0]
        if len({element.dtype for element in elements}) > 1:
            fields = {str(index): element for index, element in enumerate(elements)}
            return MixedTupleType.wrap_column(pl.DataFrame(fields).to_struct())
        width = len(elements)
        indices = np.arange(width * len(states)).reshape(width, len(states)).T.ravel()
        offsets = np.arange(len(states) + 1) * width
        return TupleType.wrap_column(
            build_list_column(offsets, pl.concat(elements).gather(indices))
        )

    def serialize(self, state: S) -> Any:
        return self.layout.convert_state(state)

    def deserialize(self, data: Any) -> S:
        try:
            return self.layout.convert_state(data)  # type: ignore[no-any-return]
        except UnsuitableValueError as error:
            raise UnsuitableValueError(f"damaged state: {error}") from None

    @property
    def state_codec(self) -> RecordCodec[S]:
        return RecordCodec(self)


def _map_rows(function: StateFunction, values: Columns, rows: Array, results: Columns) -> None:
    kernel = compile_mapping(function.dispatcher, caches_on_disk=function.caches_on_disk)
    kernel(values, rows, results)


class RecordCodec[S](StateCodec[S]):
    """Stores the bytes of a state's numbers."""

    accumulator: FixedWidthAccumulator[S]

    def encode_state(self, state: S) -> bytes:
        layout = self.accumulator.layout
        return self._pack(layout.repeat_state(state, 1)).tobytes()

    def encode_column(self, states: pl.Series) -> pl.Series:
        records = self._pack(self.accumulator.split_states(states))
        return build_binary_column(np.arange(len(records) + 1), records)

    def _pack(self, columns: Columns) -> Array:
        return np.rec.fromarrays(list_arrays(columns), self.accumulator.layout.record_dtype)

    def decode_state(self, cell: bytes) -> S:
        return self.accumulator.to_states(self.decode_column(pl.Series([cell])))[0]

    def decode_column(self, cells: pl.Series) -> pl.Series:
        layout = self.accumulator.layout
        byte_count = layout.record_dtype.itemsize
        validate_state((cells.bin.size() == byte_count).all(), f"states of {byte_count} bytes")
        _, records = split_binary_column(cells, layout.record_dtype)
        fields = zip(layout.record_dtype.names or (), layout.dtypes, strict=True)
        arrays = [records[field].astype(dtype) for field, dtype in fields]
        return layout.build_column(layout.join_arrays(arrays))


@dataclass(frozen=True)
class NullableAccumulator[T: (bool, int)](Accumulator[T | None]):
    """Reduces values in a monoid that has a `dtype`. The state of no inputs is None, as in SQL.

    It is for built-in aggregators, which should start at once on a few items. So its scalar path
    runs `plus` in Python, and `plus` must not overflow.

    >>> from operator import xor
    >>> from monoidal import Aggregator
    >>> parity = Aggregator(NullableAccumulator(Monoid(int, xor, commutative=True, dtype="int64")))
    >>> parity(pl.Series([12, None, 10])), parity([])
    (6, None)
    """

    monoid: Monoid[T]
    inputs_are_states = True

    @cached_property
    def inner(self) -> FixedWidthAccumulator[T]:
        return FixedWidthAccumulator(self.monoid, None)

    @property
    def requires_numbers(self) -> bool:  # type: ignore[override]
        return self.inner.requires_numbers

    def zero(self) -> None:
        return None

    def add(self, state: T | None, value: Any) -> T:
        compiled = self.inner.compiled_monoid
        if state is None:
            state = compiled.zero
        if type(value) is not bool:
            value = self.convert_input(value)
        return compiled.python_plus(state, value)  # type: ignore[no-any-return]

    def convert_input(self, value: object) -> T:
        return self.inner.layout.convert_state(value)  # type: ignore[no-any-return]

    def merge(self, state: T | None, other: T | None) -> T | None:
        return state if other is None else self.add(state, other)

    def update_groups(self, inputs: Sequence[Items], groups: Groups) -> pl.Series | None:
        states = self.inner.update_groups(inputs, groups)
        return None if states is None else set_empty_groups_to_null(states, groups)

    def merge_groups(self, states: pl.Series, groups: Groups) -> pl.Series | None:
        return self.update_groups([Items(states)], groups)

    def merge_windows(self, states: pl.Series, ranges: Ranges) -> pl.Series | None:
        # A stored state may have another integer type.
        converted = self.inner.update_groups([Items(states)], Groups.create_per_row(len(states)))
        if converted is None:
            return None
        return set_empty_ranges_to_null(self.inner.merge_windows(converted, ranges), ranges)

    def deserialize(self, data: Any) -> T | None:
        is_valid = data is None or type(data) is type(self.inner.zero())
        validate_state(is_valid, f"a value of type {self.monoid.dtype}")
        return self.merge(None, data)

    @property
    def state_codec(self) -> ValueCodec[T | None]:
        return ValueCodec(self)


def set_empty_groups_to_null(states: pl.Series, groups: Groups) -> pl.Series:
    empty_groups = np.flatnonzero(groups.sizes == 0)
    return states.scatter(empty_groups, None) if len(empty_groups) else states


def set_empty_ranges_to_null(states: pl.Series, ranges: Ranges) -> pl.Series:
    return states.scatter(np.flatnonzero(ranges.starts == ranges.ends), None)
