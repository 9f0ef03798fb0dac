"""The sink of tables: workers spool batches beside the output, and later steps assemble it."""

import os
import pickle
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain

import apache_beam as beam
import polars as pl
from apache_beam.pvalue import AsList
from apache_beam.transforms.window import GlobalWindows
from apache_beam.utils.windowed_value import WindowedValue

from monoidal._internal.errors import MonoidalError, make_unknown_name_error
from monoidal._internal.threads import parallel_map
from monoidal._internal.validation import to_name_list
from monoidal.beam_compat.embedded_runner import has_one_worker, runs_in_this_process
from monoidal.formats.writers.eager_shards import EagerShardWriter
from monoidal.formats.writers.hive_shards import plan_hive_shards, split_by_directory
from monoidal.formats.writers.output_target import ORDERS, OutputTarget, PendingShard
from monoidal.formats.writers.shard_listing import Partitioning
from monoidal.formats.writers.spools import Spool, SpoolCache, SpoolWriter
from monoidal.formats.writers.table_writer import (
    DELIMITERS,
    TYPED_FORMATS,
    resolve_format,
    validate_size,
)
from monoidal.pipelines.batch import Batch, make_batch
from monoidal.pipelines.io.overlap import register_sink
from monoidal.pipelines.io.sink import Sink
from monoidal.pipelines.io.storage_factory import get_storage_for_path
from monoidal.pipelines.job_context import get_job_context, get_table_metadata
from monoidal.pipelines.metrics import increment_counters
from monoidal.pipelines.pushdown.type_propagation import (
    SourceTypes,
    find_source_types,
    find_untyped_columns,
)
from monoidal.pipelines.schema_observation import to_batches_with_schemas
from monoidal.pipelines.schemas.table_schema import validate_declared_fields
from monoidal.pipelines.shuffle.exchange import validate_partition_count
from monoidal.pipelines.stages.materialization import wait_for_validation
from monoidal.storage.errors import wrap_write_errors
from monoidal.storage.paths import is_directory_path
from monoidal.storage.temporary_names import create_token
from monoidal.values.column_uses import ColumnUses, Use
from monoidal.values.columns.column_hashing import compute_partition_ids
from monoidal.values.columns.grouping import partition_frame
from monoidal.values.columns.observed_schema import get_key_columns

#: Also the maximum size of a shard, before compression.
MAX_SPOOL_BYTES = 256 << 20
#: Bounds the size of a `Spool`, which is a Beam element.
_MAX_SPOOL_ENTRIES = 4096


