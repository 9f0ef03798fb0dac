"""`check` and its laws. This module needs Hypothesis, which the `laws` extra installs."""

import copy
import pickle
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import compress, pairwise
from typing import Any

import numpy as np
import polars as pl
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from monoidal._internal.errors import UnsuitableValueError
from monoidal._internal.jit import Array
from monoidal.monoids.accumulator import Accumulator, MonoidAccumulator
from monoidal.monoids.aggregator import Aggregator
from monoidal.monoids.aggregators.by_key import ByKeyAccumulator
from monoidal.monoids.bound_accumulator import BoundAccumulator
from monoidal.monoids.compiled.numeric_inputs import convert_input
from monoidal.monoids.fixed_width import FixedWidthAccumulator
from monoidal.monoids.inputs.items import Items
from monoidal.monoids.laws.comparison import (
    Equal,
    are_close_states,
    contains_array,
    snapshot_result,
    snapshot_value,
)
from monoidal.monoids.laws.unbounded_integers import find_wrap
from monoidal.monoids.monoid import Monoid
from monoidal.monoids.plan import AggregationPlan
from monoidal.values.columns.conversion import rows_to_frame, to_column, to_values
from monoidal.values.columns.grouping import Groups
from monoidal.values.equality import normalize_value
from monoidal.values.key_dict import NormalizedKeyDict


def check[In](
    aggregator: Aggregator[In, Any, Any] | Monoid[In],
    strategy: st.SearchStrategy[In | None],
    *,
    examples: int = 100,
    equal: Callable[[Any, Any], object] | None = None,
) -> None:
    """Test the laws of an aggregator or a monoid. Every run tries the same examples.

    >>> from monoidal import Mean
    >>> check(Mean(), st.floats() | st.none(), examples=5)

    States must be equal, except that an accumulator that declares `varies_with_order` only has to
    stay within its error bounds. An inverse must cancel exactly, and a monoid with a `dtype` must
    give the integers that its functions give in Python, which never wrap.

    Args:
        aggregator: The aggregator or monoid to test.
        strategy: Generates single items, or states for a monoid.
        examples: The maximum number of examples to try.
        equal: Returns whether two states that are not identical count as equal. A function of
            numbers, such as `math.isclose`, is applied to each element of a tuple, list or dict.

    Raises:
        AssertionError: If a law is broken. The message has its name and a small counterexample.
    """
    subject = aggregator if isinstance(aggregator, Aggregator) else Aggregator(aggregator)
    batches = st.lists(strategy, max_size=6)

    @settings(
        max_examples=examples,
        derandomize=True,
        database=None,
        deadline=None,
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
        phases=[Phase.generate, Phase.shrink],
    )
    @given(batches, batches, batches)
    def check_example(a: list[object], b: list[object], c: list[object]) -> None:
        example = _Example(subject, equal, a, b, c)
        for check_law in _LAW_CHECKS:
            check_law(example)

    _check_fresh_zeros(_Example(subject, equal, [], [], []))
    check_example()


