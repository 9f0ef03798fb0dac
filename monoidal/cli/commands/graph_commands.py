"""`monoidal bfs`, `sssp`, `pagerank` and `components`."""

import dataclasses
import functools
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated

import typer

from monoidal._internal.errors import MonoidalError
from monoidal.cli.job import Job
from monoidal.cli.options import input_options
from monoidal.cli.options.declaration import declare_option, parse_column_names
from monoidal.cli.options.input_options import declare_input_option
from monoidal.cli.options.pipes import replace_pipes_with_copies
from monoidal.cli.output.destination import handle_stdout_errors
from monoidal.cli.output.reports import create_progress_line, print_bad_row_count

if TYPE_CHECKING:
    from monoidal.patterns import Round, WriteTimr
    from monoidal.pipelines import Write

#: The options of a `Job` that do not apply to a graph.
OMITTED_OPTIONS = "date_format", "empty_rows"

_declare_round_option = functools.partial(declare_option, panel="Rounds")

Source = Annotated[
    list[str] | None,
    declare_option(
        "--source", "V", "A start vertex. Repeatable. The timr format can mark it instead."
    ),
]
Paths = Annotated[
    bool, declare_option("--paths", None, "Also output a shortest path to each vertex.")
]
AsTimr = Annotated[
    bool,
    declare_option("--write-timr", None, "Output the graph and its distances in the timr format."),
]


@dataclasses.dataclass(kw_only=True)
class GraphJob(Job):
    graph: Annotated[
        list[str],
        typer.Argument(
            metavar="GRAPH...", help="Files, directories or globs; - for standard input."
        ),
    ]
    format: Annotated[
        str,
        declare_input_option(
            "--format", "edges|adjacency|timr", "Edges may also be JSON Lines or Parquet."
        ),
    ] = "edges"
    undirected: Annotated[
        bool, declare_input_option("--undirected", None, "Follow every edge in both directions.")
    ] = False
    columns: Annotated[
        list[str] | None,
        declare_input_option(
            "--columns",
            "SOURCE,TARGET[,WEIGHT]",
            "The columns of an edge, if the header does not identify them.",
        ),
    ] = None
    comment: Annotated[
        str | None,
        declare_input_option("--comment", "TEXT", "The prefix of comment lines, or 'none'."),
    ] = None
    strategy: Annotated[
        str | None,
        _declare_round_option(
            "--strategy", "naive|schimmy|timr", "By default, the best for the command."
        ),
    ] = None
    iterations: Annotated[
        int | None,
        _declare_round_option(
            "--iterations", "N", "Stop after this many rounds, converged or not."
        ),
    ] = None
    max_iterations: Annotated[
        int | None,
        _declare_round_option("--max-iterations", "N", "Fail if this many rounds do not converge."),
    ] = None
    partitioning: Annotated[
        str,
        _declare_round_option(
            "--partitioning", "hash|range", "Range suits graphs whose edges join near ids."
        ),
    ] = "hash"
    checkpoints: Annotated[
        str | None,
        _declare_round_option(
            "--checkpoints", "ROUNDS", "The rounds after which timr compacts its history: 10,15."
        ),
    ] = None
    checkpoint_every: Annotated[
        int | None,
        _declare_round_option("--checkpoint-every", "N", "Or compact it every N rounds."),
    ] = None
    work_dir: Annotated[
        str | None,
        _declare_round_option(
            "--work-dir", "DIR", "Keep the rounds here, so that a run can resume."
        ),
    ] = None
    resume: Annotated[
        bool,
        _declare_round_option(
            "--resume", None, "Continue from the last complete round in --work-dir."
        ),
    ] = False

    def run_algorithm(self, function_name: str, as_timr: bool = False, **arguments: object) -> None:
        """Call the function `function_name` of `monoidal.patterns`."""
        from monoidal import patterns

        excluded_names = *OMITTED_OPTIONS, "format"
        names = [name for name in input_options.READ_OPTIONS if name not in excluded_names]
        graph = patterns.Graph(
            replace_pipes_with_copies(self.graph),
            self.format,
            undirected=self.undirected,
            columns=parse_column_names(self.columns) or None,
            comment="" if self.comment == "none" else self.comment,
            **input_options.parse_options({name: getattr(self, name) for name in names}),
        )
        as_timr = as_timr or (self.output or "").endswith(".timr")
        if as_timr and arguments.get("paths"):
            raise MonoidalError("the timr format cannot store --paths")
        # The timr format is printed while the progress line would still be on the screen.
        shares_screen = as_timr and self.output is None and sys.stdout.isatty()
        progress = _show_rounds(self.stats, sys.stderr.isatty() and not shares_screen)
        with self._open_graph_output(as_timr) as output, progress as on_round:
            result = getattr(patterns, function_name)(
                graph,
                **arguments,
                strategy=self.strategy,
                iterations=self.iterations,
                max_iterations=self.max_iterations,
                partitioning=self.partitioning,
                partitions=self.partitions,
                checkpoints=_parse_checkpoints(self.checkpoints, self.checkpoint_every),
                work_dir=self.work_dir,
                resume=self.resume,
                scratch=self.scratch,
                engine=self.create_pipeline,
                on_round=on_round,
                output=output,
            )
        print_bad_row_count(result.bad_rows, self.bad_rows)

    @contextmanager
    def _open_graph_output(self, as_timr: bool) -> Iterator[Write | WriteTimr]:
        from monoidal.patterns import WriteTimr

        if not as_timr:
            with self.open_output() as write:
                yield write
        elif self.output is not None:
            yield WriteTimr(self.output)
        else:
            with handle_stdout_errors():
                yield WriteTimr(sys.stdout.buffer)


