"""Tables of states in a pipeline, and the `Rollup` transform that merges them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import copy
from functools import partial
from typing import Any

import apache_beam as beam
import polars as pl

from monoidal._internal.errors import MonoidalError
from monoidal._internal.validation import to_name_list
from monoidal.beam_compat.embedded_runner import has_one_bundle
from monoidal.beam_compat.pipeline_graph import get_producer
from monoidal.monoids.aggregator import Aggregator, runs_user_code
from monoidal.monoids.execution.pane_table import PaneTable
from monoidal.monoids.execution.regrouping import Regrouping
from monoidal.monoids.execution.state_table import StateTable
from monoidal.monoids.inputs.items import iter_rows
from monoidal.monoids.inputs.selectors import Field
from monoidal.monoids.persistence.cancellation import (
    invert_states,
    remove_cancelled_keys,
)
from monoidal.monoids.persistence.manifest import SUBTRACTED, Manifest
from monoidal.monoids.persistence.state_query import Keys, StateQuery
from monoidal.pipelines.aggregation.element_adapters import present_results
from monoidal.pipelines.aggregation.inference_tracking import (
    ResolveInferences,
    find_inference_sources,
)
from monoidal.pipelines.aggregation.mappers import (
    BlockTag,
    MergeInMapper,
    get_default_max_bytes,
)
from monoidal.pipelines.aggregation.reducers import (
    MergeInReducer,
    Presenter,
    create_zero_state,
)
from monoidal.pipelines.batch import Batch, make_batch
from monoidal.pipelines.job_context import get_table_metadata
from monoidal.pipelines.metrics import count_output_rows, increment_counters
from monoidal.pipelines.rows import emit_at_window_end
from monoidal.pipelines.schemas.table_transform import TableTransform
from monoidal.pipelines.shuffle.exchange import Shuffle, can_shuffle, validate_partition_count
from monoidal.pipelines.stages.frame_transforms import ThreadedDoFn

SUBTOTAL_STATES_MESSAGE = "states hold no subtotals; ask for them with Rollup(subtotals=True)"

type StateTables = beam.PCollection | Sequence[beam.PCollection]


def attach_manifests(states: beam.PCollection, manifests: Sequence[Manifest]) -> beam.PCollection:
    """Mark `states` as batches of labeled frames, in which a key repeats only across manifests."""
    states.element_type = Batch
    get_table_metadata(states).manifests = manifests
    return states


def get_manifests(states: object) -> list[Manifest]:
    """Return one manifest per source of `states`. Raise an error if it is not a table of states."""
    if isinstance(states, beam.PCollection):
        manifests = get_table_metadata(states).manifests
        if manifests is not None:
            return list(manifests)
        producer = get_producer(states)
        if producer and isinstance(producer.transform, beam.Flatten):
            return [manifest for source in producer.inputs for manifest in get_manifests(source)]
    raise MonoidalError(
        "expected states: those of Aggregate(...).states(), Rollup(...).states() or ReadStates,"
        " with at most a Flatten in between"
    )


def flatten_states(inputs: StateTables) -> beam.PCollection:
    return inputs | beam.Flatten() if isinstance(inputs, tuple | list) else inputs


def present_states(manifest: Manifest, states: pl.DataFrame, from_batches: bool) -> list[Batch]:
    """Return a state frame as one batch with a labeled frame."""
    table = manifest.state_table
    labeled = manifest.label_columns(table.get_keys(states), table.get_states(states))
    tag = BlockTag.BATCHES if from_batches else BlockTag.ROWS
    return [make_batch(labeled, tag=tag.value)]


class Rollup(TableTransform):
    """Merges states by a subset of their keys, and outputs the results of `Aggregate` as batches.

    The input is one table of states, or a tuple of them.

    >>> from monoidal import Mean
    >>> from monoidal.pipelines import Aggregate, ToRows
    >>> rows = [{"day": 1, "k": "a", "x": 1}, {"day": 2, "k": "a", "x": 4}]
    >>> with beam.Pipeline(runner="FnApiRunner") as p:
    ...     daily = p | beam.Create(rows) | Aggregate(Mean("x"), by=["day", "k"]).states()
    ...     _ = daily | Rollup("k") | ToRows() | beam.Map(print)
    {'k': 'a', 'value': 2.5}

    Args:
        by: The keys to keep, or a mapping from key names to keys, SQL, expressions or functions
            of the keys. The default is all of them; `[]` merges all states into one row.
        where: A condition on the input's keys: SQL, a Polars expression or a function. In it and
            in `by`, `window_start` is the start of a stored pane.
        window: The length of other windows, which must consist of whole stored ones.
        every: The interval between the starts of those windows, if they overlap.
        only: The aggregates to keep. The inputs may differ in all others.
        assume_disjoint: Whether inputs that were computed from the same files are known to have
            no row in common. The same save is still rejected if it occurs twice.
        subtotals: Whether to add a row for each prefix of the keys, like `Aggregate(rollup=True)`.
        partitions: The number of shuffle partitions.

    Raises:
        MonoidalError: When applied, if the inputs are not states, differ in their aggregates, keys,
            windows or column types, may include the same rows twice, or cannot be subtracted. The
            job fails if a result is below zero.
    """

    #: With `BlockTag.ROWS`, states that were aggregated from rows are output as rows.
    default_tag = BlockTag.BATCHES

    def __init__(
        self,
        by: Keys = None,
        *,
        where: Field = None,
        window: str | None = None,
        every: str | None = None,
        only: str | Iterable[str] | None = None,
        assume_disjoint: bool = False,
        subtotals: bool = False,
        partitions: int | None = None,
    ) -> None:
        super().__init__()
        self._create_query = partial(
            StateQuery,
            by=by if by is None or isinstance(by, Mapping) else to_name_list(by),
            where=where,
            window=window,
            every=every,
            only=None if only is None else to_name_list(only),
            assume_disjoint=assume_disjoint,
        )
        self._subtotals = subtotals
        self._partitions = validate_partition_count(partitions)
        self._outputs_states = False

    def states(self) -> beam.PTransform:
        """Return a copy that outputs states instead of results.

        Raises:
            MonoidalError: If `subtotals` is set.
        """
        if self._subtotals:
            raise MonoidalError(SUBTOTAL_STATES_MESSAGE)
        transform = copy(self)
        transform._outputs_states = True
        transform.label = "RollupStates"
        return transform

    def expand(self, inputs: Any) -> beam.PCollection:
        states = flatten_states(inputs)
        query = self._create_query(get_manifests(states))
        manifest = query.manifest
        if self._outputs_states:
            present = partial(present_states, manifest)
            output = self._merge_states(states, query, Regrouping(manifest.keys), present)
            attach_manifests(output, [manifest])
        else:
            windows = manifest.time and manifest.time.windows
            regrouping = Regrouping(manifest.keys, windows, self._subtotals)
            regrouping.validate_names(manifest.aggregator)
            finalize = _create_presenter(manifest, regrouping)
            output = self._merge_states(states, query, regrouping, finalize)
        if len(manifest.saves) > 1 and find_inference_sources(states):
            get_table_metadata(output).validation = states | ResolveInferences(manifest)
        else:
            manifest.validate_inferences()
        return output

    def _merge_states(
        self,
        states: beam.PCollection,
        query: StateQuery,
        regrouping: Regrouping,
        present: Presenter,
    ) -> beam.PCollection:
        if not can_shuffle(states):
            raise MonoidalError(
                "states cannot be merged in merging windows or under a trigger,"
                " or with allowed_lateness in accumulating mode"
            )
        sources = get_manifests(states)
        manifest = query.manifest
        if any(source.is_subtracted or source.has_change_log for source in sources):
            allows_below_zero = self._outputs_states and manifest.is_change_log
            present = partial(
                _present_remaining_keys, manifest, allows_below_zero, self._subtotals, present
            )
        table = regrouping.create_table(manifest.plan)
        may_omit_total = query.has_filter and not manifest.keys
        is_one_to_one = query.keeps_all_keys and not (regrouping.has_fan_out or may_omit_total)
        regroup = _Regroup(query, regrouping, table, self.default_tag)
        output_type = Batch if self.default_tag is BlockTag.BATCHES else Any
        if is_one_to_one and len(sources) == 1:  # No key repeats, so no shuffle is needed.
            step = beam.ParDo(_RegroupAndPresent(regroup, present))
            return states | "Present" >> step.with_output_types(output_type)

        pipeline = states.pipeline
        keys = regrouping.get_grand_total_keys()
        # The zero state of subtotals goes to the partition of its keys, so none may be coalesced.
        is_only_mapper = has_one_bundle(states) and not keys
        max_bytes = get_default_max_bytes(pipeline)
        mapper = MergeInMapper(table, self._partitions, max_bytes, is_only_mapper=is_only_mapper)
        frames = states | "Regroup" >> beam.ParDo(regroup).with_output_types(Batch)
        combined = frames | "Combine" >> beam.ParDo(mapper).with_output_types(Batch)
        zeros = []
        if keys is not None and isinstance(states.windowing.windowfn, beam.window.GlobalWindows):
            zeros.append(create_zero_state(table, keys, self._partitions, self.default_tag))
        reducer = MergeInReducer(table, present, runs_user_code=regroup.runs_user_code)
        groups = combined | Shuffle(zeros)
        return groups | "Merge" >> beam.ParDo(reducer).with_output_types(output_type)


def _present_remaining_keys(
    manifest: Manifest,
    allows_below_zero: bool,
    has_subtotals: bool,
    present: Presenter,
    states: pl.DataFrame,
    from_batches: bool,
) -> Iterable[object]:
    remaining = remove_cancelled_keys(
        manifest, states, allows_below_zero=allows_below_zero, has_subtotals=has_subtotals
    )
    return present(remaining, from_batches)


def _create_presenter(manifest: Manifest, regrouping: Regrouping) -> Presenter:
    table = regrouping.create_table(manifest.plan)
    if isinstance(table, PaneTable):
        return partial(_present_windows, table, manifest.aggregator, regrouping.output_keys)
    return partial(present_results, manifest.aggregator, regrouping.output_keys)


def _present_windows(
    table: PaneTable,
    aggregator: Aggregator,
    key_names: Sequence[str],
    panes: pl.DataFrame,
    from_batches: bool,
) -> Iterator[object]:
    names = [*key_names, *(aggregator.names or ["value"])]
    if from_batches and not panes.height:  # An empty batch declares the columns.
        yield Batch(pl.DataFrame(schema=dict.fromkeys(names, pl.Null)))
    for columns in table.iter_results(aggregator, panes):
        batch = Batch(pl.DataFrame(dict(zip(names, columns, strict=True))))
        yield from [batch] if from_batches else iter_rows(batch)


class _Regroup(ThreadedDoFn):
    """Converts labeled frames to state frames of `table`."""

    def __init__(
        self, query: StateQuery, regrouping: Regrouping, table: StateTable, default_tag: BlockTag
    ) -> None:
        self._query = query
        self._regrouping = regrouping
        self._table = table
        self._default_tag = default_tag
        self.runs_user_code = runs_user_code(query.manifest.aggregator) or query.runs_user_code

    def process(self, batch: Batch, window: Any = beam.DoFn.WindowParam) -> Iterator[Any]:
        increment_counters(rows_in=len(batch))
        return self.submit(emit_at_window_end(window), self.iter_batches(batch))

    def iter_batches(self, batch: Batch) -> Iterator[Batch]:
        manifest = self._query.manifest
        labeled = manifest.add_missing_trackers(self._query.transform_frame(batch.frame))
        manifest.validate_type_families(labeled)
        keys, states = manifest.split_columns(labeled)
        if SUBTRACTED in labeled.columns:
            states = invert_states(manifest, states)
        tag = batch.tag if self._default_tag is BlockTag.ROWS else BlockTag.BATCHES.value
        frames = self._regrouping.regroup_states(
            self._table, keys, states, are_keys_distinct=self._query.keeps_all_keys
        )
        for frame in frames:
            yield make_batch(frame, tag=tag)


class _RegroupAndPresent(ThreadedDoFn):
    def __init__(self, regroup: _Regroup, present: Presenter) -> None:
        self._regroup = regroup
        self._present = present
        self.runs_user_code = regroup.runs_user_code

    def process(self, batch: Batch, window: Any = beam.DoFn.WindowParam) -> Iterator[Any]:
        increment_counters(rows_in=len(batch))
        outputs = self.submit(emit_at_window_end(window), self._iter_outputs(batch))
        return count_output_rows(outputs)

    def finish_bundle(self) -> Iterator[Any]:
        yield from count_output_rows(super().finish_bundle())

    def _iter_outputs(self, batch: Batch) -> Iterator[object]:
        for states in self._regroup.iter_batches(batch):
            yield from self._present(states.frame, states.tag == BlockTag.BATCHES)
