"""Identifies the files of a `Read`, so that states with the same rows are not merged."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import takewhile

from monoidal._internal.errors import prefix_errors_with_path
from monoidal.formats.read_options import ReadOptions
from monoidal.formats.readers.pipe_names import restore_pipe_names
from monoidal.monoids.persistence.saves import InputFile
from monoidal.pipelines.pushdown.lineage import InputIdentity, compute_digest
from monoidal.storage import File, Storage
from monoidal.storage.content_identity import (
    MAX_FULLY_HASHED_BYTES,
    ContentIdentity,
    compute_content_identity,
)
from monoidal.storage.paths import get_canonical_path, get_scheme, is_partition_directory

#: Two days may have the same few rows. From this size, equal contents are a copy under any name.
MIN_COPY_BYTES = 64 << 10
_DATE_DIRECTORY = re.compile(r"\d[\d_.:T-]*")
_DIGEST_LENGTH = 16


def identify_input(
    files: Sequence[File], options: ReadOptions, is_empty: Callable[[File], bool]
) -> InputIdentity:
    """Return the identity of `files`. Those for which `is_empty` holds share rows with no file."""
    paths = {file: get_canonical_path(options.get_absolute_path(file.path)) for file in files}
    files_by_scheme = defaultdict(list)
    for file, path in paths.items():
        files_by_scheme[get_scheme(path)].append(File(path, file.size))
    contents: dict[str, ContentIdentity] = {}
    versions: dict[str, str] = {}
    for group in files_by_scheme.values():
        storage = options.get_storage(group[0].path)
        contents |= _identify_contents(storage, group)
        versions |= _get_sampled_versions(storage, group)

    # A file without rows is among the smallest, so few are parsed.
    by_digest = {contents[path].digest: file for file, path in paths.items()}
    by_size = sorted(by_digest.items(), key=lambda item: item[1].size)
    small_files = (item for item in by_size if item[1].size <= MAX_FULLY_HASHED_BYTES)
    empty_digests = dict(takewhile(lambda item: is_empty(item[1]), small_files))
    input_files = tuple(
        _build_input_file(path, file.size, contents[path])
        for file, path in paths.items()
        if contents[path].digest not in empty_digests
    )
    named_digests = (
        (restore_pipe_names(paths[file]), contents[paths[file]].digest) for file in files
    )
    fingerprint = compute_digest([_describe_options(options), *sorted(versions.items())])
    return InputIdentity(input_files, compute_digest(sorted(named_digests)), fingerprint)


def _identify_contents(storage: Storage, files: Sequence[File]) -> dict[str, ContentIdentity]:
    contents = {}

    def identify_file(file: File) -> None:
        with prefix_errors_with_path(file.path):
            contents[file.path] = compute_content_identity(storage, file)

    storage.run_requests(identify_file, files)
    return contents


def _get_sampled_versions(storage: Storage, files: Sequence[File]) -> dict[str, str]:
    """The digest of a large file misses a change between its samples, but its version does not."""
    paths = [file.path for file in files if file.size > MAX_FULLY_HASHED_BYTES]
    return {path: entry.version for path, entry in storage.get_file_entries(paths).items()}


def _build_input_file(path: str, size: int, content: ContentIdentity) -> InputFile:
    """The name keeps the directories that distinguish days, so that moving a table changes none."""
    directory, base_name = os.path.split(restore_pipe_names(path))
    directories = directory.split("/")
    partitions = list(filter(is_partition_directory, directories))
    kept = (name for name in directories if name in partitions or _DATE_DIRECTORY.fullmatch(name))
    name = "/".join([*kept, base_name])
    digest = compute_digest([content.digest, name if size < MIN_COPY_BYTES else partitions])
    printable_name = name.encode(errors="backslashreplace").decode()
    return InputFile(digest[:_DIGEST_LENGTH], printable_name, content.prefix_checksums)


def _describe_options(options: ReadOptions) -> list[object]:
    """Return the options that can change a value or drop a row."""
    return [
        *sorted(options.types.items()),
        *sorted(options.null),
        *(options.delimiter, options.encoding, options.date_format, options.quote, options.escape),
        *(options.header, options.skip_lines, options.totals, options.empty_rows),
        options.repeated_headers,
    ]
