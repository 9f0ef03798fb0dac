"""The multi-column sort engine.

Polars is slow to sort by several columns. Here all rows start tied, and each key is encoded as
integers only for the rows that are still tied. The subclasses of `TieRefiner` differ in what they
do with the codes: sort them, select the lowest, or search for them.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable

import numpy as np
import polars as pl

from monoidal._internal.jit import Array
from monoidal.values.columns.buffers import make_readonly
from monoidal.values.columns.conversion import concat_columns
from monoidal.values.columns.sorting import selection_kernels, sort_kernels
from monoidal.values.columns.sorting.sort_keys import KeyEncoder, SortKey


class TieRefiner(ABC):
    """Orders the rows of `frame` by one key after another, until no rows are tied."""

    always_use_prefixes = False

    def __init__(self, frame: pl.DataFrame) -> None:
        self._frame = frame
        self._is_refined = False

    def apply_keys(self, keys: Iterable[SortKey]) -> None:
        for key in keys:
            encoder = KeyEncoder(key, self.always_use_prefixes)
            while not encoder.is_exhausted:
                if not self._has_ties():
                    return
                codes = encoder.encode_round(self._gather_tied_values(key.column_name))
                if codes is not None:
                    self.apply_codes(codes, key.descending)

    def apply_codes(self, codes: Array, descending: bool = False) -> None:
        """Order the tied rows by their int64 `codes`."""
        self._refine(codes, descending)
        self._is_refined = True

    def apply_row_codes(self, codes: Array) -> None:
        """Like `apply_codes`, with a code for every row of the frame, whether tied or not."""
        if self._has_ties():
            self.apply_codes(codes[self._get_tied_rows()] if self._is_refined else codes)

    def _gather_tied_values(self, column_name: str) -> pl.Series:
        column = _get_unnamed_column(self._frame, column_name)
        return column.gather(self._get_tied_rows()) if self._is_refined else column

    @abstractmethod
    def _has_ties(self) -> bool: ...

    @abstractmethod
    def _get_tied_rows(self) -> Array: ...

    @abstractmethod
    def _refine(self, codes: Array, descending: bool) -> None: ...


class FullSort(TieRefiner):
    """A stable sort of packed 64-bit words, for which NumPy uses SIMD. The result is `order`."""

    def __init__(self, frame: pl.DataFrame) -> None:
        super().__init__(frame)
        self.order = np.arange(frame.height, dtype=np.uint32)
        # The positions in `order` that are still tied, and the run of ties that each belongs to.
        self._positions = self.order.copy()
        self._run_ids = np.zeros(frame.height, np.uint32)

    def _has_ties(self) -> bool:
        return len(self._positions) > 1

    def _get_tied_rows(self) -> Array:
        return self.order[self._positions]

    def _refine(self, codes: Array, descending: bool) -> None:
        codes = _to_unsigned_codes(codes, descending)
        remaining_bits = int(codes.max()).bit_length()
        while remaining_bits and self._has_ties():
            index_bits = (len(self._positions) - 1).bit_length()
            run_bits = int(self._run_ids[-1]).bit_length()
            code_bits = min(remaining_bits, 64 - index_bits - run_bits)
            remaining_bits -= code_bits
            words = sort_kernels.pack_words(
                self._run_ids, codes, remaining_bits, code_bits, index_bits
            )
            words.sort()
            self._positions, self._run_ids, codes = sort_kernels.apply_sorted_words(
                words, index_bits, self.order, self._positions, codes
            )


class HeapSelection(TieRefiner):
    """A stable selection of each group's first rows, as many as fit between its `offsets`."""

    # A heap rejects most rows by their first bytes, at less cost than hashing the strings.
    always_use_prefixes = True

    def __init__(self, frame: pl.DataFrame, group_ids: Array, offsets: Array) -> None:
        super().__init__(frame)
        self._output = np.empty(offsets[-1], np.uint32)
        self._rows = np.arange(len(group_ids), dtype=np.uint32)
        self._group_ids = group_ids
        self._offsets = offsets
        self._output_starts = offsets[:-1]

    def get_selected_rows(self) -> Array:
        if not self._is_refined:
            self.apply_codes(np.zeros(len(self._rows), np.int64))
        return self._output

    def _has_ties(self) -> bool:
        return len(self._rows) > 0

    def _get_tied_rows(self) -> Array:
        return self._rows

    def _refine(self, codes: Array, descending: bool) -> None:
        inputs = (
            make_readonly(codes),
            -1 if descending else 0,
            make_readonly(self._group_ids),
            make_readonly(self._offsets),
        )
        lowest_codes, candidates = selection_kernels.select_lowest_codes(*inputs)
        ties = selection_kernels.assign_slots(
            *inputs, lowest_codes, candidates, self._rows, self._output_starts, self._output
        )
        self._rows, self._group_ids, self._offsets, self._output_starts = ties


class BinarySearch(TieRefiner):
    """For each row of `frame`, the range `lows:highs` of the sorted `bounds` that equal it."""

    def __init__(self, frame: pl.DataFrame, bounds: pl.DataFrame) -> None:
        super().__init__(frame)
        self.lows = np.zeros(frame.height, np.int32)
        self.highs = np.full(frame.height, bounds.height, np.int32)
        self._bounds = bounds
        self._rows = np.arange(frame.height if bounds.height else 0, dtype=np.uint32)

    def _has_ties(self) -> bool:
        return len(self._rows) > 0

    def _get_tied_rows(self) -> Array:
        return self._rows

    def _gather_tied_values(self, column_name: str) -> pl.Series:
        """Prepend the bounds, because codes are comparable only if they are encoded together."""
        bounds = _get_unnamed_column(self._bounds, column_name)
        return concat_columns([bounds, super()._gather_tied_values(column_name)])

    def _refine(self, codes: Array, descending: bool) -> None:
        bound_codes, row_codes = np.split(
            _to_unsigned_codes(codes, descending), [self._bounds.height]
        )
        self._rows = sort_kernels.narrow_ranges(
            bound_codes, row_codes, self._rows, self.lows, self.highs
        )


def _get_unnamed_column(frame: pl.DataFrame, name: str) -> pl.Series:
    """Polars reads a name such as `^a$` as a pattern, even in methods of the column itself."""
    return frame.get_column(name).alias("")


def _to_unsigned_codes(codes: Array, descending: bool) -> Array:
    """Return uint64 codes that ascend from 0, and therefore have as few bits as possible."""
    distances: Array = codes.max() - codes if descending else codes - codes.min()
    return distances.view(np.uint64)
