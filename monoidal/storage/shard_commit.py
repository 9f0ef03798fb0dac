"""Replacing the shards of a directory, so that readers see either the old set or the new one."""

import os
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import PurePosixPath

from monoidal.storage.directory_swap import rename_directory, stage_directory
from monoidal.storage.interface import Storage
from monoidal.storage.paths import is_remote
from monoidal.storage.scratch import require_shared_storage
from monoidal.storage.temporary_names import get_temporary_path


@dataclass(frozen=True)
class ShardCommit(ABC):
    """The commit procedure of tables and states. A subclass supplies the format of the index.

    The index is the file that lists the shards, and its rename is the commit point. A commit that
    fails before that point is rolled back. One that is killed can be run again.
    """

    storage: Storage
    #: The output, with no trailing slash.
    directory: str
    #: Contains the new files. It may be inside `directory`.
    scratch_directory: str
    token: str
    #: The final name of every new file, by its name in `scratch_directory`. The index is last.
    renames: Mapping[str, str]

    @abstractmethod
    def prepare(self, directory: str, scratch_directory: str) -> Collection[str]:
        """Called before the renames, with the staged paths. Return the obsolete shards' names."""

    def finalize(self, directory: str) -> None:  # noqa: B027 (optional)
        """Called after the obsolete shards are removed, with the staged path."""

    def run(self) -> bool:
        """Return False if the output is a local file that a directory cannot replace atomically."""
        if is_remote(self.scratch_directory):  # The root of HDFS is `hdfs:`, which is not a URL.
            self._replace_shards(self.directory)
            return True
        if os.path.isdir(self.directory):
            with stage_directory(self.directory, self.token) as staged_directory:
                self._replace_shards(staged_directory)
            return True
        new_directory = f"{get_temporary_path(self.directory, self.token)}/directory"
        os.makedirs(new_directory, exist_ok=True)
        self._replace_shards(new_directory)
        return rename_directory(new_directory, self.directory)

    def _replace_shards(self, directory: str) -> None:
        scratch_directory = self.scratch_directory
        if os.path.dirname(scratch_directory) == self.directory:  # It was staged with its parent.
            scratch_directory = os.path.join(directory, os.path.basename(scratch_directory))
        obsolete_names = self.prepare(directory, scratch_directory)
        renames = {
            f"{scratch_directory}/{source}": f"{directory}/{target}"
            for source, target in self.renames.items()
        }
        obsolete_paths = [f"{directory}/{name}" for name in obsolete_names]
        with require_shared_storage():
            _commit_renames(self.storage, renames, obsolete_paths)
        _remove_empty_parents(self.storage, directory, obsolete_names)
        self.finalize(directory)


def _commit_renames(
    storage: Storage, renames: Mapping[str, str], obsolete_paths: Collection[str]
) -> None:
    """Rename the shards and then the index, and remove `obsolete_paths`."""
    *shard_sources, index_source = renames
    attempted_sources: list[str] = []

    def apply_rename(source: str) -> None:
        # If an earlier attempt renamed it, that may have committed, so it must not be rolled back.
        if storage.is_file(source) or not storage.is_file(renames[source]):
            attempted_sources.append(source)
            storage.move(source, renames[source])

    def undo_rename(source: str) -> None:
        if not storage.is_file(source) and storage.is_file(renames[source]):
            storage.move(renames[source], source)

    try:
        storage.run_requests(apply_rename, shard_sources)
        apply_rename(index_source)
        storage.run_requests(storage.remove, obsolete_paths)
    except BaseException:
        with suppress(OSError):
            # An object store copies and then deletes, so a failed rename may have taken effect.
            may_have_committed = index_source in attempted_sources and is_remote(index_source)
            if not storage.is_file(index_source):
                storage.run_requests(storage.remove, obsolete_paths)
            elif not may_have_committed:
                storage.run_requests(undo_rename, attempted_sources)
        raise


def _remove_empty_parents(storage: Storage, directory: str, names: Collection[str]) -> None:
    parents = {parent for name in names for parent in PurePosixPath(name).parents[:-1]}
    for parent in sorted(parents, reverse=True):  # innermost first
        if not storage.list_directory(f"{directory}/{parent}"):
            storage.remove_directory(f"{directory}/{parent}")
