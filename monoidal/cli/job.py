"""The input, output and engine options of every command that runs a pipeline."""

import dataclasses
import functools
import inspect
from annotationlib import Format, get_annotations
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING, Annotated, Any

import typer

from monoidal import runners
from monoidal._internal.errors import MonoidalError
from monoidal.cli.options import engine_options, input_options
from monoidal.cli.options.declaration import parse_column_names
from monoidal.cli.output.destination import open_destination
from monoidal.cli.output.reports import print_bad_row_count, print_stats, show_progress
from monoidal.storage.paths import is_directory_path

if TYPE_CHECKING:
    import apache_beam as beam

    from monoidal.pipelines import Read, Write, WriteStates

Output = Annotated[
    str | None,
    typer.Option(
        "--output",
        "-o",
        metavar="PATH",
        help="A .csv, .tsv, .jsonl, .parquet, .arrow or .xlsx file; DIR/ for shards; else stdout.",
    ),
]
OutputFormat = Annotated[
    str | None,
    typer.Option(
        "--output-format",
        metavar="NAME",
        help="arrow, parquet, jsonl, csv or tsv, for stdout or DIR/. arrow keeps types in a pipe.",
    ),
]
HiveBy = Annotated[
    list[str] | None,
    typer.Option(
        "--hive-by",
        metavar="COLS",
        help="With -o DIR/, write a key=value directory for each value of these columns.",
    ),
]
Stats = Annotated[
    bool, typer.Option("--stats", help="Report the rows and bytes of each step on standard error.")
]

_INPUT_BYTES_PER_PARTITION = 64 << 20


@dataclasses.dataclass(kw_only=True)
class Job:
    """Each field but the last two is an option. A subclass adds those of a command family."""

    output: Output = None
    output_format: OutputFormat = None
    hive_by: HiveBy = None
    stats: Stats = False
    format: input_options.Format = None
    delimiter: input_options.Delimiter = None
    encoding: input_options.Encoding = None
    null: input_options.Nulls = None
    types: input_options.Types = None
    date_format: input_options.DateFormat = None
    header: input_options.Header = None
    skip_lines: input_options.SkipLines = None
    quote: input_options.Quote = None
    escape: input_options.Escape = None
    totals: input_options.Totals = None
    empty_rows: input_options.EmptyRows = None
    repeated_headers: input_options.RepeatedHeaders = None
    bad_rows: input_options.BadRows = None
    runner: engine_options.Runner = "direct"
    master: engine_options.Master = None
    workers: engine_options.Workers = None
    retries: engine_options.Retries = 0
    partitions: engine_options.Partitions = None
    scratch: engine_options.Scratch = None
    beam_args: list[str] = dataclasses.field(default_factory=list, init=False)
    reads: list[Read] = dataclasses.field(default_factory=list, init=False)

    def __post_init__(self) -> None:
        if self.hive_by and not is_directory_path(self.output or ""):
            raise MonoidalError("--hive-by writes a directory; name one with -o DIR/")
        if self.bad_rows:
            self._validate_output_paths()

    def create_read(
        self, files: Sequence[str], column_spellings: Collection[str] = (), **overrides: Any
    ) -> Read:
        """Return a `Read` that gives matching columns the letter case of `column_spellings`."""
        options = {name: getattr(self, name) for name in input_options.READ_OPTIONS} | overrides
        read = input_options.create_read(files, **options).with_column_spellings(column_spellings)
        self.reads.append(read)
        return read

    def create_state_sink(self, path: str | None) -> WriteStates | None:
        """Return the sink for `--save PATH`, or None without that option."""
        from monoidal.pipelines import WriteStates

        self._validate_output_paths(path)
        return None if path is None else WriteStates(path)

    def get_partition_count(self, extra_bytes: int = 0) -> int:
        """Return `--partitions`, or a count for the input of `create_read` plus `extra_bytes`."""
        from monoidal.pipelines.shuffle.exchange import DEFAULT_PARTITIONS

        if self.partitions is not None:
            return self.partitions
        input_bytes = extra_bytes + sum(read.total_bytes for read in self.reads)
        return max(DEFAULT_PARTITIONS, input_bytes // _INPUT_BYTES_PER_PARTITION)

    @contextmanager
    def open_pipeline(
        self, order: str = "sorted", **write_options: Any
    ) -> Iterator[tuple[beam.Pipeline, Write]]:
        """Yield a pipeline and the sink for its result, and run it when the block ends."""
        from monoidal.pipelines.io.overlap import register_output
        from monoidal.pipelines.job_context import get_job_context

        with (
            self.open_output(order=order, **write_options) as write,
            show_progress() as progress_bar,
            self.create_pipeline() as pipeline,
        ):
            get_job_context(pipeline).progress_listener = progress_bar
            # Before the reads, which might otherwise report the earlier output as a bad file.
            register_output(pipeline, write.path)
            yield pipeline, write
        counters_by_step = runners.counters(pipeline.result)
        if self.stats:
            print_stats(counters_by_step)
        bad_row_count = sum(counters.get("bad_rows", 0) for counters in counters_by_step.values())
        print_bad_row_count(bad_row_count, self.bad_rows)

    def open_output(self, **options: Any) -> AbstractContextManager[Write]:
        hive_by = parse_column_names(self.hive_by)
        return open_destination(
            self.output, self.output_format, scratch=self.scratch, hive_by=hive_by, **options
        )

    def create_pipeline(self) -> beam.Pipeline:
        return runners.pipeline(
            self.runner,
            master=self.master,
            workers=self.workers,
            retries=self.retries,
            beam_args=self.beam_args,
        )

    def _validate_output_paths(self, state_path: str | None = None) -> None:
        """The sinks would raise too, but only once they are applied, and with their class names."""
        from monoidal.pipelines.io.overlap import add_sink_name

        sink_names: dict[str, str] = {}
        paths = {"--save": state_path, "-o": self.output, "--bad-rows": self.bad_rows}
        for flag, path in paths.items():
            if path:
                add_sink_name(sink_names, path, flag)


def add_job_command(
    app: typer.Typer, command: Callable[..., None], omit: Sequence[str] = ()
) -> None:
    """Add a command whose first parameter is a `Job`, with that job's options after its own."""
    job_parameter, *command_parameters = inspect.signature(command).parameters.values()
    job_class = job_parameter.annotation
    # FORWARDREF, because `Job.reads` names a class that is imported only for type checking.
    fields = inspect.signature(job_class, annotation_format=Format.FORWARDREF).parameters.values()
    subclass_fields = get_annotations(job_class, format=Format.FORWARDREF)
    job_options = [field for field in fields if field.name not in omit]
    job_options.sort(key=lambda option: option.name not in subclass_fields)

    @functools.wraps(command)
    def run(context: typer.Context, **arguments: object) -> None:
        job = job_class(**{option.name: arguments.pop(option.name) for option in job_options})
        job.beam_args = context.meta[engine_options.BEAM_ARGS_KEY]
        if job.beam_args:  # Input files are listed before the pipeline exists.
            from monoidal.runners.pipeline_options import set_storage_options

            set_storage_options(job.beam_args)
        command(job, **arguments)

    keyword_only = inspect.Parameter.KEYWORD_ONLY
    context = inspect.Parameter("context", keyword_only, annotation=typer.Context)
    parameters = [
        parameter.replace(kind=keyword_only)
        for parameter in (context, *command_parameters, *job_options)
    ]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    app.command(command.__name__.lstrip("_"), cls=engine_options.EngineCommand)(run)
