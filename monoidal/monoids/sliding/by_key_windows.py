"""`ByKey` over sliding ranges, by sliding the inner aggregator over the states of each key."""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise

import numpy as np
import polars as pl

from monoidal.monoids.aggregators.by_key import build_result_dicts
from monoidal.monoids.aggregators.window_entries import count_distinct_ids, sort_groups
from monoidal.monoids.sliding.series_ranges import split_ranges_by_series
from monoidal.values.columns.buffers import split_list_column
from monoidal.values.columns.grouping import Groups, group_rows
from monoidal.values.columns.ranges import Ranges

#: The total number of keys in the results of one chunk.
_KEYS_PER_CHUNK = 1 << 18

#: Returns the inner aggregator's result for each range of its states.
type _InnerResults = Callable[[Sequence[pl.Series], Ranges], pl.Series]


def iter_result_dicts(
    states: pl.Series, ranges: Ranges, compute_inner_results: _InnerResults
) -> Iterator[pl.Series]:
    """Yield chunks with the dict of each range of vectorized `ByKeyAccumulator` states.

    At least one range must have a key.
    """
    offsets, entries = split_list_column(states)
    ranges = ranges.map_offsets(offsets)
    key_counts = count_distinct_ids(group_rows([entries.struct[0]])[0], ranges)
    chunk_ids = (key_counts.cumsum() - 1).clip(0) // _KEYS_PER_CHUNK  # Each chunk has a key.
    chunk_starts = np.flatnonzero(np.diff(chunk_ids, prepend=-1))
    for start, end in pairwise([*chunk_starts.tolist(), len(ranges)]):
        rows, chunk = ranges[start:end].trim()
        yield _compute_result_dicts(entries[rows], chunk, compute_inner_results)


def _compute_result_dicts(
    entries: pl.Series, ranges: Ranges, compute_inner_results: _InnerResults
) -> pl.Series:
    keys, *inner_states = entries.struct.unnest()
    groups, first_rows = group_rows([keys])
    groups, _ = sort_groups(groups, [(keys.gather(first_rows), False)])
    rows = groups.row_indices
    indices, key_ranges = split_ranges_by_series(ranges, rows.astype(np.int64), groups.offsets)
    sorted_states = [column.gather(rows) for column in inner_states]
    results = compute_inner_results(sorted_states, key_ranges)
    windows = Groups(indices.astype(np.int32), len(ranges))
    order = windows.row_indices
    sorted_keys = keys.gather(rows[key_ranges.starts[order]])
    return build_result_dicts(windows.offsets, sorted_keys, results.gather(order))
