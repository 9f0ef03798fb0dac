"""Aggregation of (key, item) pairs in one process, without an engine."""

from collections.abc import Hashable, Iterable, Iterator, Mapping
from itertools import chain, islice
from operator import itemgetter, length_hint
from typing import Any

import polars as pl

from monoidal._internal.errors import UnsuitableValueError
from monoidal._internal.object_size import estimate_frame_size, estimate_object_size
from monoidal._internal.validation import validate_integer
from monoidal.monoids.aggregator import Aggregator, get_plan
from monoidal.monoids.aggregators.by_key import ByKeyAccumulator
from monoidal.monoids.execution.state_table import StateTable
from monoidal.monoids.inputs.items import VALUES_PER_CHUNK, Items, iter_rows, snapshot_items
from monoidal.monoids.inputs.tables import contains_table, is_table_type
from monoidal.monoids.small_inputs import MIN_VECTORIZED_ITEMS
from monoidal.values.columns.conversion import to_key_column, to_values
from monoidal.values.fields import FieldValidator
from monoidal.values.keys import normalize_key, to_hashable_key

#: The keys and the items of consecutive pairs.
type _Chunk[K] = tuple[list[K], list[Any]]

DEFAULT_MAX_BYTES = 256 << 20
_MIN_ITEMS_PER_SIZE_CHECK = 16
_COMPACTION_THRESHOLD_BYTES = 1 << 24


class InMapperCombiner[K: Hashable, In = Any, S = Any]:
    """Buffers one state per key, and emits all of them whenever they exceed `max_bytes`.

    A key may be emitted more than once, so the reducer must merge its states.

    >>> from monoidal import Sum
    >>> total = Sum()
    >>> combined = InMapperCombiner(total).combine([("a", 1), ("b", 2), ("a", 3)])
    >>> [(key, total.result(state)) for key, state in combined]
    [('a', 4), ('b', 2)]

    Args:
        aggregator: The aggregator to apply to the items of each key.
        max_bytes: The approximate memory limit of the buffered states.

    Raises:
        MonoidalError: If `aggregator` is not an aggregator, or `max_bytes` not a positive integer.
    """

    def __init__(
        self, aggregator: Aggregator[In, S, Any], max_bytes: int = DEFAULT_MAX_BYTES
    ) -> None:
        self._max_bytes = validate_integer("max_bytes", max_bytes)
        self._accumulator = ByKeyAccumulator(get_plan(aggregator))
        self._reset()

    def add(self, key: K, item: In) -> list[tuple[K, S]]:
        """Add one item, or each row of a table. Return the (key, state) pairs to emit now."""
        if is_table_type(type(item)):
            return [pair for row in iter_rows(item) for pair in self.add(key, row)]
        self._accumulator.add(self._states, (key, item))
        self._item_count += 1
        return self._flush_if_full() if self._item_count >= self._next_size_check else []

    def flush(self) -> list[tuple[K, S]]:
        """Remove and return all (key, state) pairs. Call it at the end of the mapper's input."""
        pairs = list(self._states.items())
        self._reset()
        return pairs

    def combine(self, pairs: Iterable[tuple[K, In]]) -> Iterator[tuple[K, S]]:
        """Add all (key, item) `pairs`, flush, and yield (key, state) pairs. Faster than `add`."""
        iterator = iter(_validate_pairs(pairs))
        while chunk := _read_chunk(
            iterator, min(self._next_size_check - self._item_count, VALUES_PER_CHUNK)
        ):
            self._add_chunk(*chunk)
            if self._item_count >= self._next_size_check:
                yield from self._flush_if_full()
        yield from self.flush()

    def _reset(self) -> None:
        self._states = self._accumulator.zero()
        self._item_count = 0
        self._next_size_check = 1

    def _add_chunk(self, keys: list[K], items: list[In]) -> None:
        is_high_cardinality = len(self._states) > self._item_count // 4
        if len(keys) < MIN_VECTORIZED_ITEMS or is_high_cardinality:
            for pair in zip(keys, items, strict=True):
                self._accumulator.add(self._states, pair)
        else:
            table = StateTable(self._accumulator.inner, 1)
            frame = table.aggregate_by_keys([to_key_column(keys)], Items(items))
            group_keys = to_values(table.get_keys(frame)[0])
            states = table.plan.to_states(table.get_states(frame))
            states_by_key = type(self._states)(zip(group_keys, states, strict=True))
            self._accumulator.merge(self._states, states_by_key)
        self._item_count += len(keys)

    def _flush_if_full(self) -> list[tuple[K, S]]:
        size = estimate_object_size(self._states)
        if size >= 0.9 * self._max_bytes:
            return self.flush()
        # Check again when half of the remaining memory is used, at the growth rate so far.
        interval = self._item_count * (self._max_bytes - size) // (2 * size)
        max_interval = max(self._item_count, _MIN_ITEMS_PER_SIZE_CHECK)
        self._next_size_check = self._item_count + max(1, min(interval, max_interval))
        return []


