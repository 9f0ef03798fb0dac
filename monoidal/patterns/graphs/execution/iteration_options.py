"""The options of `iterate`, and their validation."""

import os
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, replace
from typing import Any, TypedDict

import apache_beam as beam

from monoidal import runners
from monoidal._internal.errors import MonoidalError, make_unknown_name_error
from monoidal._internal.validation import validate_callables, validate_integer
from monoidal.monoids import Aggregator
from monoidal.patterns.graphs.algorithm import Algorithm, Round, TemporalReducer
from monoidal.patterns.graphs.execution.graph_output import Sink, WriteTimr
from monoidal.pipelines import Write
from monoidal.pipelines.shuffle.exchange import validate_partition_count

_STRATEGIES = ("naive", "schimmy", "timr")
_PARTITIONINGS = ("hash", "range")


class Options(TypedDict, total=False):
    """The keyword arguments of `iterate` and of the built-in algorithms."""

    #: naive, schimmy or timr. The default is timr for an idempotent algorithm, else schimmy.
    strategy: str | None
    #: Run this many rounds, regardless of `Algorithm.stop`.
    iterations: int | None
    #: Fail after this many rounds: by default 1,000, or the vertex count if larger and idempotent.
    max_iterations: int | None
    #: hash or range.
    partitioning: str
    partitions: int | None
    #: The rounds after which timr compacts its history. An integer n means every n-th round.
    checkpoints: int | Collection[int] | None
    #: A work directory that survives a failure or a kill, so that `resume` can continue from it.
    work_dir: str | os.PathLike[str] | None
    resume: bool
    #: The parent of the temporary work directory, if `work_dir` is not set.
    scratch: str | os.PathLike[str] | None
    #: Creates each job's pipeline, such as `lambda: runners.pipeline("flink")`.
    engine: Callable[[], beam.Pipeline]
    #: Called with each completed round.
    on_round: Callable[[Round], object] | None
    #: A path or a sink for the result, which is then not returned to the driver.
    output: str | os.PathLike[str] | Sink | None


@dataclass(frozen=True)
class Settings:
    """`Options` with defaults. After `resolve_settings`, `strategy` is set."""

    strategy: str | None = None
    iterations: int | None = None
    max_iterations: int | None = None
    partitioning: str = "hash"
    partitions: int | None = None
    checkpoints: int | Collection[int] | None = None
    work_dir: str | os.PathLike[str] | None = None
    resume: bool = False
    scratch: str | os.PathLike[str] | None = None
    engine: Callable[[], beam.Pipeline] = runners.pipeline
    on_round: Callable[[Round], object] | None = None
    sink: Sink | None = None


def resolve_settings(algorithm: Algorithm, options: Options) -> Settings:
    """Validate `algorithm` and `options`, and apply the defaults."""
    unknown_names = options.keys() - Options.__annotations__.keys()
    if unknown_names:
        raise make_unknown_name_error("option", min(unknown_names), Options.__annotations__)
    _validate_algorithm(algorithm)
    arguments: dict[str, Any] = dict(options)
    sink = _create_sink(arguments.pop("output", None))
    settings = Settings(**arguments, sink=sink)
    _validate_settings(settings)
    strategy = _choose_strategy(algorithm, settings)
    return replace(settings, strategy=strategy, checkpoints=_to_checkpoints(settings.checkpoints))


def _validate_algorithm(algorithm: object) -> None:
    if not isinstance(algorithm, Algorithm):
        raise MonoidalError(f"expected an Algorithm, such as PageRank(); got {algorithm!r:.60}")
    class_name = type(algorithm).__name__
    if not isinstance(getattr(algorithm, "combiner", None), Aggregator):
        raise MonoidalError(f"{class_name} needs a combiner, such as Min()")
    algorithm.combiner.validate_commutative()
    if algorithm.totals is not None:
        if not getattr(algorithm.totals, "names", None):
            raise MonoidalError(f"{class_name}.totals must be a Record; got {algorithm.totals}")
        algorithm.totals.validate_commutative()


def _validate_settings(settings: Settings) -> None:
    if settings.partitioning not in _PARTITIONINGS:
        raise make_unknown_name_error("partitioning", settings.partitioning, _PARTITIONINGS)
    validate_partition_count(settings.partitions)
    if settings.iterations is not None and settings.max_iterations is not None:
        raise MonoidalError("set `iterations` or `max_iterations`, not both")
    for name in "iterations", "max_iterations":
        round_count = getattr(settings, name)
        if round_count is not None:
            validate_integer(name, round_count, minimum=0)
    validate_callables(engine=settings.engine)
    validate_callables(on_round=settings.on_round, optional=True)
    for name in "work_dir", "scratch":
        path = getattr(settings, name)
        if not isinstance(path, str | os.PathLike | None):
            raise MonoidalError(f"`{name}` must be the path of a directory; got {path!r:.60}")
    if settings.resume and settings.work_dir is None:
        raise MonoidalError("`resume` requires the `work_dir` of the run to continue")


def _choose_strategy(algorithm: Algorithm, settings: Settings) -> str:
    is_temporal = isinstance(algorithm, TemporalReducer)
    needs_history = is_temporal or settings.checkpoints is not None
    default_strategy = "timr" if needs_history or algorithm.idempotent else "schimmy"
    strategy = settings.strategy or default_strategy
    if strategy not in _STRATEGIES:
        raise make_unknown_name_error("strategy", strategy, _STRATEGIES)
    if needs_history and strategy != "timr":
        feature = "a temporal reducer" if is_temporal else "`checkpoints`"
        raise MonoidalError(f"{feature} requires the timr strategy; {strategy} keeps no history")
    return strategy


def _to_checkpoints(rounds: object) -> int | list[int] | None:
    if isinstance(rounds, Iterable):
        return sorted({validate_integer("checkpoints", number) for number in rounds})
    return None if rounds is None else validate_integer("checkpoints", rounds)


def _create_sink(output: object) -> Sink | None:
    if isinstance(output, str | os.PathLike):
        return WriteTimr(output) if os.fspath(output).endswith(".timr") else Write(output)
    if not isinstance(output, WriteTimr | beam.PTransform | None):
        raise MonoidalError(
            f"`output` must be a path, a WriteTimr or a transform; got {output!r:.60}"
        )
    return output
