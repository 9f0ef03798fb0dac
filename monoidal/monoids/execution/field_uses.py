"""How selectors and aggregators use the fields of their rows."""

from typing import TypeGuard

from monoidal.monoids.accumulator import MonoidAccumulator
from monoidal.monoids.aggregators.by_key import ByKeyAccumulator
from monoidal.monoids.aggregators.concat import ListAccumulator
from monoidal.monoids.aggregators.count import CountAccumulator
from monoidal.monoids.aggregators.counted_by_key import CountedByKeyAccumulator
from monoidal.monoids.aggregators.histogram import EdgeBinSelector, WidthBinSelector
from monoidal.monoids.aggregators.min_max import MinMaxAccumulator
from monoidal.monoids.aggregators.sample import SamplePriority
from monoidal.monoids.aggregators.top_k_accumulator import TopKAccumulator
from monoidal.monoids.bound_accumulator import BoundAccumulator
from monoidal.monoids.execution.windows import PaneSelector
from monoidal.monoids.inputs.selectors import (
    DerivedSelector,
    ExpressionSelector,
    FieldSelector,
    IdentitySelector,
    Selector,
    TupleSelector,
)
from monoidal.monoids.plan import AggregationPlan
from monoidal.values.column_uses import UNKNOWN_USES, ColumnUses, Use, merge_uses


def get_selector_uses(selector: Selector, result_use: Use) -> ColumnUses:
    """Return the uses of the fields that `selector` reads, if its value has `result_use`."""
    match selector:
        case FieldSelector(name):
            return ColumnUses({name: result_use})
        case ExpressionSelector(expression):
            return expression.get_column_uses(result_use)
        case TupleSelector(elements):
            return merge_uses(get_selector_uses(element, result_use) for element in elements)
        case SamplePriority():
            return get_selector_uses(selector.source, Use.KEY)
        case EdgeBinSelector() | WidthBinSelector():
            return get_selector_uses(selector.source, Use.ORDERED | Use.COUNTED)
        case DerivedSelector(source) | PaneSelector(source):
            return get_selector_uses(source, Use.ORDERED)
        case IdentitySelector():
            return ColumnUses(common=result_use)
    if selector.columns is None:
        return UNKNOWN_USES
    return ColumnUses.from_names(selector.columns, Use.UNKNOWN)


def get_aggregator_uses(plan: AggregationPlan) -> ColumnUses:
    """Return the uses of the fields that `plan` reads.

    >>> from monoidal import Count, Max, Record, Sum
    >>> get_aggregator_uses(Record(n=Count("a"), largest=Max("b"), total=Sum("c")).plan).by_name
    {'a': <Use.COUNTED: 2>, 'b': <Use.COUNTED|ORDERED: 10>, 'c': <Use.NUMERIC: 16>}
    """
    return merge_uses(map(_get_accumulator_uses, plan.accumulators))


def _get_accumulator_uses(bound: BoundAccumulator) -> ColumnUses:
    uses = ColumnUses()
    for index, transform in enumerate(bound.transforms):
        if transform.is_filter:
            uses |= get_selector_uses(transform.selector, Use.COMPUTED)
            continue
        # The remaining transforms and the inputs read the mapped value, not the row.
        is_last = index == len(bound.transforms) - 1
        is_direct = is_last and bound.inputs == (IdentitySelector(),)
        mapped_use = _get_input_use(bound, 0) if is_direct else Use.UNKNOWN
        return uses | get_selector_uses(transform.selector, mapped_use)
    if _is_nested(bound.accumulator):
        key_uses = get_selector_uses(bound.inputs[0], Use.KEY)
        return uses | key_uses | get_aggregator_uses(bound.accumulator.inner)
    for index, selector in enumerate(bound.inputs):
        uses |= get_selector_uses(selector, _get_input_use(bound, index))
    return uses


def _is_nested(accumulator: object) -> TypeGuard[ByKeyAccumulator]:
    return type(accumulator) in (ByKeyAccumulator, CountedByKeyAccumulator)


def _get_input_use(bound: BoundAccumulator, input_index: int) -> Use:
    accumulator = bound.accumulator
    if accumulator.requires_numbers:
        return Use.NUMERIC
    if isinstance(accumulator, CountAccumulator):
        return Use.COUNTED
    if isinstance(accumulator, MonoidAccumulator) or _is_nested(accumulator):
        return Use.UNKNOWN | Use.COUNTED
    is_rank = isinstance(accumulator, TopKAccumulator) and input_index == len(bound.inputs) - 1
    is_sort_key = isinstance(accumulator, ListAccumulator) and input_index == 1
    if isinstance(accumulator, MinMaxAccumulator) or is_rank or is_sort_key:
        return Use.ORDERED | Use.COUNTED
    return Use.KEY | Use.COUNTED
