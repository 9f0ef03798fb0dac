"""The generic grouped driver: compiles a binary function into a kernel that reduces by group."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from monoidal._internal.jit import Array, jit_inline
from monoidal.monoids.compiled.functions import jit_closure, make_inlinable
from monoidal.monoids.compiled.intrinsics import read_row, write_row
from monoidal.monoids.compiled.state_layout import Columns
from monoidal.values.columns.grouping import Groups


@jit_inline
def _identity[T](value: T) -> T:
    return value


def reduce_groups(
    values: Array,
    groups: Groups,
    combine: Callable[[Any, Any], Any],
    identity: float,
    prepare: Callable[[Any], Any] = _identity,
) -> Array:
    """Return `combine` folded over each group's `prepare(value)`, starting from `identity`.

    It is for built-in aggregators whose states have the dtype of `values`.

    >>> groups = Groups(np.array([0, 1, 0], np.int32), 3)
    >>> reduce_groups(np.array([4, 5, 6]), groups, max, identity=0).tolist()
    [6, 5, 0]
    """
    states = np.full(groups.count, identity, values.dtype)
    compile_reduction(combine, prepare, caches_on_disk=True)(
        values, groups.ids, states, len(states)
    )
    return states


@lru_cache(maxsize=256)
def compile_reduction(
    combine: Callable[[Any, Any], Any], prepare: Callable[[Any], Any], *, caches_on_disk: bool
) -> Callable[[Columns, Array, Columns, int], None]:
    """Return a kernel that adds each row of `values` to its group's row of `states`, in order."""
    inline_combine = make_inlinable(combine)
    inline_prepare = make_inlinable(prepare)

    def reduce_rows(values: Columns, group_ids: Array, states: Columns, group_count: int) -> None:
        if group_count == 1:  # In registers, the state is not stored and reloaded for each row.
            state = read_row(states, 0)
            for row in range(len(group_ids)):
                state = inline_combine(state, inline_prepare(read_row(values, row)))
            write_row(states, 0, state)
            return
        for row in range(len(group_ids)):
            group = group_ids[row]
            prepared = inline_prepare(read_row(values, row))
            write_row(states, group, inline_combine(read_row(states, group), prepared))

    return jit_closure(reduce_rows, is_kernel=True, caches_on_disk=caches_on_disk)  # type: ignore[no-any-return]


@lru_cache(maxsize=256)
def compile_mapping(
    function: Callable[[Any], Any], *, caches_on_disk: bool
) -> Callable[[Columns, Array, Columns], None]:
    """Return a kernel that sets `results[rows[i]]` to `function(values[i])`."""

    def map_rows(values: Columns, rows: Array, results: Columns) -> None:
        for index in range(len(rows)):
            write_row(results, rows[index], function(read_row(values, index)))

    return jit_closure(map_rows, is_kernel=True, caches_on_disk=caches_on_disk)  # type: ignore[no-any-return]
