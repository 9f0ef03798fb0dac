"""The steps that turn spools into a stored state. Every step is safe to retry.

One rename replaces the old state by the new: that of the file, of a directory's index, or of the
directory.
"""

import os
import re
import secrets
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import polars as pl

from monoidal._internal.errors import MonoidalError
from monoidal.formats.state_files.state_file import (
    TARGET_ROW_GROUP_BYTES,
    NotAStateError,
    StateFile,
    write_state_file,
)
from monoidal.formats.state_files.value_columns import (
    PolarsType,
    choose_representation,
    encode_column,
    get_effective_dtype,
)
from monoidal.storage import Storage
from monoidal.storage.directory_lock import lock_directory
from monoidal.storage.errors import wrap_write_errors
from monoidal.storage.paths import is_hidden, is_remote
from monoidal.storage.scratch import require_shared_storage
from monoidal.storage.shard_commit import ShardCommit
from monoidal.storage.temporary_names import get_job_id, get_shard_scratch_path, get_temporary_path
from monoidal.values.columns.conversion import concat_frames
from monoidal.values.columns.frame_ipc import deserialize_frame, serialize_frame
from monoidal.values.columns.sorting.frame_sort import sort_frame

INDEX_NAME = "_state.parquet"
_SHARD_NAME = re.compile(r"state-\d+-[0-9a-f]+\.parquet")


def is_state_shard(name: str) -> bool:
    return _SHARD_NAME.fullmatch(name) is not None


class StateSpool(NamedTuple):
    """A temporary file with one batch of states."""

    path: str
    size: int
    dtypes: dict[str, PolarsType]


class PendingFile(NamedTuple):
    """A complete state file that is not yet committed."""

    #: Its name in the scratch directory.
    name: str
    checksum: str


class _StateCommit(ShardCommit):
    """The commit of a sharded state, whose index is a state file with no rows."""

    def prepare(self, directory: str, scratch_directory: str) -> set[str]:
        names = (entry.name for entry in self.storage.list_directory(directory))
        return set(filter(is_state_shard, names)).difference(self.renames.values())


