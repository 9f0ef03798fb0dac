"""The parser of one call of an aggregator, such as `stddev(delay, ddof=0)`."""

import ast
import re
from collections.abc import Mapping
from contextlib import suppress
from decimal import Decimal
from typing import Any

from monoidal._internal.argument_lists import split_arguments
from monoidal._internal.errors import MonoidalError, make_unknown_name_error
from monoidal.catalog.aliases import ALIASES
from monoidal.catalog.plugins import CATALOG
from monoidal.catalog.registry import REGISTRY
from monoidal.monoids.aggregator import Aggregator
from monoidal.monoids.builtin_aggregator import BuiltinAggregator
from monoidal.monoids.inputs.selectors import parse_field
from monoidal.monoids.registered_aggregator import AggregatorFactory
from monoidal.sketches import Quantile
from monoidal.values.expressions import Expression

#: The aggregator of each output column, by the suffix of its name. Most calls have only "".
type ColumnAggregators = dict[str, Aggregator]

_KEYWORD = re.compile(r"(\w+)\s*=(?!=)\s*(.*)", re.DOTALL)
_DISTINCT = re.compile(r"""distinct(?:\s+(?=[\w"'(])|(?=\())(.+)""", re.DOTALL | re.IGNORECASE)
_COLUMNS_ARGUMENT = re.compile(r"columns\s*=\s*(true|false)", re.IGNORECASE)


def is_aggregate(name: str) -> bool:
    return name.lower() in CATALOG or name.lower() in ALIASES


def parse_call(name: str, argument_text: str) -> ColumnAggregators:
    """Construct the aggregators of the call `name(argument_text)`, where `is_aggregate(name)`."""
    call = f"{name}({argument_text})"
    arguments = [text for text in split_arguments(argument_text) if text not in ("", "*")]
    name = name.lower()
    fixed_values: Mapping[str, object] = {}
    if name not in CATALOG:  # A plugin may have the name of an alias.
        name, fixed_values = ALIASES[name]
    constructor = CATALOG[name]
    if isinstance(constructor, AggregatorFactory):
        return {"": _call_factory(constructor, arguments, call)}
    if name == "count" and arguments == ["1"]:
        arguments = []
    if arguments and (distinct := _DISTINCT.fullmatch(arguments[0])):
        if name != "count":
            raise MonoidalError(f"cannot parse {call!r}: only count takes DISTINCT")
        constructor = REGISTRY["count_distinct"]
        arguments[0] = distinct[1]
    has_columns = False
    if name == "quantile":
        for match in filter(None, list(map(_COLUMNS_ARGUMENT.fullmatch, arguments))):
            has_columns = match[1].lower() == "true"
            arguments.remove(match[0])
    aggregator = _construct_aggregator(constructor, arguments, fixed_values, call)
    return _split_quantiles(aggregator.arguments) if has_columns else {"": aggregator}


def _split_quantiles(arguments: Mapping[str, Any]) -> ColumnAggregators:
    """Name the quantiles 0.5 and 0.999 `p50` and `p99_9`. In a record, they share one state."""
    probabilities = arguments["q"] if isinstance(arguments["q"], list) else [arguments["q"]]
    aggregators: ColumnAggregators = {}
    for probability in probabilities:
        percent = Decimal(repr(probability)).scaleb(2).normalize()
        suffix = f"p{percent:f}".replace(".", "_")
        aggregators[suffix] = Quantile(**{**arguments, "q": probability})
    return aggregators


def _construct_aggregator(
    aggregator_class: type[BuiltinAggregator],
    arguments: list[str],
    fixed_values: Mapping[str, Any],
    spec: str,
) -> BuiltinAggregator:
    parameters = {p.name: p for p in aggregator_class.parameters if p.name not in fixed_values}
    values: dict[str, Any] = {}
    for text in arguments:
        keyword = _KEYWORD.fullmatch(text)
        name = next((name for name in parameters if name not in values), None)
        # Where a field is expected, `a = b` is a SQL comparison unless `a` is a parameter.
        expects_field = name is not None and parameters[name].is_field
        if keyword and (keyword[1] in parameters or not expects_field):
            name, text = keyword[1], keyword[2]
        if name is None:
            raise MonoidalError(
                f"{spec!r} has too many arguments; it takes {', '.join(parameters)}"
            )
        if name not in parameters:
            raise make_unknown_name_error("parameter", name, parameters)
        if name in values:
            raise MonoidalError(f"{spec!r} sets {name} twice")
        values[name] = parse_field(text) if parameters[name].is_field else _parse_literal(text)
    for name, parameter in parameters.items():
        is_required = parameter.is_required or (name == "field" and aggregator_class.requires_field)
        if is_required and name not in values:
            raise MonoidalError(f"{spec!r} must set {name}, as in {aggregator_class.example!r}")
    try:
        return aggregator_class(**values, **fixed_values)
    except (TypeError, OverflowError) as error:
        raise MonoidalError(f"invalid arguments in {spec!r}: {error}") from None


def _call_factory(factory: AggregatorFactory, arguments: list[str], spec: str) -> Aggregator:
    values = []
    keywords = {}
    for text in arguments:
        keyword = _KEYWORD.fullmatch(text)
        if keyword and factory.accepts_keyword(keyword[1]):
            keywords[keyword[1]] = _parse_untyped_argument(keyword[2])
        else:
            values.append(_parse_untyped_argument(text))
    try:
        return factory(*values, **keywords)
    except (TypeError, ValueError) as error:
        raise MonoidalError(f"invalid arguments in {spec!r}: {error}") from None


def _parse_untyped_argument(text: str) -> object:
    if text.startswith('"'):  # As a string, `map_input` would parse the column's name as SQL.
        return Expression(text)
    with suppress(MonoidalError):
        if not isinstance(literal := _parse_literal(text), str):
            return literal
    return parse_field(text)


def _parse_literal(text: str) -> object:
    try:
        return ast.literal_eval({"true": "True", "false": "False"}.get(text.lower(), text))
    except ValueError, SyntaxError, MemoryError, RecursionError:
        raise MonoidalError(
            f"cannot parse {text!r}: expected a number, a list or quoted text"
        ) from None
