"""The base class of `Aggregate` and `AggregateByKey`, which connects mappers and reducers."""

from collections.abc import Callable, Iterator
from functools import partial
from operator import itemgetter
from typing import Any

import apache_beam as beam
import polars as pl

from monoidal._internal.validation import validate_integer
from monoidal.beam_compat.embedded_runner import has_one_bundle
from monoidal.monoids import Aggregator, Record
from monoidal.monoids.aggregator import runs_user_code
from monoidal.monoids.execution.distinct_counts import DistinctCountCombiner, DistinctCountPlan
from monoidal.monoids.execution.state_table import StateTable
from monoidal.monoids.execution.table_combiner import TableCombiner
from monoidal.pipelines.aggregation.change_logs import (
    SignedTable,
)
from monoidal.pipelines.aggregation.combine import combine_fn
from monoidal.pipelines.aggregation.element_adapters import (
    ElementAdapter,
)
from monoidal.pipelines.aggregation.field_checks import combine_with_field_check
from monoidal.pipelines.aggregation.mappers import (
    BlockTag,
    CombineInMapper,
    Combiner,
    CombineWindowsInMapper,
    MergeInMapper,
    get_default_max_bytes,
)
from monoidal.pipelines.aggregation.reducers import (
    CountDistinctInReducer,
    MergeInReducer,
    Presenter,
    create_zero_state,
)
from monoidal.pipelines.aggregation.representative_key import REPRESENTATIVE_KEY
from monoidal.pipelines.aggregation.session_windows import aggregate_session_windows
from monoidal.pipelines.aggregation.sessions import combine_per_key, has_default_sessions
from monoidal.pipelines.batch import Batch
from monoidal.pipelines.schemas.table_transform import TableTransform
from monoidal.pipelines.shuffle.exchange import Shuffle, can_shuffle, validate_partition_count
from monoidal.values.encoding import key_bytes


class KeyedAggregation(TableTransform):
    """Selects the steps for the input's windowing, and for the aggregator of `adapter`."""

    def __init__(
        self, adapter: ElementAdapter, partitions: int | None, max_bytes: int | None
    ) -> None:
        super().__init__()
        self._adapter = adapter
        self._max_bytes = None if max_bytes is None else validate_integer("max_bytes", max_bytes)
        self._partitions = validate_partition_count(partitions)

    def expand(self, elements: beam.PCollection) -> beam.PCollection:
        if can_shuffle(elements):
            results = self._expand_vectorized(elements)
        elif (
            elements.is_bounded and has_default_sessions(elements) and not self._adapter.has_fan_out
        ):
            results = aggregate_session_windows(elements, self._adapter, self._partitions)
        else:
            results = self._expand_scalar(elements)
        results.element_type = self._get_output_type(elements)
        return results

    def _get_output_type(self, elements: beam.PCollection) -> object:
        return Batch if elements.element_type is Batch else beam.typehints.Any

    def _expand_vectorized(self, elements: beam.PCollection) -> beam.PCollection:
        adapter = self._adapter
        plan = DistinctCountPlan.create(adapter.aggregator, adapter.table)
        # Two shuffles could split one late firing of a stream into several.
        if plan is None or not elements.is_bounded:
            return self._combine_and_merge(elements, adapter.table, adapter.present_frame)
        return self._count_distinct(elements, plan)

    def _combine_and_merge(
        self, elements: beam.PCollection, table: StateTable, present: Presenter
    ) -> beam.PCollection:
        blocks = self._combine(elements, partial(TableCombiner, table, self._partitions))
        fields = self._adapter.required_fields
        return self._merge(blocks, table, present, fields, get_block_tag(elements))

    def _count_distinct(
        self, elements: beam.PCollection, plan: DistinctCountPlan
    ) -> beam.PCollection:
        adapter = self._adapter
        pairs = self._combine(elements, partial(DistinctCountCombiner, plan, self._partitions))
        reducer = CountDistinctInReducer(plan, self._partitions, adapter.required_fields)
        groups = pairs | "Shuffle values" >> Shuffle()
        states = groups | "Count values" >> beam.ParDo(reducer).with_output_types(Batch)
        return self._merge_states(
            states, plan.table, adapter.present_frame, get_block_tag(elements)
        )

    def _merge_states(
        self, states: beam.PCollection, table: StateTable, present: Presenter, zero_tag: BlockTag
    ) -> beam.PCollection:
        max_bytes = self._get_max_bytes(states)
        is_only_mapper = has_one_bundle(states)
        mapper = MergeInMapper(table, self._partitions, max_bytes, is_only_mapper=is_only_mapper)
        blocks = states | "Combine states" >> beam.ParDo(mapper).with_output_types(Batch)
        return self._merge(blocks, table, present, frozenset(), zero_tag)

    def _get_max_bytes(self, elements: beam.PCollection) -> int:
        return self._max_bytes or get_default_max_bytes(elements.pipeline)

    def _combine(
        self, elements: beam.PCollection, create_combiner: Callable[[], Combiner]
    ) -> beam.PCollection:
        mapper_class = CombineInMapper if is_globally_windowed(elements) else CombineWindowsInMapper
        mapper = mapper_class(
            create_combiner,
            self._adapter.split_elements,
            self._adapter.required_fields,
            self._get_max_bytes(elements),
            is_only_mapper=has_one_bundle(elements),
        )
        return elements | "Combine" >> beam.ParDo(mapper).with_output_types(Batch)

    def _merge(
        self,
        blocks: beam.PCollection,
        table: StateTable,
        present: Presenter,
        required_fields: frozenset[str],
        zero_tag: BlockTag,
    ) -> beam.PCollection:
        zeros = []
        if is_globally_windowed(blocks) and not self._adapter.table.key_count:
            signs = [pl.Series([1])] if isinstance(table, SignedTable) else []
            zeros.append(create_zero_state(table, signs, 1, zero_tag))
        reducer = MergeInReducer(
            table, present, required_fields, runs_user_code=runs_user_code(self._adapter.aggregator)
        )
        groups = blocks | Shuffle(zeros)
        return groups | "Merge" >> beam.ParDo(reducer).with_output_types(Any)

    def _expand_scalar(self, elements: beam.PCollection) -> beam.PCollection:
        """Group by `key_bytes`, which equal keys share, and aggregate their representations too."""
        adapter = self._adapter

        def attach_keys(element: Any) -> Iterator[tuple[tuple[bytes, bool], Any]]:
            for pair in adapter.iter_pairs(element):
                yield (key_bytes(pair[0]), type(element) is Batch), pair

        def present_group(group_key: tuple[bytes, bool], results: Any) -> list[Any]:
            _, from_batches = group_key
            return [
                adapter.present_result(key, results["result"], from_batches)
                for key in results["keys"]
            ]

        per_key: Aggregator = Record[Any](
            keys=REPRESENTATIVE_KEY, result=adapter.aggregator.map_input(itemgetter(1))
        )
        keyed_pairs = elements | "Key" >> beam.FlatMap(attach_keys)
        combine = partial(combine_per_key, keyed_pairs)
        if adapter.required_fields and elements.is_bounded:
            groups = combine_with_field_check(
                combine, per_key, adapter.required_fields, itemgetter(1)
            )
        else:
            groups = combine(combine_fn(per_key))
        return groups | "Present" >> beam.FlatMapTuple(present_group)


def is_globally_windowed(elements: beam.PCollection) -> bool:
    return isinstance(elements.windowing.windowfn, beam.window.GlobalWindows)


def get_block_tag(elements: beam.PCollection) -> BlockTag:
    return BlockTag.BATCHES if elements.element_type is Batch else BlockTag.ROWS
