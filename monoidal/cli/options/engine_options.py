"""The options that choose an engine, for every command that runs a pipeline."""

from functools import partial
from typing import Annotated, Any

from typer.core import TyperCommand

from monoidal.cli.options.declaration import declare_option
from monoidal.runners import RUNNERS

#: The key, in a command's context, of the arguments after `--`.
BEAM_ARGS_KEY = "monoidal.beam_args"
#: The fields of a `Job` that this module declares.
ENGINE_OPTIONS = "runner", "master", "workers", "retries", "partitions", "scratch"

_declare_engine_option = partial(declare_option, panel="Engine")
Runner = Annotated[
    str,
    _declare_engine_option(
        "--runner",
        "|".join(RUNNERS),
        "The engine that runs the job. Arguments after `--` go to Beam.",
    ),
]
Master = Annotated[
    str | None,
    _declare_engine_option(
        "--master", "ADDRESS", "A Flink (HOST:PORT) or Spark (spark://HOST:PORT) cluster to run on."
    ),
]
Workers = Annotated[
    int | None, _declare_engine_option("--workers", "N", "The number of concurrent tasks.")
]
Retries = Annotated[
    int, _declare_engine_option("--retries", "N", "Retries of failed work on an engine.")
]
Partitions = Annotated[
    int | None, _declare_engine_option("--partitions", "N", "The number of shuffle partitions.")
]
Scratch = Annotated[
    str | None,
    _declare_engine_option(
        "--scratch",
        "DIR",
        "A directory that a cluster's workers share with this machine, for printed results.",
    ),
]


class EngineCommand(TyperCommand):
    """A command that passes the arguments after `--` to Beam."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        separator_index = args.index("--") if "--" in args else len(args)
        ctx.meta[BEAM_ARGS_KEY] = args[separator_index + 1 :]
        return super().parse_args(ctx, args[:separator_index])
