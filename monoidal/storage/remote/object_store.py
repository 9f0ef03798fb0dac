"""Directories on a store that has only keys: a directory is a prefix that some key has."""

import os
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress

from monoidal.storage.interface import Entry, EntryType
from monoidal.storage.paths import is_directory_path, is_hidden
from monoidal.storage.remote.base import RemoteStorage


class ObjectStorage(RemoteStorage):
    @abstractmethod
    def list_objects(self, prefix: str, *, recursive: bool) -> Iterable[Entry]:
        """List the objects whose paths start with `prefix`, directory markers included.

        Unless `recursive`, the objects below a further slash may be listed as one entry whose path
        ends with that slash.
        """

    @abstractmethod
    def remove_objects(self, paths: Sequence[str]) -> None: ...

    def get_entry(self, path: str) -> Entry | None:
        size = None
        if not is_directory_path(path) and path.count("/") > 2:
            with suppress(FileNotFoundError):
                size = self.get_size(path)
        # Some tools mark a directory with an empty object of its name.
        if not size and any(self.list_objects(os.path.join(path, ""), recursive=False)):
            return Entry(path, EntryType.DIRECTORY)
        return None if size is None else Entry(path, EntryType.FILE, size)

    def get_file_entries(self, paths: Collection[str]) -> dict[str, Entry]:
        """Use one listing for each directory, because a request per file would be slow."""
        paths_by_directory = defaultdict(list)
        for path in paths:
            paths_by_directory[os.path.dirname(path)].append(path)
        listed: dict[str, Entry] = {}

        def add_entries(siblings: list[str]) -> None:
            prefix = os.path.commonprefix(siblings)  # noqa: RUF071 (keys are compared as text)
            for entry in self.list_objects(prefix, recursive=False):
                listed[entry.path] = entry

        self.run_requests(add_entries, paths_by_directory.values())
        return {path: listed[path] for path in paths if path in listed}

    def list_directory(self, directory: str, name_prefix: str = "") -> list[Entry]:
        parent = os.path.join(directory, "")
        entries = set()
        for entry in self.list_objects(parent + name_prefix, recursive=False):
            name, slash, _ = entry.path.removeprefix(parent).partition("/")
            if name:
                entries.add(Entry(parent + name, EntryType.DIRECTORY) if slash else entry)
        directories = {entry.path for entry in entries if entry.type is EntryType.DIRECTORY}
        return [entry for entry in entries if not _is_marker(entry, directories)]

    def walk(self, directory: str) -> Iterator[Entry]:
        """Use one recursive listing, because a request per directory would be slow."""
        parent = os.path.join(directory, "")
        visible_entries = []
        directories: set[str] = set()
        for entry in self.list_objects(parent, recursive=True):
            names = entry.path.removeprefix(parent).split("/")
            directories.update(parent + "/".join(names[:depth]) for depth in range(1, len(names)))
            if names[-1] and not any(map(is_hidden, names)):
                visible_entries.append(entry)
        return (entry for entry in visible_entries if not _is_marker(entry, directories))

    def remove(self, path: str) -> None:
        self.remove_objects([path])

    def remove_directory(self, directory: str) -> None:
        entries = self.list_objects(os.path.join(directory, ""), recursive=True)
        self.remove_objects([entry.path for entry in entries])


def _is_marker(entry: Entry, directories: set[str]) -> bool:
    return entry.type is EntryType.FILE and not entry.size and entry.path in directories
