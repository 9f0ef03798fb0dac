"""`monoidal stream map`, `combine` and `reduce`. All three take the same options."""

import dataclasses
import sys
from typing import TYPE_CHECKING, Annotated

import typer

from monoidal._internal.errors import MonoidalError, make_unknown_name_error
from monoidal.cli.job import Job, add_job_command
from monoidal.cli.options import input_options
from monoidal.cli.options.aggregation_options import (
    Aggregates,
    By,
    Plugins,
    Where,
    parse_aggregates,
)
from monoidal.cli.options.declaration import declare_option, parse_column_names
from monoidal.cli.options.engine_options import ENGINE_OPTIONS
from monoidal.cli.options.pipes import copy_pipe
from monoidal.cli.output.destination import handle_stdout_errors

if TYPE_CHECKING:
    from monoidal.runners.hadoop_streaming.streaming_job import StreamingJob

_COLUMNS_HELP = "All the fields of a row, in order, for splits that lack the header."
_FORMAT_HELP = "What reduce prints: by default jsonl under Hadoop, which alters CSV, and else csv."
_OUTPUT_FORMATS = ("csv", "tsv", "jsonl")
_OMITTED_OPTIONS = "output", "hive_by", "stats", "bad_rows", *ENGINE_OPTIONS


@dataclasses.dataclass(kw_only=True)
class StreamJob(Job):
    aggregates: Aggregates
    by: By = None
    where: Where = None
    plugins: Plugins = None
    columns: Annotated[
        list[str] | None, input_options.declare_input_option("--columns", "COLS", _COLUMNS_HELP)
    ] = None
    output_format: Annotated[
        str | None, declare_option("--output-format", "csv|tsv|jsonl", _FORMAT_HELP)
    ] = None

    def __post_init__(self) -> None:
        if self.output_format not in (None, *_OUTPUT_FORMATS):
            raise make_unknown_name_error("output format", self.output_format, _OUTPUT_FORMATS)

    def create_streaming_job(self) -> StreamingJob:
        from monoidal.runners.hadoop_streaming.streaming_job import StreamingJob

        return StreamingJob(
            parse_aggregates(self.aggregates, self.plugins), parse_column_names(self.by), self.where
        )


def _map(job: StreamJob) -> None:
    """Convert the rows on standard input to a line for each key, with its partial state.

    Example: cat flights.csv | monoidal stream map --by carrier -a 'n=count()'
    """
    from monoidal.formats.inference.types.value_parsers import get_type_name
    from monoidal.formats.read_options import ReadOptions
    from monoidal.formats.readers.results import BAD_ROW_ADVICE
    from monoidal.runners.hadoop_streaming.mapper_input import read_split

    streaming_job = job.create_streaming_job()
    names = (*input_options.LAYOUT_OPTIONS, "types")
    parsed_options = input_options.parse_options({name: getattr(job, name) for name in names})
    declared_types = parsed_options.pop("types")
    options = ReadOptions(
        columns=streaming_job.columns,
        uses=streaming_job.get_column_uses(),
        types={column: get_type_name(declared) for column, declared in declared_types.items()},
        encoding=job.encoding,
        null=tuple(job.null or ()),
        date_format=job.date_format,
        **parsed_options,
    )
    try:
        types, inferences, frames = read_split(
            copy_pipe("-"), options, job.format, parse_column_names(job.columns)
        )
    except MonoidalError as error:  # A mapper has no file for rejected rows.
        raise MonoidalError(str(error).removesuffix(BAD_ROW_ADVICE)) from None
    with handle_stdout_errors():
        sys.stdout.buffer.writelines(streaming_job.map(frames, types, inferences=inferences))


def _combine(job: StreamJob) -> None:
    """Merge the sorted lines of each key. It may run any number of times.

    Example: sort mapped.txt | monoidal stream combine --by carrier -a 'n=count()'
    """
    with handle_stdout_errors():
        sys.stdout.buffer.writelines(job.create_streaming_job().combine(sys.stdin.buffer))


def _reduce(job: StreamJob) -> None:
    """Convert sorted lines to the rows that `monoidal aggregate` prints.

    Example: sort mapped.txt | monoidal stream reduce --by carrier -a 'n=count()'
    """
    from monoidal.runners.hadoop_streaming.mapper_input import get_hadoop_setting

    streaming_job = job.create_streaming_job()
    default_format = "jsonl" if get_hadoop_setting("mapreduce.task.id") else "csv"
    results = streaming_job.reduce(sys.stdin.buffer)
    with handle_stdout_errors():
        streaming_job.write_results(sys.stdout.buffer, results, job.output_format or default_format)


app = typer.Typer(
    no_args_is_help=True,
    help="Aggregate under Hadoop Streaming, or in a pipe: map | sort | combine | sort | reduce.\n\n"
    "Example: cat flights.csv | monoidal stream map -a 'n=count()'"
    " | monoidal stream reduce -a 'n=count()'",
)
for _command in _map, _combine, _reduce:
    add_job_command(app, _command, omit=_OMITTED_OPTIONS)
