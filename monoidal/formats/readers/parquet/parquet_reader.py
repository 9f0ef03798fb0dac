"""Reading Parquet files. Local and remote files are decoded alike, from a local path."""

import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import NamedTuple

import polars as pl

from monoidal._internal.errors import MonoidalError, prefix_errors_with_path
from monoidal.formats.column_names import locate_columns, validate_no_new_columns
from monoidal.formats.inference.types.column_conversion import replace_with_null
from monoidal.formats.parquet_geometry import WkbType, validate_same_crs
from monoidal.formats.parquet_schema.stored_columns import (
    ParquetSchema,
    StoredColumn,
)
from monoidal.formats.read_options import ReadOptions
from monoidal.formats.readers.concurrent_ranges import map_ranges
from monoidal.formats.readers.parquet.categories import read_categories
from monoidal.formats.readers.parquet.footers import Footer, read_footer
from monoidal.formats.readers.parquet.pruning import (
    RangeStatistics,
    ScanFilter,
    SelectedColumns,
    read_range_statistics,
)
from monoidal.formats.readers.parquet.range_reader import (
    FooterGetter,
    PrunedRange,
    RangeReader,
    stage_range,
    wrap_decode_errors,
)
from monoidal.formats.readers.reader import Reader
from monoidal.formats.readers.results import (
    FileSchema,
    ReadResult,
    columns_to_frame,
)
from monoidal.formats.readers.splits import FileRange, Split, merge_adjacent_splits
from monoidal.formats.readers.type_unification import cast_losslessly, get_common_dtype
from monoidal.formats.scan_hints import ALL_ROWS, ScanHints
from monoidal.storage import File
from monoidal.storage.paths import is_remote


class RangeScan(NamedTuple):
    schema: ParquetSchema
    #: Of the entire file.
    row_count: int
    statistics: RangeStatistics


type SplitScan = tuple[Split, list[RangeScan]]
type Task = tuple[dict[str, pl.DataType], list[PrunedRange]]


