import logging

import apache_beam as beam
import polars as pl
import pytest
from apache_beam.options.pipeline_options import StandardOptions, TypeOptions
from apache_beam.testing.util import assert_that, equal_to

from monoidal._internal.errors import MonoidalError, UnsuitableValueError
from monoidal.pipelines.batch import Batch
from monoidal.pipelines.io.read import Read
from monoidal.pipelines.io.write import Write
from monoidal.runners import counters, pipeline
from tests.support.commands import run_python


def get_output(code, *arguments):
    result = run_python("-c", code, *arguments)
    return result.stdout + result.stderr


def test_import_loads_no_engine():
    code = """
import sys, monoidal.runners, monoidal.cli.options.engine_options
print([name for name in ("apache_beam", "grpc", "pyspark", "dask") if name in sys.modules])
"""
    assert get_output(code) == "[]\n"


def test_embedded_runner_logs_nothing_and_ignores_argv():
    code = """
from monoidal.runners import pipeline
with pipeline("direct", workers=2) as p:
    import apache_beam as beam
    p | beam.Create([1, 2]) | beam.CombineGlobally(sum) | beam.Map(print)
"""
    assert get_output(code, "--direct_num_workers=many") == "3\n"


@pytest.mark.parametrize("package", ["pipelines", "patterns"])
def test_import_suppresses_beam_logs_but_not_user_logs(package):
    code = f"""
import logging
logging.basicConfig(format="%(message)s")
import monoidal.{package}
logging.warning("apitools not found, says the user")
"""
    assert get_output(code) == "apitools not found, says the user\n"


class CountAccumulators(beam.CombineFn):
    def create_accumulator(self):
        return 0

    def add_input(self, accumulator, _):
        return 1

    def merge_accumulators(self, accumulators):
        return sum(accumulators)

    def extract_output(self, accumulator):
        return accumulator


@pytest.mark.parametrize("workers", [1, 3])
def test_each_worker_has_one_accumulator_and_counters_are_summed(workers):
    def increment_counters(_):
        beam.metrics.Metrics.counter("monoidal", "rows_in").inc()
        beam.metrics.Metrics.counter("other", "rows_in").inc()

    with pipeline("direct", workers=workers) as p:
        items = p | beam.Create(range(60)) | "Count" >> beam.Map(increment_counters)
        assert_that(items | beam.CombineGlobally(CountAccumulators()), equal_to([workers]))
    assert counters(p.result) == {"Count": {"rows_in": 60}}


def test_step_names_do_not_depend_on_worker_count(tmp_path):
    def run_job(workers):
        with pipeline("direct", workers=workers) as p:
            p | Read(tmp_path / "in.csv") | Write(tmp_path / "out.csv")
        return counters(p.result)

    (tmp_path / "in.csv").write_text("n\n1\n")
    assert run_job(1) == run_job(2) != {}


def test_monoidal_error_propagates_unchanged(caplog):
    def raise_type_error(_):
        raise UnsuitableValueError("cannot add text")

    with pytest.raises(UnsuitableValueError, match=r"^cannot add text$"), pipeline("direct") as p:
        p | beam.Create([1, 2]) | beam.Map(abs) | beam.Map(raise_type_error)
    assert not [record for record in caplog.records if record.levelno >= logging.WARNING]


def test_construction_failure_leaves_no_directory(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    with pytest.raises(MonoidalError, match="early"), pipeline("direct"):
        raise MonoidalError("early")
    assert not list(tmp_path.iterdir())


def test_failed_job_leaves_no_temporary_files(tmp_path):
    def emit_batch_and_fail(_):
        yield Batch(pl.DataFrame({"n": [1]}))
        assert list(tmp_path.iterdir())
        raise MonoidalError("late")

    with pytest.raises(MonoidalError, match="late"), pipeline("direct") as p:
        table = p | beam.Impulse() | beam.FlatMap(emit_batch_and_fail).with_output_types(Batch)
        table | Write(tmp_path / "out.csv")
    assert not list(tmp_path.iterdir())


def test_other_exception_names_its_step():
    with pytest.raises(ZeroDivisionError, match="Invert"), pipeline("direct") as p:
        p | beam.Create([0]) | "Invert" >> beam.Map(lambda n: 1 / n)


def test_flags_and_keywords_set_beam_options():
    p = pipeline("direct", beam_args=["--runtime_type_check"], streaming=True)
    assert p.options.view_as(TypeOptions).runtime_type_check
    assert p.options.view_as(StandardOptions).streaming


@pytest.mark.parametrize(
    ("runner", "arguments", "message"),
    [
        ("flnk", {}, "no runner 'flnk'; did you mean 'flink'"),
        ("direct", {"workers": 0}, "`workers` must be an integer of at least 1"),
        ("direct", {"workers": "2"}, "`workers` must be an integer of at least 1"),
        ("direct", {"retries": -1}, "`retries` must be an integer of at least 0"),
        ("direct", {"retries": 1}, "`retries` requires"),
        ("direct", {"master": "localhost:1"}, "`master` requires the flink or spark runner"),
        ("direct", {"beam_args": "--streaming"}, "a list of flags"),
        ("direct", {"beam_args": ["--direct_num_workers=x"]}, "invalid int value: 'x'$"),
        ("direct", {"beam_args": ["--runner=FlinkRunner"]}, "set `runner` before them"),
    ],
)
def test_invalid_argument_raises_without_stderr_output(runner, arguments, message, capsys):
    with pytest.raises(MonoidalError, match=message):
        pipeline(runner, **arguments)
    assert capsys.readouterr().err == ""
