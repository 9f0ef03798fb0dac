"""Several aggregates in one pass."""

from collections.abc import Iterable, Sequence
from typing import Any

import polars as pl

from monoidal._internal.errors import MonoidalError
from monoidal.monoids.aggregator import Aggregator, get_plan
from monoidal.monoids.bound_accumulator import BoundAccumulator
from monoidal.monoids.plan import AggregationPlan
from monoidal.values.columns.conversion import to_object_column, to_rows


def _deduplicate(accumulators: Iterable[BoundAccumulator]) -> tuple[BoundAccumulator, ...]:
    """Keep one of equal `accumulators`, which requires numbers if any of them does."""
    distinct: dict[BoundAccumulator, BoundAccumulator] = {}
    for bound in accumulators:
        if bound not in distinct or bound.accumulator.requires_numbers:
            distinct[bound] = bound
    return tuple(distinct.values())


class Record[In = Any](Aggregator[In, Any, dict[str, Any]]):
    """A dict with the result of each named aggregator, computed in one pass.

    Equal accumulators, such as the sum in a mean and in a variance, are computed once.

    >>> from monoidal import Count, Max
    >>> Record(n=Count(), worst=Max("delay"))([{"delay": 4}, {"delay": 9}])
    {'n': 2, 'worst': 9}

    Args:
        **fields: The aggregators, by result name.

    Raises:
        MonoidalError: If `fields` is empty, or has a value that is not an aggregator.
    """

    def __init__(self, /, **fields: Aggregator[In, Any, Any]) -> None:
        if not fields:
            raise MonoidalError("a Record needs at least one aggregator")
        self.fields = fields
        self.names = tuple(fields)
        plans = [get_plan(field, name) for name, field in fields.items()]
        accumulators = _deduplicate(bound for plan in plans for bound in plan.accumulators)
        self.plan = AggregationPlan(accumulators)
        #: Each name and aggregator, with the indices of its accumulators in `plan`.
        self.members = [
            (name, field, list(map(accumulators.index, field.plan.accumulators)))
            for name, field in fields.items()
        ]
        arguments = ", ".join(f"{name}={field}" for name, field in fields.items())
        self.description = f"Record({arguments})"
        self.storable = all(field.storable for field in fields.values())

    @property
    def presents_with_user_code(self) -> bool:
        return any(field.presents_with_user_code for field in self.fields.values())

    def describe_part(self, index: int) -> str:
        name, field, indices = next(member for member in self.members if index in member[2])
        return f"{name}={field.describe_part(indices.index(index))}"

    def finalize(self, *states: Any) -> dict[str, Any]:
        return {
            name: field.finalize(*[states[index] for index in indices])
            for name, field, indices in self.members
        }

    def compute_result_columns(self, states: Sequence[pl.Series]) -> list[pl.Series]:
        return [
            field.compute_results([states[index] for index in indices]).alias(name)
            for name, field, indices in self.members
        ]

    def compute_results(self, states: Sequence[pl.Series]) -> pl.Series:
        return self.join_columns(self.compute_result_columns(states))

    def join_columns(self, columns: Sequence[pl.Series]) -> pl.Series:
        """Convert the result of `compute_result_columns` to one column of records."""
        table = pl.DataFrame(columns)
        return to_object_column(to_rows(table)) if pl.Object in table.dtypes else table.to_struct()
