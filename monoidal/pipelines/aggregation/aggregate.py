"""The `Aggregate` and `AggregateByKey` transforms."""

import os
from collections.abc import Iterable, Mapping
from copy import copy
from functools import partial
from typing import Any

import apache_beam as beam

from monoidal._internal.errors import MonoidalError
from monoidal.formats.column_names import make_column_test
from monoidal.monoids import Aggregator
from monoidal.monoids.aggregator import runs_user_code
from monoidal.monoids.execution.field_uses import get_aggregator_uses, get_selector_uses
from monoidal.monoids.execution.regrouping import Regrouping
from monoidal.monoids.execution.state_table import StateTable
from monoidal.monoids.execution.windows import WINDOW_START, PaneSelector, Windows
from monoidal.monoids.inputs.key_text import create_key_selectors, get_key_texts
from monoidal.monoids.inputs.selectors import (
    Field,
    FieldSelector,
    Selector,
    create_selector,
    describe_parameter,
    describe_selectors,
)
from monoidal.monoids.persistence.manifest import Manifest, TimeSpec
from monoidal.monoids.persistence.saves import Save
from monoidal.pipelines.aggregation.change_logs import (
    ChangeLogAdapter,
    SignedTable,
    present_net_states,
)
from monoidal.pipelines.aggregation.element_adapters import (
    PairAdapter,
    TableAdapter,
)
from monoidal.pipelines.aggregation.keyed_aggregation import (
    KeyedAggregation,
    get_block_tag,
)
from monoidal.pipelines.aggregation.mappers import (
    BlockTag,
)
from monoidal.pipelines.aggregation.reducers import (
    Presenter,
)
from monoidal.pipelines.aggregation.result_schema import derive_result_schema
from monoidal.pipelines.aggregation.rollup import (
    SUBTOTAL_STATES_MESSAGE,
    Rollup,
    attach_manifests,
    present_states,
)
from monoidal.pipelines.aggregation.session_adapter import SessionAdapter
from monoidal.pipelines.aggregation.session_aggregation import aggregate_sessions
from monoidal.pipelines.incremental.cached_states import CachedStates
from monoidal.pipelines.incremental.query import trace_source
from monoidal.pipelines.job_context import get_table_metadata
from monoidal.pipelines.pushdown.lineage import create_save
from monoidal.pipelines.pushdown.outline import TableOutline, get_outline
from monoidal.pipelines.pushdown.projection import RequiredColumns
from monoidal.pipelines.schemas.row_conversion import convert_elements
from monoidal.pipelines.schemas.table_schema import (
    TableSchema,
    validate_declared_fields,
    validate_item_fields,
)
from monoidal.pipelines.schemas.table_transform import ConvertedOutput
from monoidal.pipelines.shuffle.exchange import can_shuffle
from monoidal.values.column_uses import ColumnUses, Use

_UNSUPPORTED_WINDOWING = (
    "takes neither merging windows nor a trigger, nor allowed_lateness in accumulating mode"
)


