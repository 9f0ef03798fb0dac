"""The steps that turn spools into an output file or directory. Every step is safe to retry."""

import os
import secrets
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import polars as pl

from monoidal._internal.local_reference import LocalReference
from monoidal.formats.shard_names import format_shard_name
from monoidal.formats.writers.eager_shards import read_eager_shard
from monoidal.formats.writers.hive_shards import HiveShardTask, infer_key_types
from monoidal.formats.writers.output_schema import OutputSchema
from monoidal.formats.writers.shard_listing import (
    LISTING_NAME,
    PARTITIONING_NAME,
    Partitioning,
    TableCommit,
)
from monoidal.formats.writers.spools import Spool, SpoolCache, SpoolReader, merge_spool_schemas
from monoidal.formats.writers.table_writer import write_table
from monoidal.storage import Storage
from monoidal.storage.errors import wrap_write_errors
from monoidal.storage.paths import is_directory_path
from monoidal.storage.temporary_names import get_job_id, get_shard_scratch_path, get_temporary_path

ORDERS = ("sorted", "input")


class PendingShard(NamedTuple):
    """A complete shard that is not yet committed."""

    #: Its name in the scratch directory. Names sort in the order of the rows.
    name: str
    #: Its partition directory in a Hive table.
    directory: str = ""


@dataclass(frozen=True)
class OutputTarget:
    """The output of one job: a file, or a directory of shards if `path` ends with a slash."""

    storage: Storage
    path: str
    format: str
    order: str
    token: str
    partitioning: Partitioning | None = None
    hive_by: tuple[str, ...] = ()
    #: Set if the entire job runs in one process.
    cache: LocalReference[SpoolCache] | None = None

    def get_cache(self) -> SpoolCache | None:
        return None if self.cache is None else self.cache.get()

    @property
    def scratch_directory(self) -> str:
        if is_directory_path(self.path):
            return get_shard_scratch_path(self.path, self.token)
        return get_temporary_path(self.path, self.token)

    @property
    def has_unordered_parquet_shards(self) -> bool:
        """Whether any batch may go to any shard, so that it can be encoded as it arrives."""
        has_layout = self.partitioning or self.hive_by or self.order == "input"
        return is_directory_path(self.path) and self.format == "parquet" and not has_layout

    def write_file(self, spools: Sequence[Spool]) -> None:
        schema = merge_spool_schemas(spools)
        reader = self._create_reader(schema.names)
        entries = [entry for spool in spools for entry in spool.entries]
        read = reader.read_sorted if self.order == "sorted" else reader.read_in_input_order
        with self.storage.open_replacement(self.path) as file:
            write_table(file, read(entries), schema, self.format)

    def write_shard(self, spool: Spool, spools: Sequence[Spool]) -> list[PendingShard]:
        """Write as many batches as `spool` has: its own, or a range of all in input order."""
        if spool.encoded_row_count:
            return [self._finish_eager_shard(spool, merge_spool_schemas(spools))]
        entries = spool.entries
        if not entries:
            return []
        start = 0
        if self.order == "input":
            start = sum(len(other.entries) for other in spools if other.path < spool.path)
            all_entries = sorted(entry for other in spools for entry in other.entries)
            entries = all_entries[start : start + len(entries)]
        schema = merge_spool_schemas(spools)
        frames = self._create_reader(schema.names).read_frames(entries)
        return [self._write_pending_shard(start, frames, schema)]

    def write_partition(self, partition: int, spools: Sequence[Spool]) -> PendingShard:
        """Write the shard of `partition`, sorted by the keys and then by the other columns."""
        assert self.partitioning is not None
        schema = merge_spool_schemas(spools)
        self.partitioning.validate_keys(schema, self.path)
        sort_names = list(dict.fromkeys([*self.partitioning.by, *schema.names]))
        column_indices = [sort_names.index(name) for name in schema.names]
        entries = [
            entry for spool in spools for entry in spool.entries if entry.partition == partition
        ]
        frames = (
            pl.DataFrame([frame.to_series(index) for index in column_indices])
            for frame in self._create_reader(sort_names).read_sorted(entries)
        )
        return self._write_pending_shard(partition, frames, schema)

    def write_hive_shard(self, task: HiveShardTask) -> PendingShard:
        frames = self._create_reader(task.schema.names).read_frames(task.entries)
        shard = self._write_pending_shard(task.shard_index, frames, task.schema)
        return shard._replace(directory=task.entries[0].directory)

    def commit_shards(self, spools: Sequence[Spool], shards: Sequence[PendingShard]) -> None:
        schema = merge_spool_schemas(spools)
        key_types = infer_key_types(schema, self.hive_by) if self.hive_by and shards else []
        if not shards:  # An empty table has one shard, for its header.
            shards = [self._write_pending_shard(0, [], schema)]
        renames = {}
        for index, shard in enumerate(sorted(shards)):
            name = format_shard_name(index, get_job_id(self.token), key_types, self.format)
            renames[shard.name] = os.path.join(shard.directory, name)
        renames[LISTING_NAME] = LISTING_NAME
        commit = TableCommit(
            self.storage,
            os.path.dirname(self.path),
            self.scratch_directory,
            self.token,
            renames,
            is_hive_table=bool(key_types),
            partitioning=self.partitioning,
        )
        with wrap_write_errors(self.path):
            commit.run()

    def remove_abandoned(self) -> None:
        """Remove the temporary files of killed jobs that had the same output."""
        output_path = self.path.rstrip("/") or "/"
        self.storage.remove_abandoned(get_temporary_path(output_path, ""))
        if is_directory_path(self.path):
            self.storage.remove_abandoned(get_shard_scratch_path(self.path, ""))
            for name in LISTING_NAME, PARTITIONING_NAME:
                self.storage.remove_abandoned(get_temporary_path(self.path + name, ""))

    def remove_scratch(self) -> None:
        if cache := self.get_cache():
            cache.close()
        with wrap_write_errors(self.path):
            self.storage.remove_directory(self.scratch_directory)

    def _finish_eager_shard(self, spool: Spool, schema: OutputSchema) -> PendingShard:
        if (spool.schema.names, spool.schema.dtypes) == (schema.names, schema.dtypes):
            return PendingShard(os.path.basename(spool.path))
        frames = read_eager_shard(self.storage, spool)
        aligned_frames = self._create_reader(schema.names).align_frames(frames)
        return self._write_pending_shard(0, aligned_frames, schema)

    def _create_reader(self, column_names: list[str]) -> SpoolReader:
        return SpoolReader(self.storage, self.scratch_directory, column_names, self.get_cache())

    def _write_pending_shard(
        self, sort_key: int, frames: Iterable[pl.DataFrame], schema: OutputSchema
    ) -> PendingShard:
        name = f"{sort_key:012}-{secrets.token_hex(8)}.shard"
        with wrap_write_errors(self.path):
            self.storage.create_private_directory(self.scratch_directory)
            with self.storage.create(f"{self.scratch_directory}/{name}") as file:
                write_table(file, frames, schema, self.format)
        return PendingShard(name)
