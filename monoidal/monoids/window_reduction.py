"""The generic sliding driver: compiles a binary function into a kernel that reduces by range."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from monoidal._internal.jit import Array
from monoidal.monoids.compiled.functions import jit_closure, make_inlinable
from monoidal.monoids.compiled.intrinsics import read_row, write_row
from monoidal.monoids.compiled.state_layout import Columns
from monoidal.values.columns.buffers import make_readonly
from monoidal.values.columns.ranges import Ranges


def reduce_windows(
    values: Array, ranges: Ranges, combine: Callable[[Any, Any], Any], identity: float
) -> Array:
    """Return `combine` folded over each range of `values`. It is for built-in aggregators.

    >>> reduce_windows(np.array([6, 4, 5]), Ranges([0, 1, 3], [2, 3, 3]), max, identity=0).tolist()
    [6, 5, 0]
    """
    results = np.full(len(ranges), identity, values.dtype)
    kernel = compile_window_reduction(combine, caches_on_disk=True)
    kernel(make_readonly(values), ranges.starts, ranges.ends, np.empty_like(values), results)
    return results


@lru_cache(maxsize=256)
def compile_window_reduction(
    combine: Callable[[Any, Any], Any], *, caches_on_disk: bool
) -> Callable[[Columns, Array, Array, Columns, Columns], None]:
    """Return a kernel that reduces each range of `states` into `results`, with two stacks.

    `results` must be filled with the identity. `suffixes` is a buffer like `states`.
    """
    inline_combine = make_inlinable(combine)

    def reduce_ranges(
        states: Columns, starts: Array, ends: Array, suffixes: Columns, results: Columns
    ) -> None:
        # A range is a suffix of the states before `middle`, plus `back`, which has the others.
        middle = back_end = 0
        back = identity = read_row(results, 0)
        for index in range(len(starts)):
            start, end = starts[index], ends[index]
            if start == end:
                continue
            if start >= middle:
                suffix = back = identity
                for row in range(end - 1, start - 1, -1):
                    suffix = inline_combine(read_row(states, row), suffix)
                    write_row(suffixes, row, suffix)
                middle = back_end = end
            for row in range(back_end, end):
                back = inline_combine(back, read_row(states, row))
            back_end = end
            write_row(results, index, inline_combine(read_row(suffixes, start), back))

    return jit_closure(reduce_ranges, is_kernel=True, caches_on_disk=caches_on_disk)  # type: ignore[no-any-return]