class Aggregate(KeyedAggregation):
    """Groups a table by key, and outputs one row per key: the keys, followed by the results.

    The output elements are batches if the input elements are, and otherwise dicts.

    >>> from monoidal import Count, Max, Record
    >>> flights = [{"carrier": "AA", "delay": 4}, {"carrier": "AA", "delay": 9}]
    >>> with beam.Pipeline(runner="FnApiRunner") as p:
    ...     stats = Aggregate(Record(n=Count(), worst=Max("delay")), by="carrier")
    ...     _ = p | beam.Create(flights) | stats | beam.Map(print)
    {'carrier': 'AA', 'n': 2, 'worst': 9}

    Args:
        aggregator: A `Record` outputs one column per name; any other, one column named `value`.
        by: The key columns, or a mapping from key names to fields, SQL, expressions or functions.
        time: The event-time column. It adds the key `window_start`, which is the first key unless
            `by` lists it.
        window: The window length: a number and a unit (s, m, h, d, w, mo or y), such as "15m".
        every: The interval between the starts of overlapping windows.
        gap: Instead of `window`, groups each key's rows into sessions, which end after this long
            without a row. It adds the keys `window_start` and `window_end`.
        tz: The time zone that windows are aligned to, such as "Europe/Paris". The default is UTC.
        epoch: The unit of times that are numbers since 1970: "s", "ms", "us" or "ns".
        rollup: Whether to add a subtotal for each prefix of the keys. The column `rolled_up` then
            has the number of trailing keys that a row omits.
        sign: A column of 1 for each inserted row and -1 for each deleted row, in any order. A key
            with no rows left is not output. The aggregator needs an inverse.
        incremental: A cache directory, local or remote. A later run then reads only the files
            that are new or changed. The input must come from a `Read`, through at most `Select`
            and `Project`.
        partitions: The number of shuffle partitions, which limits the reducers' parallelism.
            With `gap`, the default follows the size of the input.
        max_bytes: The approximate memory that a mapper buffers before it flushes. Sessions buffer
            only a few megabytes, whatever its value.

    Raises:
        MonoidalError: If `aggregator` is not commutative, two output columns have the same name,
            or an argument is invalid. With `sign`, the job fails if a result is below zero.
    """

    _adapter: TableAdapter

    def __init__(
        self,
        aggregator: Aggregator,
        by: str | Iterable[str] | Mapping[str, Field] = (),
        *,
        time: Field = None,
        window: str | None = None,
        every: str | None = None,
        gap: str | None = None,
        tz: str | None = None,
        epoch: str | None = None,
        rollup: bool = False,
        sign: str | None = None,
        incremental: str | os.PathLike[str] | None = None,
        partitions: int | None = None,
        max_bytes: int | None = None,
    ) -> None:
        keys = create_key_selectors(by)
        self._key_texts = get_key_texts(by)
        windows = None
        adapter: TableAdapter
        if gap is not None:
            _validate_session_arguments(
                time, window=window, every=every, rollup=rollup, sign=sign, incremental=incremental
            )
            adapter = SessionAdapter(aggregator, keys, time, gap, tz, epoch)
        else:
            if time is not None and window is not None:
                windows = Windows.parse(window, every, tz)
                keys = _add_window_key(keys, PaneSelector(create_selector(time), windows, epoch))
            elif any(argument is not None for argument in (time, window, every, tz, epoch)):
                raise MonoidalError("`time` and `window` must both be set, or `time` and `gap`")
            regrouping = Regrouping(tuple(keys), windows, rollup)
            if sign is None:
                adapter = TableAdapter(aggregator, keys, regrouping)
            else:
                adapter = ChangeLogAdapter(aggregator, keys, regrouping, sign)
        super().__init__(adapter, partitions, max_bytes)
        self._requested_partitions = partitions
        self._sign = sign
        if sign is not None and not keys:
            self._partitions = 1  # Both signs must reach one reducer.
        self._time = TimeSpec(describe_parameter(time), windows) if windows else None
        self._outputs_states = False
        self._cache_directory = None if incremental is None else os.fspath(incremental)
        if self._cache_directory == "":
            raise MonoidalError("`incremental` must name a directory; got ''")

    def states(self) -> beam.PTransform:
        """Return a copy that outputs states, for `WriteStates` or `Rollup`, instead of results.

        Raises:
            MonoidalError: If `rollup` or `gap` is set.
        """
        if isinstance(self._adapter, SessionAdapter):
            raise MonoidalError("the states of sessions cannot be stored; omit `gap`")
        if self._adapter.regrouping.subtotals:
            raise MonoidalError(SUBTOTAL_STATES_MESSAGE)
        transform = copy(self)
        transform._outputs_states = True
        transform.label = "AggregateStates"
        return transform

    def _resolve_key_texts(self, table: beam.PCollection) -> None:
        """Decide between a name and SQL again, now that the columns may be known."""
        columns = get_outline(table).columns
        has_column = None if columns is None else make_column_test(columns)
        keys = create_key_selectors(self._key_texts, has_column)
        self._adapter = self._adapter.replace_keys(keys)

    def expand(self, elements: beam.PCollection) -> beam.PCollection:
        if self._key_texts:
            self._resolve_key_texts(elements)

        validate_declared_fields(elements, self._adapter.required_fields)
        if isinstance(self._adapter, SessionAdapter):
            return aggregate_sessions(elements, self._adapter, self._requested_partitions)
        if self._sign is not None and not can_shuffle(elements):
            raise MonoidalError(f"`sign` {_UNSUPPORTED_WINDOWING}")
        if self.reads_files_itself():
            trace_source(elements)  # This rejects any other input, whatever its windowing.
        if not self._outputs_states:
            return super().expand(elements)
        if not can_shuffle(elements):
            raise MonoidalError(f"states() {_UNSUPPORTED_WINDOWING}")
        parameters = f"{describe_selectors(self._adapter.keys)} {self._time}"
        return self._expand_states(elements, create_save(elements, parameters, self._sign))

    def _expand_states(self, elements: beam.PCollection, save: Save) -> beam.PCollection:
        manifest = Manifest.create(self._adapter.aggregator, self._adapter.keys, self._time, save)
        table = manifest.state_table
        present: Presenter = partial(present_states, manifest)
        if self._sign is not None:
            table = SignedTable(manifest.plan, table.key_count + 1)
            present = partial(present_net_states, manifest, self._sign)
        states = self._combine_and_merge(elements, table, present)
        get_table_metadata(states).save_id = save.id
        return attach_manifests(states, [manifest])

    def _expand_vectorized(self, elements: beam.PCollection) -> beam.PCollection:
        regrouping = self._adapter.regrouping
        if not regrouping.has_fan_out and self._sign is None:
            if self.reads_files_itself():
                return self._expand_cached_results(elements)
            return super()._expand_vectorized(elements)
        rollup = Rollup(subtotals=regrouping.subtotals, partitions=self._partitions)
        rollup.default_tag = get_block_tag(elements)
        return self._expand_states(elements, Save.create(sign=self._sign)) | "FanOut" >> rollup

    def derive_schema(self, table: TableSchema) -> TableSchema:
        return TableSchema() if self._outputs_states else derive_result_schema(self._adapter, table)

    def _expand_cached_results(self, elements: beam.PCollection) -> beam.PCollection:
        """The states have the type trackers, so that `states()` and `rollup` can reuse them."""
        adapter = self._adapter
        manifest = Manifest(adapter.aggregator, tuple(adapter.keys), self._time, {})
        return self._combine_and_merge(elements, manifest.state_table, adapter.present_frame)

    def _combine_and_merge(
        self, elements: beam.PCollection, table: StateTable, present: Presenter
    ) -> beam.PCollection:
        if self._cache_directory is None:
            return super()._combine_and_merge(elements, table, present)
        keys = list(self._adapter.keys.values())
        if self._sign is not None:
            keys.append(FieldSelector(self._sign))
        states = elements | "Cache" >> CachedStates(
            self._cache_directory,
            self._adapter.aggregator,
            keys,
            table,
            self._get_max_bytes(elements),
            BlockTag.BATCHES.value,
        )
        return self._merge_states(states, table, present, BlockTag.BATCHES)

    def reads_files_itself(self) -> bool:
        return self._cache_directory is not None

    def derive_outline(self, table: TableOutline) -> TableOutline:
        adapter = self._adapter
        # A user's function may return a different type in each batch.
        has_function = adapter.columns is None or runs_user_code(adapter.aggregator)
        if table.columns is None or has_function or self._outputs_states:
            return TableOutline()
        columns = *adapter.regrouping.output_keys, *(adapter.aggregator.names or ["value"])
        size = table.size if adapter.regrouping.keys else 0
        return TableOutline(columns, size, is_size_estimated=True)

    def needed_columns(self, downstream: RequiredColumns) -> RequiredColumns:
        return self._adapter.columns

    def get_group_keys(self, downstream: frozenset[str]) -> frozenset[str]:
        if self._adapter.columns is None or isinstance(self._adapter, SessionAdapter):
            return frozenset()
        keys = self._adapter.keys.values()
        names = frozenset(key.name for key in keys if isinstance(key, FieldSelector))
        return names.difference(self._adapter.aggregator.plan.columns or ())

    def get_input_uses(self, downstream: ColumnUses, table: object) -> list[ColumnUses]:
        uses = get_aggregator_uses(self._adapter.aggregator.plan)
        for name, key in self._adapter.keys.items():
            downstream_use = downstream.get_use(name) & ~Use.OPAQUE
            uses |= get_selector_uses(key, Use.KEY | downstream_use)
        if self._sign is not None:
            uses |= ColumnUses({self._sign: Use.NUMERIC})
        if isinstance(self._adapter, SessionAdapter):
            uses |= get_selector_uses(self._adapter.time, Use.ORDERED)
        return [uses]


