"""Reading a text format in two passes: one to resolve record boundaries and types, one for rows."""

from collections.abc import Iterator, Sequence
from itertools import filterfalse

import polars as pl

from monoidal._internal.errors import MonoidalError, make_unknown_name_error
from monoidal._internal.object_size import estimate_frame_size
from monoidal._internal.threads import prefetch
from monoidal.formats.column_names import normalize_name
from monoidal.formats.inference.types.null_markers import get_null_markers
from monoidal.formats.inference.types.type_candidates import TEXT, TypeCandidates
from monoidal.formats.read_options import ReadOptions
from monoidal.formats.readers.reader import Reader
from monoidal.formats.readers.results import (
    MAX_ROWS_PER_BATCH,
    FileSchema,
    ReadResult,
    columns_to_frame,
)
from monoidal.formats.readers.splits import COMPRESSED_SUFFIXES, Split
from monoidal.formats.readers.text.blocks import read_blocks, read_head
from monoidal.formats.readers.text.byte_buffers import count_bytes
from monoidal.formats.readers.text.column_types import CandidatesByColumn, ColumnTypes
from monoidal.formats.readers.text.input_scans import ScanResult, TextInputScanner
from monoidal.formats.readers.text.records import ParsedRecords, ReadTask, Syntax, coalesce_blocks
from monoidal.formats.readers.text.text_file import open_text
from monoidal.storage import File

#: The first pass caches up to this much of what it parses, for a second pass in the same process.
_MAX_CACHED_BYTES = 256 << 20
#: With more, a split probably starts inside a quoted field. It is rescanned once it is aligned.
_MAX_UNALIGNED_ERRORS = 100_000


