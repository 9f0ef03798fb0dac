"""The entry point: it registers the commands, and turns errors into one line and a status."""

import atexit
import copy
import gc
import sys
from collections.abc import Sequence
from importlib.metadata import version
from typing import Annotated, Any, NoReturn

import typer

from monoidal._internal.errors import MonoidalError
from monoidal._internal.memory import avoid_arrow_reservation
from monoidal._internal.panics import enable_panic_muting
from monoidal.cli.commands import (
    aggregate_command,
    graph_commands,
    list_command,
    pattern_commands,
    profile_command,
    relational_commands,
    rolling_command,
    state_commands,
    stream_commands,
)
from monoidal.cli.job import add_job_command
from monoidal.cli.output.flag_names import replace_parameters_with_flags
from monoidal.cli.output.terminal_text import escape_controls
from monoidal.cli.signals import exit_on_interrupt
from monoidal.formats.readers.pipe_names import restore_pipe_names

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
add_job_command(app, aggregate_command.aggregate)
add_job_command(app, rolling_command.rolling)
add_job_command(app, profile_command.profile)
add_job_command(app, state_commands.merge, omit=state_commands.OMITTED_OPTIONS)
add_job_command(app, state_commands.inspect, omit=state_commands.OMITTED_OPTIONS)
add_job_command(app, relational_commands.select)
add_job_command(app, relational_commands.union)
add_job_command(app, relational_commands.intersect)
add_job_command(app, relational_commands.difference)
add_job_command(app, relational_commands.join)
add_job_command(app, pattern_commands.sort)
add_job_command(app, pattern_commands.top)
add_job_command(app, pattern_commands.wordcount)
add_job_command(app, pattern_commands.index)
add_job_command(app, pattern_commands.cooccur)
add_job_command(app, pattern_commands.similar)
for _command in (
    graph_commands.bfs,
    graph_commands.sssp,
    graph_commands.pagerank,
    graph_commands.components,
):
    add_job_command(app, _command, omit=graph_commands.OMITTED_OPTIONS)
app.add_typer(stream_commands.app, name="stream")
app.command("list")(list_command.list_aggregates)


def _show_version(is_requested: bool) -> None:
    if is_requested:
        print(f"monoidal {version('monoidal')}")
        raise typer.Exit


@app.callback()
def _parse_global_options(
    _: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Aggregate files on Apache Beam: the same answer on any engine, at columnar speed."""


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    # Collecting garbage while the libraries load and unload would take a third of a small job.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    avoid_arrow_reservation()
    enable_panic_muting(lambda message: _exit_with_error(message, 1))
    try:
        with exit_on_interrupt():
            command = _select_command(arguments)
            sys.exit(command(arguments, prog_name="monoidal", standalone_mode=False))
    except MonoidalError as error:
        flags = _list_flags(typer.main.get_command(app))
        _exit_with_error(replace_parameters_with_flags(str(error), flags), 1)
    except OSError as error:
        _exit_with_error(f"{error.filename}: {error.strerror}" if error.filename else str(error), 1)
    except MemoryError:
        _exit_with_error(
            "out of memory; try --runner flink or --runner spark, which spill to disk", 1
        )
    except typer.TyperException as error:
        _exit_with_error(error.format_message(), error.exit_code)


def _select_command(arguments: Sequence[str] | None) -> typer.Typer:
    """Return an app with only the named command: building them all takes a tenth of a small job."""
    name = next(iter(sys.argv[1:] if arguments is None else arguments), None)
    commands = [command for command in app.registered_commands if command.name == name]
    if not commands:
        return app
    single_command_app = copy.copy(app)
    single_command_app.registered_commands = commands
    single_command_app.registered_groups = []
    return single_command_app


def _list_flags(command: Any) -> list[str]:
    """Return the flags of all commands, since a remedy may be to rerun an earlier one."""
    flags = [flag for parameter in command.params for flag in parameter.opts]
    for subcommand in getattr(command, "commands", {}).values():
        flags += _list_flags(subcommand)
    return flags


def _exit_with_error(message: str, status: int) -> NoReturn:
    if message:
        print(f"monoidal: {escape_controls(restore_pipe_names(message))}", file=sys.stderr)
    sys.exit(status)