class _Example:
    """Three batches of items, with assertions on the states that they produce."""

    def __init__(self, aggregator: Aggregator, equal: Equal | None, *batches: list[object]) -> None:
        self.aggregator = aggregator
        self.equal = equal
        self.batches = batches
        self.items = [item for batch in batches for item in batch]
        self.plus = aggregator.monoid.plus

    def compute_state(self, items: Sequence[object]) -> Any:
        return reduce(self.aggregator.add, copy.deepcopy(items), self.aggregator.zero())

    def compute_batch_states(self) -> list[Any]:
        return list(map(self.compute_state, self.batches))

    def snapshot_state(self, state: object) -> object:
        """Return the bytes of `state`, or a copy of it if it cannot be serialized."""
        try:
            return self.aggregator.dumps(state)
        except UnsuitableValueError:
            data = self.aggregator.plan.serialize(state)
            if self.aggregator.storable and not contains_array(data):
                raise
            return snapshot_value(data)

    def assert_true(self, law: str, condition: bool, *compared_values: object) -> None:
        if condition:
            return
        message = f"{self.aggregator} breaks '{law}' on {self.batches}"
        if compared_values:
            message += ": " + " is not ".join(f"{value!r:.300}" for value in compared_values)
        raise AssertionError(message)

    def assert_equal(self, law: str, left: object, right: object) -> None:
        is_equal = self.snapshot_state(left) == self.snapshot_state(right)
        if not is_equal and self.equal is not None:
            is_equal = are_close_states(self.aggregator.plan, left, right, self.equal)
        self.assert_true(law, is_equal, left, right)

    def assert_unchanged(self, law: str, state: object, action: Callable[[], object]) -> None:
        before = self.snapshot_state(state)
        action()
        self.assert_true(law, self.snapshot_state(state) == before)

    def assert_equivalent(
        self, law: str, items: Sequence[object], left: object, right: object
    ) -> None:
        """Compare two states of the same `items` that were ordered or grouped differently."""
        plan = self.aggregator.plan
        if plan.varies_with_order:
            left = self._clear_varying_states(law, plan, items, left)
            right = self._clear_varying_states(law, plan, items, right)
        self.assert_equal(law, left, right)

    def _clear_varying_states(
        self, law: str, plan: AggregationPlan, items: Sequence[object], state: object
    ) -> object:
        """Check the bounds of the parts of `state` that vary with order, and reset them."""
        parts = list(plan.split_state(state))
        for index, bound in enumerate(plan.accumulators):
            accumulator = bound.accumulator
            if not accumulator.varies_with_order:
                continue
            inputs = _collect_inputs(bound, items)
            if isinstance(accumulator, ByKeyAccumulator):
                parts[index] = copy.copy(parts[index])
                entries = parts[index].entries
                for key, inner_state in entries.items():
                    # `in` also compares by identity, so it matches the normalized NaN.
                    key_items = [item for other, item in inputs if normalize_value(other) in [key]]
                    entries[key] = self._clear_varying_states(
                        law, accumulator.inner, key_items, inner_state
                    )
            else:
                is_within_bounds = accumulator.is_within_bounds(parts[index], inputs)
                self.assert_true(f"{law}, within bounds", is_within_bounds, parts[index])
                parts[index] = accumulator.zero()
        return plan.join_states(parts)


@dataclass(frozen=True)
class _InputCollector(Accumulator[list[object]]):
    required_input_count: int | None

    def add(self, state: list[object], value: object) -> list[object]:
        return [*state, value]


def _collect_inputs(bound: BoundAccumulator, items: Sequence[object]) -> list[Any]:
    """Return the values that the accumulator's `add` receives for `items`."""
    collector = _InputCollector(bound.accumulator.required_input_count)
    plan = AggregationPlan((replace(bound, accumulator=collector),))
    return reduce(plan.add, copy.deepcopy(items), [])


def _prepare_states(example: _Example) -> list[Any]:
    """Return states that `plus` has not touched. All others include a wrong `zero`."""
    match example.aggregator.plan.accumulators:
        case [BoundAccumulator(FixedWidthAccumulator() as accumulator) as bound]:
            values = map(convert_input, _collect_inputs(bound, example.items))
            return [accumulator.prepare_state(value) for value in values if value is not None]
        case [BoundAccumulator(MonoidAccumulator(prepare=prepare), transforms=[])]:
            items = [item for item in copy.deepcopy(example.items) if item is not None]
            return items if prepare is None else list(map(prepare, items))
    return []


def _shares_mutable_object(left: Any, right: Any) -> bool:
    if left is right and getattr(left, "__hash__", None) is None:
        return True
    is_sequence = isinstance(left, tuple | list)
    return is_sequence and any(map(_shares_mutable_object, left, right, strict=False))


def _check_fresh_zeros(example: _Example) -> None:
    zero = example.aggregator.zero()
    example.assert_true("fresh zeros", not _shares_mutable_object(zero, example.aggregator.zero()))
    example.assert_unchanged("fresh zeros", zero, lambda: example.compute_state(example.items))


def _check_inputs_unchanged(example: _Example) -> None:
    aggregator = example.aggregator
    a, b, c, d = (example.compute_state(example.items) for _ in range(4))
    for state in (b, *_prepare_states(example)[:1]):
        call_plus = partial(example.plus, d, state)
        example.assert_unchanged("plus does not mutate its second argument", state, call_plus)
    example.assert_unchanged(
        "plus does not mutate its first argument", a, lambda: example.plus(a, b)
    )
    example.assert_unchanged("result does not mutate the state", a, lambda: aggregator.result(a))
    example.assert_unchanged(
        "merge does not mutate its second argument", b, lambda: aggregator.merge(c, b)
    )
    items = copy.deepcopy(example.items)
    before = repr(items)
    reduce(aggregator.add, items, aggregator.zero())
    example.assert_true("add does not mutate the item", repr(items) == before)


