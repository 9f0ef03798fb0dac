"""Damage, kills, concurrent runs, cleanup and invalid arguments."""

import itertools
import shutil
from concurrent.futures import ThreadPoolExecutor

import apache_beam as beam
import polars as pl
import pytest

import monoidal as m
from monoidal import pipelines as mp
from monoidal import runners
from monoidal.pipelines.incremental import evaluation, merge_tree
from monoidal.pipelines.incremental.cache_directory import SUBDIRECTORY_NAME
from monoidal.storage import temporary_names
from tests.support.incremental import list_cache_files, run_aggregation, run_until_killed

STATS = m.Record(n=m.Count(), top=m.Max("x"))
DAY_COUNT = 5


@pytest.fixture(autouse=True)
def write_days(write_files, monkeypatch):
    monkeypatch.setattr(merge_tree, "MAX_CHILDREN", 2)
    write_files({f"{day}.csv": f"x\n{day}\n" for day in range(DAY_COUNT)})


@pytest.mark.parametrize(
    "damage",
    [
        pytest.param(lambda contents: [b""] * len(contents), id="empty"),
        pytest.param(lambda contents: [data[:-1] for data in contents], id="truncated"),
        pytest.param(lambda contents: [data.replace(b"t", b"u") for data in contents], id="bytes"),
        pytest.param(lambda contents: contents[1:] + contents[:1], id="swapped"),
    ],
)
def test_damaged_cache_is_rebuilt(check_run, cache_directory, damage):
    check_run(STATS)
    paths = list_cache_files(cache_directory)
    for path, data in zip(paths, damage([path.read_bytes() for path in paths]), strict=True):
        path.write_bytes(data)
    assert check_run(STATS)["files_read"] == DAY_COUNT
    counters = check_run(STATS)
    assert (counters["files_scanned"], counters["files_reused"]) == (0, DAY_COUNT)


def test_kill_at_every_step(write_files, input_directory, cache_directory, tmp_path, monkeypatch):
    run_aggregation(input_directory, STATS, incremental=cache_directory)
    shutil.copytree(cache_directory, tmp_path / "backup")
    write_files({"2.csv": "x\n20\n21\n"})
    expected, _ = run_aggregation(input_directory, STATS)
    for operation_index in itertools.count():
        shutil.rmtree(cache_directory)
        shutil.copytree(tmp_path / "backup", cache_directory)
        if not run_until_killed(input_directory, cache_directory, STATS, operation_index):
            break
        monkeypatch.setattr(temporary_names, "_is_running", lambda _: False)
        actual, counters = run_aggregation(input_directory, STATS, incremental=cache_directory)
        assert actual == expected
        assert counters["files_reused"] >= DAY_COUNT - 1
        assert len(list_cache_files(cache_directory)) == len(list_cache_files(tmp_path / "backup"))
    assert operation_index > 4


@pytest.mark.parametrize("other_aggregator", [STATS, m.Min("x")])
def test_another_run_replaces_the_entries_that_a_run_planned_to_use(
    check_run, input_directory, cache_directory, monkeypatch, other_aggregator
):
    check_run(STATS)
    store_leaves = evaluation.TreeEvaluator.store_leaves

    def run_other_job(evaluator, leaves):
        monkeypatch.setattr(evaluation.TreeEvaluator, "store_leaves", store_leaves)
        arguments = input_directory / "0.csv", other_aggregator
        with ThreadPoolExecutor(1) as executor:
            executor.submit(run_aggregation, *arguments, incremental=cache_directory).result()
        store_leaves(evaluator, leaves)

    monkeypatch.setattr(evaluation.TreeEvaluator, "store_leaves", run_other_job)
    assert check_run(STATS)["files_read"] >= DAY_COUNT - 1


def test_cleanup_keeps_foreign_files_and_those_of_a_running_job(check_run, cache_directory):
    states_name = f"{'0' * 32}.states"
    running_name = f".{states_name}.monoidal-{temporary_names.create_token()}"
    names = ["notes.txt", "day.states", f"{states_name}.bak", running_name, f"sub/{states_name}"]
    paths = [cache_directory / SUBDIRECTORY_NAME / name for name in names]
    paths += [cache_directory / states_name, cache_directory / "index"]
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("foreign")
    check_run(STATS)
    assert [path.read_text() for path in paths] == ["foreign"] * len(paths)


@pytest.mark.parametrize(("pattern", "cache_name"), [("", ""), ("*", "cache"), ("**", "a/cache")])
def test_cache_inside_the_input_is_not_read(input_directory, pattern, cache_name):
    source = input_directory / pattern
    expected, _ = run_aggregation(source, STATS)
    run_aggregation(source, STATS, incremental=input_directory / cache_name)
    actual, counters = run_aggregation(source, STATS, incremental=input_directory / cache_name)
    assert (actual, counters["files_reused"]) == (expected, DAY_COUNT)


ELEMENTWISE_FUNCTION = pl.col("x").map_batches(abs, pl.Int64, is_elementwise=True)
UNSTORABLE = m.Aggregator(m.Monoid(object, lambda a, _: a, commutative=True), name="objects")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"aggregator": m.Sum(lambda row: row["x"])}, "its function needs a name="),
        ({"aggregator": UNSTORABLE}, "give its Monoid a codec="),
        ({"by": {"k": lambda row: 1}}, "Python function in a key"),
        ({"by": {"k": ELEMENTWISE_FUNCTION}}, "cannot detect a change of the Python function"),
        ({"steps": [mp.Select(lambda row: True)]}, "Python function in Select"),
        ({"steps": [mp.Project(x=lambda row: 1)]}, "Python function in Project"),
        ({"steps": [mp.Project(y="x")]}, "field 'x'"),
        ({"steps": [beam.Map(lambda batch: batch)]}, "only Select and Project"),
        ({"steps": [beam.WindowInto(beam.window.Sessions(1))]}, "only Select and Project"),
        ({"read": {"bad_rows": "bad.csv"}}, "cannot be combined with `bad_rows`"),
        ({"time": "x", "gap": "1h"}, "`gap` cannot be combined with `incremental`"),
        ({"incremental": ""}, "must name a directory"),
        ({"incremental": __file__}, "is not a directory"),
    ],
)
@pytest.mark.usefixtures("working_directory")
def test_unsupported_job_is_rejected(input_directory, cache_directory, options, message):
    options = {"aggregator": STATS, "incremental": cache_directory} | options
    with pytest.raises(m.MonoidalError, match=message):
        run_aggregation(input_directory, **options)


def test_two_aggregations_cannot_share_a_directory(input_directory, cache_directory):
    rows = runners.pipeline("direct") | mp.Read(input_directory)
    _ = rows | "First" >> mp.Aggregate(STATS, incremental=cache_directory)
    with pytest.raises(m.MonoidalError, match="use different directories"):
        _ = rows | "Second" >> mp.Aggregate(m.Count(), incremental=cache_directory)


def test_command_reports_what_it_reused(run_command, write_files, working_directory):
    command = "aggregate input -a n=sum(x) --where x>0"
    run_command(f"{command} --incremental cache").assert_success()
    write_files({"new.csv": "x\n10\n"})
    result = run_command(f"{command} --incremental cache --stats")
    assert result.stdout == run_command(command).stdout == "n\n20\n"
    assert result.stderr.startswith("Aggregate: 5 files reused, 1 files scanned, 1 files read,")


def test_command_rejects_a_pipe(run_command, working_directory):
    result = run_command("aggregate - -a count() --incremental cache", stdin=b"x\n1\n")
    assert "--incremental requires files, and standard input is a pipe" in result.assert_error()
