"""The job service process, which is kept running between pipelines."""

import atexit
import contextlib
import errno
import os
import socket
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import IO, TYPE_CHECKING

from monoidal.runners.portable.failures import EngineError
from monoidal.runners.portable.supervisor import spawn_process, stop_processes

if TYPE_CHECKING:
    from monoidal.runners.portable.engines import Engine

_LOG_VARIABLE = "MONOIDAL_ENGINE_LOG"
_LOG_TAIL_BYTES = 8192
_START_TIMEOUT_SECONDS = 120
_POLL_INTERVAL_SECONDS = 0.05


class JobService:
    """A running engine that serves Beam's job API at `address`."""

    def __init__(self, engine: Engine) -> None:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        self.engine = engine
        self.address = f"127.0.0.1:{port}"
        with contextlib.ExitStack() as stack:
            self.log = stack.enter_context(_open_log())
            temporary_directory = tempfile.TemporaryDirectory(prefix=f"monoidal-{engine.name}-")
            scratch_directory = Path(stack.enter_context(temporary_directory))
            command = engine.build_command(port, scratch_directory)
            self.process = spawn_process(
                command, scratch_directory, stdout=self.log, stderr=self.log
            )
            stack.callback(stop_processes, self.process)
            self._wait_until_listening(port)
            if _is_bound_to_all_interfaces(port):
                raise EngineError(
                    f"this {engine.name} listens on every interface, and would run anyone's job;"
                    " use the one from Beam 2.79 or later"
                )
            self._resources = stack.pop_all()

    @property
    def is_running(self) -> bool:
        return self.process.poll() is None

    def stop(self) -> None:
        self._resources.close()

    def _wait_until_listening(self, port: int) -> None:
        deadline = time.monotonic() + _START_TIMEOUT_SECONDS
        while self.is_running and time.monotonic() < deadline:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    return
            time.sleep(_POLL_INTERVAL_SECONDS)
        raise EngineError(f"{self.engine.name} did not start: {self.read_last_error()}")

    def read_last_error(self) -> str:
        """Return the last log line that names an error, or else the last log line."""
        descriptor = self.log.fileno()
        offset = max(0, os.fstat(descriptor).st_size - _LOG_TAIL_BYTES)
        tail = os.pread(descriptor, _LOG_TAIL_BYTES, offset).decode(errors="replace")
        # Indented lines are stack frames.
        lines = [line for line in tail.splitlines() if line[:1].strip()]
        if not lines:
            return "its log is empty"
        error_lines = [line for line in lines if "Error" in line or "Exception" in line]
        return (error_lines or lines)[-1].removeprefix("Caused by: ")


def _open_log() -> IO[bytes]:
    path = os.environ.get(_LOG_VARIABLE)
    return open(path, "a+b") if path else tempfile.TemporaryFile("a+b")


def _is_bound_to_all_interfaces(port: int) -> bool:
    """A wildcard listener also occupies its port on 127.0.0.2, if the host has that address."""
    with socket.socket() as probe:
        try:
            probe.bind(("127.0.0.2", port))
        except OSError as error:
            return error.errno == errno.EADDRINUSE
    return False


class _ServiceCache:
    """At most one service. It outlives each job, so it belongs to the process."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self._service: JobService | None = None

    def get_or_start(self, engine: Engine) -> JobService:
        service = self._service
        if service is None or not service.is_running or service.engine.settings != engine.settings:
            self.stop_service()
            service = JobService(engine)
            self._service = service
        return service

    def stop_service(self) -> None:
        service = self._service
        self._service = None
        if service is not None:
            service.stop()


_SERVICE_CACHE = _ServiceCache()


@contextlib.contextmanager
def acquire_job_service(engine: Engine) -> Iterator[JobService]:
    """Yield a service for exclusive use. It is reused by the next job unless the block raises."""
    with _SERVICE_CACHE.lock:
        service = _SERVICE_CACHE.get_or_start(engine)
        try:
            yield service
        except BaseException:
            stop_engine()
            raise


@atexit.register
def stop_engine() -> None:
    """Stop the engine that `pipeline` keeps running for the next job, if there is one.

    Otherwise it stops when the interpreter exits.

    >>> stop_engine()
    """
    _SERVICE_CACHE.stop_service()
