"""The hidden files of a sharded table: the listing of its shards, and their partitioning.

A listing has one relative path per line. A line that starts with `-` names an orphan: a shard that
is not yet, or no longer, part of the table.
"""

import json
import os
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from monoidal._internal.errors import (
    MonoidalError,
    make_unknown_name_error,
    prefix_errors_with_path,
)
from monoidal.formats.shard_names import get_key_types, is_shard, split_shard_path
from monoidal.formats.writers.output_schema import OutputSchema
from monoidal.storage import File, Storage
from monoidal.storage.interface import EntryType
from monoidal.storage.paths import is_partition_directory
from monoidal.storage.shard_commit import ShardCommit
from monoidal.values.hashing import HASH_NAME

LISTING_NAME = ".monoidal-shards"
PARTITIONING_NAME = ".monoidal-partitions"
_ORPHAN_PREFIX = "-"


@dataclass(frozen=True)
class Partitioning:
    """Hash partitioning by the columns `by` into `count` shards."""

    by: tuple[str, ...]
    count: int

    def validate_keys(self, schema: OutputSchema, path: str) -> None:
        if not schema.observed.headers:
            return
        for name in self.by:
            if name not in schema.names:
                raise make_unknown_name_error("column", name, schema.names)
            if schema.statistics[name].resolve_dtype() is None:
                raise MonoidalError(
                    f"cannot partition {path} by {name!r}: no Parquet type represents all its"
                    " values, and as text they would be different keys"
                )


@dataclass(frozen=True)
class TableCommit(ShardCommit):
    """The commit of a table, whose index is the listing."""

    is_hive_table: bool
    partitioning: Partitioning | None

    @property
    def _shard_names(self) -> list[str]:
        return [name for name in self.renames.values() if name != LISTING_NAME]

    def prepare(self, directory: str, scratch_directory: str) -> set[str]:
        # A shard is listed before it is renamed and until it is removed, so that after a kill
        # readers know which to skip, and the next job which to remove.
        old_names, orphan_names = _read_listing(self.storage, directory)
        old_names |= set(_find_hive_shards(self.storage, directory)) - orphan_names
        new_names = set(self._shard_names)
        obsolete_names = (old_names | orphan_names) - new_names
        self._write_listing(directory, old_names, (orphan_names | new_names) - old_names)
        self._write_listing(scratch_directory, new_names, obsolete_names)
        return obsolete_names

    def finalize(self, directory: str) -> None:
        if self.is_hive_table:  # Polars cannot read a directory with any other non-empty file.
            self.storage.remove(f"{directory}/{LISTING_NAME}")
        else:
            self._write_listing(directory, self._shard_names, ())
        if self.partitioning is None:
            self.storage.remove(f"{directory}/{PARTITIONING_NAME}")
        else:
            self._write_partitioning(directory, self.partitioning)

    def _write_listing(
        self, directory: str, shard_names: Collection[str], orphan_names: Collection[str]
    ) -> None:
        lines = [*sorted(shard_names), *(_ORPHAN_PREFIX + name for name in sorted(orphan_names))]
        text = "".join(f"{line}\n" for line in lines)
        self.storage.replace(f"{directory}/{LISTING_NAME}", text.encode())

    def _write_partitioning(self, directory: str, partitioning: Partitioning) -> None:
        shard_sizes = []
        for name in self._shard_names:
            with self.storage.open(f"{directory}/{name}") as file:
                file.seek(0, os.SEEK_END)
                shard_sizes.append((name, file.tell()))
        metadata = {"by": partitioning.by, "hash": HASH_NAME, "shards": shard_sizes}
        self.storage.replace(f"{directory}/{PARTITIONING_NAME}", json.dumps(metadata).encode())


def exclude_orphan_shards(
    files: Sequence[File], get_storage: Callable[[str], Storage]
) -> list[File]:
    """Return `files` without the orphans that a job left when it was killed during a commit."""
    locations = {file: split_shard_path(file.path) for file in files if is_shard(file.path)}
    orphan_locations: set[tuple[str, str]] = set()
    for directory in {directory for directory, _ in locations.values()}:
        with prefix_errors_with_path(directory):
            _, orphan_names = _read_listing(get_storage(directory), directory)
        orphan_locations.update((directory, name) for name in orphan_names)
    committed_files = [file for file in files if locations.get(file) not in orphan_locations]
    if not committed_files:
        raise MonoidalError(f"{files[0].path} was left by a job that did not finish; run it again")
    return committed_files


def find_partitioned_shards(
    storage: Storage, files: Sequence[File]
) -> tuple[Partitioning, list[File]] | None:
    """Return the partitioning of `files`, and the files in partition order.

    Return None unless they are exactly the shards that one partitioned write produced.
    """
    files_by_name_and_size = {(os.path.basename(file.path), file.size): file for file in files}
    directory = os.path.dirname(files[0].path) or "."
    with suppress(OSError, ValueError, LookupError, TypeError):
        with storage.open(f"{directory}/{PARTITIONING_NAME}") as file:
            metadata = json.load(file)
        shards = [files_by_name_and_size[name, size] for name, size in metadata["shards"]]
        if metadata["hash"] == HASH_NAME and sorted(shards) == sorted(files):
            return Partitioning(tuple(metadata["by"]), len(shards)), shards
    return None


def _read_listing(storage: Storage, directory: str) -> tuple[set[str], set[str]]:
    """Return the relative paths of the table's shards, and those of its orphans."""
    path = os.path.join(directory, LISTING_NAME)
    if not storage.is_file(path):
        return set(), set()
    with storage.open(path) as file:
        lines = [line.decode(errors="replace") for line in file.read().split()]
    shards = [line for line in lines if not line.startswith(_ORPHAN_PREFIX)]
    orphans = [
        line.removeprefix(_ORPHAN_PREFIX) for line in lines if line.startswith(_ORPHAN_PREFIX)
    ]
    return set(filter(_is_relative_shard, shards)), set(filter(_is_relative_shard, orphans))


def _is_relative_shard(path: str) -> bool:
    """A listing must not make a job remove a file outside its directory."""
    *directories, name = path.split("/")
    is_inside = all(map(is_partition_directory, directories))
    return is_inside and is_shard(name) and len(directories) == len(get_key_types(name))


def _find_hive_shards(storage: Storage, directory: str) -> Iterator[str]:
    """Yield the relative paths of a Hive table's shards. It has no listing between commits."""
    for child in storage.list_directory(directory):
        if child.type is EntryType.DIRECTORY and is_partition_directory(child.name):
            paths = (entry.path.removeprefix(f"{directory}/") for entry in storage.walk(child.path))
            yield from filter(_is_relative_shard, paths)
