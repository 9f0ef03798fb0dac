"""The `paths` argument of a source: converting it to a list, and expanding it to files."""

import os
from collections.abc import Iterable, Sequence

from monoidal._internal.errors import MonoidalError
from monoidal.formats.writers.shard_listing import exclude_orphan_shards
from monoidal.pipelines.io.storage_factory import get_storage_for_path
from monoidal.storage import File
from monoidal.storage.matching import find_files

type PathLike = str | os.PathLike[str]


def to_path_list(paths: PathLike | Iterable[PathLike]) -> list[str]:
    if isinstance(paths, str | os.PathLike) or not isinstance(paths, Iterable):
        return [os.fspath(paths)]
    return [os.fspath(path) for path in paths]


def find_input_files(patterns: Iterable[str]) -> list[File]:
    """Return the files of every pattern in order. Raise if a pattern matches none."""
    files = []
    for pattern in patterns:
        matching_files = find_files(get_storage_for_path(pattern), pattern)
        if not matching_files:
            raise MonoidalError(f"no files match {pattern}")
        files += matching_files
    return exclude_orphan_shards(files, get_storage_for_path)


def format_step_label(transform_name: str, paths: Sequence[str]) -> str:
    """Return a label with no slash, which Beam would show as a nested step.

    >>> format_step_label("Read", ["logs/a.csv", "logs/b.csv"])
    'Read(logs:a.csv, ...)'
    """
    ellipsis = ", ..." if len(paths) > 1 else ""
    return f"{transform_name}({paths[0].replace('/', ':')}{ellipsis})"
