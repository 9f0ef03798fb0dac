"""The operations that every file system provides, with the same meaning on each."""

import enum
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import IO, NamedTuple

from monoidal.storage.errors import wrap_write_errors
from monoidal.storage.paths import is_hidden
from monoidal.storage.temporary_names import create_token, get_temporary_path, is_abandoned

#: The offsets `(start, stop)` of some bytes of a file.
type ByteRange = tuple[int, int]


class File(NamedTuple):
    path: str
    size: int


class EntryType(enum.Enum):
    FILE = enum.auto()
    DIRECTORY = enum.auto()
    SPECIAL = enum.auto()  # a pipe, a device or a broken link


class Entry(NamedTuple):
    path: str
    type: EntryType
    size: int = 0
    #: Changes when the file is rewritten, except within one clock tick after `change_time`.
    version: str = ""
    #: In seconds since 1970. None if every rewrite changes `version`, as it does an ETag.
    change_time: float | None = None

    @property
    def name(self) -> str:
        return os.path.basename(self.path)


class Storage(ABC):
    """A file system. Instances are sent to workers, so they hold no client and no credentials.

    A missing file raises `FileNotFoundError`, a denied request `PermissionError`, and any other
    failure `OSError`.
    """

    @abstractmethod
    def get_entry(self, path: str) -> Entry | None:
        """Return the file or directory at `path`, or None if it does not exist."""

    @abstractmethod
    def list_directory(self, directory: str, name_prefix: str = "") -> list[Entry]:
        """List the entries whose names start with `name_prefix`. A missing directory is empty."""

    @abstractmethod
    def open(self, path: str) -> IO[bytes]:
        """Open a seekable file for reading."""

    @abstractmethod
    def stage_ranges(self, file: File, ranges: Iterable[ByteRange]) -> AbstractContextManager[str]:
        """Yield the path of a local file of the same size that equals `file` within `ranges`."""

    @abstractmethod
    def create(self, path: str, permissions_from: str | None = None) -> IO[bytes]:
        """Create a file and its parents, with the mode of `permissions_from` if that exists."""

    @abstractmethod
    def move(self, source: str, target: str) -> None:
        """Rename a file, creating the parent directories. `target` is replaced atomically."""

    @abstractmethod
    def remove(self, path: str) -> None:
        """Remove a file, if it exists."""

    @abstractmethod
    def remove_directory(self, directory: str) -> None:
        """Remove a directory and its contents, if it exists."""

    def is_file(self, path: str) -> bool:
        entry = self.get_entry(path)
        return entry is not None and entry.type is EntryType.FILE

    def is_directory(self, path: str) -> bool:
        entry = self.get_entry(path)
        return entry is not None and entry.type is EntryType.DIRECTORY

    def get_file_entries(self, paths: Collection[str]) -> dict[str, Entry]:
        """Return the entries, with their versions, of those `paths` that exist."""
        entries = {}

        def add_entry(path: str) -> None:
            if entry := self.get_entry(path):
                entries[path] = entry

        self.run_requests(add_entry, paths)
        return entries

    def run_requests[T](self, request: Callable[[T], object], arguments: Iterable[T]) -> None:
        """Call `request` on every argument. Remote file systems do so concurrently."""
        for argument in arguments:
            request(argument)

    def walk(self, directory: str) -> Iterator[Entry]:
        """Yield the entries at any depth that are not directories, skipping hidden names."""
        for entry in self.list_directory(directory):
            if is_hidden(entry.name):
                continue
            if entry.type is EntryType.DIRECTORY:
                yield from self.walk(entry.path)
            else:
                yield entry

    def resolve(self, path: str) -> str:
        """Return the path to write for the output `path`, valid in any working directory."""
        return path

    def read_range(self, path: str, start: int, stop: int) -> bytes:
        """Return a non-empty range of the bytes of a file."""
        with self.open(path) as file:
            file.seek(start)
            return file.read(stop - start)

    def validate_writable(self, directory: str) -> None:  # noqa: B027 (optional)
        """Raise `OSError` if `directory` is known to be unwritable, without writing to it."""

    def create_private_directory(self, directory: str) -> None:  # noqa: B027 (optional)
        """Create a directory that only this user can read, if the file system supports that."""

    @contextmanager
    def open_replacement(self, path: str) -> Iterator[IO[bytes]]:
        """Yield a new file that replaces `path` atomically if the block ends without an error."""
        with wrap_write_errors(path):
            path = self.resolve(path)
            temporary_path = get_temporary_path(path, create_token())
            try:
                with self.create(temporary_path, permissions_from=path) as file:
                    yield file
                self.move(temporary_path, path)
            except BaseException:
                with suppress(OSError):
                    self.remove(temporary_path)
                raise

    def replace(self, path: str, data: bytes) -> None:
        with self.open_replacement(path) as file:
            file.write(data)

    def remove_abandoned(self, path_prefix: str) -> None:
        """Remove the temporary files of killed jobs whose paths start with `path_prefix`."""
        with suppress(OSError):
            for entry in self.list_directory(*os.path.split(path_prefix)):
                if not is_abandoned(entry.name):
                    continue
                with suppress(OSError):  # Another user may own it, or another job may remove it.
                    if entry.type is EntryType.DIRECTORY:
                        self.remove_directory(entry.path)
                    else:
                        self.remove(entry.path)
