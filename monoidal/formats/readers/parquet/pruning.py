"""Filter pushdown for the files of one schema: the row groups to skip, and the rows to decode."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import compress, takewhile

import numpy as np
import polars as pl

from monoidal.formats.parquet_schema.stored_columns import StoredColumn
from monoidal.formats.readers.parquet.decoding import DecodeRequest
from monoidal.formats.readers.parquet.footers import Footer
from monoidal.formats.readers.parquet.statistics import (
    ChunkStatistics,
    build_value_ranges,
    read_statistics,
    supports_statistics,
)
from monoidal.formats.readers.splits import FileRange
from monoidal.formats.scan_hints import RowFilters, ScanHints
from monoidal.values.expressions.predicates import compile_predicate, is_infallible
from monoidal.values.expressions.range_analysis import RangeTest, compile_range_test

#: By requested name.
type SelectedColumns = Mapping[str, StoredColumn]
#: The row count and the statistics by requested name, for each index of a row group.
type RangeStatistics = dict[int, tuple[int, dict[str, ChunkStatistics]]]


def read_range_statistics(
    footer: Footer, file_range: FileRange, columns: SelectedColumns, filters: RowFilters
) -> RangeStatistics:
    """Return the statistics that `ScanFilter.find_skipped_groups` needs for `filters`."""
    bounded_columns = _get_bounded_columns(columns, filters)
    if not bounded_columns:
        return {}
    return {
        index: (
            footer.row_counts[index],
            {
                name: read_statistics(footer, index, column)
                for name, column in bounded_columns.items()
            },
        )
        for index, _ in footer.iter_row_groups(file_range)
    }


class ScanFilter:
    """Applies `hints` to `columns`, whose values must reach the consumers unchanged.

    A condition that could fail is not pushed down, nor are the later ones, because an error must
    not depend on how the rows are divided into row groups.
    """

    def __init__(self, hints: ScanHints, columns: SelectedColumns) -> None:
        self._hints = hints
        self._columns = columns
        self._dtypes = {name: column.dtype for name, column in columns.items()}
        self._bounded_columns = _get_bounded_columns(columns, hints.row_filters)

    @cached_property
    def request(self) -> DecodeRequest:
        hints = self._hints
        stored_names = {name: column.name for name, column in self._columns.items()}
        predicate = None
        if hints.condition is not None:
            predicate = compile_predicate(hints.condition.tree, self._dtypes, stored_names)

        def find_stored_names(names: frozenset[str]) -> frozenset[str]:
            """Exclude a column that is also requested under another spelling."""
            other_names = {stored_names[name] for name in stored_names.keys() - names}
            return frozenset(stored_names.values()) - other_names

        text_keys = frozenset(
            name for name in hints.group_keys if self._dtypes.get(name) == pl.String
        )
        return DecodeRequest(
            list(dict.fromkeys(self._columns.values())),
            predicate,
            find_stored_names(hints.filter_only_columns),
            find_stored_names(text_keys),
        )

    def find_skipped_groups(self, ranges: Sequence[RangeStatistics]) -> list[dict[int, int]]:
        """Return for each range the row counts, by index, of the row groups that no row passes."""
        groups = [
            (range_index, group_index, *group)
            for range_index, statistics in enumerate(ranges)
            for group_index, group in statistics.items()
        ]
        skipped_groups: list[dict[int, int]] = [{} for _ in ranges]
        if not groups:
            return skipped_groups
        value_ranges = {
            name: build_value_ranges(column.dtype, [chunks[name] for *_, chunks in groups])
            for name, column in self._bounded_columns.items()
        }
        is_needed = np.zeros(len(groups), bool)
        for tests in self._range_tests:
            may_pass = np.ones(len(groups), bool)
            for test_ranges in tests:
                may_pass &= test_ranges(value_ranges)[0]
            is_needed |= may_pass
        for range_index, group_index, row_count, _ in compress(groups, ~is_needed):
            skipped_groups[range_index][group_index] = row_count
        return skipped_groups

    @cached_property
    def _range_tests(self) -> list[list[RangeTest]]:
        bounded_dtypes = {name: self._dtypes[name] for name in self._bounded_columns}
        alternatives = []
        for conditions in self._hints.row_filters:
            trees = (condition.tree for condition in conditions)
            safe_trees = takewhile(lambda tree: is_infallible(tree, self._dtypes), trees)
            alternatives.append([compile_range_test(tree, bounded_dtypes) for tree in safe_trees])
        return alternatives


def _get_bounded_columns(columns: SelectedColumns, filters: RowFilters) -> SelectedColumns:
    names = {
        name for conditions in filters for condition in conditions for name in condition.columns
    }
    return {
        name: column
        for name, column in columns.items()
        if name in names and supports_statistics(column)
    }
