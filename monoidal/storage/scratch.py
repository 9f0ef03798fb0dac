"""Private directories for temporary files. Those of a killed process are removed by a later one."""

import functools
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

from monoidal.storage.interface import Storage
from monoidal.storage.local import LocalStorage
from monoidal.storage.temporary_names import create_token

_PREFIX = "monoidal-"


def get_scratch_prefix(parent: str, purpose: str) -> str:
    """Return the start of every scratch path in `parent` for `purpose`. A token follows it."""
    return os.path.join(parent, f"{_PREFIX}{purpose}-")


def make_scratch_path(storage: Storage, parent: str, purpose: str) -> str:
    """Return a new path `PARENT/monoidal-PURPOSE-TOKEN`, and remove those of killed processes."""
    prefix = get_scratch_prefix(parent, purpose)
    storage.remove_abandoned(prefix)
    return prefix + create_token()


def create_temporary_directory(purpose: str) -> str:
    parent = tempfile.gettempdir()
    _remove_abandoned_directories(parent)
    directory = get_scratch_prefix(parent, purpose) + create_token()
    os.mkdir(directory, 0o700)
    return directory


@contextmanager
def temporary_directory(purpose: str) -> Iterator[str]:
    directory = create_temporary_directory(purpose)
    try:
        yield directory
    finally:
        shutil.rmtree(directory, ignore_errors=True)


@contextmanager
def require_shared_storage() -> Iterator[None]:
    """Report a missing file in the block as a scratch directory that workers do not share."""
    try:
        yield
    except FileNotFoundError:
        raise OSError(
            "another worker's temporary file is not visible here;"
            " use a location that all workers share"
        ) from None


@functools.cache
def _remove_abandoned_directories(parent: str) -> None:
    """Cached, because once in each process is enough."""
    LocalStorage().remove_abandoned(os.path.join(parent, _PREFIX))