def _validate_session_arguments(time: Field, **window_arguments: object) -> None:
    if time is None:
        raise MonoidalError("`time` and `gap` must both be set")
    for name, value in window_arguments.items():
        if value not in (None, False):
            raise MonoidalError(f"`gap` cannot be combined with `{name}`")


def _add_window_key(keys: dict[str, Selector], pane: PaneSelector) -> dict[str, Selector]:
    if WINDOW_START not in keys:
        return {WINDOW_START: pane, **keys}
    if keys[WINDOW_START] != create_selector(WINDOW_START):
        raise MonoidalError(f"windows add the key {WINDOW_START!r}, and that name is taken")
    return {**keys, WINDOW_START: pane}


class AggregateByKey(KeyedAggregation):
    """Aggregates (key, item) pairs into one (key, result) pair per key.

    >>> from monoidal import Mean
    >>> with beam.Pipeline(runner="FnApiRunner") as p:
    ...     _ = p | beam.Create([(1, 10), (1.0, 20)]) | AggregateByKey(Mean()) | beam.Map(print)
    (1, 15.0)

    Args:
        aggregator: The aggregator to apply to the items of each key.
        partitions: The number of shuffle partitions, which limits the reducers' parallelism.
        max_bytes: The approximate memory that a mapper buffers before it flushes.

    Raises:
        MonoidalError: If `aggregator` is not commutative, or an argument is invalid.
    """

    def __init__(
        self, aggregator: Aggregator, *, partitions: int | None = None, max_bytes: int | None = None
    ) -> None:
        super().__init__(PairAdapter(aggregator), partitions, max_bytes)

    def with_output_types(self, type_hint: Any, **tagged_type_hints: Any) -> beam.PTransform:
        """Return a transform that converts each pair to a type such as `tuple[str, MyRow]`."""
        return ConvertedOutput(self, partial(convert_elements, hint=type_hint))

    def expand(self, pairs: beam.PCollection) -> beam.PCollection:
        validate_item_fields(pairs, self._adapter.required_fields)
        return super().expand(pairs)

    def _get_output_type(self, elements: beam.PCollection) -> object:
        return beam.typehints.Tuple[beam.typehints.Any, beam.typehints.Any]