def bfs(
    job: GraphJob, source: Source = None, paths: Paths = False, as_timr: AsTimr = False
) -> None:
    """Count the edges from a source to each vertex.

    Example: monoidal bfs links.txt --source 367
    """
    job.run_algorithm("bfs", as_timr, source=source or None, paths=paths)


def sssp(
    job: GraphJob, source: Source = None, paths: Paths = False, as_timr: AsTimr = False
) -> None:
    """Find the shortest weighted distance from a source to each vertex.

    Example: monoidal sssp roads.csv --source Leeds --undirected --paths
    """
    job.run_algorithm("sssp", as_timr, source=source or None, paths=paths)


def pagerank(
    job: GraphJob,
    damping: Annotated[
        float, declare_option("--damping", "D", "The probability of following an edge.")
    ] = 0.85,
    tolerance: Annotated[
        float | None,
        declare_option(
            "--tolerance", "T", "Stop when the ranks' total change is this small. By default 1e-9."
        ),
    ] = None,
) -> None:
    """Rank vertices by PageRank.

    Example: monoidal pagerank links.txt --iterations 15
    """
    job.run_algorithm("pagerank", damping=damping, tolerance=tolerance)


def components(job: GraphJob) -> None:
    """Label each vertex with the smallest vertex of its connected component.

    Example: monoidal components links.txt
    """
    job.run_algorithm("components")


def _parse_checkpoints(text: str | None, every: int | None) -> int | list[int] | None:
    if text is None:
        return every
    if every is not None:
        raise MonoidalError("set --checkpoints or --checkpoint-every, not both")
    try:
        return [int(number) for number in text.split(",")]
    except ValueError:
        raise MonoidalError(
            f"--checkpoints must list rounds, such as 10,15; got {text!r}"
        ) from None


@contextmanager
def _show_rounds(stats: bool, is_terminal: bool) -> Iterator[Callable[[Round], object] | None]:
    """Yield a callback that prints each round for `--stats`, or else updates a progress line."""
    if stats:
        yield _print_round
    elif not is_terminal:
        yield None
    else:
        with create_progress_line() as display:
            task = display.add_task("Loading the graph", total=None)
            yield lambda report: display.update(task, description=str(report))


def _print_round(report: Round) -> None:
    sizes = f"{report.bytes_shuffled:,} bytes shuffled, {report.bytes_written:,} bytes written"
    print(f"{report}, {sizes}", file=sys.stderr, flush=True)
