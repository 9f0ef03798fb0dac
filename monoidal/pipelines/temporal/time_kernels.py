"""Kernels that search for times among the bounds of ranges, and among sorted rows."""

import numpy as np

from monoidal._internal.jit import Array, jit_inline, jit_kernel


@jit_kernel
def find_range_ids(bound_times: Array, lows: Array, highs: Array, times: Array) -> Array:
    """Return the right insertion index of each time in its sorted `bound_times[low:high]`."""
    range_ids = np.empty(len(times), np.int32)
    for row in range(len(times)):
        low = np.int64(lows[row])
        size = highs[row] - low
        while size > 1:
            half = size >> 1
            low += half * (bound_times[low + half - 1] <= times[row])
            size -= half
        if size:
            low += bound_times[low] <= times[row]
        range_ids[row] = low
    return range_ids


@jit_inline
def _precedes(
    rows: tuple[Array, Array, Array], row: int, key_id: int, microsecond: int, nanosecond: int
) -> bool:
    key_ids, microseconds, nanoseconds = rows
    if key_ids[row] != key_id:
        return bool(key_ids[row] < key_id)
    if microseconds[row] != microsecond:
        return bool(microseconds[row] < microsecond)
    return bool(nanoseconds[row] < nanosecond)


@jit_kernel
def count_preceding_rows(
    rows: tuple[Array, Array, Array], probes: tuple[Array, Array, Array], includes_ties: bool
) -> Array:
    """Return the insertion index of each probe in the sorted `rows`.

    Both are key ids, microseconds and nanoseconds. The time is linear for nearly sorted probes.
    """
    key_ids, microseconds, nanoseconds = probes
    row_count = len(rows[0])
    counts = np.empty(len(key_ids), np.int64)
    row = 0
    for probe in range(len(key_ids)):
        key_id = key_ids[probe]
        microsecond = microseconds[probe]
        nanosecond = nanoseconds[probe] + includes_ties
        while row > 0 and not _precedes(rows, row - 1, key_id, microsecond, nanosecond):
            row -= 1
        while row < row_count and _precedes(rows, row, key_id, microsecond, nanosecond):
            row += 1
        counts[probe] = row
    return counts
