"""Python workers for a local engine, each in its own process.

Beam's own pool runs workers either as threads of the driver, under one GIL, or as processes that
lack the driver's options and import path.
"""

import contextlib
import json
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import IO

import grpc
from apache_beam.portability.api import beam_fn_api_pb2, beam_fn_api_pb2_grpc

from monoidal.beam_compat.portability import WORKER_MAIN_MODULE
from monoidal.runners.portable.supervisor import (
    SIGNAL_EXIT_CODE_BASE,
    spawn_process,
    stop_processes,
)

_WORKER_COMMAND = (sys.executable, "-P", "-u", "-m", WORKER_MAIN_MODULE)
# At level INFO a worker logs its options, which may contain file system credentials.
_DEFAULT_OPTIONS = {"default_sdk_harness_log_level": "WARNING"}
# A healthy worker exits on the pool's SIGTERM, or by itself if the engine disconnects first.
_NORMAL_EXIT_CODES = (-signal.SIGTERM, SIGNAL_EXIT_CODE_BASE + signal.SIGTERM, 0, 1)


class WorkerPool(beam_fn_api_pb2_grpc.BeamFnExternalWorkerPoolServicer):
    """A gRPC service that starts and stops workers at the engine's request."""

    def __init__(
        self, options: Mapping[str, object], default_environment: Mapping[str, str], log: IO[bytes]
    ) -> None:
        self._log = log
        self._lock = threading.Lock()
        self._workers: dict[str, subprocess.Popen[bytes]] = {}
        self._is_closed = False
        self._environment = {
            **default_environment,
            **os.environ,
            "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
            "PIPELINE_OPTIONS": json.dumps({**_DEFAULT_OPTIONS, **options}, default=str),
        }

    @contextlib.contextmanager
    def serve_requests(self) -> Iterator[str]:
        """Listen on loopback and yield the address. Stop all workers when the block exits."""
        server = grpc.server(ThreadPoolExecutor(), options=[("grpc.so_reuseport", 0)])
        beam_fn_api_pb2_grpc.add_BeamFnExternalWorkerPoolServicer_to_server(self, server)
        port = server.add_insecure_port("127.0.0.1:0")
        server.start()
        try:
            yield f"127.0.0.1:{port}"
        finally:
            with self._lock:
                self._is_closed = True
                stop_processes(*self._workers.values())
            server.stop(grace=None).wait()

    def get_failed_exit_codes(self) -> list[int]:
        """Return the exit codes of the workers that failed without a request to stop."""
        with self._lock:
            exit_codes = [worker.poll() for worker in self._workers.values()]
        return [exit_code for exit_code in exit_codes if exit_code]

    def StartWorker(
        self, request: beam_fn_api_pb2.StartWorkerRequest, context: grpc.ServicerContext
    ) -> beam_fn_api_pb2.StartWorkerResponse:
        with self._lock:
            if self._is_closed:
                return beam_fn_api_pb2.StartWorkerResponse(error="the job has ended")
            quoted_url = json.dumps(request.control_endpoint.url)
            environment = self._environment | {
                "WORKER_ID": request.worker_id,
                "CONTROL_API_SERVICE_DESCRIPTOR": f"url: {quoted_url}",
            }
            self._workers[request.worker_id] = spawn_process(
                _WORKER_COMMAND, environment=environment, stderr=self._log
            )
        return beam_fn_api_pb2.StartWorkerResponse()

    def StopWorker(
        self, request: beam_fn_api_pb2.StopWorkerRequest, context: grpc.ServicerContext
    ) -> beam_fn_api_pb2.StopWorkerResponse:
        with self._lock:
            if worker := self._workers.get(request.worker_id):
                stop_processes(worker)
                # Prism also stops a crashed worker, whose exit code must still be reported.
                if worker.returncode in _NORMAL_EXIT_CODES:
                    del self._workers[request.worker_id]
        return beam_fn_api_pb2.StopWorkerResponse()
