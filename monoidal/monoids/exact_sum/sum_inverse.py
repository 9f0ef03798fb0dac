"""The inverse of an exact sum, its comparison with zero, and what both do with format version 1.

Version 1 stored only the union of the terms' flags and their maximum scale. If that does not
determine the type of each term, the terms are marked `UNCOUNTED`. They merge, but they cannot be
subtracted, because the flags of the remaining terms would be unknown.
"""

from fractions import Fraction

import numpy as np

from monoidal._internal.jit import Array
from monoidal.monoids.accumulator import UNCOUNTED_SIGN, make_uncounted_error
from monoidal.monoids.exact_sum.sum_column import ExactSumColumn
from monoidal.monoids.exact_sum.sum_flags import (
    DECIMAL,
    INTEGER,
    NOT_FINITE,
    UNCOUNTED,
    is_ambiguous_in_version_1,
)
from monoidal.monoids.exact_sum.sum_state import ExactSumState
from monoidal.monoids.exact_sum.term_counts import TermCounts
from monoidal.values.columns.buffers import to_readonly_array

#: A sum of terms with only these flags is a multiple of `10 ** -scale`.
_FIXED_POINT = INTEGER | DECIMAL


def invert_state(state: ExactSumState) -> ExactSumState:
    inverse = ExactSumState(-state.count, -state.numerator, state.denominator)
    for term_type, count in state.term_counts.items():
        if term_type & UNCOUNTED:
            raise make_uncounted_error()
        inverse.record_type(term_type, -count)
    return inverse


def invert_column(column: ExactSumColumn) -> ExactSumColumn:
    if column.mixed_counts is None:
        return ExactSumColumn(-column.counts, column.flags, -column.sums)
    if _find_uncounted_rows(column.mixed_counts).any():
        raise make_uncounted_error()
    term_counts = {term_type: -counts for term_type, counts in column.mixed_counts.items()}
    return ExactSumColumn(-column.counts, column.flags, -column.sums, term_counts)


def compare_state_to_zero(state: ExactSumState) -> int:
    """A sum is below zero if a count is, or if terms of the remaining types cannot produce it."""
    if state.count > 0 and not state.other_counts and not state.term_type & NOT_FINITE:
        return 1 if _is_representable(state) else -1  # The common case needs no dict.
    term_counts = state.term_counts
    if min(term_counts.values(), default=0) < 0:
        return UNCOUNTED_SIGN if any(term_type & UNCOUNTED for term_type in term_counts) else -1
    if not _is_representable(state):
        return -1
    if state.numerator and all(_is_non_finite(term_type) for term_type in term_counts):
        return -1
    return 1 if term_counts else 0


def compare_column_to_zero(column: ExactSumColumn) -> Array:
    counts = to_readonly_array(column.counts)
    signs: Array = np.sign(counts).astype(np.int8)
    if column.mixed_counts is None:
        has_finite_terms = (counts != 0) & (column.flags & NOT_FINITE == 0)
    else:
        has_finite_terms = np.zeros(len(counts), np.bool_)
        has_negative_count = np.zeros(len(counts), np.bool_)
        for term_type, type_counts in column.mixed_counts.items():
            has_negative_count |= type_counts < 0
            if not _is_non_finite(term_type):
                has_finite_terms |= type_counts != 0
    signs[(column.flags | _FIXED_POINT == _FIXED_POINT) & (column.sums.exponents < 0)] = -1
    signs[~has_finite_terms & (column.sums.digit_counts > 0)] = -1
    if column.mixed_counts is not None:
        signs[has_negative_count] = -1
        signs[has_negative_count & _find_uncounted_rows(column.mixed_counts)] = UNCOUNTED_SIGN
    return signs


def upgrade_state(state: ExactSumState) -> ExactSumState:
    if state.count <= 1 or not is_ambiguous_in_version_1(state.term_type):
        return state
    finite_sum = Fraction(state.numerator, state.denominator)
    return ExactSumState.from_term_counts(finite_sum, {state.term_type | UNCOUNTED: state.count})


def upgrade_column(column: ExactSumColumn) -> ExactSumColumn:
    term_counts = dict(column.count_terms())
    ambiguous_types = list(filter(is_ambiguous_in_version_1, term_counts))
    if not ambiguous_types:
        return column
    for term_type in ambiguous_types:
        counts = term_counts[term_type]
        term_counts[term_type] = counts * (counts <= 1)
        term_counts[term_type | UNCOUNTED] = counts * (counts > 1)
    return ExactSumColumn.from_term_counts(term_counts, column.sums)


def _is_representable(state: ExactSumState) -> bool:
    """Return False if a sum of integers and decimals has more decimal places than its terms."""
    if state.denominator == 1 or state.flags & ~_FIXED_POINT:
        return True
    return not state.numerator * 10**state.scale % state.denominator


def _is_non_finite(term_type: int) -> bool:
    """Return whether all terms of this type are infinite or NaN."""
    return bool(term_type & NOT_FINITE) and not term_type & UNCOUNTED


def _find_uncounted_rows(term_counts: TermCounts) -> Array:
    uncounted = [counts for term_type, counts in term_counts.items() if term_type & UNCOUNTED]
    return np.asarray(np.any(uncounted, axis=0))
