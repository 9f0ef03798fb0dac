import json
import signal
from functools import partial

import polars as pl
import pytest

import monoidal as m
from monoidal._internal.errors import MonoidalError
from monoidal.patterns import bfs, iterate, pagerank, sssp
from tests.support.commands import run_python
from tests.support.graphs import (
    STRATEGIES,
    FixedFormulas,
    Interrupted,
    create_pipeline,
    interrupt_after,
    make_chain,
    make_random_edges,
)

EDGES = [(0, 1, 1), (1, 2, 2), (2, 3, 3)]


@pytest.fixture
def unfinished_run(tmp_path):
    """The options of a run of `sssp(EDGES, 0)` that failed after round 1."""
    options = {"work_dir": tmp_path, "engine": create_pipeline}
    (tmp_path / "user.txt").write_text("unrelated to the run")
    with pytest.raises(MonoidalError, match="no convergence"):
        sssp(EDGES, 0, max_iterations=1, **options)
    return options


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize("run", [partial(sssp, source=0), pagerank], ids=["sssp", "pagerank"])
def test_resume_continues_after_last_complete_round(run, strategy, tmp_path):
    edges = make_random_edges(3)
    options = {"strategy": strategy, "iterations": 5, "partitions": 2, "engine": create_pipeline}
    with pytest.raises(Interrupted):
        run(edges, work_dir=tmp_path, on_round=interrupt_after(2), **options)
    incomplete_directory = tmp_path / "monoidal-data" / "round-3"
    incomplete_directory.mkdir()
    for name in "0.values", "0.changes", "0.note":
        (incomplete_directory / name).write_text("left by a kill")

    rounds = []
    actual = run(edges[::-1], work_dir=tmp_path, resume=True, on_round=rounds.append, **options)
    assert rounds[0].number == 3
    assert actual.frame.equals(run(edges, **options).frame)
    assert [path.name for path in tmp_path.iterdir()] == ["monoidal-run.json"]


def test_resume_continues_after_sigkill(tmp_path):
    edges = make_chain(6)
    script = f"""
import os
from monoidal import patterns, runners
patterns.bfs(
    {edges}, 0, work_dir={str(tmp_path)!r}, engine=lambda: runners.pipeline("direct"),
    on_round=lambda round: round.number == 3 and os.kill(os.getpid(), 9),
)"""
    assert run_python("-c", script).exit_code == -signal.SIGKILL
    rounds = []
    options = {"work_dir": tmp_path, "resume": True, "engine": create_pipeline}
    result = bfs(edges, 0, on_round=rounds.append, **options)
    assert [round.number for round in rounds] == [4, 5, 6, 7]
    assert result.to_dict() == {vertex: vertex for vertex in range(7)}


@pytest.mark.parametrize(
    ("run", "message"),
    [
        (partial(sssp, EDGES, 0), "unfinished run; set `resume=True`"),
        (partial(sssp, [*EDGES[:2], (2, 3, 4)], 0, resume=True), "other input"),
        (partial(sssp, [*EDGES[:2], (3, 2, 3)], 0, resume=True), "other input"),
        (partial(sssp, [*EDGES, EDGES[0]], 0, resume=True), "other input"),
        (partial(sssp, EDGES, 1, resume=True), "other parameters"),
        (partial(bfs, EDGES, 0, resume=True), "other parameters"),
        (partial(sssp, EDGES, 0, strategy="naive", resume=True), "other parameters"),
    ],
)
def test_different_run_is_rejected_and_leaves_directory_resumable(
    run, message, unfinished_run, tmp_path
):
    with pytest.raises(MonoidalError, match=message):
        run(**unfinished_run)
    assert sssp(EDGES, 0, resume=True, **unfinished_run).to_dict() == {0: 0, 1: 1, 2: 3, 3: 6}
    assert (tmp_path / "user.txt").exists()


def test_resume_rejects_changed_formula(tmp_path):
    def run(update, **options):
        algorithm = FixedFormulas({"n": 0}, "n", {"n": update}, combiner=m.Sum())
        iterate(algorithm, make_chain(1), work_dir=tmp_path, engine=create_pipeline, **options)

    with pytest.raises(Interrupted):
        run("n + 1", on_round=interrupt_after(1))
    with pytest.raises(MonoidalError, match="other formulas"):
        run("n + 2", resume=True)


def test_concurrent_run_in_same_directory_is_rejected(tmp_path):
    run = partial(bfs, make_chain(1), 0, work_dir=tmp_path, engine=create_pipeline)
    with pytest.raises(MonoidalError, match="another run is working"):
        run(on_round=lambda _: run(resume=True))


def test_stored_names_are_stable(unfinished_run, tmp_path):
    """A run must be resumable by a later release."""
    directory = tmp_path / "monoidal-data"
    expected_columns = {
        "round-0/0.vertices": ["vertex", "degree"],
        "round-0/0.edges": ["slot", "weight"],
        "round-0/0.targets": ["target", "home"],
        "round-0/0.values": ["distance"],
        "round-1/0.changes": [" row", "distance"],
    }
    columns = {name: pl.read_ipc_stream(directory / name).columns for name in expected_columns}
    assert columns == expected_columns
    assert json.loads((directory / "graph.json").read_text())["layout"] == {
        "has_text_ids": False,
        "has_small_ids": True,
        "has_whole_numbers": True,
        "partitions": 1,
        "bounds": None,
    }
    assert list(json.loads((directory / "1.json").read_text())) == ["round", "totals", "formulas"]