def _check_no_aliasing(example: _Example) -> None:
    aggregator = example.aggregator
    for left in (aggregator.zero(), example.compute_state(example.batches[0])):
        right = example.compute_state(example.batches[1])
        merged = aggregator.merge(left, right)
        for observed, mutated in ((right, merged), (merged, right)):
            add_items = partial(reduce, aggregator.add, copy.deepcopy(example.items), mutated)
            example.assert_unchanged(
                "merge does not retain its second argument", observed, add_items
            )


def _check_identity(example: _Example) -> None:
    zero = example.aggregator.zero
    for state in (example.compute_state(example.items), *_prepare_states(example)):
        example.assert_equal("identity", example.plus(zero(), state), state)
        example.assert_equal("identity", example.plus(state, zero()), state)


def _check_associativity(example: _Example) -> None:
    plus = example.plus
    a, b, c = example.compute_batch_states()
    left, right = plus(plus(a, b), c), plus(a, plus(b, c))
    example.assert_equivalent("associativity", example.items, left, right)


def _check_commutativity(example: _Example) -> None:
    if not example.aggregator.commutative:
        return
    a, b, _ = example.compute_batch_states()
    items = example.batches[0] + example.batches[1]
    example.assert_equivalent("commutativity", items, example.plus(a, b), example.plus(b, a))
    forward = example.compute_state(example.items)
    backward = example.compute_state(example.items[::-1])
    example.assert_equivalent("commutativity", example.items, forward, backward)


def _check_split_invariance(example: _Example) -> None:
    aggregator = example.aggregator
    merged = reduce(aggregator.merge, example.compute_batch_states(), aggregator.zero())
    single_pass = example.compute_state(example.items)
    example.assert_equivalent("any split equals one pass", example.items, merged, single_pass)


def _assign_groups(item_count: int) -> Array:
    return (np.arange(item_count, dtype=np.int32) % 3).clip(0, 1)


def _split_by_group(items: list[object], group_ids: Array) -> list[list[object]]:
    return [list(compress(items, group_ids == group)) for group in range(3)]


def _check_vectorized_path(example: _Example) -> None:
    """Aggregate into two groups and an empty one, both by batch with a merge and in one pass."""
    plan = example.aggregator.plan
    items = copy.deepcopy(example.items)
    group_ids = _assign_groups(len(items))
    items_by_group = _split_by_group(items, group_ids)
    offsets = np.cumsum([0, *map(len, example.batches)]).tolist()
    for convert in _list_converters(items):
        batch_states = [
            plan.update_groups(Items(convert(items[start:end])), Groups(group_ids[start:end], 3))
            for start, end in pairwise(offsets)
        ]
        state_groups = Groups(np.tile(np.arange(3, dtype=np.int32), 3), 3)
        _assert_equals_scalar(
            example, plan.merge_groups(batch_states, state_groups), items_by_group
        )
        single_pass = plan.update_groups(Items(convert(items)), Groups(group_ids, 3))
        _assert_equals_scalar(example, single_pass, items_by_group)


def _assert_equals_scalar(
    example: _Example, columns: Sequence[pl.Series], items_by_group: list[list[object]]
) -> None:
    law = "vectorized path equals scalar path"
    aggregator = example.aggregator
    results = to_values(aggregator.compute_results(columns))
    states = aggregator.plan.to_states(columns)
    for state, result, items in zip(states, results, items_by_group, strict=True):
        scalar_state = example.compute_state(items)
        example.assert_equivalent(law, items, state, scalar_state)
        may_differ = aggregator.plan.varies_with_order or example.equal is not None
        expected = aggregator.result(state if may_differ else scalar_state)
        is_equal = snapshot_result(result) == snapshot_result(expected)
        example.assert_true(law, is_equal, result, expected)


def _list_converters(items: list[Any]) -> list[Callable[[list[Any]], Any]]:
    """Return a converter from a slice of `items` to each container that can store them."""
    are_rows = all(type(item) is dict and item.keys() == items[0].keys() for item in items)
    if not (items and are_rows and all(type(name) is str for name in items[0])):
        return [to_column]
    return [list, lambda rows: rows_to_frame(rows) if rows else rows_to_frame(items).slice(0, 0)]


