"""The steps of one application of `Read`, and the pushdown that binds them to their consumers."""

import pickle
from collections.abc import Callable
from functools import cache
from typing import Any, Protocol, Self

import apache_beam as beam
from apache_beam.pvalue import AsIter, DoOutputsTuple

from monoidal._internal.local_reference import LocalReference
from monoidal.beam_compat.embedded_runner import has_one_worker
from monoidal.beam_compat.serialization_hook import LateBindingParDo
from monoidal.formats.readers.results import FileSchema
from monoidal.formats.readers.splits import Split
from monoidal.formats.scan_hints import RowFilters, ScanHints
from monoidal.pipelines.batch import Batch
from monoidal.pipelines.io import read_steps
from monoidal.pipelines.job_context import BoundRead, ProgressListener, get_table_metadata
from monoidal.pipelines.pushdown.filters import get_row_filters
from monoidal.pipelines.pushdown.hints import get_scan_hints
from monoidal.pipelines.pushdown.nested_fields import resolve_nested_fields
from monoidal.pipelines.pushdown.outline import FileSource
from monoidal.pipelines.pushdown.projection import get_required_columns
from monoidal.pipelines.pushdown.row_steps import are_rows_needed
from monoidal.pipelines.pushdown.uses import get_column_uses
from monoidal.values.column_uses import ColumnUses
from monoidal.values.fields import has_nested_names


class PushdownSource(FileSource, Protocol):
    """The part of `Read` that a `ReadPlan` uses."""

    @property
    def has_partitions(self) -> bool: ...

    @property
    def file_schema(self) -> FileSchema: ...

    def create_split_planner(self) -> Callable[[], tuple[list[Split], bool]]: ...

    def with_row_filters(self, filters: RowFilters) -> Self: ...

    def with_scan_hints(self, hints: ScanHints) -> Self: ...

    def with_column_uses(self, uses: ColumnUses, reports_codes: bool) -> Self: ...


class ReadPlan:
    """The consumers of a `Read` are applied after it, so their needs are bound at serialization.

    A pipeline may be serialized several times, with more consumers added in between. Sources and
    readers are therefore cached by what was pushed down.
    """

    def __init__(
        self, pipeline: beam.Pipeline, source: PushdownSource, columns: tuple[str, ...] | None
    ) -> None:
        self._source = source
        self._columns = columns
        self._has_one_worker = has_one_worker(pipeline)
        # The splits do not depend on the consumers.
        self._plan_splits = cache(source.create_split_planner())
        self._filtered_sources: dict[RowFilters, PushdownSource] = {}
        self._tasks: dict[PushdownSource, list[bytes]] = {}
        self._readers: dict[tuple[object, ...], read_steps.ReaderBinding] = {}

    def apply_steps(
        self, begin: beam.pvalue.PBegin, progress: LocalReference[ProgressListener] | None
    ) -> DoOutputsTuple:
        """Return the main output `batches`, and the tagged outputs of `read_steps`."""
        impulse = begin | beam.Impulse()
        tasks = impulse | "Plan" >> LateBindingParDo(read_steps.EmitTasks(), self._get_tasks)
        if self._has_one_worker:
            read_fn: read_steps.ReadSplit = read_steps.ReadAllSplits(progress)
        else:
            read_fn = read_steps.ReadSplit(progress)
            splits, needs_scan = self._plan_splits()
            if len(splits) > 1:
                tasks |= "Distribute" >> beam.Reshuffle()
            if needs_scan:
                tasks = self._apply_scan(impulse, tasks)
        read = LateBindingParDo(read_fn, self._get_reader).with_output_types(Batch)
        read.label = "Splits"  # The counters then have the same step on every engine.
        tags = read_steps.BAD_ROWS_TAG, read_steps.INFERENCES_TAG
        outputs = tasks | "Read" >> read.with_outputs(*tags, main="batches")
        outputs[read_steps.INFERENCES_TAG].element_type = Any
        self._batches = outputs.batches
        return outputs

    def bind_read(self, split_bytes: int) -> BoundRead:
        return BoundRead(self._get_filtered_source().files, *self._get_reader(), split_bytes)

    def _apply_scan(self, impulse: beam.PCollection, tasks: beam.PCollection) -> beam.PCollection:
        scans = tasks | "Scan" >> LateBindingParDo(read_steps.ScanSplit(), self._get_reader)
        resolve = LateBindingParDo(read_steps.ResolveSchema(), self._get_reader, AsIter(scans))
        return impulse | "ResolveSchema" >> resolve | "Redistribute" >> beam.Reshuffle()

    def _get_filtered_source(self) -> PushdownSource:
        if not self._source.has_partitions:
            return self._source
        filters = get_row_filters(self._batches)
        if filters not in self._filtered_sources:
            self._filtered_sources[filters] = self._source.with_row_filters(filters)
        return self._filtered_sources[filters]

    def _get_tasks(self) -> list[bytes]:
        if not are_rows_needed(self._batches):
            return []
        source = self._get_filtered_source()
        if source not in self._tasks:
            files = set(source.files)
            all_splits, _ = self._plan_splits()
            splits = [split for split in all_splits if split[0].file in files]
            if self._has_one_worker:
                self._tasks[source] = [pickle.dumps(splits)]
            else:
                tasks = (read_steps.SplitTask(index, split) for index, split in enumerate(splits))
                self._tasks[source] = list(map(pickle.dumps, tasks))
        return self._tasks[source]

    def _get_reader(self) -> read_steps.ReaderBinding:
        columns = self._columns
        if columns is None:
            required_columns = get_required_columns(self._batches)
            columns = None if required_columns is None else tuple(sorted(required_columns))
        source = self._get_filtered_source()
        uses = get_column_uses(self._batches)
        hints = get_scan_hints(self._batches)
        if has_nested_names([*(columns or ()), *uses.by_name]):
            roots, uses, hints = resolve_nested_fields(source.file_schema, columns, uses, hints)
            columns = self._columns or roots
        reports_codes = get_table_metadata(self._batches).needs_inferences
        key = source, columns, uses, hints, reports_codes
        if key not in self._readers:
            source = source.with_column_uses(uses, reports_codes).with_scan_hints(hints)
            self._readers[key] = source.create_reader(columns), hints
        return self._readers[key]
