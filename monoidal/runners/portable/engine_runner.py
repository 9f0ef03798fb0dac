"""The Beam runner that submits a pipeline to a job service and waits for it."""

import contextlib
import signal
import subprocess
import threading
import time
from collections.abc import Iterable, Mapping
from typing import Any, Protocol, runtime_checkable

import apache_beam as beam
import grpc
from apache_beam.options.pipeline_options import PipelineOptions, PortableOptions, SetupOptions
from apache_beam.portability.api import beam_job_api_pb2, beam_job_api_pb2_grpc, beam_runner_api_pb2
from apache_beam.runners.runner import PipelineResult, PipelineState
from apache_beam.transforms import environments

from monoidal._internal.errors import MonoidalError
from monoidal.beam_compat import portability
from monoidal.runners.cleanup import find_transforms
from monoidal.runners.pipeline_options import get_explicit_options
from monoidal.runners.portable.engines import Engine
from monoidal.runners.portable.failures import EngineError, WorkerLostError, find_failure_cause
from monoidal.runners.portable.job_service import acquire_job_service
from monoidal.runners.portable.supervisor import SIGNAL_EXIT_CODE_BASE
from monoidal.runners.portable.worker_pool import WorkerPool

_POLL_INTERVAL_SECONDS = 0.05
_HEARTBEAT_INTERVAL_SECONDS = 5
_WORKER_EXIT_DELAY_SECONDS = 0.5
_MESSAGE_TIMEOUT_SECONDS = 5
_ENGINE_EXIT_TIMEOUT_SECONDS = 5
_JVM_OUT_OF_MEMORY_EXIT_CODE = 3  # from -XX:+ExitOnOutOfMemoryError

type _JobServiceStub = beam_job_api_pb2_grpc.JobServiceStub
type _MessageStream = Iterable[beam_job_api_pb2.JobMessagesResponse]


@runtime_checkable
class _SizedSource(Protocol):
    @property
    def total_bytes(self) -> int: ...


class EngineRunner(portability.PortableRunner):
    """Runs a job to completion, and raises its root cause if it fails."""

    def __init__(self, engine: Engine, options: PipelineOptions) -> None:
        super().__init__()
        self._engine = engine
        environment_type = options.view_as(PortableOptions).environment_type
        self._uses_worker_pool = environment_type in (None, "LOOPBACK")
        if self._uses_worker_pool and not engine.is_local:
            raise MonoidalError(
                "a cluster needs workers that have monoidal installed; set the Beam options"
                " `environment_type` (DOCKER, PROCESS or EXTERNAL) and `environment_config`"
            )

    def run_pipeline(self, pipeline: beam.Pipeline, options: PipelineOptions) -> PipelineResult:
        engine = self._engine
        sources = find_transforms(pipeline, _SizedSource)
        engine.scale_to_input(sum(source.total_bytes for source in sources))
        self._default_options = engine.get_job_options()
        if engine.retries and engine.retries_tasks and not self._uses_worker_pool:
            # An engine replaces a crashed worker only if it caches no idle workers.
            self._default_options["environment_cache_millis"] = 0
        setup_options = options.view_as(SetupOptions)
        setup_options.beam_plugins = [*(setup_options.beam_plugins or ()), *engine.worker_plugins]
        # An engine sends task retries to the same crashed pool worker, so resubmit the job.
        retryable_error = WorkerLostError if engine.retries_tasks else Exception
        for _ in range(engine.retries):
            with contextlib.suppress(retryable_error):
                return self._run_attempt(pipeline, options)
        return self._run_attempt(pipeline, options)

    def _run_attempt(self, pipeline: beam.Pipeline, options: PipelineOptions) -> PipelineResult:
        with contextlib.ExitStack() as stack:
            self._service = stack.enter_context(acquire_job_service(self._engine))
            environment = self._engine.get_worker_environment()
            self._pool = WorkerPool(get_explicit_options(options), environment, self._service.log)
            if self._uses_worker_pool:
                self._pool_address = stack.enter_context(self._pool.serve_requests())
            return super().run_pipeline(pipeline, options)

    def default_environment(self, options: PipelineOptions) -> environments.Environment:
        if not self._uses_worker_pool:
            return super().default_environment(options)
        capabilities = environments.python_sdk_capabilities()
        return environments.ExternalEnvironment(self._pool_address, capabilities=capabilities)

    def run_portable_pipeline(
        self, pipeline: beam_runner_api_pb2.Pipeline, options: PipelineOptions
    ) -> PipelineResult:
        pipeline = portability.optimize_pipeline(pipeline, options)
        channel_options = [("grpc.max_receive_message_length", -1)]
        with grpc.insecure_channel(self._service.address, channel_options) as channel:
            stub = beam_job_api_pb2_grpc.JobServiceStub(channel)
            submitter = _JobSubmitter(stub, options, self._default_options)
            try:
                job_id, message_stream, _ = submitter.submit(pipeline)
                self._wait_for_job(stub, job_id, message_stream)
                metrics = stub.GetJobMetrics(beam_job_api_pb2.GetJobMetricsRequest(job_id=job_id))
            except grpc.RpcError as error:
                raise self._translate_rpc_error(error) from None
        return _FinishedJobResult(metrics, pipeline)

    def _wait_for_job(self, stub: _JobServiceStub, job_id: str, stream: _MessageStream) -> None:
        messages: list[str] = []
        collector = threading.Thread(target=_collect_messages, args=(stream, messages), daemon=True)
        collector.start()
        request = beam_job_api_pb2.GetJobStateRequest(job_id=job_id)
        next_heartbeat_time = time.monotonic()
        while (state := stub.GetState(request).state) not in portability.TERMINAL_STATES:
            self._raise_if_worker_failed()
            if time.monotonic() >= next_heartbeat_time:
                self._engine.send_heartbeat(job_id)
                next_heartbeat_time = time.monotonic() + _HEARTBEAT_INTERVAL_SECONDS
            time.sleep(_POLL_INTERVAL_SECONDS)
        if state != beam_job_api_pb2.JobState.DONE:
            collector.join(_MESSAGE_TIMEOUT_SECONDS)
            cause = find_failure_cause(self._engine.name, messages)
            if isinstance(cause, EngineError):
                # The engine may notice a worker's crash before its supervisor has exited.
                time.sleep(_WORKER_EXIT_DELAY_SECONDS)
                self._raise_if_worker_failed()
            raise cause

    def _raise_if_worker_failed(self) -> None:
        # An engine waits almost indefinitely for a worker that exits before it connects.
        exit_codes = self._pool.get_failed_exit_codes()
        if exit_codes and self._service.is_running:
            if exit_codes[-1] == SIGNAL_EXIT_CODE_BASE + signal.SIGKILL:
                raise WorkerLostError("a worker was killed, perhaps for lack of memory")
            cause = self._service.read_last_error()
            raise WorkerLostError(f"a worker exited with status {exit_codes[-1]}: {cause}")

    def _translate_rpc_error(self, error: grpc.RpcError) -> EngineError:
        name = self._engine.name
        if error.code() != grpc.StatusCode.UNAVAILABLE:
            details = error.details() or self._service.read_last_error()
            first_line, _, _ = details.partition("\n")
            return EngineError(f"{name} rejected the job: {first_line}")
        # Check the exit code first: the log may end with the workers' connection errors.
        with contextlib.suppress(subprocess.TimeoutExpired):
            exit_code = self._service.process.wait(_ENGINE_EXIT_TIMEOUT_SECONDS)
            if exit_code == _JVM_OUT_OF_MEMORY_EXIT_CODE:
                return EngineError(
                    f"{name} ran out of memory; increase its heap size by setting the Beam option"
                    " `job_server_jvm_properties` to -XmxSIZE"
                )
        return EngineError(f"{name} stopped: {self._service.read_last_error()}")


