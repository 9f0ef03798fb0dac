"""The parser of aggregator specs, such as `count() where delay > 15` and `sum(x) / count()`."""

import re
from collections.abc import Iterable, Mapping

from monoidal._internal.argument_lists import is_unnamed_comparison
from monoidal._internal.errors import MonoidalError
from monoidal.catalog.aggregate_sql import AggregateSql
from monoidal.catalog.aliases import make_unknown_aggregate_error
from monoidal.catalog.calls import ColumnAggregators
from monoidal.catalog.plugins import CATALOG
from monoidal.monoids.aggregator import Aggregator
from monoidal.monoids.aggregators.record import Record
from monoidal.values.fields import get_root_name

_CALL = re.compile(r"\s*(\w+)\s*\(")


def parse_record(named_specs: Iterable[str]) -> Record:
    """Parse `NAME=SPEC` strings into one record. Without `NAME=`, the spec is its own name.

    A spec may refer to the aggregates before it by their names.

    >>> parse_record(["n=count()", "x=quantile(x, [0.5, 0.999], columns=true)", "m=n * 2"]).names
    ('n', 'x_p50', 'x_p99_9', 'm')
    """
    fields: dict[str, Aggregator] = {}
    for text in named_specs:
        prefix, equals, spec = text.partition("=")
        is_named = bool(equals) and "(" not in prefix and not is_unnamed_comparison(text)
        for suffix, aggregator in _parse_columns(spec if is_named else text, fields).items():
            if is_named:
                name = f"{prefix.strip()}_{suffix}" if suffix else prefix.strip()
            else:
                name = suffix or text.strip()
            if name in fields:
                raise MonoidalError(f"two aggregates are named {name!r}")
            fields[name] = aggregator
    return Record(**fields)


def parse_spec(spec: str) -> Aggregator:
    """Construct the aggregator that `spec` describes. No code in `spec` is executed.

    >>> parse_spec("stddev(dep_delay, ddof=0) where distance > 500")
    Stddev('dep_delay', ddof=0).where('distance > 500')
    >>> parse_spec("sum(x) / count()")
    Record(sum_1=Sum('x'), count_2=Count()).map_output('sum_1 / count_2')
    """
    columns = _parse_columns(spec, {})
    return columns[""] if "" in columns else Record(**columns)


def _parse_columns(spec: str, named_aggregates: Mapping[str, Aggregator]) -> ColumnAggregators:
    parsed = AggregateSql.parse(spec, named_aggregates)
    if parsed.sql in parsed.calls:
        return parsed.calls[parsed.sql]
    if not parsed.calls and not any(name in spec for name in named_aggregates):
        raise _make_missing_call_error(spec)
    columns = parsed.compile().columns.difference(parsed.calls)
    references = sorted({get_root_name(name, named_aggregates) for name in columns})
    if not parsed.calls and named_aggregates.keys().isdisjoint(references):
        raise _make_missing_call_error(spec)
    operands = dict(parsed.calls)
    for name in references:
        if name not in named_aggregates:
            raise MonoidalError(
                f"cannot parse {spec!r}: {name!r} is neither inside an aggregate,"
                " nor the name of an earlier one"
            )
        reference = re.compile(rf"(?<!\w){re.escape(name)}(?!\w)")
        if any(map(reference.search, parsed.conditional_sql)):
            raise MonoidalError(
                f"cannot parse {spec!r}: 'where' cannot apply to the earlier aggregate {name!r};"
                " write 'filter (where ...)' after each call"
            )
        operands[name] = {"": named_aggregates[name]}
    return _combine_operands(parsed, operands)


def _combine_operands(
    parsed: AggregateSql, operands: Mapping[str, ColumnAggregators]
) -> ColumnAggregators:
    """Apply the SQL once for each column of the operands that have several."""
    suffix_lists = {tuple(columns) for columns in operands.values() if "" not in columns}
    if len(suffix_lists) > 1:
        raise MonoidalError(f"cannot parse {parsed.source!r}: its calls have different columns")
    results = {}
    for suffix in suffix_lists.pop() if suffix_lists else [""]:
        fields = {name: columns.get(suffix) or columns[""] for name, columns in operands.items()}
        results[suffix] = Record(**fields).map_output(parsed.sql)
    return results


def _make_missing_call_error(spec: str) -> MonoidalError:
    if call := _CALL.match(spec):
        return make_unknown_aggregate_error(call[1], CATALOG)
    return MonoidalError(f"cannot parse {spec!r}: expected a call, such as 'mean(delay)'")
