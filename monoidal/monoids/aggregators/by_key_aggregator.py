"""`ByKey`: nested aggregation, with one inner result per key."""

from typing import Any

import polars as pl

from monoidal.monoids.aggregator import Aggregator, get_plan
from monoidal.monoids.aggregators.by_key import ByKeyAccumulator, compute_result_dicts
from monoidal.monoids.aggregators.counted_by_key import CountedByKeyAccumulator
from monoidal.monoids.bound_accumulator import BoundAccumulator
from monoidal.monoids.builtin_aggregator import BuiltinAggregator, Parameter
from monoidal.monoids.inputs.selectors import Field, IdentitySelector, create_selector
from monoidal.values.equality import sort_values
from monoidal.values.key_dict import NormalizedKeyDict


class ByKey[In = Any, S = Any, Out = Any](
    BuiltinAggregator[In, NormalizedKeyDict[S], dict[Any, Out]]
):
    """A dict with the result of `aggregator` for each key, sorted by key. None is also a key.

    >>> from monoidal import Sum
    >>> ByKey("fruit", Sum("kg"))([{"fruit": "fig", "kg": 1}, {"fruit": "fig", "kg": 2}])
    {'fig': 3}

    Args:
        key: A field name, expression or function, or None for the item itself.
        aggregator: The aggregator to apply to the items of each key.
        name: Identifies a function in stored states.

    Raises:
        MonoidalError: If `aggregator` is not an aggregator.
    """

    parameters = (
        Parameter("key", Field, is_required=True),
        Parameter("aggregator", Aggregator, is_required=True),
    )

    def __init__(
        self, key: Field, aggregator: Aggregator[In, S, Out], *, name: str | None = None
    ) -> None:
        self.aggregator = aggregator
        inner = get_plan(aggregator)
        inputs = (create_selector(key), IdentitySelector(inner.columns))
        accumulator = (
            CountedByKeyAccumulator.from_plan(inner)
            if inner.has_inverse
            else ByKeyAccumulator(inner)
        )
        self._inner_plan = accumulator.inner
        states_by_key = BoundAccumulator(accumulator, inputs)
        super().__init__(states_by_key, arguments=[key, aggregator], name=name)

    @property
    def presents_with_user_code(self) -> bool:
        return self.aggregator.presents_with_user_code

    def finalize(self, *states: NormalizedKeyDict[S]) -> dict[Any, Out]:
        entries = states[0].entries
        return {key: self._finalize_entry(entries[key]) for key in sort_values(states[0].keys())}

    def _finalize_entry(self, entry: object) -> Out:
        parts = self._inner_plan.split_state(entry)
        # A row count may follow the states of `aggregator`.
        return self.aggregator.finalize(*parts[: len(self.aggregator.plan.accumulators)])

    def finalize_groups(self, *states: pl.Series) -> pl.Series:
        return compute_result_dicts(states[0], self.aggregator)
