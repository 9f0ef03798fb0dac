"""Splits sliding ranges over interleaved series into sliding ranges over each series."""

import numpy as np

from monoidal._internal.jit import Array
from monoidal.values.columns.ranges import Ranges, concat_ranges


def split_ranges_by_series(
    ranges: Ranges, positions: Array, offsets: Array, limits: tuple[Array, Array] | None = None
) -> tuple[Array, Ranges]:
    """Intersect `ranges` with each series. Return the index and rows of each non-empty result.

    Series `i` has the rows `offsets[i]:offsets[i + 1]`, at least one. Their `positions` ascend, and
    are what `ranges` refer to. `limits` restrict it to `ranges[limits[0][i]:limits[1][i]]`.

    >>> indices, rows = split_ranges_by_series(
    ...     Ranges([0, 1], [2, 3]), positions=np.array([0, 2, 1]), offsets=np.array([0, 2, 3])
    ... )
    >>> indices.tolist(), rows.starts.tolist(), rows.ends.tolist()
    ([0, 1, 0, 1], [0, 1, 2, 2], [1, 2, 3, 3])
    """
    sizes = np.diff(offsets)
    all_positions = np.arange(positions.max() + 1)
    # Each row lists the ranges that contain it, except those that contain the previous row.
    first_indices = np.searchsorted(ranges.ends, all_positions, "right")[positions]
    end_indices = np.searchsorted(ranges.starts, all_positions, "right")[positions]
    if limits is not None:
        first_indices = np.maximum(first_indices, np.repeat(limits[0], sizes))
        end_indices = np.minimum(end_indices, np.repeat(limits[1], sizes))
    previous_end_indices = np.roll(end_indices, 1)
    previous_end_indices[offsets[:-1]] = 0
    first_indices = np.maximum(first_indices, previous_end_indices)
    counts = (end_indices - first_indices).clip(0)
    indices = concat_ranges(first_indices, counts)
    first_rows = np.repeat(np.arange(len(positions)), counts)
    # Shifted apart, the positions of all series ascend.
    shifts = np.repeat(np.arange(len(sizes)) * len(all_positions), sizes)
    end_positions = shifts[first_rows] + ranges.ends[indices].clip(max=len(all_positions))
    return indices, Ranges(first_rows, np.searchsorted(shifts + positions, end_positions))
