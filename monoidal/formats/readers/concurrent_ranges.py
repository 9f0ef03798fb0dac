"""Overlapping the requests for several ranges of remote files."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

from monoidal.formats.readers.splits import FileRange
from monoidal.storage.paths import is_remote
from monoidal.storage.remote.base import MAX_CONCURRENT_REQUESTS


def map_ranges[R](function: Callable[[FileRange], R], file_ranges: Sequence[FileRange]) -> list[R]:
    """Apply `function` to each range, concurrently if it waits for requests."""
    if len(file_ranges) == 1 or not is_remote(file_ranges[0].file.path):
        return list(map(function, file_ranges))
    with ThreadPoolExecutor(MAX_CONCURRENT_REQUESTS) as executor:
        return list(executor.map(function, file_ranges))
