"""The driver loop, which runs one Beam job per round until the algorithm stops."""

import os
import re
import shutil
import time
from collections import Counter
from contextlib import AbstractContextManager, closing
from dataclasses import replace
from typing import Any, Unpack

import polars as pl
from apache_beam.runners.runner import PipelineResult

from monoidal import runners
from monoidal._internal.errors import MonoidalError
from monoidal._internal.threads import parallel_map
from monoidal.beam_compat.repeated_job import RepeatedJob
from monoidal.patterns.graphs.algorithm import Algorithm, Outline, Round, TemporalReducer
from monoidal.patterns.graphs.execution.edge_staging import StagedEdges, stage_edges
from monoidal.patterns.graphs.execution.formulas import (
    CompiledFormulas,
    FormulaCompiler,
    get_formula_texts,
    validate_value_names,
)
from monoidal.patterns.graphs.execution.graph_loading import LoadJob
from monoidal.patterns.graphs.execution.graph_output import (
    Result,
    WriteTimr,
    collect_values,
    write_values,
)
from monoidal.patterns.graphs.execution.iteration_options import Options, Settings, resolve_settings
from monoidal.patterns.graphs.execution.shuffle_job import ShuffleJob, build_shuffle_job
from monoidal.patterns.graphs.execution.superstep import Superstep
from monoidal.patterns.graphs.input.edge_checks import WeightRequirements
from monoidal.patterns.graphs.input.graph import Edges, Graph
from monoidal.patterns.graphs.input.graph_reader import read_graph
from monoidal.patterns.graphs.store.graph_layout import GraphLayout
from monoidal.patterns.graphs.store.graph_store import GraphStore
from monoidal.patterns.graphs.store.journal import (
    Journal,
    open_durable_journal,
    open_temporary_journal,
)
from monoidal.patterns.graphs.store.work_directory import WorkDirectory
from monoidal.pipelines.io.overlap import register_output
from monoidal.storage.paths import is_remote

_DEFAULT_MAX_ROUNDS = 1000
# Without `checkpoints`, timr compacts its history when it exceeds either limit.
_MAX_HISTORY_ROUNDS = 256
_MAX_HISTORY_CHANGES_PER_VERTEX = 4
_GRAPH_FILE = "graph.json"


def iterate(algorithm: Algorithm, graph: Graph | Edges, **options: Unpack[Options]) -> Result:
    """Run an algorithm on a graph. The values are the same for every strategy and engine.

    Args:
        algorithm: The vertex program.
        graph: A `Graph`, or its `edges` argument.
        **options: `strategy`, `iterations`, `max_iterations`, `partitioning`, `partitions`,
            `checkpoints`, `work_dir`, `resume`, `scratch`, `engine`, `on_round` and `output`.

    Returns:
        The final values, unless `output` is set, and the statistics of each round.

    Raises:
        MonoidalError: An option, a formula or the input is invalid, `work_dir` cannot be resumed,
            or the algorithm does not converge within `max_iterations`.

    >>> from monoidal.patterns import Components
    >>> result = iterate(Components(), [(1, 2), (3, 2), (4, 5)], strategy="schimmy")
    >>> result.to_dict()
    {1: 1, 2: 1, 3: 1, 4: 4, 5: 4}
    >>> [round.changed for round in result.rounds]
    [5, 3, 1, 0]
    """
    settings = resolve_settings(algorithm, options)
    if not isinstance(graph, Graph):
        graph = Graph(graph)
    with (
        _open_journal(algorithm, settings) as journal,
        closing(RepeatedJob(settings.engine, build_shuffle_job)) as job_runner,
    ):
        return _Driver(algorithm, settings, journal, job_runner).run_algorithm(graph)


def _open_journal(algorithm: Algorithm, settings: Settings) -> AbstractContextManager[Journal]:
    if is_remote(os.fspath(settings.work_dir or settings.scratch or "")):
        # Creating a pipeline applies its S3 and HDFS options, which the journal needs first.
        shutil.rmtree(settings.engine().local_tempdir)
    if settings.work_dir is None:
        return open_temporary_journal(settings.scratch, algorithm.totals)
    return open_durable_journal(settings.work_dir, settings.resume, algorithm.totals)


