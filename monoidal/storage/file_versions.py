"""Detecting whether a file has changed since an earlier run, usually without reading it."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import NamedTuple

import mmh3

from monoidal._internal.errors import MonoidalError, prefix_errors_with_path
from monoidal.storage.interface import Storage
from monoidal.storage.paths import get_scheme

#: Longer than the coarsest clock tick of a file system, which is FAT's 2 seconds.
RACY_SECONDS = 3.0
_CHUNK_BYTES = 1 << 20


class FileVersion(NamedTuple):
    size: int
    #: See `Entry.version`.
    tag: str
    #: Whether the file changed so recently that another rewrite could keep `size` and `tag`.
    is_racy: bool


def get_file_versions(
    get_storage: Callable[[str], Storage], paths: Iterable[str]
) -> dict[str, FileVersion]:
    """Return the current version of each of `paths`. Raise if one does not exist."""
    racy_since = time.time() - RACY_SECONDS
    paths_by_scheme = defaultdict(list)
    for path in paths:
        paths_by_scheme[get_scheme(path)].append(path)
    versions = {}
    for scheme_paths in paths_by_scheme.values():
        with prefix_errors_with_path(scheme_paths[0]):
            entries = get_storage(scheme_paths[0]).get_file_entries(scheme_paths)
        for path in scheme_paths:
            if path not in entries:
                raise MonoidalError(f"{path} was removed while the job ran; run it again")
            entry = entries[path]
            is_racy = entry.change_time is not None and entry.change_time >= racy_since
            versions[path] = FileVersion(entry.size, entry.version, is_racy)
    return versions


def compute_content_digest(storage: Storage, path: str) -> str:
    """Return a 128-bit hash of all bytes of a file. It is fast, and not cryptographic."""
    digest = mmh3.mmh3_x64_128()
    with prefix_errors_with_path(path), storage.open(path) as file:
        while data := file.read(_CHUNK_BYTES):
            digest.update(data)
    return digest.digest().hex()
