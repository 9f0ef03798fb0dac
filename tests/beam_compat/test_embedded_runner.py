import threading

import apache_beam as beam
import pytest
from apache_beam.runners.worker import statesampler

from monoidal import MonoidalError
from monoidal.beam_compat.embedded_runner import has_one_worker, runs_in_this_process
from monoidal.beam_compat.worker_threads import WorkerThreads
from monoidal.runners import counters
from tests.support.pipelines import collect_elements, collect_outputs, make_beam_pipeline


def raise_error(_):
    raise MonoidalError("invalid input")


@pytest.mark.parametrize("workers", [1, 2])
def test_worker_error_is_raised_unwrapped_and_not_logged(workers, caplog):
    with pytest.raises(MonoidalError, match=r"^invalid input$"):
        collect_elements(lambda p: p | beam.Impulse() | beam.Map(raise_error), workers)
    assert "invalid input" not in caplog.text


@pytest.mark.parametrize("workers", [1, 2])
def test_bundles_run_in_registered_threads(workers, monkeypatch):
    registered_ids = set()
    run = WorkerThreads.run

    def record_and_run(*args):
        registered_ids.add(threading.get_ident())
        return run(*args)

    monkeypatch.setattr(WorkerThreads, "run", record_and_run)
    [thread_id] = collect_elements(
        lambda p: p | beam.Impulse() | beam.Map(lambda _: threading.get_ident()), workers
    )
    assert thread_id in registered_ids


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, (True, True)),
        ({"direct_num_workers": 2}, (True, False)),
        ({"direct_running_mode": "multi_processing"}, (False, False)),
    ],
)
def test_process_and_worker_count_follow_the_options(options, expected):
    pipeline = make_beam_pipeline(**options)
    assert (runs_in_this_process(pipeline), has_one_worker(pipeline)) == expected


def test_bundle_counts_metrics_without_a_sampling_thread():
    def inspect_sampler(_):
        beam.metrics.Metrics.counter("monoidal", "calls").inc()
        return statesampler.get_current_tracker().started

    outputs = collect_outputs(lambda p: {"started": p | beam.Impulse() | beam.Map(inspect_sampler)})
    assert outputs["started"].elements == [False]
    assert sum(step.get("calls", 0) for step in counters(outputs.result).values()) == 1
