"""The registry lists every built-in aggregator, and declarations match the constructors."""

import inspect
import re
import typing
from pathlib import Path

import pytest

import monoidal as m
from monoidal.catalog.registry import REGISTRY
from monoidal.catalog.specs import parse_spec
from monoidal.monoids.builtin_aggregator import BuiltinAggregator, Parameter
from monoidal.monoids.inputs.selectors import Field
from monoidal.values.expressions import Expression

CLASSES = [*REGISTRY.values(), m.ByKey]


def flatten_annotation(annotation):
    """Return the members of a union, with aliases expanded and without None."""
    if isinstance(annotation, typing.TypeAliasType):
        return flatten_annotation(annotation.__value__)
    if isinstance(annotation, typing.Union):
        return set().union(*map(flatten_annotation, typing.get_args(annotation)))
    return {typing.get_origin(annotation) or annotation} - {type(None)}


def test_every_exported_aggregator_is_registered():
    exported = [getattr(m, name) for name in m.__all__]
    exported_classes = {value for value in exported if isinstance(value, type)}
    expected = {cls for cls in exported_classes if issubclass(cls, BuiltinAggregator)}
    assert set(CLASSES) == expected


@pytest.mark.parametrize("name", REGISTRY)
def test_example_constructs_its_own_class(name):
    assert type(parse_spec(REGISTRY[name].example)) is REGISTRY[name]


@pytest.mark.parametrize("cls", CLASSES, ids=lambda cls: cls.__name__)
def test_declared_parameters_match_constructor(cls):
    *parameters, last = inspect.signature(cls).parameters.values()
    assert last.name == "name"
    for declared, parameter in zip(cls.parameters, parameters, strict=True):
        types = flatten_annotation(parameter.annotation)
        is_required = parameter.default is parameter.empty
        default = None if is_required else parameter.default
        assert declared == Parameter(parameter.name, declared.type, default, is_required)
        assert flatten_annotation(declared.type) == types
        assert (declared.type is Field) == (Expression in types)


@pytest.mark.parametrize("aggregator_class", REGISTRY.values(), ids=REGISTRY)
def test_aggregator_is_in_the_manual(aggregator_class):
    catalogue = (Path(__file__).parents[2] / "docs" / "aggregators.md").read_text()
    assert re.search(rf"^\| .*`{aggregator_class.__name__}\b", catalogue, re.MULTILINE)