def aggregate_by_key[K: Hashable, In, Out](
    pairs: Iterable[tuple[K, In]], aggregator: Aggregator[In, Any, Out]
) -> dict[K, Out]:
    """Aggregate the items of each key.

    >>> from monoidal import Mean
    >>> aggregate_by_key([("a", 1), ("b", 5), ("a", 2)], Mean())
    {'a': 1.5, 'b': 5.0}

    Args:
        pairs: (key, item) pairs. An item that is a table stands for its rows.
        aggregator: The aggregator to apply to the items of each key.

    Returns:
        The result for each key, in the order of the keys' first occurrence.

    Raises:
        MonoidalError: If `pairs` has other elements, or no item has a field of `aggregator`.
    """
    table = StateTable(get_plan(aggregator), 1)
    validator = FieldValidator(table.plan.columns or ())
    frames: list[pl.DataFrame] = []
    buffered_bytes = 0
    compaction_threshold = _COMPACTION_THRESHOLD_BYTES
    for keys, items in chunk_pairs(_validate_pairs(pairs)):
        validator.observe_rows(items)
        frames.append(table.aggregate_by_keys([to_key_column(keys)], Items(items)))
        buffered_bytes += estimate_frame_size(frames[-1])
        if buffered_bytes > compaction_threshold:
            frames = [table.combine(frames)]
            buffered_bytes = estimate_frame_size(frames[0])
            compaction_threshold = max(3 * buffered_bytes, _COMPACTION_THRESHOLD_BYTES)
    validator.validate()
    if not frames:
        return {}
    states = table.combine(frames)
    results = compute_result_pairs(aggregator, states)
    if states.dtypes[0] == pl.Object:
        return {to_hashable_key(key): result for key, result in results}
    return dict(results)


def compute_result_pairs[Out](
    aggregator: Aggregator[Any, Any, Out], states: pl.DataFrame
) -> Iterator[tuple[Any, Out]]:
    """Return the (key, result) pairs of a state frame with one key column."""
    keys, *state_columns = states.get_columns()
    results = to_values(aggregator.compute_results(state_columns))
    return zip(map(normalize_key, to_values(keys)), results, strict=True)


def chunk_pairs[K](pairs: Iterable[tuple[K, object]]) -> Iterator[_Chunk[K]]:
    """Yield the keys and the items of up to `VALUES_PER_CHUNK` pairs at a time."""
    if isinstance(pairs, list):
        for start in range(0, len(pairs), VALUES_PER_CHUNK):
            chunk = pairs[start : start + VALUES_PER_CHUNK]
            yield _expand_chunk(list(map(itemgetter(0), chunk)), list(map(itemgetter(1), chunk)))
    else:
        iterator = iter(pairs)
        yield from iter(lambda: _read_chunk(iterator, VALUES_PER_CHUNK), None)


def _validate_pairs[K](pairs: Iterable[tuple[K, object]]) -> Iterable[tuple[K, object]]:
    """Check the first element: a dict's keys or a table's columns might unpack like pairs."""
    iterator = iter(pairs)
    head = list(islice(iterator, 1))
    if not head:
        return []
    first: object = head[0]
    if isinstance(first, str | bytes | Mapping | pl.Series) or length_hint(first) != 2:
        raise UnsuitableValueError(f"expected (key, item) pairs, and got {first!r:.60}")
    if isinstance(first, tuple | list) and contains_table(first):
        # Expanded lazily: a stream of tables may not fit in memory.
        return _expand_pairs(chain(head, iterator))
    return pairs if isinstance(pairs, list) else chain(head, iterator)


def _read_chunk[K](pairs: Iterator[tuple[K, object]], max_pairs: int) -> _Chunk[K] | None:
    keys: list[K] = []

    def iter_items() -> Iterator[object]:
        for key, item in islice(pairs, max_pairs):
            keys.append(key)
            yield item

    items = snapshot_items(iter_items())
    return _expand_chunk(keys, items) if keys else None


def _expand_chunk[K](keys: list[K], items: list[Any]) -> _Chunk[K]:
    """Replace each table in `items` with its rows, and repeat its key."""
    if not contains_table(items):
        return keys, items
    pairs = list(_expand_pairs(zip(keys, items, strict=True)))
    return [key for key, _ in pairs], [row for _, row in pairs]


def _expand_pairs[K](pairs: Iterable[tuple[K, object]]) -> Iterator[tuple[K, object]]:
    return ((key, row) for key, item in pairs for row in iter_rows(item))
