"""The transform that outputs the states of a `Read`, and computes only those that are not cached.

The elements between its steps are pickled by hand, as those of `Read` are.
"""

import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import AsIter, AsList, DoOutputsTuple, TaggedOutput
from apache_beam.transforms.window import GlobalWindows

from monoidal._internal.errors import MonoidalError
from monoidal._internal.local_reference import LocalReference
from monoidal._internal.threads import parallel_map
from monoidal.beam_compat.embedded_runner import has_one_bundle
from monoidal.beam_compat.serialization_hook import LateBindingParDo
from monoidal.formats.read_options import ReadOptions
from monoidal.formats.readers.pipe_names import restore_pipe_names
from monoidal.monoids.aggregator import Aggregator
from monoidal.monoids.execution.state_table import StateTable
from monoidal.monoids.inputs.selectors import Selector
from monoidal.pipelines.batch import Batch, make_batch
from monoidal.pipelines.incremental.cache_directory import CacheDirectory
from monoidal.pipelines.incremental.evaluation import TreeEvaluator
from monoidal.pipelines.incremental.fingerprints import get_code_version
from monoidal.pipelines.incremental.planning import (
    IncrementalJob,
    Inventory,
    StateNode,
    create_inventory,
    create_plan,
)
from monoidal.pipelines.incremental.query import Query, SeenFields, trace_source
from monoidal.pipelines.job_context import (
    AppliedRead,
    ProgressListener,
    get_job_context,
    get_table_metadata,
)
from monoidal.pipelines.metrics import increment_counters
from monoidal.storage.local import UnsyncedLocalStorage
from monoidal.storage.paths import get_canonical_path, is_remote

_INVENTORY_TAG = "inventory"
_ROOTS_TAG = "roots"
_OBSOLETE_TAG = "obsolete"
_INFERENCES_TAG = "inferences"
_FIELDS_TAG = "fields"


class CachedStates(beam.PTransform):
    """Outputs batches with state frames of `table`, which are yet to be merged by key.

    It reads the files of the `Read` before its input itself, and ignores the input's elements.
    Each batch has the tag `batch_tag`.
    """

    def __init__(
        self,
        directory: str,
        aggregator: Aggregator,
        keys: Sequence[Selector],
        table: StateTable,
        max_bytes: int,
        batch_tag: int,
    ) -> None:
        super().__init__()
        self._directory = directory
        self._aggregator = aggregator
        self._keys = keys
        self._table = table
        self._max_bytes = max_bytes
        self._batch_tag = batch_tag

    def expand(self, rows: beam.PCollection) -> beam.PCollection:
        read, steps = trace_source(rows)
        _validate_read(read)
        query = Query.create(steps, self._keys, self._aggregator, self._table)
        cache = self._open_cache(rows.pipeline, read.options)
        context = get_job_context(rows.pipeline)
        listener = context.progress_listener
        progress = None if listener is None else context.share(listener)

        def create_job() -> IncrementalJob:
            return IncrementalJob(read.bind(), query, cache, self._max_bytes)

        def create_step(step_class: type[_Step], *side_inputs: object) -> beam.ParDo:
            step = step_class(progress, self._batch_tag)
            return LateBindingParDo(step, create_job, *side_inputs).with_output_types(Any)

        if has_one_bundle(rows):
            run = create_step(_RunAllSteps).with_outputs(_INFERENCES_TAG, main="states")
            outputs = rows | "Run" >> run
            states, inferences = outputs.states, outputs[_INFERENCES_TAG]
        else:
            states, inferences = _apply_parallel_steps(rows, create_step)
        states.element_type = Batch
        inferences.element_type = Any
        get_table_metadata(states).inferences = inferences
        return states

    def _open_cache(self, pipeline: beam.Pipeline, options: ReadOptions) -> CacheDirectory:
        directory = get_canonical_path(self._directory)
        storage = options.get_storage(directory) if is_remote(directory) else UnsyncedLocalStorage()
        cache = CacheDirectory(storage, directory, get_code_version())
        cache.validate_writable()
        sink_names = get_job_context(pipeline).sink_names
        if cache.path in sink_names:
            raise MonoidalError(
                f"two aggregations have {self._directory} as `incremental`, so each would remove"
                " the other's states; use different directories"
            )
        sink_names[cache.path] = "`incremental`"
        return cache


def _validate_read(read: AppliedRead) -> None:
    if read.options.collects_bad_rows:
        raise MonoidalError(
            "`incremental` cannot be combined with `bad_rows`, whose file would lack the rows of"
            " reused files"
        )
    for file in read.files:
        if (name := restore_pipe_names(file.path)) != file.path:
            raise MonoidalError(f"`incremental` requires files, and {name} is a pipe")


