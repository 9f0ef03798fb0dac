"""Sorting, top-k selection and binary search of frames, in the library's value order."""

from collections.abc import Iterable, Sequence

import numpy as np
import polars as pl

from monoidal._internal.jit import Array
from monoidal.values.columns.buffers import lengths_to_offsets
from monoidal.values.columns.grouping import Groups
from monoidal.values.columns.sorting.sort_keys import SortKey, make_sort_keys
from monoidal.values.columns.sorting.tie_refinement import BinarySearch, FullSort, HeapSelection

#: The mean group size above which a full sort is faster than heaps that keep every row.
_MAX_HEAP_SORT_ROWS = 512


def sort_frame(
    frame: pl.DataFrame, by: Sequence[str] | None = None, descending: bool | Sequence[bool] = False
) -> pl.DataFrame:
    """Sort `frame` by the columns `by` (default: all). Nulls come last in both directions.

    >>> sort_frame(pl.DataFrame({"a": [None, 2, 1]}))["a"].to_list()
    [1, 2, None]
    """
    column_names = frame.columns if by is None else list(by)
    if frame.height < 2 or not column_names:
        return frame
    return frame[argsort_frame(frame, column_names, descending)]


def argsort_frame(
    frame: pl.DataFrame, by: Sequence[str], descending: bool | Sequence[bool] = False
) -> Array:
    """Return the row indices in the order of `sort_frame`. The sort is stable."""
    sort = FullSort(frame)
    sort.apply_keys(make_sort_keys(by, descending))
    return sort.order


def argsort_integers(integers: Array) -> Array:
    """Return the uint32 indices that sort an int64 array. The sort is stable."""
    sort = FullSort(pl.DataFrame(height=len(integers)))
    if (integers[1:] < integers[:-1]).any():
        sort.apply_codes(integers)
    return sort.order


def select_group_heads(
    frame: pl.DataFrame, keys: Iterable[SortKey], groups: Groups, k: int | None = None
) -> tuple[Array, Array]:
    """Select the first `k` rows (default: all) of each group, without sorting the others.

    Return the offsets of the groups, and the row indices, sorted by `keys` within each group.

    >>> frame = pl.DataFrame({"a": ["b", "z", "c", "a"]})
    >>> groups = Groups(np.array([0, 1, 0, 0], np.int32), 2)
    >>> select_group_heads(frame, [SortKey("a", descending=True)], groups, k=2)
    (array([0, 2, 3]), array([2, 0, 1], dtype=uint32))
    """
    offsets = groups.offsets if k is None else lengths_to_offsets(groups.sizes.clip(max=k))
    row_count = len(groups.ids)
    if offsets[-1] == row_count and row_count > _MAX_HEAP_SORT_ROWS * groups.count:
        sort = FullSort(frame)
        if groups.count > 1:
            sort.apply_codes(groups.ids.astype(np.int64))
        sort.apply_keys(keys)
        return offsets, sort.order
    selection = HeapSelection(frame, groups.ids, offsets)
    selection.apply_keys(keys)
    return offsets, selection.get_selected_rows()


def search_sorted_frame(
    bounds: pl.DataFrame, frame: pl.DataFrame, by: Sequence[str], descending: Sequence[bool]
) -> tuple[Array, Array]:
    """Return the left and right insertion index of each row of `frame` in the sorted `bounds`.

    >>> bounds, rows = pl.DataFrame({"a": [2, 2, 5]}), pl.DataFrame({"a": [1, 2, 9]})
    >>> [indices.tolist() for indices in search_sorted_frame(bounds, rows, ["a"], [False])]
    [[0, 0, 3], [0, 2, 3]]
    """
    search = BinarySearch(frame, bounds)
    search.apply_keys(make_sort_keys(by, descending))
    return search.lows, search.highs
