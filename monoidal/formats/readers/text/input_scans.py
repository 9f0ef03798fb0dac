"""Extra passes over a text input, for columns whose type the first pass leaves unresolved."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, reduce

import polars as pl

from monoidal._internal.errors import MonoidalError
from monoidal.formats.column_names import normalize_name
from monoidal.formats.inference.types.column_conversion import replace_with_null, to_text
from monoidal.formats.inference.types.digits import Precision
from monoidal.formats.inference.types.null_markers import CodeCounts, count_codes, find_markers
from monoidal.formats.inference.types.type_candidates import (
    TEXT,
    ColumnTypeError,
    TypeCandidates,
    find_type_candidates,
    merge_candidates,
)
from monoidal.formats.inference.types.type_resolution import InputScanner
from monoidal.formats.inference.types.value_parsers import normalize_numbers
from monoidal.formats.read_options import ReadOptions
from monoidal.formats.readers.pipe_names import restore_pipe_names
from monoidal.formats.readers.splits import FileRange, Split
from monoidal.formats.readers.text.blocks import Block, read_blocks
from monoidal.formats.readers.text.column_types import CandidatesByColumn
from monoidal.formats.readers.text.records import ParsedRecords, Syntax, coalesce_blocks


@dataclass
class ExtraScans:
    """What the extra passes learned about one split. They do not read it again for the same."""

    #: By column.
    code_counts: dict[str, CodeCounts] = field(default_factory=dict)
    #: By column and parser name.
    precisions: dict[tuple[str, str], Precision] = field(default_factory=dict)
    #: By normalized name, selected or not. A column that was skipped as text has None.
    all_columns: dict[str, TypeCandidates | None] | None = None
    #: By the index of a file's first range: whether that file alone shows each marker to be null.
    null_markers: dict[int, dict[str, bool]] = field(default_factory=dict)


@dataclass
class ScanResult:
    """What the first pass learned about one split."""

    split: Split
    #: `split` with its ends moved to record boundaries, or None if the scan failed.
    aligned_split: Split | None = None
    row_count: int = 0
    line_count: int = 0
    type_candidates: CandidatesByColumn = field(default_factory=dict)
    is_regular: bool = True
    extra: ExtraScans = field(default_factory=ExtraScans)
    #: The parsed records, if all of them were cached. They do not leave this process.
    cached_records: list[ParsedRecords] | None = None

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"cached_records": None}


@dataclass
class TextInputScanner(InputScanner):
    options: ReadOptions
    syntax: Syntax
    #: Each aligned split, with its first pass.
    scans: Sequence[tuple[Split, ScanResult]]
    #: The candidates of the selected columns over all splits.
    candidates: CandidatesByColumn
    #: Parses the selected columns of a split as the first pass did.
    parse_split: Callable[[Split], Iterable[ParsedRecords]]

    def measure_precision(self, column: str, parser_name: str) -> Precision:
        key = column, parser_name
        total = Precision()
        for split, scan in self.scans:
            if key not in scan.extra.precisions:
                texts = self._scan_column(split, scan, column)
                numbers = (normalize_numbers(text, parser_name) for text in texts)
                precisions = map(Precision.from_text, numbers)
                scan.extra.precisions[key] = reduce(Precision.plus, precisions, Precision())
            total = total.plus(scan.extra.precisions[key])
        return total

    def count_codes(self, column: str) -> CodeCounts:
        total = CodeCounts()
        for split, scan in self.scans:
            counts = merge_candidates(scan.type_candidates.get(column, {}).values()).code_counts
            if counts is None and column not in scan.extra.code_counts:
                batches = map(count_codes, self._scan_column(split, scan, column))
                scan.extra.code_counts[column] = reduce(CodeCounts.plus, batches, CodeCounts())
            total = total.plus(counts or scan.extra.code_counts[column])
        return total

    def has_untyped_marker(self, marker: str) -> bool:
        return any(
            marker in candidates.markers and candidates.parser_names is None
            for candidates in self._all_columns
        )

    def find_null_markers(self, markers: frozenset[str]) -> frozenset[str]:
        selected_columns = (merge_candidates(value.values()) for value in self.candidates.values())
        if markers <= _collect_null_markers(selected_columns):
            return markers
        null_markers = markers & _collect_null_markers(self._all_columns)
        # Text in another file does not undo what one file shows, or merged states would differ.
        located_ranges = [
            (file_range, scan, index)
            for split, scan in self.scans
            for index, file_range in enumerate(split)
        ]
        for _, group in itertools.groupby(located_ranges, lambda located: located[0].file):
            ranges, scans, indices = zip(*group, strict=True)
            if null_markers == markers or len(ranges) == len(located_ranges):
                break
            is_null = scans[0].extra.null_markers.setdefault(indices[0], {})
            if unknown_markers := markers.difference(null_markers, is_null):
                is_null |= self._test_markers(ranges, unknown_markers)
            null_markers |= {marker for marker in markers if is_null.get(marker)}
        return null_markers

    def locate_error(self, column: str, error: ColumnTypeError) -> MonoidalError:
        for split, scan in self.scans:
            by_delimiter = scan.type_candidates.get(column, {})
            examples = [value for entry in by_delimiter.values() for value in entry.example_values]
            if not error.value or error.value not in examples:
                continue
            for parsed in self.parse_split(split):
                text = to_text(parsed.frame.get_column(column).alias(""))
                rows = (text.str.strip_chars() == error.value).arg_true()
                if len(rows):
                    starts, _ = parsed.get_spans()
                    return parsed.chunk.make_error(starts[rows[0]], str(error), self.options)
        first_split, _ = self.scans[0]
        return MonoidalError(f"{restore_pipe_names(first_split[0].file.path)}: {error}")

    @cached_property
    def _all_columns(self) -> list[TypeCandidates]:
        totals: dict[str, TypeCandidates] = {}
        for split, scan in self.scans:
            columns = scan.extra.all_columns
            skipped_names = [name for name, value in (columns or {}).items() if value is None]
            if columns is None or not all(_is_text(totals.get(name)) for name in skipped_names):
                text_names = {name for name in totals if _is_text(totals[name])}
                columns = scan.extra.all_columns = self._examine_columns(split, text_names)
            for name, candidates in columns.items():
                if candidates is not None:
                    totals[name] = totals.get(name, TypeCandidates()).plus(candidates)
        return list(totals.values())

    def _scan_column(self, split: Split, scan: ScanResult, column: str) -> Iterator[pl.Series]:
        for parsed in scan.cached_records or self.parse_split(split):
            if column in parsed.frame.columns:
                yield to_text(parsed.frame.get_column(column).alias("")).drop_nulls()

    def _read_blocks(self, file_ranges: Iterable[FileRange]) -> Iterator[Block]:
        for file_range in file_ranges:
            yield from read_blocks(file_range, self.options, self.syntax.detect_dialect)

    def _test_markers(self, file_ranges: Split, markers: frozenset[str]) -> dict[str, bool]:
        """Return whether each of `markers` occurs in a column of `file_ranges` that is not text."""
        blocks = self._read_blocks(file_ranges)
        if not any(marker.encode() in block.data for block in blocks for marker in markers):
            return dict.fromkeys(markers, False)
        columns = self._examine_columns(file_ranges, set())
        null_markers = _collect_null_markers(filter(None, columns.values()))
        return {marker: marker in null_markers for marker in markers}

    def _examine_columns(
        self, file_ranges: Split, text_names: set[str]
    ) -> dict[str, TypeCandidates | None]:
        """Return the candidates by normalized name, with None for those in `text_names`."""
        by_name: dict[str, TypeCandidates] = {}
        skipped: dict[str, None] = {}
        for chunk in coalesce_blocks(self._read_blocks(file_ranges), None):
            names = []
            for stored_name in chunk.dialect.names if chunk.dialect else ():
                name = normalize_name(stored_name)
                is_declared_text = self.options.get_declared_type(stored_name) == TEXT
                if name in text_names:
                    skipped[name] = None
                elif not is_declared_text and not _is_text(by_name.get(name)):
                    names.append(stored_name)
            for column in self.syntax.parse_columns(chunk, names):
                text = replace_with_null(column.alias(""), self.options.null)
                candidates = find_type_candidates(text, self.options.date_format)
                if candidates.has_null_tokens:
                    candidates = candidates._replace(markers=find_markers(text))
                name = normalize_name(column.name)
                by_name[name] = by_name.get(name, TypeCandidates()).plus(candidates)
        return {**by_name, **skipped}


def _is_text(candidates: TypeCandidates | None) -> bool:
    return candidates is not None and candidates.parser_names == frozenset([TEXT])


def _collect_null_markers(columns: Iterable[TypeCandidates]) -> frozenset[str]:
    """Return the markers of the `columns` that are not text."""
    markers: frozenset[str] = frozenset()
    for candidates in columns:
        if candidates.parser_names and candidates.parser_names != {TEXT}:
            markers |= candidates.markers
    return markers