class Write(Sink):
    """Write batches or rows as one file, or as a directory of shards if `path` ends with `/`.

    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     with beam.Pipeline(runner="FnApiRunner") as p:
    ...         rows = p | beam.Create([{"k": "b", "n": 2}, {"k": "a", "n": None}])
    ...         _ = rows | Write(f"{directory}/out.csv")
    ...     pathlib.Path(directory, "out.csv").read_text().split()
    ['k,n', 'a,', 'b,2']

    A file is replaced atomically. Directly after a `Sort`, a file or a directory keeps that order.

    Args:
        path: A local path or a URL.
        format: csv, tsv, jsonl, parquet, arrow (or feather), arrows for Arrow's stream form, or
            xlsx. By default, that of the file's extension, and parquet for a directory.
        order: "sorted" sorts the rows of a file by every column. "input" orders the batches by
            their positions.
        partition_by: Write Parquet shards that are hash-partitioned and sorted by these columns.
            `Join` merges two such directories with no shuffle.
        partitions: The number of shards for `partition_by`.
        hive_by: Write a subdirectory `key=value` for every value of these columns, which the
            files then omit. The entire earlier table is replaced.

    Returns:
        A PCollection of one element, the path, which is emitted after the commit.

    Raises:
        MonoidalError: If an argument is invalid, the input is unbounded, `path` is not writable,
            or another sink of the pipeline has the same path.
    """

    _name_in_errors = "Write"

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        format: str | None = None,
        order: str = "sorted",
        partition_by: str | Iterable[str] = (),
        partitions: int | None = None,
        hive_by: str | Iterable[str] = (),
    ) -> None:
        super().__init__()
        if order not in ORDERS:
            raise make_unknown_name_error("order", order, ORDERS)
        path = os.fspath(path)
        self._format = resolve_format(path, format)
        self._order = order
        self._partitioning = None
        if partition_keys := tuple(to_name_list(partition_by)):
            self._partitioning = Partitioning(partition_keys, validate_partition_count(partitions))
            if not is_directory_path(path) or self._format != "parquet":
                raise MonoidalError(
                    f"cannot partition {path}: that requires a Parquet directory, as in DIR/"
                )
        elif partitions is not None:
            raise MonoidalError("`partitions` needs `partition_by`, the columns to partition by")
        self._hive_by = tuple(dict.fromkeys(to_name_list(hive_by)))
        if self._hive_by and not is_directory_path(path):
            raise MonoidalError(f"`hive_by` writes a directory, as in DIR/; got {path}")
        if self._hive_by and partition_keys:
            raise MonoidalError("`hive_by` and `partition_by` cannot both be set")
        self._storage = get_storage_for_path(path)
        with wrap_write_errors(path):
            self._path = self._storage.resolve(path)
            self._storage.validate_writable(os.path.dirname(self._path))

    @property
    def path(self) -> str:
        return self._path

    def get_input_uses(self, downstream: ColumnUses, table: beam.PCollection) -> list[ColumnUses]:
        return [ColumnUses(common=Use.COPIED)]

    def expand(self, table: beam.PCollection) -> beam.PCollection:
        if not table.is_bounded:
            raise MonoidalError(f"cannot write {self._path}: the input is unbounded")
        partition_keys = self._partitioning.by if self._partitioning else self._hive_by
        validate_declared_fields(table, partition_keys)
        register_sink(table.pipeline, self._path, self._name_in_errors)
        stores_types = self._format in TYPED_FORMATS
        source_types = find_source_types(table) if stores_types else {}
        untyped_names = frozenset() if stores_types else find_untyped_columns(table)
        order = self._order
        sorted_batches = get_table_metadata(table).sorted_batches
        if sorted_batches is not None:
            table = sorted_batches
            order = "input"
        target = self._create_target(table.pipeline, order)

        if not table.windowing.is_default():
            table |= "GlobalWindow" >> beam.WindowInto(GlobalWindows())
        batches = to_batches_with_schemas(table, "ToBatches")
        if self._partitioning:
            batches |= "Partition" >> beam.FlatMap(_partition_batch, self._partitioning)
        spools = batches | "Spool" >> beam.ParDo(_SpoolBatches(target, source_types, untyped_names))
        # A side input is complete, and safe from retries, before the step that reads it starts.
        trigger = wait_for_validation(table)
        all_spools = AsList(spools)
        if has_one_worker(table.pipeline) and not (self._partitioning or self._hive_by):
            # This runner does not retry, so the remaining steps need not be separate stages.
            return trigger | "Tidy" >> beam.Map(_finish_output, target, all_spools)
        if is_directory_path(self._path):
            shards = AsList(_write_shards(target, trigger, spools, all_spools))
            row_counts = trigger | "Commit" >> beam.Map(_commit_shards, target, all_spools, shards)
        else:
            row_counts = trigger | "Assemble" >> beam.Map(_write_file, target, all_spools)
        return trigger | "Tidy" >> beam.Map(_clean_up, target, AsList(row_counts))

    def _create_target(self, pipeline: beam.Pipeline, order: str) -> OutputTarget:
        cache = None
        if runs_in_this_process(pipeline):
            cache = get_job_context(pipeline).share(SpoolCache())
        target = OutputTarget(
            self._storage,
            self._path,
            self._format,
            order,
            create_token(),
            self._partitioning,
            self._hive_by,
            cache,
        )
        self._add_target(target)
        return target


