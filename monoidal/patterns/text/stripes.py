"""Stripes, the neighbor counts of each word, as columns."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from monoidal._internal.jit import Array
from monoidal.monoids.aggregators.ranking import get_parent_indices
from monoidal.patterns.text.word_kernels import count_neighbors
from monoidal.values.columns.buffers import build_list_column, split_list_column, to_readonly_array
from monoidal.values.columns.grouping import Groups, group_rows

_ENTRIES_PER_CHUNK = 1 << 20


@dataclass(frozen=True)
class Stripes:
    """Word `i` has the neighbors and counts from `offsets[i]` to `offsets[i + 1]`."""

    words: pl.Series
    offsets: Array
    neighbors: pl.Series
    counts: pl.Series

    @classmethod
    def from_states(cls, words: pl.Series, states: pl.Series) -> Stripes:
        offsets, entries = split_list_column(states)
        return cls(words, offsets, *entries.struct.unnest())

    def to_states(self) -> pl.Series:
        """Return the stripes as states of the `Counts` monoid."""
        entries = pl.DataFrame({"0": self.neighbors, "1": self.counts})
        return build_list_column(self.offsets, entries.to_struct())

    @cached_property
    def entries_by_word(self) -> Groups:
        return get_parent_indices(self.offsets)

    def to_pairs(self) -> pl.DataFrame:
        words = self.words.gather(self.entries_by_word.ids)
        return pl.DataFrame({"word": words, "neighbor": self.neighbors, "count": self.counts})

    def compute_marginals(self) -> pl.Series:
        return self.entries_by_word.sum_counts(self.counts)


def iter_stripes(words: pl.DataFrame, window: int | None) -> Iterator[Stripes]:
    """Yield the stripes of the words that have a neighbor in their `row`, in bounded chunks."""
    by_word, first_rows = group_rows([words["word"]])
    vocabulary = words["word"].gather(first_rows)
    word_ids = by_word.ids
    line_ids = to_readonly_array(words["row"])
    weights = np.ones(len(word_ids), np.int32)
    if window is None:
        # A line's repeats of a word become one weighted token, which avoids quadratic time.
        repeats, first_rows = group_rows([words["row"]], within=by_word)
        word_ids = word_ids[first_rows]
        line_ids = line_ids[first_rows]
        weights = repeats.sizes.astype(np.int32)
        by_word = Groups(word_ids, by_word.count)
    tokens = np.stack([line_ids, word_ids, weights], axis=1, dtype=np.int32, casting="unsafe")
    radius = min(window or len(tokens), len(tokens))
    next_word_id = 0
    while True:
        center_ids, offsets, neighbor_ids, counts, next_word_id = count_neighbors(
            tokens, by_word.row_indices, by_word.offsets, radius, next_word_id, _ENTRIES_PER_CHUNK
        )
        yield Stripes(vocabulary[center_ids], offsets, vocabulary[neighbor_ids], pl.Series(counts))
        if next_word_id == by_word.count:
            return
