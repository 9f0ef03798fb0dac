"""The map and reduce tasks of `MapReduce`, which exchange frames of `key`, `is_value` and `value`.

A key with several equal representations, such as 1 and 1.0, also gets a marker row, which has no
value and sorts before the key's values. The markers determine the representation that the reducer
sees, which is therefore independent of the values and of the mappers' bundles.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain
from numbers import Number
from types import GeneratorType
from typing import Any

import numpy as np
import polars as pl
from apache_beam.transforms.window import BoundedWindow, GlobalWindow, GlobalWindows
from apache_beam.utils.windowed_value import WindowedValue

from monoidal._internal.errors import MonoidalError
from monoidal._internal.jit import Array
from monoidal.monoids.inputs.items import iter_rows
from monoidal.monoids.inputs.tables import is_table_type
from monoidal.patterns.user_functions import (
    Mapper,
    Partitioner,
    Reducer,
    reduce_groups,
    validate_outputs,
    validate_pair,
)
from monoidal.pipelines import Batch
from monoidal.pipelines.metrics import increment_counters
from monoidal.pipelines.rows import RowBufferDoFn, emit_at_window_end
from monoidal.pipelines.shuffle.exchange import make_shuffle_input
from monoidal.values.columns.column_hashing import compute_partition_ids
from monoidal.values.columns.conversion import to_column, to_values
from monoidal.values.columns.grouping import partition_frame
from monoidal.values.columns.sorting.row_order import RowOrder
from monoidal.values.equality import normalize_value, to_builtin
from monoidal.values.key_dict import NormalizedKeyDict

type _ValuesByKey = NormalizedKeyDict[list[object]]

PAIR_ORDER = RowOrder.parse(["key", "is_value"])
_MAX_BUFFERED_ROWS = 512
_PAIRS_PER_SPILL = 1 << 18
_MARKER = object()


class MapTask(RowBufferDoFn):
    """Buffers the mapper's values by key. When the buffer is full, combines and partitions them."""

    def __init__(
        self,
        mapper: Mapper,
        combiner: Reducer | None,
        partitioner: Partitioner | None,
        partitions: int,
    ) -> None:
        super().__init__(_MAX_BUFFERED_ROWS)
        self._mapper = mapper
        self._combiner = combiner
        self._partitioner = partitioner
        self._partitions = partitions

    def start_bundle(self) -> None:
        super().start_bundle()
        self._pairs_by_window: dict[BoundedWindow, _ValuesByKey] = defaultdict(NormalizedKeyDict)
        self._remaining_pairs = _PAIRS_PER_SPILL

    def process_table(self, batch: Batch, template: WindowedValue) -> Iterator[WindowedValue]:
        return self._map_rows(batch, *template.windows)

    def process_rows(self, rows: list[object], template: WindowedValue) -> Iterator[WindowedValue]:
        return self._map_rows(rows, *template.windows)

    def finish_bundle(self) -> Iterator[WindowedValue]:
        yield from super().finish_bundle()
        yield from self._spill_pairs()

    def _map_rows(
        self, rows: Batch | list[object], window: BoundedWindow
    ) -> Iterator[WindowedValue]:
        increment_counters(rows_in=len(rows))
        # The loop runs once per pair, so it reads only local variables.
        mapper = self._mapper
        get_or_create = self._pairs_by_window[window].get_or_create
        remaining_pairs = self._remaining_pairs
        for row in iter_rows(rows) if isinstance(rows, Batch) else rows:
            pairs = mapper(row)
            if type(pairs) is not GeneratorType:
                pairs = validate_outputs("mapper", pairs)
            for pair in pairs:
                if type(pair) is not tuple or len(pair) != 2:
                    validate_pair("mapper", pair)
                key, value = pair
                get_or_create(key, list).append(value)
                remaining_pairs -= 1
                if not remaining_pairs:
                    yield from self._spill_pairs()
                    get_or_create = self._pairs_by_window[window].get_or_create
                    remaining_pairs = _PAIRS_PER_SPILL
        self._remaining_pairs = remaining_pairs

    def _spill_pairs(self) -> Iterator[WindowedValue]:
        pairs_by_window = self._pairs_by_window
        self._pairs_by_window = defaultdict(NormalizedKeyDict)
        for window, values_by_key in pairs_by_window.items():
            if not values_by_key:
                continue
            for partition, frame in self._partition_pairs(values_by_key):
                yield emit_at_window_end(window, make_shuffle_input(partition, frame))

    def _partition_pairs(self, values_by_key: _ValuesByKey) -> list[tuple[int, pl.DataFrame]]:
        keys = values_by_key.keys()
        value_lists = [self._combine_values(key, values) for key, values in values_by_key.items()]
        value_key_ids = np.repeat(np.arange(len(keys)), list(map(len, value_lists)))
        marker_key_ids = [
            index
            for index, key in enumerate(keys)
            if type(key) is not str and _has_several_representations(key)
        ]
        key_ids = np.append(value_key_ids, np.array(marker_key_ids, value_key_ids.dtype))
        key_column = to_column(keys)
        frame = pl.DataFrame(
            {
                "key": key_column[key_ids],
                "is_value": np.arange(len(key_ids)) < len(value_key_ids),
                "value": to_column(
                    [*chain.from_iterable(value_lists), *[None] * len(marker_key_ids)]
                ),
            }
        )
        partition_ids = self._assign_partitions(keys, key_column)
        return partition_frame(frame, partition_ids[key_ids], self._partitions)

    def _combine_values(self, key: object, values: list[object]) -> list[object]:
        if self._combiner is None:
            return values
        pairs = list(validate_outputs("combiner", self._combiner(key, iter(values))))
        for pair in pairs:
            validate_pair("combiner", pair)
            output_key = pair[0]
            if output_key is not key and normalize_value(output_key) != key:
                raise MonoidalError(
                    f"the combiner changed the key {key!r:.40} to {output_key!r:.40},"
                    " so the result would depend on whether it ran"
                )
        return [value for _, value in pairs]

    def _assign_partitions(self, keys: Iterable[object], key_column: pl.Series) -> Array:
        if self._partitioner is None:
            return compute_partition_ids([key_column], self._partitions)
        partition_ids = []
        for key in keys:
            partition = to_builtin(self._partitioner(key, self._partitions))
            if not isinstance(partition, int) or not 0 <= partition < self._partitions:
                raise MonoidalError(
                    f"the partitioner must return an integer from 0 to {self._partitions - 1};"
                    f" got {partition!r} for the key {key!r:.40}"
                )
            partition_ids.append(partition)
        return np.array(partition_ids, np.int32)