class _JobSubmitter(portability.JobServiceHandle):
    """Submits a job with `default_options` for the options that the user has not set."""

    def __init__(
        self, stub: _JobServiceStub, options: PipelineOptions, default_options: Mapping[str, object]
    ) -> None:
        super().__init__(stub, options, retain_unknown_options=True)
        self._default_options = default_options

    def get_pipeline_options(self) -> Any:
        explicit_options = get_explicit_options(self.options)
        defaults = {
            name: value
            for name, value in self._default_options.items()
            if name not in explicit_options
        }
        encoded_options = super().get_pipeline_options()
        encoded_options.MergeFrom(self.encode_pipeline_options(defaults))
        # The job server was started with these, and a job's values would override them.
        for name in ("flink_master", "flink_conf_dir"):
            encoded_options.fields.pop(f"beam:option:{name}:v1", None)
        return encoded_options


def _collect_messages(stream: _MessageStream, messages: list[str]) -> None:
    with contextlib.suppress(grpc.RpcError):
        for response in stream:
            if text := response.message_response.message_text:
                messages.append(text)


class _FinishedJobResult(PipelineResult):
    """A result that stays readable after the engine has stopped."""

    def __init__(
        self,
        response: beam_job_api_pb2.GetJobMetricsResponse,
        pipeline: beam_runner_api_pb2.Pipeline,
    ) -> None:
        super().__init__(PipelineState.DONE)
        # Engines label a metric with its transform's id. Use the name, as the embedded runner does.
        transforms = pipeline.components.transforms
        for metric in (*response.metrics.attempted, *response.metrics.committed):
            transform_id = metric.labels.get("PTRANSFORM", "")
            if transform_id in transforms:
                metric.labels["PTRANSFORM"] = transforms[transform_id].unique_name
        self._metrics = portability.PortableMetrics(response)

    def wait_until_finish(self, duration: float | None = None) -> PipelineState:
        return self.state

    def metrics(self) -> portability.PortableMetrics:
        return self._metrics
