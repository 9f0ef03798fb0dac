"""Serialization of aggregators as JSON. Deserializing runs no stored code and imports nothing."""

import base64
import math
import re
from typing import Any

from monoidal._internal.errors import MonoidalError, UnsuitableValueError, make_unknown_name_error
from monoidal.monoids.aggregator import Aggregator, MappedInputAggregator, MappedOutputAggregator
from monoidal.monoids.aggregators.by_key_aggregator import ByKey
from monoidal.monoids.aggregators.record import Record
from monoidal.monoids.builtin_aggregator import Registry
from monoidal.monoids.envelope import wrap_decode_errors
from monoidal.monoids.inputs.selectors import (
    ExpressionSelector,
    FieldSelector,
    Selector,
    TupleSelector,
)
from monoidal.monoids.registered_aggregator import AggregatorFactory, RegisteredAggregator
from monoidal.monoids.result_expression import ResultExpression
from monoidal.values.encoding import decode, encode
from monoidal.values.expressions import Expression

#: Ends the text of a Polars expression, and changes with the version of Polars.
POLARS_DIGEST = re.compile(r" #[0-9a-f]{16}\b")


class UnregisteredAggregatorError(MonoidalError):
    """A definition names a user's aggregator that this process has not registered."""


def serialize_definition(aggregator: Aggregator, registry: Registry) -> object:
    """Return JSON data, or None if `aggregator` has a function, Polars expression or custom class.

    >>> from monoidal import Stddev
    >>> registry = {"stddev": Stddev}
    >>> serialize_definition(Stddev("delay"), registry)
    {'aggregate': 'stddev', 'parameters': {'field': 'delay', 'ddof': 1}}
    >>> deserialize_definition(_, registry)
    Stddev('delay', ddof=1)
    """
    try:
        definition = _serialize_value(aggregator, registry)
        restored = deserialize_definition(definition, registry)
    except MonoidalError:
        return None
    return definition if restored.description == aggregator.description else None


def deserialize_definition(definition: object, registry: Registry) -> Aggregator:
    with wrap_decode_errors():
        aggregator = _deserialize_value(definition, registry)
        if not isinstance(aggregator, Aggregator):
            raise TypeError("expected an aggregator")
        return aggregator


def _get_storable_classes(registry: Registry) -> Registry:
    """Add `ByKey`, which state files store but specs cannot express."""
    return {**registry, "by_key": ByKey}


def _serialize_value(value: Any, registry: Registry) -> object:
    value_type = type(value)  # Compared exactly, because a subclass may have other code.
    if value is None or value_type in (str, int, bool):
        return value
    if value_type is float and math.isfinite(value):
        return value
    if value_type is list:
        return [_serialize_value(element, registry) for element in value]
    if value_type is Expression and not POLARS_DIGEST.search(value.text):
        return {"sql": value.text}
    if value_type is Record:
        fields = [[name, _serialize_value(field, registry)] for name, field in value.fields.items()]
        return {"record": fields}
    if value_type is RegisteredAggregator:
        return {
            "plugin": value.name,
            "arguments": _serialize_value(value.arguments, registry),
            "keywords": {key: _serialize_value(v, registry) for key, v in value.keywords.items()},
            "returns": _describe_without_digests(value.inner),
        }
    if value_type is MappedInputAggregator:
        transform = value.plan.accumulators[0].transforms[0]
        method = "where" if transform.is_filter else "map_input"
        source = _serialize_selector(transform.selector, registry)
        return {method: source, "of": _serialize_value(value.inner, registry)}
    if value_type is MappedOutputAggregator and isinstance(value.transform, ResultExpression):
        source = _serialize_value(value.transform.expression, registry)
        return {"map_output": source, "of": _serialize_value(value.inner, registry)}
    for name, aggregator_class in _get_storable_classes(registry).items():
        if value_type is aggregator_class:
            arguments = {
                key: _serialize_value(item, registry) for key, item in value.arguments.items()
            }
            return {"aggregate": name, "parameters": arguments}
    return {"encoded": base64.b64encode(encode(value)).decode()}


def _serialize_selector(selector: Selector, registry: Registry) -> object:
    match selector:
        case FieldSelector(name):
            return name
        case ExpressionSelector(expression):
            return _serialize_value(expression, registry)
        case TupleSelector(elements):
            return [_serialize_selector(element, registry) for element in elements]
    raise UnsuitableValueError("a function cannot be serialized")


def _describe_without_digests(aggregator: Aggregator) -> str:
    return POLARS_DIGEST.sub("", aggregator.description)


def _call_factory(data: Any, registry: Registry) -> Aggregator:
    name = data["plugin"]
    factory = registry.get(name)
    if not isinstance(factory, AggregatorFactory):
        raise UnregisteredAggregatorError(
            f"the aggregate {name!r:.60} is not registered; load the `plugin` that defines it"
        )
    keywords = {key: _deserialize_value(item, registry) for key, item in data["keywords"].items()}
    aggregator = factory(*_deserialize_value(data["arguments"], registry), **keywords)
    description = _describe_without_digests(aggregator.inner)
    if description != data["returns"]:
        raise MonoidalError(
            f"the aggregate {name!r} has changed: it was {data['returns']:.200},"
            f" and is now {description:.200}"
        )
    return aggregator


def _deserialize_value(data: object, registry: Registry) -> Any:
    match data:
        case list():
            return [_deserialize_value(element, registry) for element in data]
        case {"sql": str(text)}:
            return Expression(text)
        case {"record": fields}:
            return Record(
                **{name: deserialize_definition(field, registry) for name, field in fields}
            )
        case {"where": {"sql": str(text)}, "of": inner}:
            return deserialize_definition(inner, registry).where(text)
        case {"map_input": {"sql": str(text)}, "of": inner}:
            return deserialize_definition(inner, registry).map_input(text)
        case {"map_input": list(columns), "of": inner}:
            source = tuple(_deserialize_value(columns, registry))
            return deserialize_definition(inner, registry).map_input(source)
        case {"map_output": {"sql": str(text)}, "of": inner}:
            return deserialize_definition(inner, registry).map_output(text)
        case {"aggregate": name, "parameters": arguments}:
            aggregator_class = _get_storable_classes(registry).get(name)
            if not isinstance(aggregator_class, type):
                raise make_unknown_name_error("aggregate", name, registry)
            return aggregator_class(
                **{key: _deserialize_value(item, registry) for key, item in arguments.items()}
            )
        case {"plugin": str(name), "arguments": list(), "keywords": dict(), "returns": str()}:
            return _call_factory(data, registry)
        case {"encoded": text}:
            return decode(base64.b64decode(text))
        case dict():
            raise ValueError(f"{data!r:.60} is not valid in an aggregator definition")
    return data
