"""Resolving the types of the entire input from the scans of new files and summaries of the rest."""

import dataclasses
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgspec

from monoidal.formats.read_options import ReadOptions
from monoidal.formats.readers.hive_reader import HiveReader
from monoidal.formats.readers.parquet.parquet_reader import ParquetReader
from monoidal.formats.readers.reader import Reader
from monoidal.formats.readers.record_batches.batch_reader import BatchReader
from monoidal.formats.readers.results import ReadResult
from monoidal.formats.readers.splits import FileRange, Split
from monoidal.formats.readers.text.column_types import CandidatesByColumn
from monoidal.formats.readers.text.input_scans import ExtraScans, ScanResult
from monoidal.formats.readers.text.text_reader import LineReader, TextReader
from monoidal.formats.scan_hints import ScanHints
from monoidal.pipelines.incremental.fingerprints import compute_digest, compute_fingerprint
from monoidal.values.column_uses import ColumnUses
from monoidal.values.inferences import Inferences


@dataclass
class GroupScan:
    """The first pass over one group of files."""

    splits: list[Split]
    #: What the cache keeps of the scans, or None if the group is yet to be scanned.
    summary: bytes | None
    #: The results of `scan_split` in this run, if `summary` is None.
    scans: list[Any] = field(default_factory=list)


class Resolution(NamedTuple):
    #: Identifies the types, and whatever else the other files contribute to reading one.
    fingerprint: str
    #: For each group: its summary, and the arguments of `read_split` for each of its splits.
    summaries: list[bytes]
    tasks: list[list[tuple[Split, Any]]]
    inferences: Inferences = {}  # noqa: RUF012 (read-only)


class IncrementalReader[FileReader: (TextReader, ParquetReader, BatchReader)]:
    """Wraps a `Reader`. This base class is for a format that infers nothing."""

    def __init__(self, reader: Reader, file_reader: FileReader) -> None:
        self._reader = reader
        self._file_reader: FileReader = file_reader
        self.options: ReadOptions = file_reader.options

    def compute_fingerprint(self) -> str:
        """Return a digest of all that a scan depends on besides its files."""
        options = dataclasses.replace(
            self.options, hints=ScanHints(), reports_codes=False, working_directory=""
        )
        reader = self._file_reader
        if reader.file_schema.has_stored_types:
            options = dataclasses.replace(options, uses=ColumnUses())
        # If the columns are not named, the first file determines them and their spellings.
        columns = frozenset(reader.file_schema.columns) if options.columns is None else None
        syntax = getattr(reader, "syntax", None) or getattr(reader, "format", None)
        default_delimiter = getattr(syntax, "default_delimiter", None)
        return compute_fingerprint(type(reader), type(syntax), default_delimiter, options, columns)

    def scan_split(self, split: Split) -> Any:
        return None

    def resolve_types(self, groups: Sequence[GroupScan]) -> Resolution:
        tasks = [[(split, None) for split in group.splits] for group in groups]
        return Resolution("", [b""] * len(groups), tasks)

    def read_split(self, split: Split, task: Any) -> Iterable[ReadResult]:
        return self._reader.read(split, task)


class _TextSummary(NamedTuple):
    """A `ScanResult` without its paths."""

    #: The fields of the first aligned `FileRange`, after `file`.
    bounds: tuple[int, int, bool, int | None]
    row_count: int
    type_candidates: CandidatesByColumn
    is_regular: bool
    extra: ExtraScans

    @classmethod
    def from_scan(cls, split: Split, scan: ScanResult) -> _TextSummary:
        return cls(split[0][1:], scan.row_count, scan.type_candidates, scan.is_regular, scan.extra)

    def to_scan(self, split: Split) -> ScanResult:
        aligned = (FileRange(split[0].file, *self.bounds), *split[1:])
        return ScanResult(
            aligned,
            aligned,
            self.row_count,
            type_candidates=self.type_candidates,
            is_regular=self.is_regular,
            extra=self.extra,
        )


