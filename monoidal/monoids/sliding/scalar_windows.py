"""Sliding windows on the scalar path: by the inverse if there is one, and otherwise two stacks."""

import copy
import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import reduce
from itertools import accumulate, batched, islice, starmap
from typing import Any

import polars as pl

from monoidal._internal.errors import MonoidalError
from monoidal.monoids.accumulator import Accumulator, MonoidAccumulator
from monoidal.monoids.aggregator import Aggregator
from monoidal.values.columns.conversion import to_column
from monoidal.values.columns.ranges import Ranges

_RESULTS_PER_CHUNK = 1024
_MIN_SUFFIXES_PER_BLOCK = 64


def iter_scalar_results(
    aggregator: Aggregator, states: Sequence[pl.Series], ranges: Ranges
) -> Iterator[pl.Series]:
    """Yield chunks with the result of each range of `states`."""
    bounds = aggregator.plan.accumulators
    sliders = [
        _iter_window_states(bound.accumulator, bound.to_states(column), ranges)
        for bound, column in zip(bounds, states, strict=True)
    ]
    results = starmap(aggregator.finalize, zip(*sliders, strict=True))
    if not all(isinstance(bound.accumulator, MonoidAccumulator) for bound in bounds):
        results = map(copy.deepcopy, results)  # type: ignore[assignment]  # It may share a state.
    return map(to_column, batched(results, _RESULTS_PER_CHUNK, strict=False))


def _iter_window_states[S](
    accumulator: Accumulator[S], states: list[S], ranges: Ranges
) -> Iterator[S]:
    """Yield the merged `states` of each range. The next step may mutate a yielded state."""
    bounds = zip(ranges.starts.tolist(), ranges.ends.tolist(), strict=True)
    if accumulator.has_inverse and accumulator.commutative:
        with suppress(MonoidalError):  # Some states of format version 1 have no inverse.
            inverses = list(map(accumulator.invert, states[: ranges.starts[-1]]))
            return _slide_by_inverse(accumulator, states, inverses, bounds)
    return _slide_by_two_stacks(accumulator, states, bounds)


def _slide_by_inverse[S](
    accumulator: Accumulator[S],
    states: list[S],
    inverses: list[S],
    bounds: Iterator[tuple[int, int]],
) -> Iterator[S]:
    merge = accumulator.merge
    window = accumulator.zero()
    previous_start = previous_end = 0
    for start, end in bounds:
        if start >= previous_end:
            window = accumulator.zero()
            previous_start = previous_end = start
        window = reduce(merge, inverses[previous_start:start], window)
        window = reduce(merge, states[previous_end:end], window)
        previous_start, previous_end = start, end
        yield window


def _slide_by_two_stacks[S](
    accumulator: Accumulator[S], states: list[S], bounds: Iterator[tuple[int, int]]
) -> Iterator[S]:
    """A window is a suffix of the states before `middle`, plus `back`, which has the others."""
    back = accumulator.zero()
    front: Any = None
    suffixes: Iterator[S] = iter(())
    front_start = middle = back_end = 0
    for start, end in bounds:
        if start >= back_end:
            back = accumulator.zero()
            middle = back_end = start
        elif start > middle:
            back = accumulator.zero()
            suffixes = _iter_suffixes(accumulator, states[start:end])
            front_start = start - 1
            middle = back_end = end
        back = reduce(accumulator.merge, states[back_end:end], back)
        back_end = end
        if start == middle:
            yield back
            continue
        if start > front_start:
            front = next(islice(suffixes, start - front_start - 1, None))
            front_start = start
        yield accumulator.plus(front, back)


def _iter_suffixes[S](accumulator: Accumulator[S], states: list[S]) -> Iterator[S]:
    """Yield the merged `states[i:]` for each `i`.

    A suffix may be as large as the window, so only one block of them is stored at a time, and one
    checkpoint for each later block.
    """
    block_size = max(_MIN_SUFFIXES_PER_BLOCK, math.isqrt(len(states)))
    blocks = list(batched(states, block_size, strict=False))
    checkpoints = [accumulator.zero()]
    for block in reversed(blocks[1:]):
        checkpoints.append(reduce(accumulator.merge, [*block, checkpoints[-1]], accumulator.zero()))

    def prepend_state(suffix: S, state: S) -> S:
        return accumulator.plus(state, suffix)

    for block in blocks:
        _, *suffixes = accumulate([checkpoints.pop(), *reversed(block)], prepend_state)
        yield from reversed(suffixes)
