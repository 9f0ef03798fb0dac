"""`monoidal select`, `union`, `intersect`, `difference` and `join`."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

import typer

from monoidal._internal.argument_lists import is_unnamed_comparison, split_arguments
from monoidal._internal.errors import MonoidalError
from monoidal.cli.job import Job
from monoidal.cli.options import input_options
from monoidal.cli.options.aggregation_options import Where
from monoidal.cli.options.declaration import declare_option, parse_column_names
from monoidal.cli.read_pairs import create_read_pair

if TYPE_CHECKING:
    import apache_beam as beam

    from monoidal.pipelines import Write

_declare_asof_option = partial(declare_option, panel="As-of join")
_TABLE_HELP = "A file, directory or quoted glob; - for standard input."
Left = Annotated[str, typer.Argument(metavar="A", help=_TABLE_HELP, show_default=False)]
Right = Annotated[str, typer.Argument(metavar="B", help="The other table.", show_default=False)]
All = Annotated[bool, typer.Option("--all", help="Count repeated rows, as SQL's ALL does.")]


def select(
    job: Job,
    files: input_options.Files,
    where: Where = None,
    columns: Annotated[
        list[str] | None,
        declare_option(
            "--columns",
            "COLS",
            "The output columns, comma-separated: names, NAME=SQL, or * for all.",
        ),
    ] = None,
    distinct: Annotated[bool, typer.Option("--distinct", help="Remove duplicate rows.")] = False,
    partition_by: Annotated[
        list[str] | None,
        declare_option(
            "--partition-by", "COLS", "With -o DIR/, partition and sort by these, for a merge join."
        ),
    ] = None,
) -> None:
    """Keep some rows and columns, in the input's order.

    Example: monoidal select flights.csv --where 'dep_delay > 60' --columns 'dest,late=dep_delay/60'
    """
    from monoidal.pipelines import Distinct, Project, Select

    write_options: dict[str, Any] = {}
    keys = parse_column_names(partition_by)
    if keys:
        if job.output is None:
            raise MonoidalError("--partition-by writes a directory; name one with -o DIR/")
        write_options = {"partition_by": keys, "partitions": job.partitions}
    steps: list[Select | Project] = [] if where is None else [Select(where)]
    if columns is not None:
        steps.append(Project(*(column for text in columns for column in _parse_projection(text))))
    used_columns = {name for step in steps for name in step.needed_columns(frozenset()) or ()}
    read = job.create_read(files, used_columns)
    with job.open_pipeline("input", **write_options) as (pipeline, write):
        table = pipeline | "Read" >> read
        for step in steps:
            table |= step
        if distinct:
            table |= Distinct(order=None if keys else "input", partitions=job.get_partition_count())
        table | write


def _parse_projection(text: str) -> Iterator[str | dict[str, str]]:
    for item in split_arguments(text) if "=" in text else parse_column_names([text]):
        name, equals, expression = map(str.strip, item.partition("="))
        if is_unnamed_comparison(item) or (equals and not (name and expression)):
            raise MonoidalError(f"a computed column must be NAME=SQL, such as n=a+b; got {item!r}")
        if name:
            yield {name: expression} if equals else name


def union(job: Job, left: Left, right: Right, all: All = False) -> None:
    """Keep the rows that are in either table.

    Example: monoidal union january.csv february.csv
    """
    _run_set_operator(job, "Union", left, right, all)


def intersect(job: Job, left: Left, right: Right, all: All = False) -> None:
    """Keep the rows that are in both tables.

    Example: monoidal intersect january.csv february.csv
    """
    _run_set_operator(job, "Intersect", left, right, all)


def difference(job: Job, left: Left, right: Right, all: All = False) -> None:
    """Keep the rows of A that are not in B.

    Example: monoidal difference today.csv yesterday.csv
    """
    _run_set_operator(job, "Difference", left, right, all)


def _run_set_operator(job: Job, name: str, left: str, right: str, all: bool) -> None:
    from monoidal import pipelines

    with _open_two_tables(job, left, right) as (tables, write):
        tables | getattr(pipelines, name)(all=all, partitions=job.get_partition_count()) | write


def join(
    job: Job,
    left: Left,
    right: Right,
    on: Annotated[
        list[str] | None,
        declare_option(
            "--on",
            "COLS",
            "The keys, comma-separated: NAME, or A's=B's. By default, all shared names,"
            " or none with --asof.",
        ),
    ] = None,
    how: Annotated[
        str, typer.Option(metavar="TYPE", help="inner, left, right, full, semi, anti or cross.")
    ] = "inner",
    strategy: Annotated[
        str, typer.Option(metavar="NAME", help="auto, shuffle, broadcast, bloom, skew or merge.")
    ] = "auto",
    suffix: Annotated[
        str, typer.Option(help="Appended to the columns of B that A also has.")
    ] = "_right",
    asof: Annotated[
        str | None,
        _declare_asof_option(
            "--asof", "COL", "Match B's latest row at A's time, in the column NAME or A's=B's."
        ),
    ] = None,
    direction: Annotated[
        str | None,
        _declare_asof_option("--direction", "NAME", "backward, or forward for B's next row."),
    ] = None,
    tolerance: Annotated[
        str | None,
        _declare_asof_option("--tolerance", "LENGTH", "The maximum distance, such as 5s or 1d."),
    ] = None,
    tz: Annotated[
        str | None,
        _declare_asof_option("--tz", "ZONE", "The zone of local times, such as Europe/Paris."),
    ] = None,
    epoch: Annotated[
        str | None, _declare_asof_option("--epoch", "UNIT", "Times are s, ms, us or ns since 1970.")
    ] = None,
) -> None:
    """Join two tables: A's columns, and then B's.

    Example: monoidal join flights.csv airports.csv --on dest=code --how left
    """
    from monoidal.pipelines import Join

    keys = list(map(_parse_key_pair, parse_column_names(on)))
    if on and not keys:
        raise MonoidalError("--on names no column")
    time_pair = None if asof is None else _parse_key_pair(asof)
    named_pairs = [*keys, time_pair] if time_pair else keys
    is_natural = not named_pairs and how != "cross"
    with _open_two_tables(job, left, right, None if is_natural else named_pairs) as (tables, write):
        transform = Join(
            keys,
            how,
            asof=time_pair,
            direction=direction,
            tolerance=tolerance,
            tz=tz,
            epoch=epoch,
            strategy=strategy,
            suffix=suffix,
            partitions=job.partitions if time_pair else job.get_partition_count(),
        )
        tables | f"Join ({transform.strategy_for(tables)})" >> transform | write


def _parse_key_pair(text: str) -> tuple[str, str]:
    left_key, _, right_key = text.partition("=")
    return left_key.strip(), right_key.strip() or left_key


@contextmanager
def _open_two_tables(
    job: Job, left: str, right: str, keys: list[tuple[str, str]] | None = None
) -> Iterator[tuple[tuple[beam.PCollection, beam.PCollection], Write]]:
    """Without `keys`, the tables' columns are matched by name."""
    left_names = [left_key for left_key, _ in keys or ()]
    right_names = None if keys is None else [right_key for _, right_key in keys]
    left_read, right_read = create_read_pair(job, [left], [right], left_names, right_names)
    with job.open_pipeline() as (pipeline, write):
        yield (pipeline | "Read A" >> left_read, pipeline | "Read B" >> right_read), write
