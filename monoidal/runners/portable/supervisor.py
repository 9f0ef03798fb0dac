"""Child processes that never outlive their parent.

A parent that receives SIGKILL runs no cleanup, so each child has a supervisor: this file, run as
`supervisor.py PARENT_PID SCRATCH_DIRECTORY COMMAND...` with only the standard library. It kills the
command's process group, removes the scratch directory, and exits with the command's exit code.
"""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO

#: As in a shell, a command that is killed by signal N has the exit code 128 + N.
SIGNAL_EXIT_CODE_BASE = 128

_POLL_INTERVAL_SECONDS = 0.05
_GRACE_PERIOD_SECONDS = 3


def spawn_process(
    command: Sequence[str],
    scratch_directory: Path | None = None,
    *,
    environment: Mapping[str, str] | None = None,
    stdout: IO[bytes] | int | None = None,
    stderr: IO[bytes] | int | None = None,
) -> subprocess.Popen[bytes]:
    """Start `command` under a supervisor, and return the supervisor's process."""
    supervisor_arguments = [str(os.getpid()), str(scratch_directory or ""), *command]
    return subprocess.Popen(
        [sys.executable, "-I", "-S", __file__, *supervisor_arguments],
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=stdout,
        stderr=stderr,
        start_new_session=True,  # A signal to the parent's process group must not reach it.
    )


def stop_processes(*processes: subprocess.Popen[bytes]) -> None:
    for process in processes:
        process.terminate()
    for process in processes:
        process.wait()


def _supervise_command(parent_pid: int, scratch_directory: str, command: list[str]) -> int:
    stop_requested = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stop_requested.set())
    child = subprocess.Popen(command, process_group=0)
    while os.getppid() == parent_pid and child.poll() is None:
        if stop_requested.wait(_POLL_INTERVAL_SECONDS):
            break
    child.terminate()
    with contextlib.suppress(subprocess.TimeoutExpired):
        child.wait(_GRACE_PERIOD_SECONDS)
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(child.pid, signal.SIGKILL)
    return_code = child.wait()
    if scratch_directory:
        shutil.rmtree(scratch_directory, ignore_errors=True)
    return return_code if return_code >= 0 else SIGNAL_EXIT_CODE_BASE - return_code


if __name__ == "__main__":
    # `sys.exit` restores the default SIGTERM handler, so a late signal would replace the exit code.
    os._exit(_supervise_command(int(sys.argv[1]), sys.argv[2], sys.argv[3:]))