class _Driver:
    # Set once the graph is loaded.
    _outline: Outline
    _partition_count: int
    _value_names: list[str]

    def __init__(
        self,
        algorithm: Algorithm,
        settings: Settings,
        journal: Journal,
        job_runner: RepeatedJob[ShuffleJob[Any]],
    ) -> None:
        self._algorithm = algorithm
        self._settings = settings
        self._journal = journal
        self._job_runner = job_runner
        self._store = GraphStore(journal.data_directory)
        self._compiler = FormulaCompiler()
        self._message_formulas = self._compiler.compile_formulas(algorithm.send())
        self._rounds: list[Round] = []
        self._bad_row_count = 0
        #: The counters of loading, which are reported as part of round 0.
        self._load_counters: Counter[str] = Counter()
        self._round_start_time = time.perf_counter()

    def run_algorithm(self, graph: Graph) -> Result:
        is_resumed = self._journal.has_unfinished_run
        self._read_input(graph, is_resumed)
        initial_formulas = self._compile_initial_formulas()
        if is_resumed:
            self._restore_rounds(initial_formulas)
        else:
            self._run_round(initial_formulas)
        while not self._should_stop():
            self._run_round(self._compile_update_formulas())

        sink = self._settings.sink
        if sink is None:
            frame = collect_values(self._algorithm, self._store, self._partition_count)
        else:
            engine = self._settings.engine
            write_values(self._algorithm, self._store, self._partition_count, sink, engine)
            frame = pl.DataFrame()
        return Result(frame, self._rounds, self._bad_row_count)

    def _read_input(self, graph: Graph, is_resumed: bool) -> None:
        """Load the graph. A resumed run only reads the input, to verify that it is unchanged."""
        is_undirected = bool(graph.undirected or self._algorithm.undirected)
        parameters = self._describe_parameters() | {"undirected": is_undirected}
        if self._settings.resume:
            self._journal.validate_parameters(parameters)
        staging_directory = self._journal.data_directory / "edges"
        staging_directory.remove()
        try:
            staged_edges = self._stage_edges(graph, staging_directory)
            parameters["input"] = staged_edges.digest
            if self._settings.resume:
                self._journal.validate_parameters(parameters)
            if not is_resumed:
                self._journal.write_parameters(parameters)
                self._load_graph(staged_edges, is_undirected)
        finally:
            staging_directory.remove()
        metadata = self._journal.data_directory.read_json(_GRAPH_FILE)
        layout = GraphLayout.from_json(metadata["layout"])
        self._partition_count = layout.partition_count
        self._outline = Outline(
            metadata["vertices"], metadata["edges"], layout.id_type, layout.weight_type
        )

    def _describe_parameters(self) -> dict[str, object]:
        """Return what the work files depend on, other than the input and each round's formulas."""
        algorithm = self._algorithm
        parameters: dict[str, object] = {
            "algorithm": _get_stable_repr(algorithm),
            "combiner": _get_stable_repr(algorithm.combiner),
            "totals": _get_stable_repr(algorithm.totals),
        }
        for name in "strategy", "iterations", "partitioning", "partitions", "checkpoints":
            parameters[name] = getattr(self._settings, name)
        parameters["messages"] = get_formula_texts(self._message_formulas)
        parameters["idempotent"] = algorithm.idempotent
        return parameters

    def _stage_edges(self, graph: Graph, directory: WorkDirectory) -> StagedEdges:
        weights = WeightRequirements(self._algorithm.weighted, self._algorithm.negative_weights)
        with self._settings.engine() as pipeline:
            if output_path := getattr(self._settings.sink, "path", None):
                register_output(pipeline, output_path)
            batches, is_text = read_graph(pipeline, graph, weights)
            stage_edges(batches, is_text, directory, computes_digest=self._journal.is_durable)
        self._bad_row_count = _sum_counters(pipeline.result)["bad_rows"]
        return StagedEdges.from_directory(directory)

    def _load_graph(self, edges: StagedEdges, is_undirected: bool) -> None:
        layout = edges.choose_layout(self._settings.partitions, self._settings.partitioning)
        self._partition_count = layout.partition_count
        job = LoadJob(edges.directory, edges.file_names, layout, is_undirected, self._store)
        counters = _sum_counters(self._job_runner.run(job))
        reports = self._read_partition_reports(0, "size")
        sizes = {name: sum(report[name] for report in reports) for name in reports[0]}
        counters["bytes_written"] += sizes["bytes_written"]
        counters["graph_bytes_shuffled"] += counters["bytes_shuffled"]
        self._load_counters = counters
        self._journal.data_directory.write_json(_GRAPH_FILE, {"layout": layout.to_json(), **sizes})

    def _compile_initial_formulas(self) -> CompiledFormulas:
        formulas = self._algorithm.start(self._outline)
        self._value_names = validate_value_names(formulas, self._algorithm.combiner.names)
        if isinstance(self._settings.sink, WriteTimr) and "distance" not in self._value_names:
            raise MonoidalError("the timr format stores distances, and this algorithm has none")
        return self._compiler.compile_formulas(formulas)

    def _compile_update_formulas(self) -> CompiledFormulas:
        if isinstance(self._algorithm, TemporalReducer):
            return {}
        formulas = self._compiler.compile_formulas(self._algorithm.update(self._rounds[-1]))
        if not formulas or formulas.keys() - set(self._value_names):
            raise MonoidalError(
                f"update must return a dict of formulas for some of {', '.join(self._value_names)}"
            )
        return formulas

    def _restore_rounds(self, initial_formulas: CompiledFormulas) -> None:
        for round in self._journal.read_rounds():
            formulas = self._compile_update_formulas() if round.number else initial_formulas
            self._journal.validate_formulas(round.number, get_formula_texts(formulas))
            self._append_round(round)
        self._store.get_round_directory(len(self._rounds)).remove()  # It is incomplete.
        self._round_start_time = time.perf_counter()

    def _should_stop(self) -> bool:
        last_round = self._rounds[-1]
        is_idempotent = self._algorithm.idempotent
        if self._settings.iterations is not None:
            is_fixed_point = is_idempotent and not last_round.changed
            return is_fixed_point or last_round.number >= self._settings.iterations
        if self._algorithm.stop(last_round):
            return True
        max_rounds = self._settings.max_iterations
        if max_rounds is None:
            max_rounds = max(_DEFAULT_MAX_ROUNDS, last_round.vertices if is_idempotent else 0)
        if last_round.number >= max_rounds:
            raise MonoidalError(
                f"no convergence after {max_rounds:,} rounds ({last_round}); increase"
                " `max_iterations`, or set a fixed number of rounds with `iterations`"
            )
        return False

    def _run_round(self, formulas: CompiledFormulas) -> None:
        round_number = len(self._rounds)
        superstep = Superstep(
            algorithm=self._algorithm,
            strategy=str(self._settings.strategy),
            partition_count=self._partition_count,
            store=self._store,
            round_number=round_number,
            is_checkpoint=self._is_checkpoint(round_number),
            value_formulas=formulas,
            message_formulas=self._message_formulas,
        )
        counters = _sum_counters(self._job_runner.run(superstep))
        if round_number == 0:
            counters += self._load_counters
        reports = self._read_partition_reports(round_number, "note")
        counters["bytes_written"] += sum(report["bytes_written"] for report in reports)
        end_time = time.perf_counter()
        round = Round(
            round_number,
            self._outline.vertices,
            changed=sum(report["changed"] for report in reports),
            messages=counters["messages"],
            rows_shuffled=counters["rows_shuffled"],
            bytes_shuffled=counters["bytes_shuffled"],
            graph_bytes_shuffled=counters["graph_bytes_shuffled"],
            bytes_written=counters["bytes_written"],
            is_checkpoint=superstep.is_checkpoint,
            seconds=end_time - self._round_start_time,
        )
        self._round_start_time = end_time
        if round_number == 0:
            self._algorithm.check(round)
        total_states = [report["totals"] for report in reports]
        round = self._journal.commit_round(round, total_states, get_formula_texts(formulas))
        self._append_round(round)
        if self._settings.on_round is not None:
            self._settings.on_round(round)

    def _read_partition_reports(self, round_number: int, suffix: str) -> list[dict[str, Any]]:
        names = (f"{partition}.{suffix}" for partition in range(self._partition_count))
        return list(parallel_map(self._store.get_round_directory(round_number).read_json, names))

    def _is_checkpoint(self, round_number: int) -> bool:
        if round_number == 0 or self._settings.strategy != "timr":
            return True
        checkpoints = self._settings.checkpoints
        if isinstance(checkpoints, int):
            return round_number % checkpoints == 0
        if checkpoints is not None:
            return round_number in checkpoints
        if isinstance(self._algorithm, TemporalReducer):
            return False  # A checkpoint would discard the history that it reads.
        history = self._rounds[self._store.checkpoint_round + 1 :]
        change_count = sum(round.changed for round in history)
        max_change_count = _MAX_HISTORY_CHANGES_PER_VERTEX * self._outline.vertices
        return len(history) >= _MAX_HISTORY_ROUNDS or change_count > max_change_count

    def _append_round(self, round: Round) -> None:
        """Advance the store past a completed round, and remove the rounds that it supersedes."""
        self._rounds.append(round)
        previous_checkpoint = self._store.checkpoint_round
        self._store = replace(
            self._store,
            graph_round=round.number if self._settings.strategy == "naive" else 0,
            checkpoint_round=round.number if round.is_checkpoint else previous_checkpoint,
            last_round=round.number,
        )
        for round_number in range(previous_checkpoint, self._store.checkpoint_round):
            if round_number != self._store.graph_round:
                self._store.get_round_directory(round_number).remove()


def _get_stable_repr(value: object) -> str:
    """Return `repr(value)` without memory addresses, which differ between processes."""
    return re.sub(r" at 0x\w+", "", repr(value))


def _sum_counters(result: PipelineResult) -> Counter[str]:
    return sum(map(Counter, runners.counters(result).values()), Counter())
