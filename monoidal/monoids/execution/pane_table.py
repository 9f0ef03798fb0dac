"""Overlapping windows as sliding ranges over the states of panes.

Time is divided into blocks of a few window lengths. A series is the panes of one key that the
windows starting in one block need. It is shuffled as a unit, so even one key spreads over the
partitions, and a pane is sent at most twice.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice, pairwise

import numpy as np
import polars as pl

from monoidal._internal.jit import Array
from monoidal._internal.threads import parallel_map
from monoidal.monoids.aggregator import Aggregator
from monoidal.monoids.aggregators.ranking import select_first_rows
from monoidal.monoids.execution.state_table import StateTable
from monoidal.monoids.execution.windows import Windows
from monoidal.monoids.inputs.event_times import from_microseconds, parse_times, to_microseconds
from monoidal.monoids.inputs.items import Items
from monoidal.monoids.monoid import Monoid
from monoidal.monoids.sliding.series_ranges import split_ranges_by_series
from monoidal.monoids.sliding.window_results import compute_window_results, iter_window_results
from monoidal.values.columns.buffers import to_readonly_array
from monoidal.values.columns.grouping import group_rows
from monoidal.values.columns.ranges import Ranges
from monoidal.values.equality import choose_representative

_WINDOW_LENGTHS_PER_BLOCK = 2
_WINDOWS_PER_CHUNK = 1 << 16


def _choose_key(left: object, right: object) -> object:
    return right if left is None else left if right is None else choose_representative(left, right)


#: Of equal keys such as 1 and 1.0, a window shows the representative of its own panes.
_REPRESENTATIVE = Aggregator(Monoid(lambda: None, _choose_key, commutative=True))


@dataclass(frozen=True)
class PaneTable(StateTable):
    """The key at `pane_index` is the start of a pane, or null. The last key is a block."""

    windows: Windows
    pane_index: int

    @property
    def _block_micros(self) -> int:
        return _WINDOW_LENGTHS_PER_BLOCK * self.windows.lookback_micros

    def get_partition_keys(self, frame: pl.DataFrame) -> list[pl.Series]:
        keys = self.get_keys(frame)
        del keys[self.pane_index]
        return keys

    def assign_blocks(
        self, keys: Sequence[pl.Series], states: Sequence[pl.Series]
    ) -> Iterator[pl.DataFrame]:
        """Yield state frames with each row in each block that needs it. `keys` lack the block."""
        panes = keys[self.pane_index]
        blocks = earliest_blocks = np.zeros(len(panes), np.int64)
        if panes.null_count() < len(panes):
            micros = to_microseconds(parse_times(panes))
            is_valid = to_readonly_array(panes.is_not_null())
            blocks = micros // self._block_micros * is_valid
            earliest_blocks = (micros - self.windows.lookback_micros) // self._block_micros
            earliest_blocks *= is_valid
        yield self.build_state_frame([*keys, pl.Series(blocks)], states)
        is_shared = earliest_blocks != blocks
        if is_shared.any():
            frame = self.build_state_frame([*keys, pl.Series(earliest_blocks)], states)
            yield frame.filter(is_shared)

    def iter_results(
        self, aggregator: Aggregator, frame: pl.DataFrame
    ) -> Iterator[list[pl.Series]]:
        """Yield chunks of the keys and results of all windows, for a frame of complete series."""
        state_count = len(aggregator.plan.accumulators)  # Type trackers may follow.
        frame = pl.DataFrame(frame.get_columns()[: self.key_count + state_count])
        is_null = frame.to_series(self.pane_index).is_null()
        if is_null.any():
            others = frame.filter(is_null)
            results = aggregator.compute_result_columns(self.get_states(others))
            yield [*self.get_keys(others)[:-1], *results]
            frame = frame.filter(~is_null)
        if not frame.height:
            return
        runs_user_code = aggregator.plan.runs_user_code or aggregator.presents_with_user_code
        map_chunks = map if runs_user_code else parallel_map
        start_chunk = partial(self._start_chunk, aggregator, frame.rechunk())
        yield from chain.from_iterable(map_chunks(start_chunk, self._split_series(frame)))

    def _split_series(self, frame: pl.DataFrame) -> Iterator[tuple[Array, Array]]:
        """Yield the offsets of some series, and their rows in the order of series and time."""
        series, _ = group_rows(self.get_partition_keys(frame))
        micros = to_microseconds(parse_times(frame.to_series(self.pane_index)))
        offsets, rows = select_first_rows(series, [(pl.Series(micros), False)])
        # A pane adds a window for each step since the previous pane, up to one window's length.
        lookback = self.windows.lookback_micros
        gaps = np.diff(micros[rows], prepend=0).clip(max=lookback)
        gaps[offsets[:-1]] = lookback
        window_counts = gaps // self.windows.pane_length.min_microseconds
        chunk_ids = window_counts.cumsum()[offsets[:-1]] // _WINDOWS_PER_CHUNK
        first_series = np.flatnonzero(np.diff(chunk_ids, prepend=-1))
        for first, end in pairwise([*first_series.tolist(), series.count]):
            yield offsets[first : end + 1] - offsets[first], rows[offsets[first] : offsets[end]]

    def _start_chunk(
        self, aggregator: Aggregator, frame: pl.DataFrame, chunk: tuple[Array, Array]
    ) -> Iterator[list[pl.Series]]:
        """Compute the first results now. There are more only if they are large."""
        offsets, rows = chunk
        results = self._iter_chunk_results(aggregator, frame[rows], offsets)
        return chain(list(islice(results, 1)), results)

    def _iter_chunk_results(
        self, aggregator: Aggregator, frame: pl.DataFrame, offsets: Array
    ) -> Iterator[list[pl.Series]]:
        *keys, blocks = self.get_keys(frame)
        panes = parse_times(keys[self.pane_index])
        block_starts = to_readonly_array(blocks)[offsets[:-1]] * self._block_micros
        for starts, ranges in self._iter_window_ranges(panes, offsets, block_starts):
            window_keys = [
                from_microseconds(starts, panes.dtype)
                if index == self.pane_index
                else _get_window_keys(key, ranges)
                for index, key in enumerate(keys)
            ]
            first_row = 0
            for results in iter_window_results(aggregator, self.get_states(frame), ranges):
                row_count = len(results[0])
                yield [*(key.slice(first_row, row_count) for key in window_keys), *results]
                first_row += row_count

    def _iter_window_ranges(
        self, panes: pl.Series, offsets: Array, block_starts: Array
    ) -> Iterator[tuple[Array, Ranges]]:
        """Yield the starts and the rows of the non-empty windows of each series."""
        distinct_panes, pane_ids = _rank_integers(to_microseconds(panes))
        block_bounds = [block_starts, block_starts + self._block_micros]
        for starts, pane_ranges in self.windows.iter_windows(distinct_panes, panes.dtype):
            first_windows, end_windows = np.searchsorted(starts, block_bounds)
            windows, ranges = split_ranges_by_series(
                pane_ranges, pane_ids, offsets, limits=(first_windows, end_windows)
            )
            if len(windows):
                yield starts[windows], ranges


def _rank_integers(integers: Array) -> tuple[Array, Array]:
    """Return `np.unique` with its inverse, but sort only the distinct values."""
    groups, first_rows = group_rows([pl.Series(integers)])
    distinct, ranks = np.unique(integers[first_rows], return_inverse=True)
    return distinct, ranks[groups.ids]


def _get_window_keys(key: pl.Series, ranges: Ranges) -> pl.Series:
    if key.dtype != pl.Object:
        return key.gather(ranges.starts)
    return compute_window_results(_REPRESENTATIVE, Items(key), ranges.starts, ranges.ends)[0]
