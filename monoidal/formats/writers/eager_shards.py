"""Encoding Parquet shards while their batches arrive, before the output's schema is known.

A shard is written in the dtypes of its frames, which usually turn out to be those of the output.
Otherwise it serves as a spool: only dtypes that are read back unchanged are encoded this way.
"""

import secrets
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from functools import partial

import polars as pl
import pyarrow.parquet as pq

from monoidal._internal.object_size import estimate_frame_size
from monoidal._internal.threads import TaskQueue
from monoidal.formats.column_names import normalize_name
from monoidal.formats.writers.output_schema import OutputSchema
from monoidal.formats.writers.parquet_writer import ROWS_PER_ROW_GROUP, ParquetEncoder
from monoidal.formats.writers.spools import Spool
from monoidal.storage import Storage
from monoidal.storage.scratch import require_shared_storage
from monoidal.values.columns.arrow_trees import ArrowType
from monoidal.values.columns.frame_ipc import deserialize_frame, serialize_frame

MAX_ROW_GROUP_BYTES = 32 << 20
_MAX_UNCOMPACTED_FRAMES = 16
_PLAIN_DTYPES = frozenset(
    [
        *(pl.Int8, pl.Int16, pl.Int32, pl.Int64, pl.UInt8, pl.UInt16, pl.UInt32),
        *(pl.Float32, pl.Float64, pl.Decimal, pl.Boolean, pl.String, pl.Binary, pl.Date),
    ]
)


class EagerShardWriter:
    """Encodes row groups on the thread pool, with one open shard for each busy thread."""

    def __init__(
        self,
        storage: Storage,
        directory: str,
        source_types: Mapping[str, ArrowType],
        max_shard_bytes: int,
    ) -> None:
        self._storage = storage
        self._directory = directory
        self._source_types = source_types
        self._max_shard_bytes = max_shard_bytes
        self._schema: pl.Schema | None = None
        self._frames: list[pl.DataFrame] = []
        self._buffered_rows = 0
        self._buffered_bytes = 0
        self._tasks: TaskQueue[None] = TaskQueue()
        self._compacted_count = 0
        self._has_submitted = False
        self._shards: list[_Shard] = []
        #: Threads share this list only through `pop` and `append`, which are atomic.
        self._idle_shards: list[_Shard] = []

    def try_add(self, frame: pl.DataFrame) -> bool:
        """Add `frame` if it has rows, and plain dtypes that equal those of the earlier frames."""
        if not (frame.height and frame.width):
            return False
        schema = frame.schema
        if self._schema is None and all(map(self._is_plain, schema, schema.values(), strict=True)):
            self._schema = schema
        if schema != self._schema:
            return False
        row_bytes = estimate_frame_size(frame) / frame.height
        max_rows = min(ROWS_PER_ROW_GROUP, int(MAX_ROW_GROUP_BYTES / max(row_bytes, 1)) + 1)
        while frame.height:
            rows = frame.head(min(max_rows, ROWS_PER_ROW_GROUP - self._buffered_rows))
            frame = frame.slice(rows.height)
            self._frames.append(rows)
            self._buffered_rows += rows.height
            self._buffered_bytes += int(row_bytes * rows.height)
            is_full = self._buffered_bytes >= MAX_ROW_GROUP_BYTES
            if is_full or self._buffered_rows == ROWS_PER_ROW_GROUP:
                self._submit_row_group()
        if len(self._frames) - self._compacted_count >= _MAX_UNCOMPACTED_FRAMES:
            self._compact_frames()
        return True

    def close(self) -> tuple[list[Spool], list[pl.DataFrame]]:
        """Return the shards or, if the frames never filled a row group, the frames."""
        if self._has_submitted and self._frames:
            self._submit_row_group()
        list(self._tasks.drain())
        return [shard.close() for shard in self._shards], self._frames

    def abort(self) -> None:
        self._tasks.cancel()
        for shard in self._shards:
            shard.close()

    def _is_plain(self, name: str, dtype: pl.DataType) -> bool:
        is_naive = isinstance(dtype, pl.Datetime) and dtype.time_zone is None
        has_source_type = normalize_name(name) in self._source_types
        return (type(dtype) in _PLAIN_DTYPES or is_naive) and not has_source_type

    def _compact_frames(self) -> None:
        """Copy the newest frames: a few strings keep all buffers of their source alive."""
        rows = pl.concat(self._frames[self._compacted_count :])
        self._frames[self._compacted_count :] = [deserialize_frame(serialize_frame(rows))]
        self._compacted_count += 1

    def _submit_row_group(self) -> None:
        rows = pl.concat(self._frames)
        size = self._buffered_bytes
        self._frames = []
        self._buffered_rows = 0
        self._buffered_bytes = 0
        self._compacted_count = 0
        self._has_submitted = True
        self._tasks.submit(partial(self._write_row_group, rows, size))

    def _write_row_group(self, rows: pl.DataFrame, size: int) -> None:
        schema = OutputSchema.from_names(rows.columns)
        for values in rows.iter_columns():
            schema.add_column(values, {})
        try:
            shard = self._idle_shards.pop()
        except IndexError:
            shard = _Shard(self._storage, self._directory, schema)
            self._shards.append(shard)
        shard.add_row_group(rows, schema, size)
        if shard.size + size > self._max_shard_bytes:
            shard.close()
        else:
            self._idle_shards.append(shard)


class _Shard:
    def __init__(self, storage: Storage, directory: str, schema: OutputSchema) -> None:
        self.size = 0
        self._spool = Spool(f"{directory}/{0:012}-{secrets.token_hex(8)}.shard")
        self._encoder = ParquetEncoder(schema)
        storage.create_private_directory(directory)
        with ExitStack() as stack:
            file = stack.enter_context(storage.create(self._spool.path))
            self._writer = stack.enter_context(self._encoder.open_writer(file))
            self._resources = stack.pop_all()

    def add_row_group(self, rows: pl.DataFrame, schema: OutputSchema, size: int) -> None:
        # Polars treats a name such as `*` as a pattern.
        indexed = pl.DataFrame([values.alias(str(index)) for index, values in enumerate(rows)])
        table = self._encoder.convert_to_arrow(self._encoder.cast_frame(indexed))
        self._writer.write_table(table, row_group_size=ROWS_PER_ROW_GROUP)
        self._spool.schema = OutputSchema.merge([self._spool.schema, schema])
        self._spool.encoded_row_count += rows.height
        self.size += size

    def close(self) -> Spool:
        self._resources.close()
        return self._spool


def read_eager_shard(storage: Storage, spool: Spool) -> Iterator[pl.DataFrame]:
    """Yield the row groups of a shard, as they were added."""
    with require_shared_storage():
        file = storage.open(spool.path)
    with file, pq.ParquetFile(file) as parquet_file:
        for index in range(parquet_file.num_row_groups):
            columns = map(pl.Series, parquet_file.read_row_group(index).columns)
            yield pl.DataFrame(dict(zip(spool.schema.names, columns, strict=True)))