class GlobalWindowMapTask(MapTask):
    """Beam calls a `process` without a window parameter in half the time."""

    def start_bundle(self) -> None:
        super().start_bundle()
        self._pending_rows: list[object] = []

    def process(self, element: Any) -> Iterator[WindowedValue] | None:  # type: ignore[override]
        if is_table_type(type(element)):
            return self._dispatch_table(element, GlobalWindows.windowed_value(None))
        self._pending_rows.append(element)
        return self._flush_rows() if len(self._pending_rows) >= _MAX_BUFFERED_ROWS else None

    def _flush_rows(self) -> Iterator[WindowedValue]:
        rows = self._pending_rows
        self._pending_rows = []
        return self._map_rows(rows, GlobalWindow())


def _has_several_representations(key: object) -> bool:
    if type(key) is tuple:
        return any(map(_has_several_representations, key))
    return isinstance(key, Number)


def reduce_pairs(reducer: Reducer, sorted_frames: Iterator[pl.DataFrame]) -> Iterator[object]:
    """Yield the outputs of `reducer` for one partition that is in `PAIR_ORDER`."""
    reduce_key = partial(_reduce_after_markers, reducer)
    return reduce_groups("key", _get_values_and_markers, reduce_key, sorted_frames)


def _get_values_and_markers(frame: pl.DataFrame) -> list[Any]:
    values = to_values(frame["value"])
    for index in (~frame["is_value"]).arg_true():
        values[index] = _MARKER
    return values


def _reduce_after_markers(
    reducer: Reducer, key: object, values: Iterator[object]
) -> Iterable[object] | None:
    for value in values:
        if value is not _MARKER:
            return reducer(key, chain([value], values))
    return None  # The combiner dropped all values of the key.
