"""The types of the values that selectors and aggregators compute from a table's rows."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from datetime import date, datetime
from functools import partial
from typing import Any

from apache_beam.utils.timestamp import DateTime, Timestamp

from monoidal.monoids import ByKey, Count, CountDistinct, Counts, Histogram, Record
from monoidal.monoids.aggregator import (
    Aggregator,
    DelegatingAggregator,
    MappedInputAggregator,
    MappedOutputAggregator,
    runs_user_code,
)
from monoidal.monoids.execution.windows import PaneSelector
from monoidal.monoids.inputs.selectors import (
    CallableSelector,
    FieldSelector,
    IdentitySelector,
    Selector,
    create_selector,
)
from monoidal.monoids.result_expression import ResultExpression
from monoidal.pipelines.schemas.examples import probe_type
from monoidal.pipelines.schemas.field_types import (
    FieldType,
    infer_type,
    make_map_type,
    make_optional,
    make_row_type,
    strip_optional,
)
from monoidal.pipelines.schemas.table_schema import TableSchema
from monoidal.sketches import ApproxDistinct

#: The rows of a table, or the type of the values that `map_input` has computed from them.
type _Input = TableSchema | FieldType
#: Returns the type of the result for example items. The flag is for `infer_type`.
type _ItemProbe = Callable[[list[Any], bool], FieldType]

_ITEM = "item"


def get_selector_type(selector: Selector, source: _Input) -> FieldType:
    """Return the type of the value that `selector` selects, or None if it is not known."""
    schema = source if isinstance(source, TableSchema) else TableSchema.from_row_type(source)
    match selector:
        case FieldSelector(name):
            return schema and schema.get_type(name)
        case IdentitySelector() if not isinstance(source, TableSchema):
            return source
        case CallableSelector(function):
            return _get_return_type(function)
        case PaneSelector(time, _, None) if get_selector_type(time, source) in (str, datetime, Any):
            return datetime  # Only the values show whether they have a time zone.
    if selector.runs_user_code:
        return None

    def probe(items: list[Any], keeps_datetimes: bool) -> FieldType:
        return infer_type(map(selector.select_value, items), keeps_datetimes=keeps_datetimes)

    return _probe_items(probe, source, selector.columns)


def get_session_bound_type(time_type: FieldType, *, has_zone: bool, is_daily: bool) -> FieldType:
    """Return the type of `window_start` and `window_end`. `is_daily` means a gap of whole days."""
    if time_type is date and is_daily:
        return date
    if has_zone or time_type is Timestamp:
        return Timestamp
    return DateTime if time_type in (date, DateTime) else time_type and datetime


def get_result_getters(
    aggregator: Aggregator, source: _Input
) -> dict[str, Callable[[], FieldType]]:
    """Return, by the name of each result column, a function that computes its type."""
    names: Iterable[str | None] = aggregator.names or [None]
    return {name or "value": partial(_get_result_type, aggregator, source, name) for name in names}


def _get_result_type(aggregator: Aggregator, source: _Input, name: str | None = None) -> FieldType:
    """Return the type of the result, or of its field `name` if it is a record."""
    match aggregator:
        case Record() if name is not None:
            return _get_result_type(aggregator.fields[name], source)
        case Record():
            fields = aggregator.fields.items()
            return make_row_type({key: _get_result_type(field, source) for key, field in fields})
        case MappedOutputAggregator(transform=ResultExpression(expression=expression)):
            results = TableSchema.from_getters(get_result_getters(aggregator.inner, source))
            return get_selector_type(create_selector(expression), results)
        case MappedOutputAggregator():
            return _get_return_type(aggregator.transform)
        case MappedInputAggregator():
            transform = aggregator.plan.accumulators[0].transforms[0]
            if not transform.is_filter:
                source = get_selector_type(transform.selector, source)
            return _get_result_type(aggregator.inner, source, name)
        case DelegatingAggregator():
            return _get_result_type(aggregator.inner, source, name)
        case Count() | CountDistinct() | ApproxDistinct():
            return int
        case ByKey():
            key = get_selector_type(aggregator.plan.accumulators[0].inputs[0], source)
            value = _get_result_type(aggregator.aggregator, source)
            return make_map_type(key and make_optional(key), value)
    if runs_user_code(aggregator):
        return None  # Users' functions are called only with their own data.
    return _probe_items(partial(_probe_aggregator, aggregator), source, aggregator.plan.columns)


def _probe_aggregator(aggregator: Aggregator, items: list[Any], keeps_datetimes: bool) -> FieldType:
    # The type of a median depends on whether the count is even.
    results = [aggregator(items), aggregator(items[1:])]
    if not isinstance(aggregator, Counts | Histogram):
        return infer_type(results, keeps_datetimes=keeps_datetimes)
    key = infer_type(results[0], keeps_datetimes=keeps_datetimes)
    has_infinite_bin = isinstance(aggregator, Histogram) and "width" not in aggregator.arguments
    return make_map_type(float if has_infinite_bin and key is int else key, int)


def _probe_items(probe: _ItemProbe, source: _Input, columns: Iterable[str] | None) -> FieldType:
    """Run `probe` on examples with the fields `columns`, or on entire items for None."""
    is_table = isinstance(source, TableSchema)
    if is_table and columns is None and not source.is_complete:
        return None
    input_types: Mapping[str, FieldType] = {_ITEM: source}
    if is_table:
        names = source.names if columns is None else sorted(columns)
        input_types = {name: source.get_type(name) for name in names}
    keeps_datetimes = datetime in input_types.values()

    def probe_rows(rows: list[dict[str, Any]]) -> FieldType:
        return probe(rows if is_table else [row[_ITEM] for row in rows], keeps_datetimes)

    return probe_type(probe_rows, input_types)


def _get_return_type(function: Callable[..., Any]) -> FieldType:
    """Return the class that `function` is, or else its return annotation, or None."""
    if isinstance(function, type):
        return function
    try:
        return strip_optional(inspect.get_annotations(function, eval_str=True).get("return"))
    except NameError, TypeError:
        return None
