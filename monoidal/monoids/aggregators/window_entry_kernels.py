"""Kernels that slide over counts by value, and update one state in place.

An entry is a value's id with a count, and a range has the entries `starts[i]:ends[i]`. A tree is a
complete binary tree in an array: the root is at 1, and the leaf of an id at `len(tree) // 2 + id`.
"""

import numpy as np

from monoidal._internal.jit import Array, count_leading_zeros, jit_inline, jit_kernel
from monoidal.monoids.aggregators.quantile_kernels import locate_quantile
from monoidal.values.columns.ranges import get_added_rows, get_removed_rows

u32, u64 = np.uint32, np.uint64
_ONE = u64(1)


@jit_kernel
def count_distinct_ids(ids: Array, id_count: int, starts: Array, ends: Array) -> Array:
    results = np.empty(len(starts), np.int64)
    entry_counts = np.zeros(id_count, np.int32)
    distinct_count = 0
    for index in range(len(starts)):
        for entry in get_removed_rows(starts, ends, index):
            entry_counts[u32(ids[entry])] -= 1
            distinct_count -= entry_counts[u32(ids[entry])] == 0
        for entry in get_added_rows(starts, ends, index):
            distinct_count += entry_counts[u32(ids[entry])] == 0
            entry_counts[u32(ids[entry])] += 1
        results[index] = distinct_count
    return results


@jit_inline
def create_tree(id_count: int) -> Array:
    return np.zeros(2 << (64 - count_leading_zeros(u64(id_count))), np.int64)


@jit_inline
def add_to_sum_tree(tree: Array, value_id: int, count: int) -> None:
    node = u64(len(tree) // 2 + value_id)
    while node:
        tree[node] += count
        node >>= _ONE


@jit_inline
def select_from_sum_tree(tree: Array, rank: int) -> int:
    """Return the id at the zero-based `rank`, among the ids repeated by their counts."""
    leaf_count = u64(len(tree) // 2)
    node = _ONE
    while node < leaf_count:
        node += node
        is_right = tree[node] <= rank
        rank -= tree[node] * is_right
        node += u64(is_right)
    return int(np.int64(node - leaf_count))


@jit_kernel
def select_order_statistics(
    ids: Array, counts: Array, starts: Array, ends: Array, probabilities: Array
) -> tuple[Array, Array, Array]:
    """Return the ids on both sides of each quantile of each range, and the upper one's weight.

    The ids are in the order of the values, and no range is empty.
    """
    shape = len(starts), len(probabilities)
    lower_ids, upper_ids = np.empty(shape, np.uint32), np.empty(shape, np.uint32)
    weights = np.empty(shape)
    tree = create_tree(len(ids))
    for index in range(len(starts)):
        for entry in get_removed_rows(starts, ends, index):
            add_to_sum_tree(tree, ids[entry], -counts[entry])
        for entry in get_added_rows(starts, ends, index):
            add_to_sum_tree(tree, ids[entry], counts[entry])
        for column in range(len(probabilities)):
            rank, weight = locate_quantile(tree[1], probabilities[column])
            lower_id = select_from_sum_tree(tree, rank)
            lower_ids[index, column] = lower_id
            upper_ids[index, column] = select_from_sum_tree(tree, rank + 1) if weight else lower_id
            weights[index, column] = weight
    return lower_ids, upper_ids, weights


@jit_inline
def _add_to_max_tree(tree: Array, value_id: int, count: int) -> None:
    node = u64(len(tree) // 2 + value_id)
    maximum = tree[node] + count
    while node and tree[node] != maximum:
        tree[node] = maximum
        maximum = max(maximum, tree[node ^ _ONE])
        node >>= _ONE


@jit_inline
def _find_in_max_tree(tree: Array) -> int:
    """Return the smallest id that has the largest count."""
    leaf_count = u64(len(tree) // 2)
    node = _ONE
    while node < leaf_count:
        node += node
        node += u64(tree[node] < tree[1])
    return int(np.int64(node - leaf_count))


@jit_kernel
def select_most_common(
    ids: Array, id_count: int, counts: Array, starts: Array, ends: Array, offsets: Array
) -> tuple[Array, Array]:
    """Return the most frequent ids of range `i`, and their counts, at `offsets[i]` to the next."""
    top_ids = np.empty(offsets[-1], np.uint32)
    top_counts = np.empty(offsets[-1], np.int64)
    tree = create_tree(id_count)
    for index in range(len(starts)):
        for entry in get_removed_rows(starts, ends, index):
            _add_to_max_tree(tree, ids[entry], -counts[entry])
        for entry in get_added_rows(starts, ends, index):
            _add_to_max_tree(tree, ids[entry], counts[entry])
        first, last = offsets[index], offsets[index + 1] - 1
        for position in range(first, last + 1):
            top_ids[position], top_counts[position] = _find_in_max_tree(tree), tree[1]
            if position < last:  # It is removed, to find the next one.
                _add_to_max_tree(tree, top_ids[position], -top_counts[position])
        for position in range(first, last):
            _add_to_max_tree(tree, top_ids[position], top_counts[position])
    return top_ids, top_counts
