"""The options that describe an aggregation, for `aggregate`, `merge`, `stream` and others."""

import sys
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from monoidal._internal.errors import MonoidalError
from monoidal.cli.options.declaration import declare_option
from monoidal.cli.output.terminal_text import escape_controls

if TYPE_CHECKING:
    import apache_beam as beam

    from monoidal.catalog.result_clauses import ResultClauses
    from monoidal.monoids import Record

_declare_result_option = partial(declare_option, panel="Results")
Aggregates = Annotated[
    list[str],
    typer.Option(
        "--aggregate",
        "-a",
        metavar="NAME=SPEC",
        help="Such as 'delay=mean(dep_delay)'; `monoidal list` shows all. Repeatable.",
        show_default=False,
    ),
]
By = Annotated[
    list[str] | None, typer.Option("--by", metavar="COLS", help="The key columns, comma-separated.")
]
Keys = Annotated[
    list[str] | None,
    declare_option("--by", "COLS", "The keys, comma-separated: columns, or NAME=SQL."),
]
Having = Annotated[
    str | None,
    _declare_result_option("--having", "SQL", "Only results that meet this, such as 'n > 100'."),
]
OrderBy = Annotated[
    list[str] | None,
    _declare_result_option("--order-by", "COLS", "Sort by these. COL:desc sorts descending."),
]
Limit = Annotated[int | None, _declare_result_option("--limit", "N", "Only the first N results.")]
Where = Annotated[
    str | None, typer.Option("--where", metavar="SQL", help="Only rows that meet this condition.")
]
Save = Annotated[
    str | None,
    typer.Option("--save", metavar="STATE", help="Also store the states, for `monoidal merge`."),
]
Rollup = Annotated[
    bool,
    typer.Option("--rollup", help="Add subtotals, marked in the column rolled_up, and a total."),
]
Plugins = Annotated[
    list[str] | None,
    typer.Option(
        "--plugin",
        metavar="MODULE",
        help="Import a Python module or file that registers aggregates. Repeatable.",
    ),
]


def load_plugins(names: list[str] | None) -> None:
    """Register the aggregates of installed packages, and those of the modules `names`."""
    from monoidal.catalog.plugins import import_plugin, list_entry_points, load_entry_point

    for entry_point in list_entry_points():
        try:
            load_entry_point(entry_point)
        except MonoidalError as error:  # A broken package must not stop jobs that do not use it.
            print(f"monoidal: warning: {escape_controls(str(error))}", file=sys.stderr)
    for name in names or ():
        import_plugin(name)


def parse_aggregates(specs: list[str], plugins: list[str] | None = None) -> Record:
    from monoidal.catalog.specs import parse_record

    load_plugins(plugins)
    return parse_record(specs)


def select_results(
    results: beam.PCollection, clauses: ResultClauses, partitions: int | None
) -> beam.PCollection:
    if clauses.is_empty:  # This saves the time to import the patterns.
        return results
    from monoidal.patterns.select_results import SelectResults

    return results | SelectResults(clauses, partitions)
