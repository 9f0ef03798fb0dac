import signal
import subprocess
import sys
import time

import pytest

from monoidal.runners.portable.supervisor import spawn_process

# The child and the grandchild inherit the pipe, so its EOF shows that both have exited.
PARENT_SCRIPT = """
import pathlib, sys, time
from monoidal.runners.portable.supervisor import spawn_process
spawn_process(["sh", "-c", "sleep 60 & echo started; wait"], pathlib.Path(sys.argv[1]))
time.sleep(60)
"""


def test_killing_parent_stops_children_and_removes_scratch_directory(tmp_path):
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    parent = subprocess.Popen(
        [sys.executable, "-c", PARENT_SCRIPT, scratch], stdout=subprocess.PIPE
    )
    assert parent.stdout.readline() == b"started\n"
    parent.kill()
    parent.communicate(timeout=10)
    assert not scratch.exists()


@pytest.mark.parametrize(
    ("script", "exit_code"), [("exit 3", 3), ("kill -9 $$", 128 + signal.SIGKILL)]
)
def test_supervisor_exits_with_exit_code_of_command(script, exit_code):
    assert spawn_process(["sh", "-c", script]).wait() == exit_code


@pytest.mark.parametrize("attempt", range(5))  # The signal races with the supervisor's exit.
def test_late_sigterm_does_not_replace_exit_code_of_killed_child(attempt):
    command = ["sh", "-c", "trap '' TERM; echo; kill -9 $$"]
    with spawn_process(command, stdout=subprocess.PIPE) as supervisor:
        supervisor.stdout.readline()
        while supervisor.poll() is None:
            supervisor.terminate()
            time.sleep(0.0002)
    assert supervisor.returncode == 128 + signal.SIGKILL