class _IncrementalTextReader(IncrementalReader[TextReader]):
    def scan_split(self, split: Split) -> ScanResult:
        return self._file_reader.scan_split(split)

    def resolve_types(self, groups: Sequence[GroupScan]) -> Resolution:
        scans_by_group = list(map(self._get_aligned_scans, groups))
        all_scans = [scan for scans in scans_by_group for scan in scans]
        all_tasks = iter(self._file_reader.resolve_schema(all_scans))
        tasks = [[next(all_tasks) for _ in scans] for scans in scans_by_group]
        # Old groups are summarized again too, since resolution may have made an extra pass.
        summaries = []
        for group_tasks, scans in zip(tasks, scans_by_group, strict=True):
            splits = (split for split, _ in group_tasks)
            summary = list(map(_TextSummary.from_scan, splits, scans, strict=True))
            summaries.append(msgspec.msgpack.encode(summary))
        _, task = tasks[0][0]
        types = task.parsers, task.object_columns, task.decimal_point_columns
        return Resolution(compute_fingerprint(types), summaries, tasks, task.inferences)

    def _get_aligned_scans(self, group: GroupScan) -> list[ScanResult]:
        if group.summary is None:
            return [scan for _, scan in self._file_reader.align_splits(group.scans)]
        summaries = _TEXT_SUMMARY_DECODER.decode(group.summary)
        return list(map(_TextSummary.to_scan, summaries, group.splits, strict=True))


_TEXT_SUMMARY_DECODER = msgspec.msgpack.Decoder(list[_TextSummary])


class _StoredTypesReader[FileReader: (ParquetReader, BatchReader)](IncrementalReader[FileReader]):
    """A summary is a digest of the group's schemas. One group of each digest is scanned again."""

    def describe_schema(self, range_scan: Any) -> object:
        """Return what `resolve_columns` uses of the scan of one range."""
        raise NotImplementedError

    def resolve_columns(self, scans: list[Any]) -> tuple[Any, object]:
        """Return the task of every split, and the value that identifies it."""
        raise NotImplementedError

    def scan_split(self, split: Split) -> Any:
        return self._file_reader.scan_split(split)

    def resolve_types(self, groups: Sequence[GroupScan]) -> Resolution:
        summaries = [group.summary or self._summarize_scans(group.scans) for group in groups]
        representatives: dict[bytes, GroupScan] = {}
        for summary, group in zip(summaries, groups, strict=True):
            if summary not in representatives or group.scans:
                representatives[summary] = group
        scans: list[Any] = []
        for group in representatives.values():
            scans += group.scans or map(self.scan_split, group.splits)
        task, identity = self.resolve_columns(scans)
        tasks = [[(split, task) for split in group.splits] for group in groups]
        return Resolution(compute_fingerprint(identity), summaries, tasks)

    def _summarize_scans(self, scans: Sequence[Any]) -> bytes:
        range_scans = (range_scan for _, split_scans in scans for range_scan in split_scans)
        descriptions = (repr(self.describe_schema(range_scan)) for range_scan in range_scans)
        return compute_digest(*dict.fromkeys(descriptions)).encode()


class _IncrementalParquetReader(_StoredTypesReader[ParquetReader]):
    def describe_schema(self, range_scan: Any) -> object:
        return [(column.name, column.dtype, column.wkb_types) for column in range_scan.schema]

    def resolve_columns(self, scans: list[Any]) -> tuple[Any, object]:
        dtypes = self._file_reader.resolve_dtypes(scans)
        return dtypes, dtypes

    def read_split(self, split: Split, task: Any) -> Iterable[ReadResult]:
        return self._reader.read(split, self._file_reader.create_task(split, task))


class _IncrementalBatchReader(_StoredTypesReader[BatchReader]):
    def describe_schema(self, range_scan: Any) -> object:
        dtypes = {
            index: sorted(map(repr, found)) for index, found in range_scan.value_dtypes.items()
        }
        return range_scan.fields, dtypes

    def resolve_columns(self, scans: list[Any]) -> tuple[Any, object]:
        [(_, columns), *_] = self._file_reader.resolve_schema(scans)
        identity = {
            name: (dtype, synonyms, repr(default.to_pylist()))
            for name, (dtype, synonyms, default) in columns.items()
        }
        return columns, identity


def create_incremental_reader(reader: Reader) -> IncrementalReader[Any]:
    file_reader = reader.file_reader if isinstance(reader, HiveReader) else reader
    if isinstance(file_reader, ParquetReader):
        return _IncrementalParquetReader(reader, file_reader)
    if isinstance(file_reader, BatchReader):
        return _IncrementalBatchReader(reader, file_reader)
    if isinstance(file_reader, LineReader):
        return IncrementalReader[TextReader](reader, file_reader)
    assert isinstance(file_reader, TextReader)
    return _IncrementalTextReader(reader, file_reader)
