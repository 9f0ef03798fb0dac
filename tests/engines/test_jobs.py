"""Every job writes the same bytes on every engine as on the embedded runner."""

import functools
import importlib
import os
import signal
import sys
from pathlib import Path

import apache_beam as beam
import polars as pl
import pytest
from inputs import write_inputs
from jobs import JOBS, build_statistics, read_table

import monoidal
from monoidal import pipelines as mp
from monoidal.runners import counters, pipeline

WORKER_COUNT = 2
JOB_MODULES = {
    path.stem: importlib.import_module(path.stem)
    for path in sorted(Path(__file__).parent.glob("jobs*.py"))
}
COMMANDS = {
    f"{module_name}-{name}": arguments
    for module_name, module in JOB_MODULES.items()
    for name, arguments in getattr(module, "COMMANDS", {}).items()
}


@pytest.fixture(scope="session")
def input_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("inputs")
    write_inputs(directory)
    for module in JOB_MODULES.values():
        if hasattr(module, "write_inputs"):
            module.write_inputs(directory)
    return directory


def run_jobs(p, module_name, input_directory, output_directory):
    """Run a module's jobs as one pipeline, because each pipeline has a start-up cost."""

    @beam.ptransform_fn
    def write_job_output(begin, job, path):
        return job(begin, input_directory) | mp.Write(path)

    with p:
        for name, job in JOBS[module_name].items():
            p | name >> write_job_output(job, output_directory / f"{name}.csv")


def read_outputs(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


@pytest.fixture(scope="session")
def get_result(input_directory, tmp_path_factory):
    """A function that returns the output directory and the counters of a module's jobs."""

    @functools.cache
    def run_once(runner, module_name):
        directory = tmp_path_factory.mktemp(f"{runner}-{module_name}")
        try:
            p = pipeline(runner, workers=1 if runner == "direct" else WORKER_COUNT)
            run_jobs(p, module_name, input_directory, directory)
        except Exception as error:
            return error
        return directory, counters(p.result)

    def get_result(runner, module_name):
        result = run_once(runner, module_name)
        if isinstance(result, Exception):
            raise result
        return result

    return get_result


def test_monoidal_is_imported_from_the_wheel():
    assert Path(monoidal.__file__).is_relative_to(sys.prefix)


@pytest.mark.parametrize(
    ("module_name", "name"),
    [(module_name, name) for module_name in JOBS for name in JOBS[module_name]],
)
def test_job_output_equals_embedded(runner, module_name, name, get_result):
    expected = (get_result("direct", module_name)[0] / f"{name}.csv").read_bytes()
    actual = (get_result(runner, module_name)[0] / f"{name}.csv").read_bytes()
    assert expected.count(b"\n") > 1
    assert actual == expected


@pytest.mark.parametrize("module_name", JOBS)
def test_jobs_leave_only_their_outputs(runner, module_name, get_result):
    directory, _ = get_result(runner, module_name)
    expected = {f"{name}.csv" for name in JOBS[module_name]}
    assert {path.name for path in directory.iterdir()} == expected


@pytest.mark.parametrize("module_name", JOBS)
def test_row_counters_equal_embedded(runner, module_name, get_result):
    def get_row_counts(engine):
        return {
            (step, name): count
            for step, counts in get_result(engine, module_name)[1].items()
            for name, count in counts.items()
            if name in ("rows_read", "rows_written") and count
        }

    assert get_row_counts(runner) == get_row_counts("direct") != {}


@pytest.mark.parametrize("module_name", ["jobs", "jobs_relational"])
@pytest.mark.parametrize("engine", ["flink", "spark"])
def test_default_job_server_output_equals_embedded(
    engine, module_name, local_downloads, input_directory, get_result, tmp_path
):
    """Flink 1.20 and Spark 3.5, which `runner` does not cover."""
    run_jobs(pipeline(engine, workers=WORKER_COUNT), module_name, input_directory, tmp_path)
    assert read_outputs(tmp_path) == read_outputs(get_result("direct", module_name)[0])


@pytest.fixture
def get_output(input_directory, monkeypatch, run_command):
    """A function that returns a command's stdout. It runs in process, on the running engine."""
    monkeypatch.chdir(input_directory)

    def get_output(*arguments, **options):
        arguments = [argument.replace("{runner}", options["runner"]) for argument in arguments]
        output = run_command(*arguments, text=False, **options).assert_success()
        assert output.count(b"\n") > 1
        return output

    return get_output


@pytest.mark.parametrize("name", COMMANDS)
def test_command_output_equals_embedded(runner, name, get_output):
    expected = get_output(*COMMANDS[name], runner="direct")
    assert get_output(*COMMANDS[name], f"--workers={WORKER_COUNT}", runner=runner) == expected


def test_process_workers_need_only_the_wheel(runner, process_worker_flags, get_output):
    command = COMMANDS["jobs-aggregate"]
    actual = get_output(
        *command, f"--workers={WORKER_COUNT}", runner=runner, beam_args=process_worker_flags
    )
    assert actual == get_output(*command, runner="direct")


def kill_worker_once(marker):
    """Return a transform that kills its worker on the second batch, unless `marker` exists."""
    calls = []

    def forward_batch(batch):
        calls.append(None)
        if len(calls) == 2 and not os.path.exists(marker):
            Path(marker).touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return batch

    return beam.Map(forward_batch).with_output_types(mp.Batch)


def assert_survives_killed_worker(p, input_directory, get_result, tmp_path):
    marker = tmp_path / "killed"
    output_directory = tmp_path / "out"
    output_directory.mkdir()
    with p:
        # The worker is killed with rows partly spooled and partial states still buffered.
        table = read_table(p, input_directory / "events.csv") | kill_worker_once(str(marker))
        table | "Copy" >> mp.Write(output_directory / "copy.csv")
        table | "Shards" >> mp.Write(f"{output_directory}/shards/")
        table | mp.Aggregate(build_statistics(), by=["k"]) | mp.Write(output_directory / "keys.csv")
    assert marker.exists()
    expected_directory, _ = get_result("direct", "jobs")
    assert (output_directory / "copy.csv").read_bytes() == (
        expected_directory / "copy_csv.csv"
    ).read_bytes()
    assert (output_directory / "keys.csv").read_bytes() == (
        expected_directory / "few_keys_csv.csv"
    ).read_bytes()
    shards = pl.read_parquet(output_directory / "shards/part-*")
    source = pl.read_parquet(input_directory / "events.parquet")
    assert shards.sort(pl.all()).equals(source.sort(pl.all()))
    assert {path.name for path in output_directory.iterdir()} == {"copy.csv", "keys.csv", "shards"}


def test_job_is_resubmitted_when_pool_worker_is_killed(
    runner, input_directory, get_result, tmp_path
):
    p = pipeline(runner, workers=2, retries=2)
    assert_survives_killed_worker(p, input_directory, get_result, tmp_path)


@pytest.mark.parametrize("release", ["flink-1.20", "flink-2.1", "spark-4"])
def test_engine_retries_task_of_killed_worker(
    release, use_release, process_worker_flags, input_directory, get_result, tmp_path
):
    flags = [*process_worker_flags, "--parallelism=1"]
    p = pipeline(use_release(release), workers=1, retries=2, beam_args=flags)
    assert_survives_killed_worker(p, input_directory, get_result, tmp_path)
