"""Making several changes to a local directory visible at once, by exchanging two paths."""

import ctypes
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from monoidal.storage.local import sync_directory
from monoidal.storage.paths import is_partition_directory
from monoidal.storage.temporary_names import get_shard_scratch_path, get_temporary_path

_AT_FDCWD = -100
_RENAME_EXCHANGE = 2
_SCRATCH_NAME = re.compile(r"\.shards\.monoidal-[\w-]+")


@contextmanager
def stage_directory(directory: str, token: str) -> Iterator[str]:
    """Yield a hidden path of a local `directory`. Changes there appear when the block ends.

    Meanwhile readers see a snapshot of hard links. The original directory is moved back, so its
    contents, its owner and processes that work in it are unaffected. If paths cannot be exchanged,
    or there are subdirectories other than Hive partitions, yield `directory` itself.
    """
    hidden_path = get_temporary_path(directory, f"{token}-swap")

    def is_staged() -> bool:
        # Only the original has the scratch directory, which a retry after a kill also finds.
        return os.path.isdir(get_shard_scratch_path(hidden_path, token))

    snapshot_inodes: dict[str, int] = {}
    try:
        if is_staged():
            snapshot_inodes = _list_inodes(directory)
        else:
            with suppress(OSError):
                os.makedirs(get_shard_scratch_path(directory, token), 0o700, exist_ok=True)
                _create_snapshot(directory, hidden_path)
                snapshot_inodes = _list_inodes(hidden_path)
                exchange_paths(hidden_path, directory)
        yield hidden_path if is_staged() else directory
    finally:
        if is_staged():
            if not exchange_paths(hidden_path, directory):
                raise OSError(f"it could not be moved back from {hidden_path}")
            # Keep the files that other processes wrote to the snapshot.
            for name, _ in _list_inodes(hidden_path).items() - snapshot_inodes.items():
                os.makedirs(os.path.dirname(f"{directory}/{name}"), exist_ok=True)
                os.replace(f"{hidden_path}/{name}", f"{directory}/{name}")
        shutil.rmtree(hidden_path, ignore_errors=True)
        with suppress(OSError):
            os.rmdir(get_shard_scratch_path(directory, token))


def rename_directory(source: str, target: str) -> bool:
    """Rename atomically. Return False if `target` is a file and paths cannot be exchanged."""
    if os.path.isfile(target):
        return exchange_paths(source, target)
    os.rename(source, target)
    sync_directory(os.path.dirname(target))
    return True


def exchange_paths(first: str, second: str) -> bool:
    """Exchange two paths atomically with Linux's `renameat2`. Return False if that fails."""
    try:
        rename = ctypes.CDLL(None).renameat2
    except AttributeError, OSError, TypeError:
        return False
    if rename(_AT_FDCWD, os.fsencode(first), _AT_FDCWD, os.fsencode(second), _RENAME_EXCHANGE):
        return False
    sync_directory(os.path.dirname(second))
    return True


def _create_snapshot(directory: str, snapshot: str) -> None:
    """Hard-link every file. Raise `OSError` on a subdirectory that is not a Hive partition."""
    shutil.rmtree(snapshot, ignore_errors=True)
    os.mkdir(snapshot, 0o700)
    for entry in list(os.scandir(directory)):
        if _is_partition(entry):
            _create_snapshot(entry.path, f"{snapshot}/{entry.name}")
        elif not _SCRATCH_NAME.fullmatch(entry.name):
            os.link(entry.path, f"{snapshot}/{entry.name}", follow_symlinks=False)
    shutil.copystat(directory, snapshot)
    sync_directory(snapshot)


def _list_inodes(directory: str) -> dict[str, int]:
    """Return the inode of every entry, by relative path."""
    inodes: dict[str, int] = {}
    for entry in os.scandir(directory):
        if _is_partition(entry):
            nested_inodes = _list_inodes(entry.path)
            inodes |= {f"{entry.name}/{name}": inode for name, inode in nested_inodes.items()}
        else:
            inodes[entry.name] = entry.inode()
    return inodes


def _is_partition(entry: os.DirEntry[str]) -> bool:
    return is_partition_directory(entry.name) and entry.is_dir(follow_symlinks=False)
