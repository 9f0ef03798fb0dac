"""Reordering rows so that each group is contiguous, for kernels that process a group at a time."""

from itertools import pairwise

import polars as pl

from monoidal._internal.jit import Array
from monoidal.values.columns.buffers import make_readonly, split_list_column, to_readonly_array
from monoidal.values.columns.grouping import Groups


def order_by_group(values: Array, groups: Groups) -> Array:
    """Return `values` reordered so that `groups.offsets` delimits each group."""
    return make_readonly(values if groups.count == 1 else values.take(groups.row_indices))


def concat_lists_by_group(lists: pl.Series, groups: Groups) -> tuple[Array, Array]:
    """Concatenate each group's lists. Return the groups' offsets and all the elements."""
    if groups.count != 1:
        lists = lists.gather(groups.row_indices)
    offsets, elements = split_list_column(lists)
    return offsets[groups.offsets], to_readonly_array(elements)


def split_into_arrays(lists: pl.Series) -> list[Array]:
    """Return each list of a column as a read-only array."""
    offsets, elements = split_list_column(lists)
    words = to_readonly_array(elements)
    return [words[start:end] for start, end in pairwise(offsets.tolist())]
