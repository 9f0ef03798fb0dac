"""The vectorized states of exact sums."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from monoidal._internal.jit import Array
from monoidal.monoids.exact_sum import sum_flags
from monoidal.monoids.exact_sum.exact_array import ExactArray
from monoidal.monoids.exact_sum.sum_state import ExactSumState
from monoidal.monoids.exact_sum.term_counts import (
    MIXED_TYPES,
    TermCounts,
    find_mixed_rows,
    prepend_term_counts,
    split_term_counts,
)
from monoidal.values.columns.buffers import build_list_column, split_list_column, to_readonly_array
from monoidal.values.columns.grouping import Groups
from monoidal.values.columns.ranges import Ranges


class ExactSumColumn(NamedTuple):
    """The fields of `ExactSumState` for many groups, whose terms all have the scale of `sums`."""

    counts: pl.Series
    #: The union of the flags of each row's terms. It is arbitrary in a row without terms.
    flags: Array
    sums: ExactArray
    #: None if `flags` has the type of all terms in each row.
    mixed_counts: TermCounts | None = None

    @classmethod
    def from_term_counts(cls, term_counts: TermCounts, sums: ExactArray) -> ExactSumColumn:
        totals = np.zeros(len(sums), np.int64)
        flags = np.zeros(len(sums), np.uint8)
        for term_type, counts in term_counts.items():
            totals += counts
            flags |= (counts != 0) * np.uint8(term_type & sum_flags.FLAGS_MASK)
        is_mixed = len(find_mixed_rows(term_counts)) > 0
        return cls(pl.Series(totals), flags, sums, term_counts if is_mixed else None)

    @classmethod
    def from_column(cls, states: pl.Series) -> ExactSumColumn | None:
        """Return None if the scales differ, which they never do in the sums of one column."""
        counts, flags, scales, exponents, word_lists = states.struct.unnest()
        if len(scales) and scales.min() != scales.max():
            return None
        scale = scales[0] if len(scales) else 0
        offsets, words = split_list_column(word_lists)
        packed = ExactArray(to_readonly_array(exponents), offsets, to_readonly_array(words), scale)
        return cls(counts, to_readonly_array(flags), packed).unpack()

    def to_column(self) -> pl.Series:
        counts, flags, packed, _ = self.pack()
        fields = {
            "count": counts,
            "flags": flags,
            "scale": np.full(len(counts), packed.scale, np.uint8),
            "exponent": packed.exponents,
            "digits": build_list_column(packed.offsets, packed.digits),
        }
        return pl.DataFrame(fields).to_struct()

    def pack(self) -> ExactSumColumn:
        """Return the stored layout, in which a mixed row has its term counts before its digits."""
        if self.mixed_counts is None:
            return self
        rows = find_mixed_rows(self.mixed_counts)
        flags = self.flags.copy()
        flags[rows] = MIXED_TYPES
        sums = self.sums
        offsets, words = prepend_term_counts(sums.offsets, sums.digits, rows, self.mixed_counts)
        return ExactSumColumn(self.counts, flags, replace(sums, offsets=offsets, digits=words))

    def unpack(self) -> ExactSumColumn | None:
        """Invert `pack`. Return None if the terms differ in scale."""
        is_mixed = self.flags == MIXED_TYPES
        if not is_mixed.any():
            return self
        offsets, digits, records, rows = split_term_counts(
            self.sums.offsets, self.sums.digits, np.flatnonzero(is_mixed)
        )
        if (records["type"] >> sum_flags.SCALE_SHIFT != self.sums.scale).any():
            return None
        unmixed_counts = pl.Series(to_readonly_array(self.counts) * ~is_mixed)
        term_counts = self._replace(counts=unmixed_counts).count_terms()
        for term_type in pl.Series(records["type"]).unique():
            has_type = records["type"] == term_type
            counts = term_counts.setdefault(term_type, np.zeros(len(is_mixed), np.int64))
            counts[rows[has_type]] = records["count"][has_type]
        sums = replace(self.sums, offsets=offsets, digits=digits)
        return self.from_term_counts(term_counts, sums)

    def count_terms(self) -> TermCounts:
        if self.mixed_counts is not None:
            return self.mixed_counts
        counts = to_readonly_array(self.counts)
        return {
            sum_flags.make_term_type(flags, self.sums.scale): counts * (self.flags == flags)
            for flags in np.flatnonzero(np.bincount(self.flags[counts != 0])).tolist()
        }

    def sum_groups(self, groups: Groups) -> ExactSumColumn:
        return self._sum_terms(
            self.sums.sum_groups(groups),
            lambda counts: to_readonly_array(groups.sum_counts(pl.Series(counts))),
        )

    def sum_windows(self, ranges: Ranges) -> ExactSumColumn | None:
        sums = self.sums.sum_windows(ranges)
        return None if sums is None else self._sum_terms(sums, ranges.sum_counts)

    def _sum_terms(self, sums: ExactArray, sum_counts: Callable[[Array], Array]) -> ExactSumColumn:
        """Return the states that have `sums`. `sum_counts` combines the same rows of a count."""
        flags = self.flags
        is_uniform = self.mixed_counts is None and flags.min() == flags.max()
        if is_uniform and not flags[0] & sum_flags.NOT_FINITE:
            totals = pl.Series(sum_counts(to_readonly_array(self.counts)))
            return ExactSumColumn(totals, np.full(len(sums), flags[0]), sums)
        term_counts = {
            term_type: sum_counts(counts) for term_type, counts in self.count_terms().items()
        }
        return self.from_term_counts(term_counts, sums)

    def to_states(self) -> list[ExactSumState]:
        fractions = self.sums.to_fractions()
        rows = zip(self.counts, self.flags.tolist(), fractions, strict=True)
        states = [
            ExactSumState(count, *fraction.as_integer_ratio(), flags, self.sums.scale)
            if count
            else ExactSumState(0, *fraction.as_integer_ratio())
            for count, flags, fraction in rows
        ]
        term_counts = self.mixed_counts or {}
        for row in find_mixed_rows(term_counts).tolist():
            row_counts = {term_type: int(counts[row]) for term_type, counts in term_counts.items()}
            states[row] = ExactSumState.from_term_counts(fractions[row], row_counts)
        return states
