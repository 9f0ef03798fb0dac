"""Counts by value for large groups of mostly distinct numbers or times, by sorting.

A hash table of such values misses the cache on every row. The values are instead sorted with
NumPy's SIMD sort and counted by their runs, and sorted states are merged sequentially.
"""

from itertools import pairwise

import numpy as np
import polars as pl

from monoidal._internal.jit import Array
from monoidal.monoids.aggregators import sorted_count_kernels as kernels
from monoidal.values.columns.buffers import (
    build_list_column,
    make_readonly,
    split_list_column,
    to_readonly_array,
)
from monoidal.values.columns.conversion import normalize_column, upcast_column
from monoidal.values.columns.grouping import Groups
from monoidal.values.columns.sorting.float_kernels import decode_floats
from monoidal.values.columns.sorting.sort_keys import encode_numbers

_MIN_VALUES = 1 << 13
#: Each group costs a call of NumPy's sort.
_MIN_VALUES_PER_GROUP = 256
_SAMPLE_SIZE = 1024
_MAX_REPEATED_SHARE = 1 / 8
#: Small batches are counted by hashing, and their states must be sorted before a merge.
_MAX_UNSORTED_SHARE = 1 / 4


def count_sorted_values(values: pl.Series, groups: Groups) -> pl.Series | None:
    """Return `ValueCountAccumulator` states, or None if hashing suits `values` better."""
    if not _is_sortable(values, groups.count):
        return None
    sample = values.gather(np.arange(_SAMPLE_SIZE) * len(values) // _SAMPLE_SIZE)
    if sample.n_unique() < _SAMPLE_SIZE * (1 - _MAX_REPEATED_SHARE):
        return None
    values = upcast_column(values)
    codes = make_readonly(encode_numbers(values))
    if groups.count == 1:
        grouped_codes = codes.copy()
    else:
        grouped_codes = kernels.scatter_by_group(codes, groups.ids, groups.offsets)
    return _build_states(values, *_count_runs(groups.offsets, grouped_codes))


def merge_sorted_counts(states: pl.Series, groups: Groups) -> pl.Series | None:
    """Merge `ValueCountAccumulator` states, or return None if hashing suits them better."""
    offsets, entries = split_list_column(states)
    values, count_column = entries.struct.unnest()
    if len(states) <= groups.count or not _is_sortable(values, groups.count):
        return None
    codes, counts = make_readonly(encode_numbers(values)), to_readonly_array(count_column)
    is_unsorted = kernels.find_unsorted_lists(offsets, codes)
    unsorted_share = np.diff(offsets)[is_unsorted].sum() / len(codes)
    if unsorted_share > _MAX_UNSORTED_SHARE or counts.min() < 1:
        return None
    if unsorted_share:
        codes, counts = _sort_lists(offsets, codes, counts, is_unsorted)
    rows = groups.row_indices
    starts, ends, group_ids = offsets[rows], offsets[rows + 1], groups.ids[rows]
    for _ in range(int(groups.sizes.max() - 1).bit_length()):
        offsets, group_ids, codes, counts = kernels.merge_list_pairs(
            starts, ends, group_ids, make_readonly(codes), make_readonly(counts)
        )
        starts, ends = offsets[:-1], offsets[1:]
    group_offsets = offsets[np.searchsorted(group_ids, np.arange(groups.count + 1))]
    return _build_states(values, group_offsets, codes, counts)


def _sort_lists(offsets: Array, codes: Array, counts: Array, mask: Array) -> tuple[Array, Array]:
    """Return copies of `codes` and `counts` in which the lists of `mask` are sorted by code."""
    lengths = np.diff(offsets)
    entries = np.flatnonzero(np.repeat(mask, lengths))
    list_starts = np.repeat(offsets[:-1][mask], lengths[mask])
    sorted_entries = entries[np.lexsort([codes[entries], list_starts])]
    codes, counts = codes.copy(), counts.copy()
    codes[entries], counts[entries] = codes[sorted_entries], counts[sorted_entries]
    return codes, counts


def _is_sortable(values: pl.Series, group_count: int) -> bool:
    """Return whether the groups are large, and each value can be restored from an int64 code."""
    dtype = values.dtype
    has_codes = dtype.is_float() or dtype.is_temporal() or dtype in (pl.Int32, pl.UInt32, pl.Int64)
    return has_codes and len(values) >= max(_MIN_VALUES, _MIN_VALUES_PER_GROUP * group_count)


def _count_runs(offsets: Array, codes: Array) -> tuple[Array, Array, Array]:
    """Sort each group's `codes` in place. Return the offsets, distinct codes and their counts."""
    for start, end in pairwise(offsets.tolist()):
        codes[start:end].sort()
    runs: tuple[Array, Array, Array] = kernels.encode_runs(offsets, codes)
    return runs


def _build_states(template: pl.Series, offsets: Array, codes: Array, counts: Array) -> pl.Series:
    """`codes` and `counts` may be views of arrays with one element per value of `template`."""
    if 4 * len(codes) < 3 * len(template):  # Releases the unused memory.
        codes, counts = codes.copy(), counts.copy()
    dtype = normalize_column(template.clear()).dtype
    values = pl.Series(decode_floats(codes) if dtype.is_float() else codes).cast(dtype)
    return build_list_column(offsets, pl.DataFrame({"0": values, "1": counts}).to_struct())
