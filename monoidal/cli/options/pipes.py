"""Copying standard input and named pipes to files, since a job reads its input more than once."""

import atexit
import contextlib
import os
import shutil
import stat
import sys
import tempfile
from collections.abc import Sequence

from monoidal._internal.errors import MonoidalError
from monoidal.formats.readers.pipe_names import PIPE_PURPOSE, STANDARD_INPUT
from monoidal.storage.scratch import create_temporary_directory

_STDIN_PATHS = ("-", "/dev/stdin")


def replace_pipes_with_copies(paths: Sequence[str]) -> list[str]:
    if list(paths).count("-") > 1:
        raise MonoidalError("standard input (-) can be read only once")
    return [copy_pipe(path) if is_pipe(path) else path for path in paths]


def is_pipe(path: str) -> bool:
    if path in _STDIN_PATHS:
        return True
    return os.path.exists(path) and stat.S_ISFIFO(os.stat(path).st_mode)


def copy_pipe(path: str) -> str:
    """Copy a pipe to a private file that is removed at exit, and return the path of the copy."""
    is_stdin = path in _STDIN_PATHS
    if is_stdin and (sys.stdin is None or sys.stdin.isatty()):
        state = "closed" if sys.stdin is None else "a terminal"
        raise MonoidalError(f"standard input (-) is {state}; redirect it, or name a file")
    directory = create_temporary_directory(PIPE_PURPOSE)
    atexit.register(shutil.rmtree, directory, ignore_errors=True)
    relative_path = STANDARD_INPUT if is_stdin else os.path.abspath(path).lstrip("/")
    copy_path = os.path.join(directory, relative_path)
    try:
        os.makedirs(os.path.dirname(copy_path), exist_ok=True)
        with contextlib.ExitStack() as stack:
            source = sys.stdin.buffer if is_stdin else stack.enter_context(open(path, "rb"))
            target = stack.enter_context(open(copy_path, "wb"))
            shutil.copyfileobj(source, target)
    except OSError as error:
        raise MonoidalError(
            f"cannot save {copy_path} under {tempfile.gettempdir()}: {error.strerror}"
        ) from None
    return copy_path
