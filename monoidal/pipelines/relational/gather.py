"""Gathering and repeating the rows of frames, in batches of bounded size."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from monoidal._internal.jit import Array
from monoidal._internal.object_size import estimate_frame_size

#: The approximate maximum size of an output batch, however many rows match.
MAX_OUTPUT_BYTES = 16 << 20


def gather_rows(frame: pl.DataFrame, indices: Array) -> pl.DataFrame:
    if 8 * len(indices) > frame.height:
        frame = frame.rechunk()  # Polars is ten times slower at gathering from several chunks.
    return frame[indices] if frame.width else pl.DataFrame(height=len(indices))


def iter_repeated_indices(counts: Array, chunk_size: int) -> Iterator[tuple[Array, Array]]:
    """Repeat each index `i` `counts[i]` times. Yield chunks of indices and repetition numbers.

    >>> for indices, repetitions in iter_repeated_indices(np.array([3, 0, 1]), 2):
    ...     print(indices, repetitions)
    [0 0] [0 1]
    [0 2] [2 0]
    """
    ends = np.cumsum(counts)
    starts = ends - counts
    total = int(counts.sum())
    for start in range(0, total, chunk_size):
        stop = min(start + chunk_size, total)
        first, last = np.searchsorted(ends, [start, stop - 1], side="right")
        chunk_counts = np.diff(np.minimum(ends[first : last + 1], stop), prepend=start)
        indices = np.repeat(np.arange(first, last + 1), chunk_counts)
        yield indices, np.arange(start, stop) - starts.take(indices)


def estimate_rows_per_batch(*sources: pl.DataFrame) -> int:
    """Return how many output rows fill a batch, if each has one row of every source."""
    row_bytes = sum(estimate_frame_size(frame) // max(frame.height, 1) for frame in sources)
    return max(1, MAX_OUTPUT_BYTES // (row_bytes + 8))
