"""The counts of a sum's terms by type, as 32-bit words that precede its digits.

Only a sum whose flags are `MIXED_TYPES` has them, so that a sum of one type takes no extra space.
The words are the number of types, and then a `TERM_RECORD` for each type in ascending order.
"""

import numpy as np

from monoidal._internal.jit import Array
from monoidal.monoids.accumulator import validate_state
from monoidal.monoids.exact_sum import sum_flags
from monoidal.values.columns.buffers import lengths_to_offsets, make_readonly

#: For each term type, the count in each row.
type TermCounts = dict[int, Array]

#: No term has these flags, because a NaN is also a float.
MIXED_TYPES = sum_flags.NAN
TERM_RECORD = np.dtype([("type", "<i4"), ("count", "<i8")])
_WORD = np.dtype("<i4")
_WORDS_PER_RECORD = TERM_RECORD.itemsize // _WORD.itemsize


def find_mixed_rows(term_counts: TermCounts) -> Array:
    """Return the indices of the rows that one byte of flags cannot describe."""
    # An uncounted type has a flag outside of that byte, so it counts as two types.
    weights = [
        (counts != 0) * np.int16(2 if term_type & sum_flags.UNCOUNTED else 1)
        for term_type, counts in term_counts.items()
    ]
    return np.flatnonzero(np.sum(weights, axis=0, dtype=np.int16) > 1)


def prepend_term_counts(
    offsets: Array, digits: Array, rows: Array, term_counts: TermCounts
) -> tuple[Array, Array]:
    """Return the offsets and words of all rows, with the nonzero counts prepended in `rows`."""
    term_types = sorted(term_counts)
    matrix = np.column_stack([term_counts[term_type][rows] for term_type in term_types])
    is_present = matrix != 0
    records = np.empty(np.count_nonzero(is_present), TERM_RECORD)
    records["type"] = np.broadcast_to(term_types, matrix.shape)[is_present]
    records["count"] = matrix[is_present]
    type_counts = is_present.sum(axis=1)
    record_starts = _WORDS_PER_RECORD * lengths_to_offsets(type_counts)[:-1]
    prefixes = np.insert(records.view(_WORD), record_starts, type_counts)
    indices, shifts = _locate_prefixes(len(offsets) - 1, rows, type_counts)
    word_offsets = offsets + shifts
    is_digit = np.ones(word_offsets[-1], np.bool_)
    words = np.empty(word_offsets[-1], _WORD)
    indices += np.repeat(word_offsets[rows], np.diff(shifts)[rows])
    is_digit[indices] = False
    words[indices] = prefixes
    words[is_digit] = digits
    return word_offsets, words


def split_term_counts(
    word_offsets: Array, words: Array, rows: Array
) -> tuple[Array, Array, Array, Array]:
    """Invert `prepend_term_counts`. Return the offsets, the digits, the records, and their rows."""
    starts = word_offsets[rows]
    lengths = word_offsets[rows + 1] - starts
    validate_state(lengths.all(), "the term counts of a sum")
    type_counts = words[starts].astype(np.int64)
    is_valid = (type_counts > 0) & (_WORDS_PER_RECORD * type_counts < lengths)
    validate_state(is_valid.all(), "the term counts of a sum")
    indices, shifts = _locate_prefixes(len(word_offsets) - 1, rows, type_counts)
    is_record = indices > 0
    indices += np.repeat(starts, np.diff(shifts)[rows])
    records = words[indices[is_record]].view(TERM_RECORD)
    digits = make_readonly(np.delete(words, indices))
    return make_readonly(word_offsets - shifts), digits, records, np.repeat(rows, type_counts)


def _locate_prefixes(row_count: int, rows: Array, type_counts: Array) -> tuple[Array, Array]:
    """Return each prefix word's index in its row, and the number of such words before each row."""
    lengths = np.zeros(row_count, np.int64)
    lengths[rows] = 1 + _WORDS_PER_RECORD * type_counts
    shifts = lengths_to_offsets(lengths)
    return np.arange(shifts[-1]) - np.repeat(shifts[rows], lengths[rows]), shifts
