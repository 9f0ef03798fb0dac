"""A hash index of join keys under the library's equality.

Polars' joins would cast 2^53 + 1 to a float, and would materialize all matches at once.
"""

from collections.abc import Iterable, Sequence

import numpy as np
import polars as pl

from monoidal._internal.jit import Array
from monoidal.pipelines.joins.integer_table import IntegerTable
from monoidal.values.columns.buffers import to_readonly_array
from monoidal.values.columns.conversion import concat_columns, upcast_column
from monoidal.values.columns.grouping import Groups, group_rows


class KeyIndex:
    """Groups rows by key. Without key columns, all rows are one group that matches every row."""

    def __init__(self, keys: Sequence[pl.Series], row_count: int) -> None:
        #: The row of each group if it has only one and they are not in order, and otherwise None.
        self._unique_rows: Array | None = None
        self.distinct_keys = list(keys)
        if keys and row_count:
            self.groups, first_rows = group_rows(keys)
            if len(first_rows) < row_count or (first_rows[:-1] > first_rows[1:]).any():
                self._unique_rows = first_rows if len(first_rows) == row_count else None
                self.distinct_keys = [key.gather(first_rows) for key in keys]
        else:
            self.groups = Groups(np.zeros(row_count, np.int32), min(row_count, 1))
        self.is_unique = self.groups.count == row_count
        non_null_mask = get_non_null_mask(self.distinct_keys)
        self._non_null_ids = None if non_null_mask is None else np.flatnonzero(non_null_mask)
        non_null_keys = self.distinct_keys
        if self._non_null_ids is not None:
            non_null_keys = [key.gather(self._non_null_ids) for key in non_null_keys]
        self._integer_table = IntegerTable.create(non_null_keys)
        #: Without a table, a probe takes time per distinct key, so it needs that many rows.
        self.min_probe_rows = 0 if self._integer_table else self.groups.count

    def get_unique_rows(self, group_ids: Array) -> Array:
        """Return the only row of each group in `group_ids`. The index must be unique."""
        return group_ids if self._unique_rows is None else self._unique_rows.take(group_ids)

    def find_matches(self, keys: Sequence[pl.Series], row_count: int) -> tuple[Array, Array]:
        """Return the indices of the rows of `keys` that have a match, and their group ids."""
        group_count = self.groups.count
        if not (group_count and row_count and keys):
            indices = np.arange(row_count if group_count else 0)
            return indices, np.zeros(len(indices), np.uint32)
        if self._integer_table is None or not self._integer_table.can_probe(keys):
            return self._match_by_grouping(keys, row_count)
        indices, group_ids = self._integer_table.probe(keys)
        non_null_mask = get_non_null_mask(keys)
        if non_null_mask is not None:
            is_match = non_null_mask.take(indices)
            indices = indices[is_match]
            group_ids = group_ids[is_match]
        if self._non_null_ids is not None:
            group_ids = self._non_null_ids.take(group_ids)
        return indices, group_ids

    def _match_by_grouping(self, keys: Sequence[pl.Series], row_count: int) -> tuple[Array, Array]:
        group_count = self.groups.count
        # Group the probe keys after the distinct keys, so a match's first row is its group id.
        key_pairs = list(map(_unify_numeric_types, self.distinct_keys, keys, strict=True))
        combined_groups, first_rows = group_rows(list(map(concat_columns, key_pairs)))
        group_ids = first_rows.take(combined_groups.ids[group_count:])
        has_match = group_ids < group_count
        non_null_mask = get_non_null_mask(probe_key for _, probe_key in key_pairs)
        if non_null_mask is not None:
            has_match &= non_null_mask
        indices = np.flatnonzero(has_match)
        return indices, group_ids if len(indices) == row_count else group_ids.take(indices)


def get_non_null_mask(keys: Iterable[pl.Series]) -> Array | None:
    """Return which rows have no null in `keys`, or None if that is all of them."""
    masks = [to_readonly_array(key.is_not_null()) for key in keys if key.null_count()]
    return np.logical_and.reduce(masks) if masks else None


def _unify_numeric_types(first: pl.Series, second: pl.Series) -> tuple[pl.Series, pl.Series]:
    """Avoid concatenating integers and floats as Python objects, which is correct but slow."""
    if first.dtype.is_float() == second.dtype.is_float():
        return first, second
    first = upcast_column(first)
    second = upcast_column(second)
    if pl.Int64 in (first.dtype, second.dtype):
        return _cast_to_exact_int64(first), _cast_to_exact_int64(second)
    return first, second


def _cast_to_exact_int64(numbers: pl.Series) -> pl.Series:
    """Cast a float that equals no Int64 to null, which matches nothing."""
    if numbers.dtype == pl.Int64:
        return numbers
    integers = numbers.cast(pl.Int64, strict=False)
    is_inexact = (integers.cast(pl.Float64) != numbers).fill_null(False)
    return integers.set(is_inexact, None)