class TextReader(Reader[ScanResult, ReadTask]):
    #: Whether `convert_columns` may reject rows, and so needs their text.
    rejects_rows = False

    def __init__(self, options: ReadOptions, syntax: Syntax) -> None:
        self.options = options
        self.syntax = syntax
        self._column_types = ColumnTypes(options, syntax)
        self._remaining_cache_bytes = _MAX_CACHED_BYTES

    def validate_files(self, files: Sequence[File]) -> None:
        for file in files:
            head = read_head(file.path, self.options)
            columns = self.syntax.validate_head(file.path, head)
            if columns is not None:
                names = self.syntax.find_untyped_columns(file.path, head)
                self.file_schema = FileSchema(
                    tuple(columns),
                    is_complete=not self.syntax.is_json,
                    untyped_columns=tuple(filterfalse(self.options.get_declared_type, names)),
                )
                return
        raise MonoidalError(f"{files[0].path} is empty, without even a header")

    def is_splittable(self, file: File) -> bool:
        with open_text(file.path, self.options) as text:
            return text.is_splittable

    def needs_scan(self, splits: Sequence[Split]) -> bool:
        return len(splits) > 1

    def scan_split(self, split: Split) -> ScanResult:
        try:
            return self._scan(split)
        except MonoidalError:
            if split[0].start == 0:
                raise
            # The cause may be a wrong estimate of the first record's start.
            return ScanResult(split)

    def resolve_schema(self, scans: Sequence[ScanResult]) -> list[tuple[Split, ReadTask]]:
        aligned_scans = list(self.align_splits(scans))
        task = self._resolve_task(aligned_scans)
        return [
            (split, task._replace(is_regular=scan.is_regular, cached_records=scan.cached_records))
            for split, scan in aligned_scans
        ]

    def read(self, split: Split, task: ReadTask | None = None) -> Iterator[ReadResult]:
        task = task or self._plan_single_task(split)
        for parsed in _pop_cached_records(task) or self._parse_split(split, task):
            self.convert_columns(parsed, task)
            self._validate_error_count(parsed)
            frame, chunk = parsed.frame, parsed.chunk
            size = sum(block.file_range.stop - block.file_range.start for block in chunk.blocks)
            bad_rows = list(chunk.iter_bad_rows(parsed.errors, self.options))
            batch_count = max(1, -(-frame.height // MAX_ROWS_PER_BATCH))
            rows_per_batch = -(-frame.height // batch_count)
            for index in range(batch_count):
                batch = frame.slice(index * rows_per_batch, rows_per_batch)
                batch_bytes = size * (index + 1) // batch_count - size * index // batch_count
                yield ReadResult(batch, batch_bytes, () if index else bad_rows, task.inferences)

    def convert_columns(self, parsed: ParsedRecords, task: ReadTask) -> None:
        """Replace `parsed.frame` with the output columns."""
        columns = list(self._column_types.convert_columns(parsed, task))
        if self.options.file_column:
            starts, _ = parsed.get_spans()
            columns.append(parsed.chunk.get_paths(starts).alias(self.options.file_column))
        parsed.frame = columns_to_frame(columns, parsed.frame.height)

    def _parse_split(self, split: Split, task: ReadTask | None = None) -> Iterator[ParsedRecords]:
        blocks = (
            block
            for file_range in split
            for block in read_blocks(file_range, self.options, self.syntax.detect_dialect)
        )
        max_errors: int | None = 1
        if self.options.collects_bad_rows:
            is_unaligned = task is None and split[0].start > 0 and not split[0].is_aligned
            max_errors = _MAX_UNALIGNED_ERRORS if is_unaligned else None
        chunks = coalesce_blocks(blocks, max_errors)
        if split[0].file.path.lower().endswith(COMPRESSED_SUFFIXES):
            chunks = prefetch(chunks)  # Such a file has one split, so a core may be idle.
        for chunk in chunks:
            for parsed in self.syntax.parse(chunk, task):
                if task is not None:
                    self._column_types.apply_null_markers(parsed, task)
                self._column_types.apply_declarations(parsed)
                self._validate_error_count(parsed)
                yield parsed

    def _validate_error_count(self, parsed: ParsedRecords) -> None:
        max_errors = parsed.chunk.max_errors
        if max_errors and len(parsed.errors) >= max_errors:
            raise next(parsed.chunk.iter_bad_rows(parsed.errors, self.options)).to_error()

    def _scan(self, split: Split) -> ScanResult:
        scan = ScanResult(split, aligned_split=split, cached_records=[])
        is_partial_file = split[0].stop - split[0].start < split[0].file.size
        for parsed in self._parse_split(split):
            scan.row_count += parsed.frame.height
            scan.is_regular &= parsed.is_regular
            _merge_into(scan.type_candidates, self._find_candidates(parsed))
            if is_partial_file:
                block = parsed.chunk.blocks[0]
                scan.aligned_split = (block.file_range,)
                if self.options.collects_bad_rows:
                    scan.line_count = count_bytes(block.data, b"\n")
            self._cache_records(scan, parsed)
        return scan

    def _cache_records(self, scan: ScanResult, parsed: ParsedRecords) -> None:
        if not (parsed.errors or self.options.file_column or self.rejects_rows):
            parsed = parsed.without_text()
        self._remaining_cache_bytes -= estimate_frame_size(parsed.frame) + len(parsed.chunk.data)
        if self._remaining_cache_bytes < 0:
            scan.cached_records = None
        if scan.cached_records is not None:
            scan.cached_records.append(parsed)

    def _find_candidates(self, parsed: ParsedRecords) -> CandidatesByColumn:
        return self._column_types.find_candidates(parsed)

    def align_splits(self, scans: Sequence[ScanResult]) -> Iterator[tuple[Split, ScanResult]]:
        """Make each split start where the previous one stops, and rescan it if it did not."""
        next_offset = next_line_number = 0
        for scan in scans:
            first_range = scan.split[0]
            continues_file = first_range.start > 0
            is_aligned = scan.aligned_split and scan.aligned_split[0].start == next_offset
            if continues_file and not is_aligned:
                scan = self._scan((first_range._replace(start=next_offset, is_aligned=True),))
            split = scan.aligned_split
            assert split is not None
            if continues_file and self.options.collects_bad_rows:
                split = (split[0]._replace(line_number=split[0].line_number or next_line_number),)
                if self.rejects_rows or any(parsed.errors for parsed in scan.cached_records or ()):
                    scan.cached_records = None  # They were parsed without their line numbers.
            next_offset = split[-1].stop
            next_line_number = (split[-1].line_number or 0) + scan.line_count
            yield split, scan

    def _plan_single_task(self, split: Split) -> ReadTask:
        self._remaining_cache_bytes = _MAX_CACHED_BYTES
        [(_, task)] = self.resolve_schema([self.scan_split(split)])
        return task

    def _resolve_task(self, scans: Sequence[tuple[Split, ScanResult]]) -> ReadTask:
        candidates: CandidatesByColumn = {}
        for _, scan in scans:
            _merge_into(candidates, scan.type_candidates)
        if any(scan.row_count for _, scan in scans):
            self._validate_columns_exist(list(candidates))
        names = candidates if self.options.columns is None else self.options.columns
        if self.options.file_column in names:
            raise MonoidalError(f"the input already has a column {self.options.file_column!r}")
        scanner = TextInputScanner(self.options, self.syntax, scans, candidates, self._parse_split)
        selected = {name: candidates.get(name, {}) for name in names}
        return self._column_types.resolve_task(selected, scanner)

    def _validate_columns_exist(self, scanned_names: list[str]) -> None:
        normalized_names = set(map(normalize_name, scanned_names))
        for name in self.options.types if self.options.columns is None else self.options.columns:
            if normalize_name(name) not in normalized_names:
                known_names = [*self.file_schema.columns, *scanned_names]
                raise make_unknown_name_error("column", name, known_names)


def _pop_cached_records(task: ReadTask) -> list[ParsedRecords]:
    """Empty the cache of `task`. Return its records, unless the resolved parsers need a reparse."""
    if not task.cached_records:
        return []
    cached_records = task.cached_records.copy()
    task.cached_records.clear()
    columns = (column for parsed in cached_records for column in parsed.frame.iter_columns())
    lacks_objects = any(
        column.name in task.object_columns and column.dtype != pl.Object for column in columns
    )
    # Only the text shows which markers were quoted.
    has_markers = any(map(get_null_markers, task.parsers.values()))
    return [] if lacks_objects or has_markers else cached_records


def _merge_into(total: CandidatesByColumn, other: CandidatesByColumn) -> None:
    for column, by_delimiter in other.items():
        merged = total.setdefault(column, {})
        for delimiter, candidates in by_delimiter.items():
            merged[delimiter] = merged.get(delimiter, TypeCandidates()).plus(candidates)


class LineReader(TextReader):
    """Reads one record per line without inference, so it scans only to number rejected rows."""

    def needs_scan(self, splits: Sequence[Split]) -> bool:
        return self.options.collects_bad_rows and len(splits) > 1

    def _find_candidates(self, parsed: ParsedRecords) -> CandidatesByColumn:
        return {}

    def _plan_single_task(self, split: Split) -> ReadTask:
        return self._resolve_task([])

    def _resolve_task(self, scans: Sequence[tuple[Split, ScanResult]]) -> ReadTask:
        names = self.file_schema.columns if self.options.columns is None else self.options.columns
        return ReadTask({name: self.options.get_declared_type(name) or TEXT for name in names})
