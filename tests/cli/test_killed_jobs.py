"""After `kill -9`, the same command removes the temporary files that the first run left."""

import signal

import pytest

from tests.support.commands import build_arguments, run_in_subprocess, run_python

# Kills itself when it first moves a file, which is when its temporary files are most numerous.
KILLED_COMMAND = """
import os, signal, sys
from monoidal.cli import main
from monoidal.storage import LocalStorage

LocalStorage.move = lambda *paths: os.kill(os.getpid(), signal.SIGKILL)
main(sys.argv[1:])
"""


def find_temporary_paths(directory):
    patterns = "*monoidal-*-*", "beam-*"
    return {path for pattern in patterns for path in directory.rglob(pattern)}


@pytest.mark.parametrize(
    "command",
    [
        "select - -o out.csv --bad-rows bad.csv",
        "select - -o out/ --hive-by k",
        "aggregate - -a count() --save out.state",
        "components -",
    ],
)
def test_next_run_removes_the_temporary_files(command, tmp_path):
    options = {
        "stdin": b"k,n\n1,2\n3,4\n" if "components" not in command else b"1 2\n",
        "text": False,
        "directory": tmp_path,
        "environment": {"TMPDIR": str(tmp_path / "tmp")},
    }
    (tmp_path / "tmp").mkdir()
    killed = run_python("-c", KILLED_COMMAND, *build_arguments(command), **options)
    assert killed.exit_code == -signal.SIGKILL
    assert len(find_temporary_paths(tmp_path)) > 1
    assert run_in_subprocess(command, **options).exit_code == 0
    assert find_temporary_paths(tmp_path) == set()
