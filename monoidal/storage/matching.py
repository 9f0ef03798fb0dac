"""Expanding a path, a directory or a glob to files, by one rule for every file system."""

import fnmatch
import os
import re
from collections.abc import Iterator, Sequence

from monoidal._internal.errors import MonoidalError, prefix_errors_with_path
from monoidal.storage.interface import Entry, EntryType, File, Storage
from monoidal.storage.paths import is_directory_path, is_hidden

_WILDCARD = re.compile(r"[*?[]")


def find_files(storage: Storage, pattern: str) -> list[File]:
    """Return the files that `pattern` matches, sorted by path. Directories are listed recursively.

    A path that exists is taken literally. Otherwise `*`, `?` and `[...]` match within one name,
    and `**` matches any number of directories. A wildcard matches a hidden name only if the
    pattern's own segment is hidden, as in `_*`.

    Raises:
        MonoidalError: If `pattern` has no wildcard and does not exist, or a request fails.
    """
    with prefix_errors_with_path(pattern):
        if literal := storage.get_entry(pattern):
            matches = [literal]
        elif _WILDCARD.search(pattern):
            matches = _expand_glob(storage, pattern)
        else:
            raise MonoidalError("no such file or directory")
        entries = {entry for match in matches for entry in _list_contents(storage, match)}
    for entry in entries:
        if entry.type is EntryType.SPECIAL:
            raise MonoidalError(
                f"{entry.path} is a pipe or a device, or a link that cannot be followed;"
                " save its contents to a file first"
            )
    return sorted(File(entry.path, entry.size) for entry in entries)


def split_at_wildcard(pattern: str) -> tuple[str, list[str]]:
    """Return the directory before the first wildcard, and the remaining segments of `pattern`.

    >>> split_at_wildcard("s3://bucket/events/2024-*/*.csv")
    ('s3://bucket/events', ['2024-*', '*.csv'])
    """
    directory = os.path.dirname(_WILDCARD.split(pattern, maxsplit=1)[0])
    segments = pattern.removeprefix(directory).replace(os.sep, "/").split("/")
    return directory, [segment for segment in segments if segment]


def _expand_glob(storage: Storage, pattern: str) -> list[Entry]:
    directory, segments = split_at_wildcard(pattern)
    matches = _match_segments(storage, Entry(directory, EntryType.DIRECTORY), segments)
    if is_directory_path(pattern):
        return [match for match in matches if match.type is EntryType.DIRECTORY]
    return list(matches)


def _match_segments(storage: Storage, parent: Entry, segments: Sequence[str]) -> Iterator[Entry]:
    if not segments:
        yield parent
        return
    if parent.type is not EntryType.DIRECTORY:
        return
    segment, *remaining_segments = segments
    if segment == "**":
        yield from _match_segments(storage, parent, remaining_segments)
        if remaining_segments:
            for child in _match_children(storage, parent.path, "*"):
                yield from _match_segments(storage, child, segments)
    else:
        for child in _match_children(storage, parent.path, segment):
            yield from _match_segments(storage, child, remaining_segments)


def _match_children(storage: Storage, directory: str, segment: str) -> list[Entry]:
    name_prefix = _WILDCARD.split(segment, maxsplit=1)[0]
    if name_prefix == segment:
        entry = storage.get_entry(os.path.join(directory, segment))
        return [entry] if entry else []
    return [
        entry
        for entry in storage.list_directory(directory, name_prefix)
        if fnmatch.fnmatchcase(entry.name, segment)
        and (is_hidden(segment) or not is_hidden(entry.name))
    ]


def _list_contents(storage: Storage, entry: Entry) -> Iterator[Entry]:
    return storage.walk(entry.path) if entry.type is EntryType.DIRECTORY else iter([entry])