def _apply_parallel_steps(
    rows: beam.PCollection, create_step: Callable[..., beam.ParDo]
) -> tuple[beam.PCollection, beam.PCollection]:
    """Return the states and the inferences. Each step waits for the previous one."""
    impulse = rows.pipeline | beam.Impulse()
    # The analyses of later transforms find the `Read` through this empty input.
    no_rows = rows | "Discard rows" >> beam.FlatMap(lambda _: ()).with_output_types(bytes)
    list_files = create_step(_ListFiles, AsList(no_rows))
    listed = _apply_with_tags(impulse, "List", list_files, _INVENTORY_TAG)
    scans = listed.main | "Distribute splits" >> beam.Reshuffle() | "Scan" >> create_step(_Scan)
    plan = create_step(_PlanTree, AsIter(scans))
    tags = _ROOTS_TAG, _OBSOLETE_TAG, _INFERENCES_TAG
    planned = _apply_with_tags(listed[_INVENTORY_TAG], "Plan", plan, *tags)
    leaves = planned.main | "Distribute leaves" >> beam.Reshuffle()
    stored = leaves | "Aggregate leaves" >> create_step(_StoreLeaf)
    roots = planned[_ROOTS_TAG] | "Distribute roots" >> beam.Reshuffle()
    merged = _apply_with_tags(roots, "Merge", create_step(_EmitRoot, AsList(stored)), _FIELDS_TAG)
    finish = create_step(_ValidateAndCleanUp, AsList(merged[_FIELDS_TAG]))
    get_table_metadata(merged.main).validation = planned[_OBSOLETE_TAG] | "Finish" >> finish
    return merged.main, planned[_INFERENCES_TAG]


def _apply_with_tags(
    elements: beam.PCollection, label: str, step: beam.ParDo, *tags: str
) -> DoOutputsTuple:
    outputs = elements | label >> step.with_outputs(*tags, main="main")
    for tag in tags:
        outputs[tag].element_type = Any
    return outputs


class _Step(beam.DoFn):
    def __init__(self, progress: LocalReference[ProgressListener] | None, batch_tag: int) -> None:
        self._progress = progress
        self._batch_tag = batch_tag

    def bind(self, job: IncrementalJob) -> None:
        self._job = job

    def _create_inventory(self) -> Inventory:
        inventory = create_inventory(self._job)
        scanned_count = len(inventory.list_unscanned_files())
        increment_counters(files_scanned=scanned_count, files_read=0, files_reused=0)
        return inventory

    def _create_evaluator(self) -> TreeEvaluator:
        return TreeEvaluator(self._job, None if self._progress is None else self._progress.get())

    def _store_leaves(self, leaves: Sequence[StateNode]) -> None:
        evaluator = self._create_evaluator()
        evaluator.store_leaves(leaves)
        increment_counters(**evaluator.take_counts())

    def _iter_batches(self, roots: Sequence[StateNode], seen: SeenFields) -> Iterator[Batch]:
        evaluator = self._create_evaluator()
        for states in evaluator.iter_states(roots, seen):
            yield make_batch(states, tag=self._batch_tag)
        increment_counters(**evaluator.take_counts())


class _RunAllSteps(_Step):
    """For a single worker, which saves the cost of the stages and can reuse what it scanned."""

    def process(self, _: object) -> None:
        pass

    def finish_bundle(self) -> Iterator[object]:
        inventory = self._create_inventory()
        scans = list(parallel_map(self._job.reader.scan_split, inventory.list_unscanned_splits()))
        plan = create_plan(self._job, inventory, scans)
        self._store_leaves(plan.missing_leaves)
        seen: SeenFields = set()
        yield from map(GlobalWindows.windowed_value, self._iter_batches(plan.roots, seen))
        self._job.query.validate_fields(seen)
        yield TaggedOutput(_INFERENCES_TAG, GlobalWindows.windowed_value(plan.inferences))
        self._job.cache.remove(plan.obsolete_names)


class _ListFiles(_Step):
    def process(self, _: bytes, _no_rows: list[bytes]) -> Iterator[object]:
        inventory = self._create_inventory()
        yield TaggedOutput(_INVENTORY_TAG, pickle.dumps(inventory))
        yield from map(pickle.dumps, enumerate(inventory.list_unscanned_splits()))


class _Scan(_Step):
    def process(self, pickled_split: bytes) -> Iterator[bytes]:
        index, split = pickle.loads(pickled_split)
        yield pickle.dumps((index, self._job.reader.scan_split(split)))


class _PlanTree(_Step):
    def process(self, pickled_inventory: bytes, pickled_scans: Iterable[bytes]) -> Iterator[object]:
        scans_by_index = dict(map(pickle.loads, pickled_scans))
        scans = [scans_by_index[index] for index in range(len(scans_by_index))]
        plan = create_plan(self._job, pickle.loads(pickled_inventory), scans)
        yield from map(pickle.dumps, plan.missing_leaves)
        for root in plan.roots:
            yield TaggedOutput(_ROOTS_TAG, pickle.dumps(root))
        yield TaggedOutput(_OBSOLETE_TAG, pickle.dumps(plan.obsolete_names))
        yield TaggedOutput(_INFERENCES_TAG, plan.inferences)


class _StoreLeaf(_Step):
    def process(self, pickled_leaf: bytes) -> Iterator[bool]:
        self._store_leaves([pickle.loads(pickled_leaf)])
        yield True


class _EmitRoot(_Step):
    def process(self, pickled_root: bytes, _stored: list[bool]) -> Iterator[object]:
        seen: SeenFields = set()
        yield from self._iter_batches([pickle.loads(pickled_root)], seen)
        yield TaggedOutput(_FIELDS_TAG, pickle.dumps(seen))


class _ValidateAndCleanUp(_Step):
    def process(self, pickled_names: bytes, pickled_fields: list[bytes]) -> None:
        self._job.query.validate_fields(set().union(*map(pickle.loads, pickled_fields)))
        self._job.cache.remove(pickle.loads(pickled_names))