@dataclass
class ParquetReader(Reader[SplitScan, Task]):
    options: ReadOptions
    _selects_all_columns: bool = False
    #: The columns of the first file.
    schema: ParquetSchema = ()
    #: Consecutive splits are mostly of one file.
    _latest_footer: tuple[File, Footer] | None = None
    _latest_scan_filter: tuple[SelectedColumns, ScanFilter] | None = None

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_latest_footer": None, "_latest_scan_filter": None}

    def validate_files(self, files: Sequence[File]) -> None:
        file = files[0]
        if self.options.types:
            raise MonoidalError(f"{file.path} stores its own types; `types` is for text files")
        self.schema = self._read_footer(file).schema
        self._selects_all_columns = self.options.columns is None
        if self.options.columns is None:
            names = [column.name for column in self.schema]
            self.options = replace(self.options, columns=self.options.apply_preferred_names(names))
        self._select_columns(self.schema, file.path)
        self.file_schema = FileSchema(
            self.options.columns or (),
            is_complete=True,
            has_stored_types=True,
            parquet_schema=self.schema,
            get_categories=functools.partial(read_categories, file, self.options),
        )

    @property
    def decodes_ahead(self) -> bool:
        return True

    def is_splittable(self, file: File) -> bool:
        return True

    def needs_scan(self, splits: Sequence[Split]) -> bool:
        if len(splits) <= 1:
            return False
        has_several_files = len({file_range.file for split in splits for file_range in split}) > 1
        return has_several_files or any(column.needs_scan for column in self.schema)

    def scan_split(self, split: Split) -> SplitScan:
        return self._scan_ranges(split, self._read_footer)

    def resolve_schema(self, scans: Sequence[SplitScan]) -> Iterator[tuple[Split, Task]]:
        dtypes = self.resolve_dtypes(scans)
        ranges = self._prune_ranges(scans, dtypes)
        return ((split, (dtypes, list(itertools.islice(ranges, len(split))))) for split, _ in scans)

    def resolve_dtypes(self, scans: Sequence[SplitScan]) -> dict[str, pl.DataType]:
        """Return the type of each selected column that holds its values in all of `scans`."""
        dtypes: dict[str, pl.DataType] = {}
        wkb_types: dict[str, Sequence[WkbType | None]] = {}
        previous_schema = None
        for split, range_scans in scans:
            for file_range, (schema, *_) in zip(split, range_scans, strict=True):
                if schema is previous_schema:
                    continue
                previous_schema = schema
                for name, column in self._select_columns(schema, file_range.file.path).items():
                    if any(column.wkb_types):
                        first_types = wkb_types.setdefault(name, column.wkb_types)
                        with wrap_decode_errors(file_range.file.path):
                            validate_same_crs(name, first_types, column.wkb_types)
                    dtype = dtypes.get(name, column.dtype)
                    dtypes[name] = get_common_dtype(dtype, column.dtype, name, file_range.file.path)
        return dtypes

    def create_task(self, split: Split, dtypes: dict[str, pl.DataType]) -> Task:
        """Return the task for one split of an input whose columns have `dtypes`."""
        scan = self._scan_ranges(split, self._get_footer)
        return dtypes, list(self._prune_ranges([scan], dtypes))

    def plan_tasks(self, splits: Sequence[Split]) -> Iterable[tuple[Split, Task | None]]:
        splits = self._merge_splits(splits)
        if self.options.hints.row_filters == ALL_ROWS or self.needs_scan(splits):
            return super().plan_tasks(splits)
        # Pruning all splits of a file at once takes about as long as pruning one.
        get_footer = functools.cache(self._get_footer)
        return self.resolve_schema([self._scan_ranges(split, get_footer) for split in splits])

    def read(self, split: Split, task: Task | None = None) -> Iterator[ReadResult]:
        get_footer = functools.cache(self._get_footer)
        if task is None:
            [(_, task)] = self.resolve_schema([self._scan_ranges(split, get_footer)])
        dtypes, all_ranges = task
        for schema, run in itertools.groupby(all_ranges, attrgetter("schema")):
            ranges = list(run)
            path = ranges[0].file_range.file.path
            selected = self._select_columns(schema, path)
            request = self._get_scan_filter(selected, dtypes).request
            for result in RangeReader(self.options, request, get_footer).read(ranges):
                yield result._replace(
                    frame=self._convert_frame(result.frame, selected, dtypes, path)
                )

    def _prune_ranges(
        self, scans: Sequence[SplitScan], dtypes: dict[str, pl.DataType]
    ) -> Iterator[PrunedRange]:
        """Yield the ranges of all splits, each with the row groups that the filters rule out."""
        pairs = (pair for scan in scans for pair in zip(*scan, strict=True))
        for schema, run in itertools.groupby(pairs, lambda pair: pair[1].schema):
            file_ranges, range_scans = zip(*run, strict=True)
            selected = self._select_columns(schema, file_ranges[0].file.path)
            statistics = [scan.statistics for scan in range_scans]
            skipped_groups = self._get_scan_filter(selected, dtypes).find_skipped_groups(statistics)
            for file_range, scan, skipped in zip(
                file_ranges, range_scans, skipped_groups, strict=True
            ):
                yield PrunedRange(file_range, schema, scan.row_count, skipped)

    def _merge_splits(self, splits: Sequence[Split]) -> list[Split]:
        """Join the splits of a local file, until the columns that are read fill a split."""
        merged: list[Split] = []
        for file, group in itertools.groupby(splits, lambda split: split[0].file):
            file_splits = list(group)
            is_divided = file_splits[0][0].stop < file.size
            if not is_divided or is_remote(file.path):
                merged += file_splits
                continue
            footer = self._get_footer(file)
            columns = list(self._select_columns(footer.schema, file.path).values())
            # The reciprocal of the fraction of the stored bytes that is read.
            factor = footer.count_stored_bytes(footer.schema) // max(
                footer.count_stored_bytes(columns), 1
            )
            merged += merge_adjacent_splits(file_splits, max(factor, 1))
        return merged

    def _get_scan_filter(
        self, columns: SelectedColumns, dtypes: dict[str, pl.DataType]
    ) -> ScanFilter:
        """The hints do not apply if a value may change, or be rejected, after it is decoded."""
        if self.options.null or any(columns[name].dtype != dtypes[name] for name in columns):
            return ScanFilter(ScanHints(), columns)
        latest = self._latest_scan_filter
        if latest is None or latest[0] != columns:
            latest = columns, ScanFilter(self.options.hints, columns)
            self._latest_scan_filter = latest
        return latest[1]

    def _convert_frame(
        self,
        frame: pl.DataFrame,
        selected: SelectedColumns,
        dtypes: dict[str, pl.DataType],
        path: str,
    ) -> pl.DataFrame:
        """Give the decoded columns their requested names, and the types of the entire input."""
        decoded = frame.to_dict()
        columns = []
        for name, column in selected.items():
            if column.name not in decoded:  # Only the filter needed it.
                continue
            values = decoded[column.name].alias("")
            if column.dtype != dtypes[name] or column.dtype != pl.String:  # Keep dictionary codes.
                with prefix_errors_with_path(path):
                    values = cast_losslessly(values, dtypes[name], name)
            columns.append(replace_with_null(values, self.options.null).alias(name))
        if self.options.file_column:
            columns.append(decoded[self.options.file_column])
        return columns_to_frame(columns, frame.height)

    def _select_columns(self, schema: ParquetSchema, path: str) -> dict[str, StoredColumn]:
        """Return the stored column for each requested name."""
        requested_names = self.options.columns or ()
        stored_names = [column.name for column in schema]
        if self._selects_all_columns:
            validate_no_new_columns(requested_names, stored_names, path)
        if self.options.file_column in stored_names:
            raise MonoidalError(f"{path} already has a column {self.options.file_column!r}")
        indices = locate_columns(requested_names, stored_names, path)
        return {name: schema[index] for name, index in indices.items()}

    def _get_footer(self, file: File) -> Footer:
        latest = self._latest_footer
        if latest is None or latest[0] != file:
            latest = file, self._read_footer(file)
            self._latest_footer = latest
        return latest[1]

    def _read_footer(self, file: File) -> Footer:
        with wrap_decode_errors(file.path), self.options.open(file.path) as stream:
            return read_footer(stream, file.size)

    def _scan_ranges(self, split: Split, get_footer: FooterGetter) -> SplitScan:
        def scan_range(file_range: FileRange) -> RangeScan:
            footer = get_footer(file_range.file)
            schema = self._scan_columns(file_range, footer)
            statistics: RangeStatistics = {}
            if (filters := self.options.hints.row_filters) != ALL_ROWS:
                columns = self._select_columns(footer.schema, file_range.file.path)
                with wrap_decode_errors(file_range.file.path):
                    statistics = read_range_statistics(footer, file_range, columns, filters)
            return RangeScan(schema, sum(footer.row_counts), statistics)

        return split, map_ranges(scan_range, split)

    def _scan_columns(self, file_range: FileRange, footer: Footer) -> ParquetSchema:
        """Decode the requested columns whose dtype depends on their values."""
        if not any(column.needs_scan for column in footer.schema):
            return footer.schema
        selected = self._select_columns(footer.schema, file_range.file.path).values()
        columns = [column for column in selected if column.needs_scan]
        if not columns:
            return footer.schema
        with stage_range(self.options, file_range, footer, columns) as (decoder, batches):
            scanned = {column: decoder.scan_column(batches, column) for column in columns}
        return tuple(scanned.get(column, column) for column in footer.schema)
