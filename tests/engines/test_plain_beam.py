"""The guarantees of `pipeline` on every engine, tested with Beam's own transforms."""

import os
import signal

import apache_beam as beam
import pytest
from releases import ENGINES_DIRECTORY

from monoidal._internal.errors import MonoidalError, UnsuitableValueError
from monoidal.runners import counters, pipeline


def count_item(item):
    beam.metrics.Metrics.counter("monoidal", "rows_in").inc()
    beam.metrics.Metrics.counter("other", "rows_in").inc()
    return item


def test_counters_are_per_step_and_per_job(runner):
    for size in (100, 7):
        with pipeline(runner, workers=2) as p:
            pairs = p | beam.Create(range(size)) | "Before" >> beam.Map(count_item)
            pairs | beam.GroupBy(lambda n: n % 3) | "After" >> beam.Map(count_item)
        assert counters(p.result) == {"After": {"rows_in": 3}, "Before": {"rows_in": size}}


def test_zero_counter_is_zero_or_absent(runner):
    def increment_by_zero(_):
        beam.metrics.Metrics.counter("monoidal", "bad_rows").inc(0)

    with pipeline(runner, workers=2) as p:
        p | beam.Create([1]) | "Count" >> beam.Map(increment_by_zero)
    assert counters(p.result) in ({"Count": {"bad_rows": 0}}, {})


def raise_type_error(_):
    raise UnsuitableValueError("cannot add 'Zürich': it is text")


def test_monoidal_error_propagates_unchanged(runner):
    with pytest.raises(UnsuitableValueError) as raised, pipeline(runner, workers=2) as p:
        p | beam.Create(range(10)) | beam.Reshuffle() | beam.Map(raise_type_error)
    assert str(raised.value) == "cannot add 'Zürich': it is text"


def invert(number):
    return 1 / number


def test_other_exception_keeps_type_step_and_traceback(runner):
    with pytest.raises(ZeroDivisionError) as raised, pipeline(runner, workers=2) as p:
        p | beam.Create([1, 0]) | "Invert" >> beam.Map(invert)
    assert str(raised.value) == "division by zero [while running 'Invert']"
    (note,) = raised.value.__notes__
    assert "return 1 / number" in note
    assert ".java" not in note


def test_killed_worker_without_retries_raises_one_line_error(runner):
    expected = "^a worker was killed, perhaps for lack of memory$"
    with pytest.raises(MonoidalError, match=expected), pipeline(runner, workers=2) as p:
        p | beam.Create([1]) | beam.Map(lambda _: os.kill(os.getpid(), signal.SIGKILL))


def test_flink_task_output_may_exceed_heap_size(use_release):
    # Flink and Spark both queue at most 100 messages of a bundle.
    runner = use_release("flink-1.20")
    with pipeline(runner, workers=1, job_server_jvm_properties=["-Xmx768m"]) as p:
        blocks = p | beam.Impulse() | beam.FlatMap(lambda _: (bytes(2 << 20) for _ in range(500)))
        blocks | beam.Reshuffle() | "After" >> beam.Map(count_item)
    assert counters(p.result) == {"After": {"rows_in": 500}}


def test_heap_exhaustion_raises_one_line_error(use_release):
    # Flink 2 keeps a shuffle in the heap, which is why it is not the default.
    runner = use_release("flink-2.1")
    p = pipeline(runner, workers=1, job_server_jvm_properties=["-Xmx512m"])
    with pytest.raises(MonoidalError, match=r"^flink ran out of memory; .*-XmxSIZE$"), p:
        blocks = p | beam.Impulse() | beam.FlatMap(lambda _: (bytes(2 << 20) for _ in range(300)))
        blocks | beam.GroupBy(len)


def test_flink_2_runs_more_tasks_than_workers(use_release):
    with pipeline(use_release("flink-2.1"), workers=1, parallelism=3) as p:
        p | beam.Create(range(10)) | "After" >> beam.Map(count_item)
    assert counters(p.result) == {"After": {"rows_in": 10}}


def test_old_hadoop_client_error_names_the_fix(monkeypatch):
    monkeypatch.setenv("MONOIDAL_SPARK", str(ENGINES_DIRECTORY / "spark-3"))
    p = pipeline("spark", workers=1)
    with pytest.raises(MonoidalError, match=r"getSubject .*hadoop-client-runtime 3\.5 first"), p:
        p | beam.Create([1])
