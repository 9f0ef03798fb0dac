"""Running one job many times, with a different argument each time.

On the embedded runner, a small job spends 70 ms on construction, translation and unpickling, and
3 ms on execution. So it is built once there, and its stages and worker are reused.
"""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.portability.fn_api_runner import execution, fn_runner, worker_handlers
from apache_beam.runners.runner import PipelineResult, PipelineState

from monoidal._internal.local_reference import LocalReference
from monoidal.beam_compat.embedded_runner import EmbeddedRunner, has_one_worker


class RepeatedJob[T]:
    """A job whose steps `build` applies, given a pipeline and a getter for the run's argument.

    >>> from monoidal.runners import pipeline
    >>> def greet(p, get_name):
    ...     _ = p | beam.Impulse() | beam.Map(lambda _: print("hello", get_name()))
    >>> job = RepeatedJob(lambda: pipeline("direct"), greet)
    >>> results = job.run("Ada"), job.run("Alan")
    hello Ada
    hello Alan
    >>> job.close()
    """

    #: The argument of the current run.
    argument: T

    def __init__(
        self,
        create_pipeline: Callable[[], beam.Pipeline],
        build: Callable[[beam.Pipeline, Callable[[], T]], object],
    ) -> None:
        self._create_pipeline = create_pipeline
        self._build = build
        self._reusable_pipeline: beam.Pipeline | None = None

    def run(self, argument: T) -> PipelineResult:
        """Run the job to completion."""
        self.argument = argument
        if self._reusable_pipeline is not None:
            pipeline = self._reusable_pipeline
            return pipeline.runner.run_pipeline(pipeline, pipeline.options)
        with self._create_pipeline() as pipeline:
            if _can_reuse(pipeline):
                pipeline.runner = _ReusingEmbeddedRunner()
                self._reusable_pipeline = pipeline
                self._build(pipeline, partial(_get_argument, LocalReference.create(self)))
            else:
                self._build(pipeline, lambda: argument)
        return pipeline.result

    def close(self) -> None:
        if self._reusable_pipeline is not None:
            self._reusable_pipeline.runner.close()


def _can_reuse(pipeline: beam.Pipeline) -> bool:
    return isinstance(pipeline.runner, EmbeddedRunner) and has_one_worker(pipeline)


def _get_argument[T](job: LocalReference[RepeatedJob[T]]) -> T:
    return job.resolve().argument


class _ReusingRunner(fn_runner.FnApiRunner):
    """Runs the stages of its first pipeline on every call, with the same worker."""

    _translation: tuple[Any, list[Any]] | None = None
    _worker_manager: Any = None

    def run_pipeline(self, pipeline: beam.Pipeline, options: PipelineOptions) -> PipelineResult:
        if self._translation is None:
            return super().run_pipeline(pipeline, options)
        return self.run_stages(*self._translation)

    def run_stages(self, stage_context: Any, stages: list[Any]) -> PipelineResult:
        """Schedule bundles as the base class does, but leave the worker running."""
        self._translation = stage_context, stages
        if self._worker_manager is None:
            self._worker_manager = worker_handlers.WorkerHandlerManager(
                stage_context.components.environments, self._provision_info
            )
        stages = list(map(copy.copy, stages))
        for stage in stages:  # Execution mutates the transforms.
            stage.transforms = list(map(copy.deepcopy, stage.transforms))
        context = execution.FnApiRunnerExecutionContext(
            stages,
            self._worker_manager,
            stage_context.components,
            stage_context.safe_coders,
            stage_context.data_channel_coders,
            num_workers=1,
        )
        context.setup()
        metrics_by_stage: dict[str, list[Any]] = {}
        while len(context.queues.ready_inputs):
            stage_name, inputs = context.queues.ready_inputs.deque()
            bundle_manager = context.bundle_manager_for(context.stages[stage_name])
            response = self._execute_bundle(context, bundle_manager, inputs)
            metrics = metrics_by_stage.setdefault(stage_name, [])
            metrics.extend(response.process_bundle.monitoring_infos)
            if not len(context.queues.ready_inputs):
                self._schedule_ready_bundles(context)
        return fn_runner.RunnerResult(PipelineState.DONE, metrics_by_stage)

    def close(self) -> None:
        if self._worker_manager is not None:
            self._worker_manager.close_all()


class _ReusingEmbeddedRunner(EmbeddedRunner, _ReusingRunner):
    """Wraps every run in the error handling of `EmbeddedRunner`."""
