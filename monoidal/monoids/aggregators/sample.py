"""A uniform random sample that depends only on the items and the seed.

Equal items are indistinguishable, so a priority from each item's hash would select all copies of a
value or none. A uniform sample needs either the count of every value, or a unique id per row.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
import polars as pl

from monoidal._internal.errors import MonoidalError
from monoidal._internal.jit import Array
from monoidal._internal.memory import require_memory
from monoidal._internal.validation import validate_integer
from monoidal.monoids.aggregators.canonical_values import to_canonical_value
from monoidal.monoids.aggregators.distinct import ValueCounts
from monoidal.monoids.aggregators.ranking import (
    MAX_K,
    get_parent_indices,
    get_total_order_key,
    select_first_rows,
    sort_by_rank,
    sort_lists,
)
from monoidal.monoids.aggregators.sample_accumulator import (
    SampleAccumulator,
    SampleState,
    from_tagged_key,
    get_key_columns,
    get_key_values,
)
from monoidal.monoids.aggregators.sample_kernels import sample_entries, sample_windows
from monoidal.monoids.aggregators.top_k_accumulator import TopKAccumulator
from monoidal.monoids.aggregators.window_entries import WindowEntries, sort_groups
from monoidal.monoids.bound_accumulator import BoundAccumulator
from monoidal.monoids.builtin_aggregator import (
    FIELD_PARAMETER,
    BuiltinAggregator,
    Parameter,
    bind_accumulator,
)
from monoidal.monoids.inputs.selectors import (
    DerivedSelector,
    Field,
    create_selector,
    propagate_nulls,
)
from monoidal.values.columns.buffers import (
    build_list_column,
    lengths_to_offsets,
    make_readonly,
    split_list_column,
    to_readonly_array,
)
from monoidal.values.columns.column_hashing import hash_column
from monoidal.values.columns.conversion import to_column
from monoidal.values.columns.grouping import group_rows
from monoidal.values.columns.ranges import Ranges
from monoidal.values.equality import to_builtin
from monoidal.values.hashing import hash_value

_UINT64_MASK = 2**64 - 1
_MIN_VECTORIZED_KEYS = 32
#: The temporary memory for hashing and sorting the distinct values.
_SAMPLING_BYTES_PER_VALUE = 64


def _mix_priority(salt: Any, hashes: Any) -> Any:
    """Return 63 pseudorandom bits for a 64-bit hash, or for each hash in an array."""
    mixed = (hashes ^ salt) * 0xFF51AFD7ED558CCD & _UINT64_MASK
    return ((mixed ^ mixed >> 32) * 0xC4CEB9FE1A85EC53 & _UINT64_MASK) >> 1


@dataclass(frozen=True)
class SamplePriority(DerivedSelector):
    """Selects a pseudorandom priority that depends only on an id and `salt`."""

    salt: int

    def derive_value(self, value: Any) -> int:
        return int(_mix_priority(self.salt, hash_value(value)[0]))

    def derive_column(self, column: pl.Series) -> pl.Series | None:
        priorities = _mix_priority(self.salt, hash_column(column)[0])
        return propagate_nulls(column, priorities.view(np.int64))


class Sample[V = Any](BuiltinAggregator[Any, Any, list[V]]):
    """A uniform random sample of `k` values. Without `by`, it stores every distinct value.

    >>> Sample(k=3)(range(100)) == Sample(k=3)(reversed(range(100)))
    True

    The values are drawn without replacement, and sorted.

    Args:
        field: A field name, expression or function. By default the item itself.
        k: The maximum length of the result.
        by: An id that is unique per item, specified like `field`. With it, the state has only `k`
            values, so set it for large data. Without it, the state counts every distinct value,
            and rows are returned as dicts.
        seed: The seed of the pseudorandom selection.
        name: Identifies the functions in stored states.

    Raises:
        MonoidalError: If `k` is not a positive integer, `seed` is not an integer, or the distinct
            values of one key do not fit in memory.
    """

    example = "sample(x, 3, seed=7)"
    parameters = (
        FIELD_PARAMETER,
        Parameter("k", int, 10),
        Parameter("by", Field),
        Parameter("seed", int, 0),
    )
    requires_field = False

    def __init__(
        self,
        field: Callable[[Any], V] | Field = None,
        k: int = 10,
        by: Field = None,
        *,
        seed: int = 0,
        name: str | None = None,
    ) -> None:
        if type(to_builtin(seed)) is not int:
            raise MonoidalError(f"a sample's seed must be an integer; got {seed!r:.60}")
        self.k = validate_integer("k", k, maximum=MAX_K)
        self._salt = hash_value(seed)[0]
        self._bottom_k = None if by is None else TopKAccumulator(self.k, descending=False)
        if self._bottom_k:
            priority = SamplePriority(create_selector(by), self._salt)
            bound = BoundAccumulator(self._bottom_k, (create_selector(field), priority))
        else:
            bound = bind_accumulator(SampleAccumulator(), field)
        super().__init__(bound, arguments=[field, self.k, by, int(seed)], name=name)

    def finalize(self, *states: Any) -> list[V]:
        if self._bottom_k:
            values = [to_canonical_value(value) for value, _ in states[0]]
        else:
            values = self._sample_state(states[0])
        return sorted(values, key=get_total_order_key)

    def finalize_groups(self, *states: pl.Series) -> pl.Series:
        if self._bottom_k:
            return sort_lists(self._bottom_k.get_value_lists(states[0]))
        offsets, entries = split_list_column(states[0])
        values, counts = entries.struct.unnest()
        require_memory(_SAMPLING_BYTES_PER_VALUE * len(values))
        priorities = self._compute_column_priorities(values)
        # Sampling needs any deterministic order of the values, and priorities sort fastest.
        sort_keys = [(pl.Series(priorities), False), (values, False)]
        _, order = select_first_rows(get_parent_indices(offsets), sort_keys)
        sorted_counts = to_readonly_array(counts)[order]
        offsets, sampled = self._sample_groups(offsets, sorted_counts, priorities[order])
        return sort_lists(build_list_column(offsets, values.gather(order[sampled])))

    def finalize_windows(self, *states: pl.Series, ranges: Ranges) -> pl.Series | None:
        if self._bottom_k:
            return None
        values, counts, ranges = WindowEntries.from_states(states[0], ranges)
        groups, first_rows = group_rows(get_key_columns(values))
        values = values.gather(first_rows)
        priorities = self._compute_column_priorities(values)
        groups, order = sort_groups(groups, [(pl.Series(priorities), False), (values, False)])
        sizes = ranges.sum_counts(counts).clip(max=self.k)
        offsets = lengths_to_offsets(sizes)
        sampled = sample_windows(
            groups.ids, counts, priorities[order], ranges.starts, ranges.ends, offsets, sizes.max()
        )
        return sort_lists(build_list_column(offsets, values.gather(order[sampled])))

    def _sample_state(self, state: SampleState) -> list[Any]:
        keys, counts, priorities = self._list_entries(state.counts, state.floats)
        order = priorities.argsort()
        if not np.diff(priorities[order]).all():  # A hash collision, or a float that is in both.
            keys, counts, priorities = self._list_entries(state.to_counts(), ())
            indices = {id(key): index for index, key in enumerate(keys)}
            ranked_keys = sort_by_rank(zip(keys, priorities.tolist(), strict=True))
            order = np.array([indices[id(key)] for key, _ in ranked_keys])
        _, sampled = self._sample_groups(np.array([0, len(keys)]), counts[order], priorities[order])
        return [from_tagged_key(keys[index]) for index in order[sampled]]

    def _list_entries(
        self, value_counts: ValueCounts, floats: Sequence[float]
    ) -> tuple[list[Any], Array, Array]:
        """Return the keys, counts and priorities of `value_counts`, followed by `floats`."""
        keys = value_counts.keys()
        counts = np.fromiter(value_counts.entries.values(), np.int64)
        priorities = self._compute_priorities(keys)
        if floats:
            distinct_floats, float_counts = np.unique(floats, return_counts=True)
            float_keys = distinct_floats.tolist()
            keys += float_keys
            counts = np.append(counts, float_counts)
            priorities = np.append(priorities, self._compute_priorities(float_keys))
        return keys, counts, priorities

    def _compute_priorities(self, keys: list[Any]) -> Array:
        if len(keys) >= _MIN_VECTORIZED_KEYS:
            column = to_column(keys)
            if column.dtype != pl.Object:
                return self._compute_column_priorities(column)
        return np.fromiter(map(self._compute_key_priority, keys), np.int64)

    def _compute_key_priority(self, key: object) -> int:
        priority = self._salt
        for value in get_key_values(key):
            priority = _mix_priority(priority, hash_value(value)[0])
        return priority

    def _compute_column_priorities(self, values: pl.Series) -> Array:
        hashes = (hash_column(column)[0] for column in get_key_columns(values))
        return np.asarray(reduce(_mix_priority, hashes, self._salt)).view(np.int64)

    def _sample_groups(
        self, offsets: Array, counts: Array, priorities: Array
    ) -> tuple[Array, Array]:
        """Return the offsets of each group's sample, and the indices of the sampled entries."""
        sample_sizes = np.diff(lengths_to_offsets(counts)[offsets]).clip(max=self.k)
        sample_offsets = lengths_to_offsets(sample_sizes)
        sampled = sample_entries(
            make_readonly(offsets), counts, priorities, sample_offsets, sample_sizes.max(initial=0)
        )
        return sample_offsets, sampled
