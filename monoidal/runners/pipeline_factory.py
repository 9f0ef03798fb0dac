"""Creating a Beam pipeline for a named runner."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from monoidal._internal.errors import MonoidalError, make_unknown_name_error
from monoidal._internal.log_filters import suppress_beam_import_logs
from monoidal._internal.validation import validate_integer

if TYPE_CHECKING:
    from apache_beam import Pipeline

RUNNERS = ("direct", "flink", "spark", "prism")


def pipeline(
    runner: str = "direct",
    *,
    master: str | None = None,
    workers: int | None = None,
    retries: int = 0,
    beam_args: Sequence[str] = (),
    **options: object,
) -> Pipeline:
    """Create a Beam pipeline that runs to completion when its `with` block exits.

    Args:
        runner: One of `RUNNERS`.
        master: The address of a Flink or Spark cluster. By default a local engine is started.
        workers: The number of concurrent tasks. The default is 1 on `direct`, and the number of
            cores on the other runners.
        retries: How many times an engine retries failed work.
        beam_args: Beam's pipeline options, as command-line flags.
        **options: Beam's pipeline options, by name.

    Raises:
        MonoidalError: An argument is invalid, Java or the engine is not found, or the master is
            unreachable.

    >>> import apache_beam as beam
    >>> with pipeline("direct") as p:
    ...     _ = p | beam.Create([1, 2, 3]) | beam.CombineGlobally(sum) | beam.Map(print)
    6
    >>> p.result.state
    'DONE'
    """
    if runner not in RUNNERS:
        raise make_unknown_name_error("runner", runner, RUNNERS)
    if workers is not None:
        workers = validate_integer("workers", workers)
    retries = validate_integer("retries", retries, minimum=0)
    if master is not None and runner not in ("flink", "spark"):
        raise MonoidalError(f"`master` requires the flink or spark runner; got {runner!r}")
    if retries and runner == "direct":
        raise MonoidalError("`retries` requires the flink, spark or prism runner; got 'direct'")

    with suppress_beam_import_logs():
        from monoidal.runners.cleanup import CleanupPipeline
        from monoidal.runners.pipeline_options import parse_options

    if runner == "direct":
        from monoidal.beam_compat.embedded_runner import EmbeddedRunner

        if workers is not None:
            options["direct_num_workers"] = workers
        return CleanupPipeline(EmbeddedRunner(), parse_options(beam_args, options))

    import polars as pl

    from monoidal.runners.portable.engine_runner import EngineRunner
    from monoidal.runners.portable.engines import ENGINES

    engine_class = ENGINES[runner]
    pipeline_options = parse_options(beam_args, options, engine_class.default_flags)
    # Unlike `os.cpu_count`, Polars respects a container's CPU limit.
    engine = engine_class(master, workers or pl.thread_pool_size(), retries, pipeline_options)
    return CleanupPipeline(EngineRunner(engine, pipeline_options), pipeline_options)