class _SpoolBatches(beam.DoFn):
    def __init__(
        self, target: OutputTarget, source_types: SourceTypes, untyped_names: frozenset[str]
    ) -> None:
        self._target = target
        self._source_types = source_types
        self._untyped_names = untyped_names
        self._writer: SpoolWriter | None = None
        self._eager_writer: EagerShardWriter | None = None

    def start_bundle(self) -> None:
        self.teardown()
        target = self._target
        if target.has_unordered_parquet_shards:
            self._eager_writer = EagerShardWriter(
                target.storage, target.scratch_directory, self._source_types, MAX_SPOOL_BYTES
            )

    def process(self, batch: Batch) -> Iterator[Spool]:
        with wrap_write_errors(self._target.path):
            is_encoded = self._eager_writer is not None and self._eager_writer.try_add(batch.frame)
        if not is_encoded:
            yield from self._spool_batch(batch)

    def finish_bundle(self) -> Iterable[WindowedValue]:
        spools: list[Spool] = []
        if self._eager_writer is not None:
            with wrap_write_errors(self._target.path):
                spools, frames = self._eager_writer.close()
            self._eager_writer = None
            for frame in frames:
                spools += self._spool_batch(Batch(frame))
        return [GlobalWindows.windowed_value(spool) for spool in spools + self._close_writer()]

    def teardown(self) -> None:
        eager_writer = self._eager_writer
        self._eager_writer = None
        if eager_writer is not None:
            with suppress(MonoidalError), wrap_write_errors(self._target.path):
                eager_writer.abort()
        with suppress(MonoidalError):
            self._close_writer()

    def _spool_batch(self, batch: Batch) -> Iterator[Spool]:
        for directory, frame in self._split_batch(batch):
            with wrap_write_errors(self._target.path):
                writer = self._get_writer()
                writer.add(frame, batch.position, directory, batch.partition)
                if not self._target.hive_by:
                    validate_size(self._target.format, writer.spool.row_count, frame.width)
            if writer.size >= MAX_SPOOL_BYTES or len(writer.spool.entries) >= _MAX_SPOOL_ENTRIES:
                yield from self._close_writer()

    def _split_batch(self, batch: Batch) -> Iterable[tuple[str, pl.DataFrame]]:
        keys = self._target.hive_by
        if keys and len(batch):
            return split_by_directory(batch.frame, keys, get_key_columns(batch.frame, keys))
        return [("", batch.frame)]

    def _get_writer(self) -> SpoolWriter:
        if self._writer is None:
            target = self._target
            self._writer = SpoolWriter(
                target.storage,
                target.scratch_directory,
                target.get_cache(),
                tracks_types=target.format in TYPED_FORMATS or bool(target.hive_by),
                tracks_quoting=target.format in DELIMITERS,
                source_types=self._source_types,
            )
            self._writer.spool.schema.quoting.untyped_names = self._untyped_names
        return self._writer

    def _close_writer(self) -> list[Spool]:
        writer = self._writer
        self._writer = None
        with wrap_write_errors(self._target.path):
            return [] if writer is None else [writer.close()]


def _partition_batch(batch: Batch, partitioning: Partitioning) -> Iterator[Batch]:
    if not len(batch):
        yield batch
        return
    key_columns = get_key_columns(batch.frame, partitioning.by)
    partition_ids = compute_partition_ids(key_columns, partitioning.count)
    for partition, frame in partition_frame(batch.frame, partition_ids, partitioning.count):
        yield make_batch(frame, partition=partition)


def _write_shards(
    target: OutputTarget, trigger: beam.PCollection, spools: beam.PCollection, all_spools: AsList
) -> beam.PCollection:
    if target.partitioning:
        partitions = spools.pipeline | "Partitions" >> beam.Create(range(target.partitioning.count))
        return partitions | "Sort" >> beam.Map(target.write_partition, all_spools)
    if target.hive_by:
        return (
            trigger
            | "Plan" >> beam.FlatMap(_plan_hive_shards, target.hive_by, all_spools)
            | "Distribute" >> beam.Reshuffle()
            | "Shard" >> beam.Map(_write_hive_shard, target)
        )
    return spools | "Shard" >> beam.FlatMap(target.write_shard, all_spools)


def _plan_hive_shards(_: bytes, keys: tuple[str, ...], spools: list[Spool]) -> list[bytes]:
    return list(map(pickle.dumps, plan_hive_shards(spools, keys, MAX_SPOOL_BYTES)))


def _write_hive_shard(pickled_task: bytes, target: OutputTarget) -> PendingShard:
    return target.write_hive_shard(pickle.loads(pickled_task))


def _write_file(_: bytes, target: OutputTarget, spools: list[Spool]) -> int:
    target.write_file(spools)
    return sum(spool.row_count for spool in spools)


def _commit_shards(
    _: bytes, target: OutputTarget, spools: list[Spool], shards: list[PendingShard]
) -> int:
    target.commit_shards(spools, shards)
    return sum(spool.row_count for spool in spools)


def _finish_output(trigger: bytes, target: OutputTarget, spools: list[Spool]) -> str:
    if is_directory_path(target.path):
        shard_lists = parallel_map(lambda spool: target.write_shard(spool, spools), spools)
        row_count = _commit_shards(trigger, target, spools, list(chain.from_iterable(shard_lists)))
    else:
        row_count = _write_file(trigger, target, spools)
    return _clean_up(trigger, target, [row_count])


def _clean_up(_: bytes, target: OutputTarget, row_counts: list[int]) -> str:
    target.remove_scratch()
    increment_counters(rows_written=sum(row_counts))
    return target.path
