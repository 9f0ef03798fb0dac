"""The most frequent value."""

from typing import Any

import polars as pl

from monoidal.monoids.aggregators.distinct import MostCommon, ValueCounts
from monoidal.monoids.builtin_aggregator import BuiltinAggregator
from monoidal.monoids.inputs.selectors import Field
from monoidal.values.columns.ranges import Ranges


class Mode(BuiltinAggregator[Any, ValueCounts, Any]):
    """The most frequent value, and among ties the smallest. It stores every distinct value.

    >>> Mode()("banana"), Mode()([2, 1]), Mode()([None])
    ('a', 1, None)

    Args:
        field: A field name, expression or function. By default the item itself.
        name: Identifies a function in stored states.
    """

    example = "mode(s)"

    def __init__(self, field: Field = None, *, name: str | None = None) -> None:
        self._most_common = MostCommon(field, 1)
        super().__init__(*self._most_common.plan.accumulators, arguments=[field], name=name)

    def finalize(self, *states: ValueCounts) -> Any:
        pairs = self._most_common.finalize(*states)
        return pairs[0][0] if pairs else None

    def finalize_groups(self, *states: pl.Series) -> pl.Series:
        return _get_first_values(self._most_common.finalize_groups(*states))

    def finalize_windows(self, *states: pl.Series, ranges: Ranges) -> pl.Series:
        return _get_first_values(self._most_common.finalize_windows(*states, ranges=ranges))


def _get_first_values(pair_lists: pl.Series) -> pl.Series:
    return pair_lists.ext.storage().list.first().struct.field("value")
