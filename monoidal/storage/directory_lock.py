"""An advisory lock on a directory, which the operating system releases if its process is killed."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from monoidal._internal.errors import MonoidalError
from monoidal.storage.paths import is_remote


@contextmanager
def lock_directory(directory: str, *, blocking: bool = True) -> Iterator[None]:
    """Hold an exclusive lock on `directory`. Do nothing if its file system has no locks.

    Raises:
        MonoidalError: If `blocking` is False and another process holds the lock.
    """
    if is_remote(directory) or sys.platform == "win32":
        yield
        return
    import fcntl

    with ExitStack() as stack:
        try:
            descriptor = os.open(directory, os.O_RDONLY)
            stack.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_EX if blocking else fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise MonoidalError(f"another run is working in {directory}") from None
        except OSError:
            pass  # The directory does not exist yet, or cannot be locked.
        yield
