"""`monoidal list`."""

import csv
import inspect
import sys
from typing import TYPE_CHECKING

from monoidal.cli.options.aggregation_options import Plugins, load_plugins

if TYPE_CHECKING:
    from monoidal.monoids.builtin_aggregator import BuiltinAggregator
    from monoidal.monoids.registered_aggregator import AggregatorFactory


def list_aggregates(plugins: Plugins = None) -> None:
    """List the aggregates that -a takes.

    Example: monoidal list
    """
    from monoidal.catalog.plugins import CATALOG

    load_plugins(plugins)
    header = "aggregate", "parameters", "example", "meaning"
    rows = [(name, *_describe_constructor(CATALOG[name])) for name in sorted(CATALOG)]
    if not sys.stdout.isatty():
        csv.writer(sys.stdout, lineterminator="\n").writerows([header, *rows])
        return

    from rich import box
    from rich.console import Console
    from rich.table import Table

    table = Table("aggregate", "meaning", box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for name, parameters, _, meaning in rows:
        table.add_row(f"{name}({parameters})", meaning)
    Console(markup=False, highlight=False).print(table)


def _describe_constructor(
    constructor: type[BuiltinAggregator] | AggregatorFactory,
) -> tuple[str, str, str]:
    """Return its parameters, an example spec and the first line of its docstring."""
    if isinstance(constructor, type):
        parameters = ", ".join(map(str, constructor.parameters))
        example = constructor.example
        docstring = constructor.__doc__
    else:
        declared = constructor.signature.parameters.values()
        parameters = ", ".join(map(str, declared))
        required = (
            parameter.name for parameter in declared if parameter.default is parameter.empty
        )
        example = f"{constructor.name}({', '.join(required)})"
        docstring = constructor.function.__doc__
    return parameters, example, inspect.cleandoc(docstring or "").partition("\n")[0]
