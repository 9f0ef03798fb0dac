"""The local file system."""

import os
import shutil
import stat
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import IO

from monoidal._internal.errors import MonoidalError
from monoidal.storage.interface import ByteRange, Entry, EntryType, File, Storage
from monoidal.storage.paths import is_directory_path


class LocalStorage(Storage):
    """Local files. A move is synced to the disk, so it survives a power failure.

    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     with LocalStorage().open_replacement(f"{directory}/note") as file:
    ...         _ = file.write(b"text")
    ...     [(path.name, path.read_bytes()) for path in pathlib.Path(directory).iterdir()]
    [('note', b'text')]
    """

    def get_entry(self, path: str) -> Entry | None:
        try:
            status = os.stat(path)
        except FileNotFoundError, NotADirectoryError:
            return None
        if stat.S_ISREG(status.st_mode):
            # A program can restore the mtime, but not the ctime.
            version = f"{status.st_ino}-{status.st_mtime_ns}-{status.st_ctime_ns}"
            change_time = max(status.st_mtime, status.st_ctime)
            return Entry(path, EntryType.FILE, status.st_size, version, change_time)
        is_directory = stat.S_ISDIR(status.st_mode)
        return Entry(path, EntryType.DIRECTORY if is_directory else EntryType.SPECIAL)

    def list_directory(self, directory: str, name_prefix: str = "") -> list[Entry]:
        try:
            names = os.listdir(directory or os.curdir)
        except FileNotFoundError, NotADirectoryError:
            return []
        paths = (os.path.join(directory, name) for name in names if name.startswith(name_prefix))
        return list(map(self._get_listed_entry, paths))

    def _get_listed_entry(self, path: str) -> Entry:
        """A link that cannot be followed is an error only for a job that reads it."""
        with suppress(OSError):
            if entry := self.get_entry(path):
                return entry
        return Entry(path, EntryType.SPECIAL)

    def open(self, path: str) -> IO[bytes]:
        return open(path, "rb")

    def stage_ranges(self, file: File, ranges: Iterable[ByteRange]) -> AbstractContextManager[str]:
        return nullcontext(file.path)

    def create(self, path: str, permissions_from: str | None = None) -> IO[bytes]:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        file = open(path, "xb")  # noqa: SIM115
        if permissions_from is not None:
            with suppress(OSError):
                shutil.copymode(permissions_from, path)
        return file

    def move(self, source: str, target: str) -> None:
        _sync(source)
        os.makedirs(os.path.dirname(target), exist_ok=True)
        os.replace(source, target)
        sync_directory(os.path.dirname(target))

    def remove(self, path: str) -> None:
        with suppress(FileNotFoundError):
            os.remove(path)

    def remove_directory(self, directory: str) -> None:
        with suppress(FileNotFoundError):
            shutil.rmtree(directory)

    def resolve(self, path: str) -> str:
        """Follow symbolic links, so that the output replaces the link's target."""
        if is_directory_path(path):
            return os.path.join(os.path.realpath(path), "")
        if os.path.exists(path) and not os.path.isfile(path):
            raise MonoidalError(f"cannot write {path}: it is not a regular file")
        return os.path.realpath(path)

    def validate_writable(self, directory: str) -> None:
        while not os.path.exists(directory):
            directory = os.path.dirname(directory)
        if not os.path.isdir(directory):
            raise OSError(f"{directory} is not a directory")
        if not os.access(directory, os.W_OK | os.X_OK):
            raise OSError(f"the directory {directory} is not writable")

    def create_private_directory(self, directory: str) -> None:
        os.makedirs(directory, mode=0o700, exist_ok=True)


class UnsyncedLocalStorage(LocalStorage):
    """Skips `fsync`, for files that after a crash are never read, or are verified first."""

    def move(self, source: str, target: str) -> None:
        os.replace(source, target)

    def resolve(self, path: str) -> str:
        return os.path.abspath(path)  # A symbolic link is replaced, and its target is not.


def sync_directory(path: str) -> None:
    with suppress(OSError):  # not every file system can sync a directory
        _sync(path)


def _sync(path: str) -> None:
    descriptor = os.open(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
