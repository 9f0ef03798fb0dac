"""Shingle sets as columns: building them, hashing them into buckets, and comparing them."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from monoidal.patterns.text.similarity_kernels import find_similar_pairs, hash_shingles
from monoidal.sketches import MinHash
from monoidal.values.columns.buffers import (
    build_list_column,
    make_readonly,
    split_list_column,
    to_readonly_array,
)
from monoidal.values.columns.column_hashing import hash_column, hash_rows
from monoidal.values.columns.grouping import Groups
from monoidal.values.columns.sorting.frame_sort import argsort_frame

#: The probability that a pair exactly at the threshold shares a bucket. Above it, it nears 1.
_RECALL = 0.999
#: Exceeded only if bands of one row need more.
_PREFERRED_MAX_PERMUTATIONS = 160
_PAIRS_PER_CHUNK = 1 << 18


@dataclass(frozen=True)
class LshBands:
    """Two sets share a bucket if their signatures agree in all rows of at least one band.

    >>> LshBands.from_threshold(0.8)
    LshBands(band_count=23, rows_per_band=6)
    """

    band_count: int
    rows_per_band: int

    @classmethod
    def from_threshold(cls, threshold: float) -> LshBands:
        """Return the longest bands that keep the recall, which give the fewest false positives."""
        bands = cls(_compute_band_count(threshold, 1), 1)
        for rows_per_band in range(2, _PREFERRED_MAX_PERMUTATIONS + 1):
            band_count = _compute_band_count(threshold, rows_per_band)
            if band_count * rows_per_band > _PREFERRED_MAX_PERMUTATIONS:
                break
            bands = cls(band_count, rows_per_band)
        return bands

    def compute_buckets(self, sets: pl.Series) -> pl.Series:
        """Return a list for each of `sets`, with its bucket in each band."""
        signatures = MinHash(num_perm=self.band_count * self.rows_per_band).signatures(sets)
        band_ids = np.tile(np.arange(self.band_count), len(sets))
        band_rows = signatures.reshape(-1, self.rows_per_band).T
        buckets = hash_rows(list(map(pl.Series, [band_ids, *band_rows])))
        offsets = self.band_count * np.arange(len(sets) + 1)
        return build_list_column(offsets, buckets.view(np.int64))


def _compute_band_count(threshold: float, rows_per_band: int) -> int:
    miss_probability = 1 - threshold**rows_per_band
    return math.ceil(math.log(1 - _RECALL, miss_probability)) if miss_probability else 1


def compute_shingles(words: pl.DataFrame, row_count: int, shingle_size: int) -> pl.Series:
    """Return a list of shingle hashes for each `row` of the tokenized `words`."""
    word_offsets = Groups(to_readonly_array(words["row"].cast(pl.Int32)), row_count).offsets
    offsets, hashes = hash_shingles(hash_column(words["word"])[0], word_offsets, shingle_size)
    return build_list_column(offsets, hashes.view(np.int64))


def union_shingles(shingle_lists: pl.Series, groups: Groups) -> pl.Series:
    """Return a sorted list of the distinct shingles of each group."""
    offsets, shingle_column = split_list_column(shingle_lists)
    group_ids = groups.repeat_by_offsets(offsets).ids
    shingles = to_readonly_array(shingle_column)
    entries = pl.DataFrame({"group": group_ids, "shingle": shingles})
    order = argsort_frame(entries, ["group", "shingle"])
    group_ids = group_ids[order]
    shingles = shingles[order]
    is_first = np.append(True, (group_ids[1:] != group_ids[:-1]) | (shingles[1:] != shingles[:-1]))
    set_offsets = Groups(group_ids[is_first], groups.count).offsets
    return build_list_column(set_offsets, shingles[is_first])


def iter_similar_pairs(candidates: pl.DataFrame, threshold: float) -> Iterator[pl.DataFrame]:
    """Compare the rows of each `bucket`, which have a document's `id`, `shingles` and `buckets`."""
    candidates = candidates[argsort_frame(candidates, ["bucket", "id"])]
    ids = candidates["id"]
    _, document_buckets = split_list_column(candidates["buckets"])
    shingle_offsets, shingles = split_list_column(candidates["shingles"])
    arrays = (
        to_readonly_array(candidates["bucket"]),
        to_readonly_array(document_buckets).reshape(candidates.height, -1),
        make_readonly(shingle_offsets),
        to_readonly_array(shingles),
    )
    next_row = 0
    while next_row < candidates.height:
        left, right, similarities, next_row = find_similar_pairs(
            *arrays, threshold, next_row, _PAIRS_PER_CHUNK
        )
        yield pl.DataFrame({"left": ids[left], "right": ids[right], "similarity": similarities})