@dataclass(frozen=True)
class StateTarget:
    """The state that one job saves: a file, or a directory of shards with an index."""

    storage: Storage
    #: With no trailing slash.
    path: str
    requires_directory: bool
    shard_bytes: int
    token: str
    header: dict[str, Any]
    #: The dtype of every column, or None if it depends on the values.
    dtypes: Mapping[str, PolarsType | None]
    #: The checksum of the state at `path`, if the job reads that state.
    expected_checksum: str | None

    @property
    def scratch_directory(self) -> str:
        return get_temporary_path(self.path, self.token)

    def validate_replaceable(self) -> None:
        """Raise if `path` contains anything but a state, or has changed since the job read it."""
        with wrap_write_errors(self.path):
            self.storage.validate_writable(os.path.dirname(self.path))
            for entry in self.storage.list_directory(self.path):
                if not is_hidden(entry.name) and not is_state_shard(entry.name):
                    raise OSError("it is a directory that contains other files")
            current = self._read_current_state()
        if self.expected_checksum is None:
            return
        if current is not None:
            is_own_commit = current.header.get("token") == get_job_id(self.token)
            if is_own_commit or current.checksum == self.expected_checksum:
                return
        raise MonoidalError(f"cannot write {self.path}: another job changed it; merge again")

    def write_spool(self, frame: pl.DataFrame) -> StateSpool:
        path = self._make_scratch_path()
        data = serialize_frame(frame)
        with wrap_write_errors(self.path), self.storage.create(path) as file:
            file.write(data)
        dtypes = {values.name: get_effective_dtype(values) for values in frame}
        return StateSpool(path, len(data), dtypes)

    def plan_shards(self, spools: Sequence[StateSpool]) -> list[list[StateSpool]]:
        """Return the spools of every shard, or no shards if the state will be one file."""
        if not self._is_directory():
            is_small = sum(spool.size for spool in spools) <= self.shard_bytes
            with wrap_write_errors(self.path):
                must_remain_file = is_remote(self.path) and self.storage.is_file(self.path)
            if must_remain_file or (is_small and not self.requires_directory):
                return []
        shards: list[list[StateSpool]] = [[]]
        shard_size = 0
        for spool in sorted(spools):
            if shard_size and shard_size + spool.size > self.shard_bytes:
                shards.append([])
                shard_size = 0
            shards[-1].append(spool)
            shard_size += spool.size
        return shards

    def write_file(
        self,
        spools: Sequence[StateSpool],
        all_spools: Sequence[StateSpool],
        extra_header: Mapping[str, object],
    ) -> PendingFile:
        """Write the rows of `spools`, in dtypes that hold the values of `all_spools`."""
        representations = {}
        schema = pl.Schema()
        for name, dtype in self.dtypes.items():
            dtypes = [spool.dtypes[name] for spool in all_spools] if dtype is None else [dtype]
            representations[name], schema[name] = choose_representation(dtypes)

        def encode_frame(frame: pl.DataFrame) -> pl.DataFrame:
            columns = [
                encode_column(values, representations[values.name], schema[values.name])
                for values in frame
            ]
            return pl.DataFrame(columns)

        header = {
            **self.header,
            "forms": representations,
            "token": get_job_id(self.token),
            **extra_header,
        }
        frames = map(encode_frame, self._read_spools(spools))
        path = self._make_scratch_path()
        with wrap_write_errors(self.path), self.storage.create(path, self._get_main_path()) as file:
            checksum = write_state_file(file, schema, frames, header)
        return PendingFile(os.path.basename(path), checksum)

    def commit(
        self,
        spools: Sequence[StateSpool],
        shards: Sequence[PendingFile],
        extra_header: Mapping[str, object],
    ) -> None:
        """Commit `shards`. If there are none, or a file cannot become a directory, write a file."""
        if shards and self._commit_shards(spools, shards, extra_header):
            return
        file = self.write_file(spools, spools, extra_header)
        with self._lock_and_validate():
            self.storage.move(f"{self.scratch_directory}/{file.name}", self.path)

    def remove_abandoned(self) -> None:
        """Remove the temporary files of killed jobs that had the same output."""
        self.storage.remove_abandoned(get_temporary_path(self.path, ""))
        self.storage.remove_abandoned(get_shard_scratch_path(self.path, ""))

    def remove_scratch(self) -> None:
        with wrap_write_errors(self.path):
            self.storage.remove_directory(self.scratch_directory)

    def _commit_shards(
        self,
        spools: Sequence[StateSpool],
        shards: Sequence[PendingFile],
        extra_header: Mapping[str, object],
    ) -> bool:
        renames = {}
        checksums = {}
        for index, shard in enumerate(sorted(shards)):
            name = f"state-{index:05}-{shard.checksum[:16]}.parquet"
            renames[shard.name] = name
            checksums[name] = shard.checksum
        index_file = self.write_file([], spools, {**extra_header, "shards": checksums})
        renames[index_file.name] = INDEX_NAME
        commit = _StateCommit(self.storage, self.path, self.scratch_directory, self.token, renames)
        with self._lock_and_validate():
            return commit.run()

    @contextmanager
    def _lock_and_validate(self) -> Iterator[None]:
        """If directories can be locked, no other job commits between validation and the end."""
        with wrap_write_errors(self.path), lock_directory(os.path.dirname(self.path)):
            self.validate_replaceable()
            yield

    def _is_directory(self) -> bool:
        with wrap_write_errors(self.path):
            return self.storage.is_directory(self.path)

    def _get_main_path(self) -> str:
        """Return the path of the file with the current state's header."""
        return f"{self.path}/{INDEX_NAME}" if self._is_directory() else self.path

    def _read_current_state(self) -> StateFile | None:
        """Return None if there is no state, or it is damaged."""
        path = self._get_main_path()
        if not self.storage.is_file(path):
            return None
        with self.storage.open(path) as file:
            try:
                return StateFile(file)
            except NotAStateError:
                raise OSError("it exists and is not a stored state") from None
            except MonoidalError:
                return None

    def _read_spools(self, spools: Sequence[StateSpool]) -> Iterator[pl.DataFrame]:
        """Yield the rows, sorted by key if they fit in one row group."""

        def read_spool(spool: StateSpool) -> pl.DataFrame:
            with require_shared_storage(), self.storage.open(spool.path) as file:
                return deserialize_frame(file.read())

        if spools and sum(spool.size for spool in spools) <= TARGET_ROW_GROUP_BYTES:
            key_names = [key["column"] for key in self.header["keys"]]
            yield sort_frame(concat_frames(map(read_spool, spools)), key_names)
        else:
            yield from map(read_spool, spools)

    def _make_scratch_path(self) -> str:
        with wrap_write_errors(self.path):
            self.storage.create_private_directory(self.scratch_directory)
        return f"{self.scratch_directory}/{secrets.token_hex(8)}"
