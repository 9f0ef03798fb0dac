"""Beam's embedded runner, in this process: it downloads nothing and opens no port."""

import logging
from functools import partial
from typing import Any

import apache_beam as beam
from apache_beam.options.pipeline_options import DirectOptions, PipelineOptions
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from apache_beam.runners.portability.fn_api_runner.worker_handlers import EmbeddedWorkerHandler
from apache_beam.runners.runner import PipelineResult
from apache_beam.runners.worker.statesampler import set_current_tracker

from monoidal._internal.errors import MonoidalError
from monoidal._internal.log_filters import suppress_logs
from monoidal.beam_compat.pipeline_graph import find_upstream_tables
from monoidal.beam_compat.worker_threads import WorkerThreads

_LOGGER_NAMES = ("apache_beam.runners.common", FnApiRunner.__module__)


def runs_in_this_process(pipeline: beam.Pipeline) -> bool:
    """Return whether the workers of `pipeline` are threads of the driver's process."""
    mode = pipeline.options.view_as(DirectOptions).direct_running_mode
    return isinstance(pipeline.runner, FnApiRunner) and mode == "in_memory"


def has_one_worker(pipeline: beam.Pipeline) -> bool:
    """Return whether `pipeline` runs in this process with a single worker."""
    worker_count = pipeline.options.view_as(DirectOptions).direct_num_workers
    return runs_in_this_process(pipeline) and worker_count == 1


def has_one_bundle(table: beam.PCollection) -> bool:
    """Return whether a DoFn receives all of `table` in one bundle, in this process.

    A single worker runs each stage once, unless a DoFn sets a timer or defers a restriction.
    """
    if not (has_one_worker(table.pipeline) and table.is_bounded and table.windowing.is_default()):
        return False
    upstream_tables = find_upstream_tables(table, follow_side_inputs=False)
    return all(_runs_once(upstream.producer.transform) for upstream in upstream_tables)


def _runs_once(transform: beam.PTransform) -> bool:
    if not isinstance(transform, beam.ParDo):
        return isinstance(transform, beam.Impulse | beam.GroupByKey | beam.Flatten)
    signature = transform._signature
    return not (signature.is_splittable_dofn() or signature.is_stateful_dofn())


class EmbeddedRunner(FnApiRunner):
    """Raises a worker's `MonoidalError` unwrapped, and does not log the errors that it raises."""

    def run_pipeline(self, pipeline: beam.Pipeline, options: PipelineOptions) -> PipelineResult:
        self._worker_threads = WorkerThreads()
        try:
            with suppress_logs(_is_redundant_log, *_LOGGER_NAMES):
                try:
                    return super().run_pipeline(pipeline, options)
                except KeyboardInterrupt:
                    self._worker_threads.interrupt()
                    raise
        except Exception as error:
            # Beam raises a copy with the step's name appended while it handles the original,
            # or a `RuntimeError` if the original has no message.
            original = error.__context__ if hasattr(error, "_tagged_with_step") else None
            if not isinstance(original, MonoidalError | MemoryError | KeyboardInterrupt):
                raise
        raise original

    def _get_bundle_manager(self, context: Any) -> Any:
        for handler in context.worker_handlers:
            if isinstance(handler, EmbeddedWorkerHandler):
                process_bundle = partial(type(handler.worker).process_bundle, handler.worker)
                handler.worker.process_bundle = partial(self._worker_threads.run, process_bundle)
                cache = handler.bundle_processor_cache
                cache.get = partial(_get_processor_without_sampling, cache)
        return super()._get_bundle_manager(context)


def _get_processor_without_sampling(cache: Any, *arguments: str) -> Any:
    """Skip the timing thread that Beam starts for each bundle, and waits up to 200 ms to join."""
    processor = type(cache).get(cache, *arguments)
    sampler = processor.state_sampler
    sampler.start = partial(set_current_tracker, sampler)  # Counters need the tracker.
    sampler.stop_if_still_running = partial(set_current_tracker, None)
    return processor


def _is_redundant_log(record: logging.LogRecord) -> bool:
    # With several workers, Beam also recommends modes that listen on every network interface.
    return isinstance(record.msg, Exception) or "direct_running_mode" in str(record.msg)
