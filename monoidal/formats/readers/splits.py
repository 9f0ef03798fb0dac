"""Dividing the bytes of the input files into splits of similar size."""

import itertools
from collections.abc import Callable, Iterable
from typing import NamedTuple

from monoidal.storage import File

COMPRESSED_SUFFIXES = (".gz", ".gzip", ".bz2", ".zst", ".zstd")
_TYPICAL_COMPRESSION_RATIO = 4
# Opening this many files takes about as long as reading a full split.
_MAX_FILES_PER_SPLIT = 4096


class FileRange(NamedTuple):
    """The records or row groups of `file` that begin in the byte range [`start`, `stop`)."""

    file: File
    start: int
    stop: int
    #: Whether `start` is known to be a record boundary. The scan of a text file sets it.
    is_aligned: bool = False
    #: The number of the line at `start`, if it is known.
    line_number: int | None = None


type Split = tuple[FileRange, ...]


def plan_splits(
    files: Iterable[File], split_bytes: int, is_splittable: Callable[[File], bool]
) -> list[Split]:
    """Divide large files and combine small ones, preserving their order.

    >>> files = [File("a", 3), File("b", 4), File("c", 18)]
    >>> for split in plan_splits(files, 10, lambda file: True):
    ...     print([(file.path, start, stop) for file, start, stop, *_ in split])
    [('a', 0, 3), ('b', 0, 4)]
    [('c', 0, 9)]
    [('c', 9, 18)]
    """
    splits: list[list[FileRange]] = []
    remaining_bytes = -1  # The capacity of the last split; negative if it takes no more files.
    for file in files:
        if file.size > split_bytes and is_splittable(file):
            split_count = -(-file.size // split_bytes)
            offsets = [file.size * index // split_count for index in range(split_count + 1)]
            splits += ([FileRange(file, *bounds)] for bounds in itertools.pairwise(offsets))
            remaining_bytes = -1
            continue
        is_compressed = file.path.lower().endswith(COMPRESSED_SUFFIXES)
        estimated_bytes = file.size * (_TYPICAL_COMPRESSION_RATIO if is_compressed else 1)
        if estimated_bytes > remaining_bytes or len(splits[-1]) == _MAX_FILES_PER_SPLIT:
            splits.append([])
            remaining_bytes = split_bytes
        splits[-1].append(FileRange(file, 0, file.size))
        remaining_bytes -= estimated_bytes
    return [tuple(split) for split in splits]


def merge_adjacent_splits(splits: Iterable[Split], max_count: int) -> list[Split]:
    """Join up to `max_count` consecutive splits, each of which is one range of the same file."""
    merged: list[FileRange] = []
    count = 0
    for (file_range,) in splits:
        if 0 < count < max_count and merged[-1].stop == file_range.start:
            merged[-1] = merged[-1]._replace(stop=file_range.stop)
            count += 1
        else:
            merged.append(file_range)
            count = 1
    return [(file_range,) for file_range in merged]
