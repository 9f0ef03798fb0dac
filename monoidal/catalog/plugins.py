"""Users' aggregators: their registration, and the import of the modules that register them."""

import importlib
import os
import re
import sys
from collections import ChainMap
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from types import ModuleType
from typing import Any, cast

from monoidal._internal.errors import MonoidalError, UnsuitableValueError
from monoidal.catalog.registry import REGISTRY
from monoidal.monoids.aggregator import Aggregator
from monoidal.monoids.builtin_aggregator import Registry
from monoidal.monoids.registered_aggregator import AggregatorFactory

ENTRY_POINT_GROUP = "monoidal.aggregators"

_NAME = re.compile(r"[a-z_][a-z0-9_]*")
_factories: dict[str, AggregatorFactory] = {}
#: The built-in aggregators, and those that have been registered so far in this process.
CATALOG: Registry = ChainMap[str, Any](cast("Any", REGISTRY), _factories)


def register_aggregator[**P](
    name: str, factory: Callable[P, Aggregator[Any, Any, Any]]
) -> Callable[P, Aggregator[Any, Any, Any]]:
    """Make an aggregator available to `-a` specs, `monoidal list` and stored states.

    >>> from monoidal import Max
    >>> peak = register_aggregator("peak", Max)
    >>> peak("x")
    peak('x', name=None) as Max('x')

    Args:
        name: The name in specs and state files: lowercase letters, digits and underscores.
        factory: Returns an aggregator. From a spec it gets a column's name or 'text' as a string,
            SQL as an expression that serves as a field, and a number, Boolean or list as such.
            Reading a state file calls it with the stored arguments.

    Returns:
        `factory`, wrapped so that the states of its aggregators store `name` and the arguments.

    Raises:
        MonoidalError: If `name` is invalid, or belongs to a built-in aggregator or another module.
    """
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise MonoidalError(f"an aggregator's name must match {_NAME.pattern}; got {name!r}")
    if not callable(factory) or isinstance(factory, Aggregator):
        raise UnsuitableValueError(
            f"factory must be a function that returns an aggregator; got {factory!r:.60}"
        )
    if name in REGISTRY:
        raise MonoidalError(f"cannot register {name!r}: it is a built-in aggregator")
    if isinstance(factory, AggregatorFactory):
        factory = factory.function
    # A module may replace its own, as when a notebook's cell runs again.
    if name in _factories and _factories[name].function.__module__ != factory.__module__:
        owner = _factories[name].function.__module__
        raise MonoidalError(f"cannot register {name!r}: the module {owner} has registered it")
    _factories[name] = AggregatorFactory(name, factory)
    return _factories[name]


def import_plugin(name: str) -> ModuleType:
    """Import a module by its name, also from the current directory, or by the path of its file."""
    path = Path(name)
    is_file = path.suffix == ".py"
    directory = os.path.abspath(path.parent if is_file else os.curdir)
    if is_file and not path.is_file():
        raise MonoidalError(f"cannot load the plugin {name!r}: no such file")
    if directory not in sys.path:
        sys.path.append(directory)  # Last, so that no file there can replace a library.
    with _wrap_import_errors(name):
        module = importlib.import_module(path.stem if is_file else name)
    if is_file and not path.samefile(getattr(module, "__file__", None) or directory):
        raise MonoidalError(f"cannot load the plugin {name!r}: another module is named {path.stem}")
    return module


def list_entry_points() -> list[EntryPoint]:
    return sorted(entry_points(group=ENTRY_POINT_GROUP), key=lambda entry: entry.name)


def load_entry_point(entry_point: EntryPoint) -> None:
    """Register a factory under the entry point's name. A module registers its own."""
    with _wrap_import_errors(entry_point.value):
        loaded = entry_point.load()
        if not isinstance(loaded, ModuleType):
            register_aggregator(entry_point.name, loaded)


@contextmanager
def _wrap_import_errors(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        cause = (
            str(error) if isinstance(error, MonoidalError) else f"{type(error).__name__}: {error}"
        )
        raise MonoidalError(f"cannot load the plugin {name!r}: {cause}") from error