def _check_inverse(example: _Example) -> None:
    aggregator = example.aggregator
    if not aggregator.has_inverse:
        return
    invert = aggregator.monoid.invert
    a = example.compute_state(example.items)
    b = example.compute_state(example.batches[1])
    example.assert_unchanged("inverse does not mutate its argument", a, lambda: invert(a))
    example.assert_equal("inverse", example.plus(a, invert(a)), aggregator.zero())
    example.assert_equal("inverse", example.plus(invert(a), a), aggregator.zero())
    example.assert_equal("subtract undoes merge", aggregator.subtract(example.plus(a, b), b), a)
    if aggregator.commutative:  # A subtraction may arrive before the items that it cancels.
        total = example.plus(a, b)
        example.assert_equal("subtract undoes merge", example.plus(invert(b), total), a)


def _check_vectorized_inverse(example: _Example) -> None:
    """Subtract the later batches from all items, in two groups and an empty one."""
    plan = example.aggregator.plan
    if not plan.has_inverse:
        return
    items = copy.deepcopy(example.items)
    group_ids = _assign_groups(len(items))
    kept_count = len(example.batches[0])
    kept_items = _split_by_group(items[:kept_count], group_ids[:kept_count])
    for convert in _list_converters(items):
        total = plan.update_groups(Items(convert(items)), Groups(group_ids, 3))
        removed_groups = Groups(group_ids[kept_count:], 3)
        removed = plan.update_groups(Items(convert(items[kept_count:])), removed_groups)
        state_groups = Groups(np.tile(np.arange(3, dtype=np.int32), 2), 3)
        difference = plan.merge_groups([total, plan.invert_groups(removed)], state_groups)
        _assert_equals_scalar(example, difference, kept_items)
        signs = plan.compare_groups_to_zero(difference).tolist()
        expected = list(map(plan.compare_to_zero, plan.to_states(difference)))
        example.assert_true(
            "vectorized path equals scalar path", signs == expected, signs, expected
        )


def _check_unbounded_integers(example: _Example) -> None:
    for accumulator, inputs in _iter_compiled_inputs(example.aggregator.plan, example.items):
        if wrap := find_wrap(accumulator, inputs):
            law = "integers do not wrap"
            raise AssertionError(
                f"{example.aggregator} breaks '{law}' on {example.batches}: {wrap}"
            )


def _iter_compiled_inputs(
    plan: AggregationPlan, items: Sequence[object]
) -> Iterator[tuple[FixedWidthAccumulator[Any], list[Any]]]:
    for bound in plan.accumulators:
        if isinstance(bound.accumulator, FixedWidthAccumulator):
            yield bound.accumulator, _collect_inputs(bound, items)
        elif type(bound.accumulator) is ByKeyAccumulator:
            items_by_key: NormalizedKeyDict[list[object]] = NormalizedKeyDict()
            for key, item in _collect_inputs(bound, items):
                items_by_key.get_or_create(key, list).append(item)
            for key_items in items_by_key.entries.values():
                yield from _iter_compiled_inputs(bound.accumulator.inner, key_items)


def _check_serialization(example: _Example) -> None:
    aggregator = example.aggregator
    a, b, _ = example.compute_batch_states()
    try:
        unpickled = pickle.loads(pickle.dumps(a))
    except (pickle.PickleError, AttributeError, TypeError) as error:
        raise AssertionError(f"{aggregator} breaks 'pickling': {error}") from None
    example.assert_equal("pickling", aggregator.merge(unpickled, a), example.plus(a, a))
    if isinstance(data := example.snapshot_state(b), bytes):
        loaded = aggregator.loads(data)
        example.assert_equal("stored bytes", aggregator.merge(loaded, b), example.plus(b, b))


_LAW_CHECKS = (
    _check_unbounded_integers,
    _check_inputs_unchanged,
    _check_fresh_zeros,
    _check_no_aliasing,
    _check_identity,
    _check_associativity,
    _check_commutativity,
    _check_split_invariance,
    _check_vectorized_path,
    _check_inverse,
    _check_vectorized_inverse,
    _check_serialization,
)
