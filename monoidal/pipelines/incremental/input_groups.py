"""The input files, identified by their versions, in the groups that are cached together."""

import itertools
import os
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from monoidal._internal.errors import MonoidalError
from monoidal._internal.threads import parallel_map
from monoidal.formats.read_options import ReadOptions
from monoidal.formats.readers.hive_reader import HiveReader
from monoidal.pipelines.incremental.fingerprints import compute_digest
from monoidal.pipelines.incremental.merge_tree import split_into_runs
from monoidal.pipelines.job_context import BoundRead
from monoidal.storage import File
from monoidal.storage.file_versions import FileVersion, compute_content_digest, get_file_versions
from monoidal.storage.paths import is_remote

#: Up to this many files, each is a group. A group costs about as much as 30 small files.
MAX_UNGROUPED_FILES = 1000
_MAX_SMALL_FILE_BYTES = 1 << 20
_MAX_FILES_PER_GROUP = 128


class ContentCheck(NamedTuple):
    """The contents of a file that was racy when a run first saw its version."""

    digest: str
    #: Whether a later run found `digest` after the clock had advanced. The version then suffices.
    is_confirmed: bool


class InputFile(NamedTuple):
    file: File
    absolute_path: str
    version: FileVersion
    #: Differs for any other path or contents.
    id: str


def identify_files(
    files: Sequence[File], options: ReadOptions, earlier_checks: Mapping[str, ContentCheck]
) -> tuple[list[InputFile], dict[str, ContentCheck]]:
    """Return `files` with their ids, and the checks to pass to the next run."""
    paths = [_get_absolute_path(file.path, options) for file in files]
    versions = get_file_versions(options.get_storage, paths)
    keys = {path: compute_digest(path, size, tag) for path, (size, tag, _) in versions.items()}
    checks = {key: earlier_checks[key] for key in keys.values() if key in earlier_checks}
    uncertain_paths = [
        path
        for path, key in keys.items()
        if (not checks[key].is_confirmed if key in checks else versions[path].is_racy)
    ]
    digests = parallel_map(partial(_hash_file, options), uncertain_paths)
    for path, digest in zip(uncertain_paths, digests, strict=True):
        checks[keys[path]] = ContentCheck(digest, is_confirmed=not versions[path].is_racy)
    inputs = []
    for file, path in zip(files, paths, strict=True):
        key, version = keys[path], versions[path]
        content_digest = checks[key].digest if key in checks else ""
        shown_path = file.path if options.file_column else ""
        file_id = f"{key} {content_digest} {shown_path}"
        inputs.append(InputFile(File(file.path, version.size), path, version, file_id))
    return inputs, checks


def validate_unchanged(files: Sequence[InputFile], options: ReadOptions) -> None:
    """Call this after reading `files`, so that no entry is stored under an earlier version."""
    versions = get_file_versions(options.get_storage, [file.absolute_path for file in files])
    for file in files:
        current = versions[file.absolute_path]
        if (current.size, current.tag) != (file.version.size, file.version.tag):
            raise MonoidalError(f"{file.file.path} changed while the job ran; run it again")


def group_files(
    files: Sequence[InputFile], read: BoundRead
) -> Iterator[tuple[list[InputFile], str]]:
    """Yield each group, and a description of its Hive partition. A large file is always alone."""
    max_small_bytes = min(_MAX_SMALL_FILE_BYTES, read.split_bytes)
    has_many_files = len(files) > MAX_UNGROUPED_FILES

    def classify_file(file: InputFile) -> tuple[bool, str]:
        is_grouped = has_many_files and file.file.size <= max_small_bytes
        if not isinstance(read.reader, HiveReader):
            return is_grouped, ""
        return is_grouped, repr(read.reader.get_key_values(file.file))

    for (is_grouped, partition), run in itertools.groupby(files, classify_file):
        max_length = _MAX_FILES_PER_GROUP if is_grouped else 1
        for group in split_into_runs(run, lambda file: file.absolute_path, max_length):
            yield group, partition


def _get_absolute_path(path: str, options: ReadOptions) -> str:
    if is_remote(path):
        return path
    absolute_path = options.get_absolute_path(path)
    # Removing `..` would change the meaning of a path through a symbolic link.
    return absolute_path if os.pardir in path else os.path.normpath(absolute_path)


def _hash_file(options: ReadOptions, path: str) -> str:
    return compute_content_digest(options.get_storage(path), path)
