"""Ranges of rows that slide forward: the overlapping counterpart of `Groups`."""

from dataclasses import dataclass

import numpy as np

from monoidal._internal.jit import Array, jit_inline
from monoidal.values.columns.buffers import lengths_to_offsets, make_readonly
from monoidal.values.columns.grouping import Groups

u64 = np.uint64


@dataclass(frozen=True)
class Ranges:
    """Range `i` has the rows `starts[i]:ends[i]`, and may be empty. Neither array decreases.

    >>> ranges = Ranges(np.array([0, 1]), np.array([2, 4]))
    >>> ranges.sum_counts(np.array([1, 10, 100, 1000])).tolist()
    [11, 1110]
    """

    starts: Array
    ends: Array

    def __post_init__(self) -> None:
        for name in ("starts", "ends"):  # Kernels are compiled for one type of array.
            object.__setattr__(self, name, make_readonly(np.asarray(getattr(self, name), np.int64)))

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, selection: slice | Array) -> Ranges:
        return Ranges(self.starts[selection], self.ends[selection])

    @property
    def lengths(self) -> Array:
        lengths: Array = self.ends - self.starts
        return lengths

    def trim(self) -> tuple[slice, Ranges]:
        """Return the rows from the first start to the last end, and the ranges within those."""
        start = int(self.starts[0])
        return slice(start, int(self.ends[-1])), Ranges(self.starts - start, self.ends - start)

    def map_offsets(self, offsets: Array) -> Ranges:
        """Return the ranges of elements, if row `i` has those from `offsets[i]` to the next."""
        return Ranges(offsets[self.starts], offsets[self.ends])

    def sum_counts(self, counts: Array) -> Array:
        """Return the sum of `counts` for each range."""
        prefix_sums = lengths_to_offsets(counts)
        sums: Array = prefix_sums[self.ends] - prefix_sums[self.starts]
        return sums

    def split_into_panes(self, row_count: int) -> tuple[Groups, Ranges]:
        """Group the rows between consecutive bounds. Return the groups, and the ranges of those."""
        is_bound = np.zeros(row_count + 1, np.bool_)
        is_bound[self.starts] = is_bound[self.ends] = is_bound[row_count] = True
        is_bound[0] = False
        pane_ids = np.cumsum(is_bound, dtype=np.int32)
        return Groups(pane_ids[:-1], int(pane_ids[-1])), self.map_offsets(pane_ids)


def concat_ranges(starts: Array, lengths: Array) -> Array:
    """Return the integers of each range, concatenated."""
    offsets = lengths_to_offsets(lengths)
    indices: Array = np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], lengths)
    return indices


@jit_inline
def get_removed_rows(starts: Array, ends: Array, index: int) -> range:
    """Return the rows of the previous range that are not in range `index`."""
    if index == 0:
        return range(u64(0), u64(0))
    return range(u64(starts[index - 1]), u64(min(starts[index], ends[index - 1])))


@jit_inline
def get_added_rows(starts: Array, ends: Array, index: int) -> range:
    """Return the rows of range `index` that are not in the previous one."""
    previous_end = ends[index - 1] if index else 0
    return range(u64(max(starts[index], previous_end)), u64(ends[index]))
