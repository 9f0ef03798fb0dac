"""The DoFns of `Read`.

Their elements are pickled by hand, because Beam's coder would traverse thousands of files at
every step.
"""

import pickle
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import apache_beam as beam
import polars as pl
from apache_beam.pvalue import TaggedOutput

from monoidal._internal.local_reference import LocalReference
from monoidal.formats.readers.read_ahead import read_splits
from monoidal.formats.readers.reader import Reader
from monoidal.formats.readers.results import BadRow, ReadResult
from monoidal.formats.readers.splits import Split
from monoidal.formats.scan_hints import ScanHints
from monoidal.pipelines.batch import Batch
from monoidal.pipelines.job_context import ProgressListener
from monoidal.pipelines.metrics import increment_counters
from monoidal.pipelines.pushdown.filters import apply_condition

BAD_ROWS_TAG = "bad_rows"
INFERENCES_TAG = "inferences"
_BAD_ROW_SCHEMA = dict.fromkeys(BadRow._fields, pl.String) | {"line": pl.Int64}

type ReaderBinding = tuple[Reader, ScanHints]


class SplitTask(NamedTuple):
    split_index: int
    split: Split
    #: The result of `Reader.resolve_schema` for this split, if the splits were scanned.
    task: object = None


class EmitTasks(beam.DoFn):
    def bind(self, pickled_tasks: list[bytes]) -> None:
        self._pickled_tasks = pickled_tasks

    def process(self, _: bytes) -> Iterator[bytes]:
        yield from self._pickled_tasks


class _ReaderDoFn(beam.DoFn):
    def bind(self, binding: ReaderBinding) -> None:
        self._reader, self._hints = binding


class ScanSplit(_ReaderDoFn):
    def process(self, pickled_task: bytes) -> Iterator[bytes]:
        split_index, split, _ = pickle.loads(pickled_task)
        yield pickle.dumps((split_index, self._reader.scan_split(split)))


class ResolveSchema(_ReaderDoFn):
    def process(self, _: bytes, pickled_scans: Iterable[bytes]) -> Iterator[bytes]:
        scans_by_index = dict(map(pickle.loads, pickled_scans))
        if not scans_by_index:  # The consumers read the files themselves.
            return
        scans = [scans_by_index[index] for index in range(len(scans_by_index))]
        for split_index, (split, task) in enumerate(self._reader.resolve_schema(scans)):
            yield pickle.dumps(SplitTask(split_index, split, task))


class ReadSplit(_ReaderDoFn):
    """Reads one `SplitTask`."""

    def __init__(self, progress: LocalReference[ProgressListener] | None) -> None:
        self._progress = progress

    def process(self, pickled_task: bytes) -> Iterator[object]:
        split_index, split, task = pickle.loads(pickled_task)
        yield from self._read_splits([(split, task)], split_index)

    def _read_splits(self, tasks: list[tuple[Split, object]], first_index: int) -> Iterator[object]:
        listener = None if self._progress is None else self._progress.get()
        for task_index, batch_index, result in read_splits(self._reader, tasks):
            yield from _emit_result(result, (first_index + task_index, batch_index), self._hints)
            if listener is not None:
                listener.advance(result.size, result.rows_read)


class ReadAllSplits(ReadSplit):
    """Scans and reads a list of splits. A single worker can then reuse what the scan parsed."""

    def process(self, pickled_task: bytes) -> Iterator[object]:
        splits = pickle.loads(pickled_task)
        yield from self._read_splits(list(self._reader.plan_tasks(splits)), 0)


def _emit_result(
    result: ReadResult, position: tuple[int, int], hints: ScanHints
) -> Iterator[object]:
    bad_rows = result.bad_rows
    bytes_read = 0 if result.skipped_rows else result.size
    increment_counters(rows_read=result.rows_read, bytes_read=bytes_read, bad_rows=len(bad_rows))
    if result.skipped_rows:
        increment_counters(rows_skipped=result.skipped_rows, bytes_skipped=result.size)
    # The first batch is emitted even if it is empty, to declare the columns.
    is_first = position == (0, 0)
    if result.rows_read or is_first:
        yield apply_condition(result, position, hints)
    if bad_rows or is_first:
        bad_row_frame = pl.DataFrame(bad_rows, _BAD_ROW_SCHEMA, orient="row")
        yield TaggedOutput(BAD_ROWS_TAG, Batch(bad_row_frame, position))
    if result.inferences and is_first:
        yield TaggedOutput(INFERENCES_TAG, result.inferences)
