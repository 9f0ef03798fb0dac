"""The vectorized path of sketches that are one fixed-size table: Bloom, CountMin and MinHash."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np
import polars as pl

from monoidal._internal.jit import Array
from monoidal.monoids.inputs.items import Items
from monoidal.sketches.base import fixed_size_kernels
from monoidal.sketches.base.sketch_base import Sketch, SketchAccumulator
from monoidal.values.columns.buffers import (
    build_list_column,
    lengths_to_offsets,
    split_list_column,
    to_readonly_array,
)
from monoidal.values.columns.column_hashing import hash_column
from monoidal.values.columns.grouping import Groups


class FixedSizeSketchAccumulator[S: Sketch](SketchAccumulator[S]):
    """A vectorized state is a list of words: the table, or the values' hashes if they are shorter.

    A small batch or a rare key therefore does not cost a full table.
    """

    word_type: ClassVar[type[np.unsignedinteger]] = np.uint64
    initial_word: ClassVar[int] = 0
    words_per_hash: ClassVar[int] = 1
    #: How the words of two tables combine; a constant of `fixed_size_kernels`.
    merge_operation: ClassVar[int]

    @property
    def size(self) -> int:
        """The number of words in a table."""
        raise NotImplementedError

    def insert_hashes(self, words: Array, starts: Array, group_ids: Array, hashes: Array) -> None:
        """Insert each column of `hashes` into its group's table, if the group has one."""
        raise NotImplementedError

    def update_groups(self, inputs: Sequence[Items], groups: Groups) -> pl.Series:
        hashes = hash_column(inputs[0].column)[: self.words_per_hash]
        hashes = hashes.astype(self.word_type, copy=False)
        lengths = groups.sizes * self.words_per_hash
        return build_list_column(*self._build_from_hashes(lengths, groups.ids, hashes))

    def merge_groups(self, states: pl.Series, groups: Groups) -> pl.Series:
        lengths = to_readonly_array(groups.sum_counts(states.list.len().cast(pl.Int64)))
        return build_list_column(*self._build_from_states(lengths, groups.ids, states))

    def to_tables(self, states: pl.Series) -> Array:
        """Return a matrix with the full table of each state in a row."""
        lengths = np.full(len(states), self.size)
        group_ids = np.arange(len(states), dtype=np.int32)
        _, words = self._build_from_states(lengths, group_ids, states)
        return words.reshape(-1, self.size)

    def to_table(self, words: Array) -> Array:
        """Return the full table for the words of one state."""
        if len(words) == self.size:
            return words
        hashes = words.reshape(-1, self.words_per_hash).T.copy()
        group_ids = Groups.create_single(hashes.shape[1]).ids
        _, table = self._build_from_hashes(np.array([self.size]), group_ids, hashes)
        return table

    def _build_from_hashes(
        self, lengths: Array, group_ids: Array, hashes: Array
    ) -> tuple[Array, Array]:
        starts = lengths_to_offsets(np.minimum(lengths, self.size))
        words = np.full(starts[-1], self.initial_word, self.word_type)
        self.insert_hashes(words, starts, group_ids, hashes)
        if len(words) < self.size * len(lengths):
            fixed_size_kernels.store_hashes(words, starts, self.size, group_ids, hashes)
        return starts, words

    def _build_from_states(
        self, lengths: Array, group_ids: Array, states: pl.Series
    ) -> tuple[Array, Array]:
        offsets, elements = split_list_column(states)
        state_words = to_readonly_array(elements)
        hash_counts = np.diff(offsets) % self.size // self.words_per_hash  # Zero for a table.
        hash_group_ids = np.repeat(group_ids, hash_counts)
        hashes = np.empty((self.words_per_hash, len(hash_group_ids)), self.word_type)
        fixed_size_kernels.extract_hashes(offsets, state_words, self.size, hashes)
        starts, words = self._build_from_hashes(lengths, hash_group_ids, hashes)
        fixed_size_kernels.merge_tables(
            words, starts, self.size, group_ids, offsets, state_words, self.merge_operation
        )
        return starts, words
