"""Kernels for shingle sets, which Polars would process one list at a time."""

import numpy as np

from monoidal._internal.jit import Array, jit_inline, jit_kernel
from monoidal.values.columns.hash_kernels import mix_bits


@jit_kernel
def hash_shingles(word_hashes: Array, word_offsets: Array, size: int) -> tuple[Array, Array]:
    """Return the offsets and hashes of each text's shingles. A text below `size` is one shingle."""
    offsets = np.zeros(len(word_offsets), np.int64)
    hashes = np.empty(len(word_hashes), np.uint64)
    count = 0
    for text in range(len(word_offsets) - 1):
        start = word_offsets[text]
        stop = word_offsets[text + 1]
        length = min(size, stop - start)
        if length > 0:
            for first in range(start, stop - length + 1):
                shingle_hash = np.uint64(0)
                for word_hash in word_hashes[first : first + length]:
                    shingle_hash = mix_bits(shingle_hash + word_hash)
                hashes[count] = shingle_hash
                count += 1
        offsets[text + 1] = count
    return offsets, hashes[:count]


@jit_inline
def _compute_jaccard(left: Array, right: Array) -> float:
    """Intersect two sorted sets without branching on their values."""
    left_index = 0
    right_index = 0
    intersection_size = 0
    while left_index < len(left) and right_index < len(right):
        left_value = left[np.uint64(left_index)]
        right_value = right[np.uint64(right_index)]
        intersection_size += left_value == right_value
        left_index += left_value <= right_value
        right_index += right_value <= left_value
    return intersection_size / (len(left) + len(right) - intersection_size)


@jit_kernel
def find_similar_pairs(
    row_buckets: Array,
    document_buckets: Array,
    offsets: Array,
    shingles: Array,
    threshold: float,
    start_row: int,
    target_count: int,
) -> tuple[Array, Array, Array, int]:
    """Find similar rows within a bucket, from `start_row` until there are `target_count` pairs.

    The rows are sorted by `row_buckets`. Each has all of its document's buckets, and its sorted
    shingles. A pair is compared only in the first bucket that it shares, so it is output once.

    Return the left rows, the right rows, their similarities, and the next `start_row`.
    """
    row_count = len(row_buckets)
    capacity = target_count + row_count
    left_rows = np.empty(capacity, np.uint32)
    right_rows = np.empty(capacity, np.uint32)
    similarities = np.empty(capacity)
    count = 0
    left = start_row
    while left < row_count and count < target_count:
        band = np.argmax(document_buckets[left] == row_buckets[left])
        right = left + 1
        while right < row_count and row_buckets[right] == row_buckets[left]:
            first_shared_band = 0
            while first_shared_band < band and (
                document_buckets[left, first_shared_band]
                != document_buckets[right, first_shared_band]
            ):
                first_shared_band += 1
            if first_shared_band == band:
                similarity = _compute_jaccard(
                    shingles[offsets[left] : offsets[left + 1]],
                    shingles[offsets[right] : offsets[right + 1]],
                )
                left_rows[count] = left
                right_rows[count] = right
                similarities[count] = similarity
                count += similarity >= threshold
            right += 1
        left += 1
    return left_rows[:count], right_rows[:count], similarities[:count].copy(), left
