"""The vectorized states of `CountMin`: the words of the added and of the subtracted values.

An inverse swaps the two sides, so that the inverse of a few hashes does not cost a full table.
"""

from collections.abc import Callable

import numpy as np
import polars as pl

from monoidal._internal.jit import Array
from monoidal.values.columns.buffers import (
    build_list_column,
    lengths_to_offsets,
    split_list_column,
    to_readonly_array,
)
from monoidal.values.columns.grouping import Groups, group_rows

#: The added and the subtracted words of each state: hashes, or a table of counters.
type SignedWords = tuple[pl.Series, pl.Series]


def build_states(added: pl.Series, subtracted: pl.Series | None = None) -> pl.Series:
    """Both sides share one list, because the second one is usually empty."""
    if subtracted is None:
        fields = {"words": added, "subtracted_length": np.zeros(len(added), np.uint32)}
        return pl.DataFrame(fields).to_struct()
    words = added.list.concat(subtracted)
    return pl.DataFrame({"words": words, "subtracted_length": subtracted.list.len()}).to_struct()


def split_states(states: pl.Series) -> tuple[pl.Series, pl.Series | None]:
    """Invert `build_states`. The second side is None if nothing is subtracted."""
    fields = states.struct.unnest()
    if not fields["subtracted_length"].sum():
        return fields["words"], None
    words = pl.col("words").list
    added_length = words.len() - pl.col("subtracted_length")
    added, subtracted = fields.select(
        added=words.head(added_length), subtracted=words.slice(added_length)
    )
    return added, subtracted


def cancel_words(
    words: SignedWords, table_size: int, to_tables: Callable[[pl.Series], Array]
) -> SignedWords:
    """Return equivalent states in which no hash or counter is on both sides."""
    lengths = np.array([to_readonly_array(side.list.len()) for side in words])
    has_both_sides = lengths.all(axis=0)
    has_table = lengths.max(axis=0) == table_size
    added, subtracted = words
    table_rows = np.flatnonzero(has_both_sides & has_table)
    if len(table_rows):
        tables = to_tables(added.gather(table_rows)) - to_tables(subtracted.gather(table_rows))
        words = _replace_rows(words, table_rows, _split_by_sign(tables.view(np.int64)))
    hash_rows = np.flatnonzero(has_both_sides & ~has_table)
    if len(hash_rows):
        remaining = _cancel_hashes(added.gather(hash_rows), subtracted.gather(hash_rows))
        words = _replace_rows(words, hash_rows, remaining)
    return words


def _split_by_sign(tables: Array) -> SignedWords:
    def build_side(counters: Array) -> pl.Series:
        is_nonzero = counters.any(axis=1)
        offsets = lengths_to_offsets(is_nonzero) * counters.shape[1]
        return build_list_column(offsets, counters[is_nonzero].ravel().view(np.uint64))

    return build_side(np.maximum(tables, 0)), build_side(np.maximum(-tables, 0))


def _cancel_hashes(added: pl.Series, subtracted: pl.Series) -> SignedWords:
    row_count = len(added)
    offsets, hashes = split_list_column(pl.concat([added, subtracted], rechunk=True))
    row_ids = np.tile(np.arange(row_count, dtype=np.int32), 2)
    rows = Groups(row_ids, row_count).repeat_by_offsets(offsets)
    hash_words = to_readonly_array(hashes)
    groups, first_indices = group_rows([pl.Series(hash_words.view(np.int64))], within=rows)
    signs = np.where(np.arange(len(hashes)) < offsets[row_count], 1, -1)
    net_counts = to_readonly_array(groups.sum_counts(pl.Series(signs)))

    def build_side(counts: Array) -> pl.Series:
        indices = np.repeat(first_indices, np.maximum(counts, 0))
        parents = Groups(rows.ids[indices], row_count)
        return build_list_column(parents.offsets, hash_words[indices[parents.row_indices]])

    return build_side(net_counts), build_side(-net_counts)


def _replace_rows(words: SignedWords, rows: Array, replacements: SignedWords) -> SignedWords:
    indices = np.arange(len(words[0]))
    indices[rows] = len(indices) + np.arange(len(rows))
    added, subtracted = (
        pl.concat(pair).gather(indices) for pair in zip(words, replacements, strict=True)
    )
    return added, subtracted
