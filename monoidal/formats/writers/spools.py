"""Spools: temporary files that hold the batches of an output until its schema is known."""

import os
import secrets
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple

import polars as pl

from monoidal._internal.memory import fit_to_memory
from monoidal._internal.object_size import estimate_frame_size
from monoidal.formats.value_formatting import to_serializable_column
from monoidal.formats.writers.output_schema import OutputSchema
from monoidal.storage import Storage
from monoidal.storage.scratch import require_shared_storage
from monoidal.values.columns.arrow_trees import ArrowType
from monoidal.values.columns.conversion import concat_frames
from monoidal.values.columns.frame_ipc import deserialize_frame, serialize_frame
from monoidal.values.columns.sorting.frame_sort import sort_frame
from monoidal.values.columns.sorting.range_sort import coalesce_frames, sort_by_ranges
from monoidal.values.columns.sorting.row_order import RowOrder

MAX_SORT_BYTES = 512 << 20
MAX_CACHE_BYTES = 256 << 20
_COLUMN_OVERHEAD_BYTES = 256
_STRING_VIEW_BYTES = 16


class SpoolEntry(NamedTuple):
    """The location of one batch. Entries sort in input order."""

    position: tuple[int, ...]
    path: str
    #: Negative if the batch is in the `SpoolCache` instead of the file.
    offset: int
    size: int
    row_count: int
    #: Its partition directory in a Hive table.
    directory: str = ""
    #: Its shard in a table that is written with `partition_by`.
    partition: int = 0


@dataclass
class Spool:
    """The index of one temporary file, and the schema of its batches."""

    path: str
    entries: list[SpoolEntry] = field(default_factory=list)
    schema: OutputSchema = field(default_factory=OutputSchema)
    #: Not 0 if the file is a Parquet shard of an `EagerShardWriter`. It then has no entries.
    encoded_row_count: int = 0

    @property
    def row_count(self) -> int:
        return self.encoded_row_count + sum(entry.row_count for entry in self.entries)


def merge_spool_schemas(spools: Iterable[Spool]) -> OutputSchema:
    return OutputSchema.merge(spool.schema for spool in spools)


class SpoolCache:
    """Keeps the first batches of a single-process job in memory instead of in a spool file."""

    def __init__(self) -> None:
        self.frames: dict[SpoolEntry, pl.DataFrame] = {}
        self._buffer_addresses: set[int] = set()
        self._remaining_bytes = fit_to_memory(MAX_CACHE_BYTES)
        self._lock = threading.Lock()

    def try_reserve(self, frame: pl.DataFrame) -> bool:
        """Count the memory of `frame` against the capacity, and return whether it fits."""
        if self._remaining_bytes < 0:
            return False
        if any(dtype.is_nested() or dtype == pl.Object for dtype in frame.dtypes):
            return False
        size = _COLUMN_OVERHEAD_BYTES * frame.width
        # A slice of strings keeps entire buffers alive, so every buffer is counted in full, once.
        buffer_sizes: dict[int, int] = {}
        for values in frame.iter_columns():
            if values.dtype in (pl.String, pl.Binary):
                size += _STRING_VIEW_BYTES * len(values)
                buffer_sizes |= _get_string_buffer_sizes(values)
            else:
                size += int(values.estimated_size())
        with self._lock:
            new_addresses = buffer_sizes.keys() - self._buffer_addresses
            self._remaining_bytes -= size + sum(buffer_sizes[address] for address in new_addresses)
            self._buffer_addresses |= new_addresses
            return self._remaining_bytes >= 0

    def close(self) -> None:
        """Free the frames, and accept no more."""
        self._remaining_bytes = -1
        self.frames.clear()


def _get_string_buffer_sizes(values: pl.Series) -> dict[int, int]:
    """Return the size of every data buffer, by its address."""
    sizes: dict[int, int] = {}
    for chunk in values.get_chunks():
        _, _, *data_buffers = chunk.to_arrow(compat_level=pl.CompatLevel.newest()).buffers()
        sizes |= {buffer.address: buffer.size for buffer in data_buffers if buffer}
    return sizes


class SpoolWriter:
    """Every attempt writes a new file, so the output of a failed attempt is never read."""

    def __init__(
        self,
        storage: Storage,
        directory: str,
        cache: SpoolCache | None = None,
        *,
        tracks_types: bool = True,
        tracks_quoting: bool = False,
        source_types: Mapping[str, ArrowType] | None = None,
    ) -> None:
        self.spool = Spool(f"{directory}/{secrets.token_hex(8)}.spool")
        #: The bytes of all batches, including cached ones.
        self.size = 0
        self._cache = cache
        self._tracks_types = tracks_types
        self._tracks_quoting = tracks_quoting
        self._source_types = source_types or {}
        storage.create_private_directory(directory)
        self._file = storage.create(self.spool.path)
        self._file_size = 0

    def add(
        self,
        frame: pl.DataFrame,
        position: tuple[int, ...] = (),
        directory: str = "",
        partition: int = 0,
    ) -> None:
        """Append a batch. The other parameters are the fields of its `SpoolEntry`."""
        frame = pl.DataFrame({values.name: to_serializable_column(values) for values in frame})
        spool = self.spool
        spool.schema.observed = spool.schema.observed.with_header(frame.columns, frame.height > 0)
        if self._tracks_types:
            for values in frame.iter_columns():
                spool.schema.add_column(values, self._source_types)
        if not frame.height:
            return
        if self._tracks_quoting:
            spool.schema.quoting.add_frame(frame, has_partition_keys=bool(directory))
        entry = SpoolEntry(position, spool.path, 0, 0, frame.height, directory, partition)
        if self._cache is not None and self._cache.try_reserve(frame):
            unique_offset = -1 - len(spool.entries)
            entry = entry._replace(offset=unique_offset, size=estimate_frame_size(frame) + 1)
            self._cache.frames[entry] = frame
        else:
            data = serialize_frame(frame)
            entry = entry._replace(offset=self._file_size, size=len(data))
            self._file.write(data)
            self._file_size += len(data)
        spool.entries.append(entry)
        self.size += entry.size

    def close(self) -> Spool:
        self._file.close()
        return self.spool


class SpoolReader:
    """Reads `column_names`, renamed to their indices: Polars treats `*` as a pattern."""

    def __init__(
        self, storage: Storage, directory: str, column_names: list[str], cache: SpoolCache | None
    ) -> None:
        self._storage = storage
        self._directory = directory
        self._column_names = column_names
        self._cached_frames = cache.frames if cache else {}
        self._max_sort_bytes = fit_to_memory(MAX_SORT_BYTES)

    def read_frames(self, entries: Iterable[SpoolEntry]) -> Iterator[pl.DataFrame]:
        return self.align_frames(self._load_frames(entries))

    def align_frames(self, frames: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
        for frame in frames:
            columns_by_name = {values.name: values for values in frame.iter_columns()}
            nulls = pl.Series([None]).new_from_index(0, frame.height)
            columns = (columns_by_name.get(name, nulls) for name in self._column_names)
            yield pl.DataFrame([values.alias(str(index)) for index, values in enumerate(columns)])

    def read_in_input_order(self, entries: Iterable[SpoolEntry]) -> Iterator[pl.DataFrame]:
        """Yield batches by position. Those with no position or the same one are sorted by value."""

        def has_unique_position(group: list[SpoolEntry]) -> bool:
            return len(group) == 1 and bool(group[0].position)

        groups = [
            list(group) for _, group in groupby(sorted(entries), lambda entry: entry.position)
        ]
        for is_unique, consecutive_groups in groupby(groups, has_unique_position):
            if is_unique:
                yield from self.read_frames(entry for (entry,) in consecutive_groups)
            else:
                for group in consecutive_groups:
                    yield from self.read_sorted(group)

    def read_sorted(self, entries: Sequence[SpoolEntry]) -> Iterator[pl.DataFrame]:
        """Yield the rows sorted by every column."""

        def read_coalesced() -> Iterator[pl.DataFrame]:
            for frame, _ in coalesce_frames(self.read_frames(entries), self._max_sort_bytes // 4):
                yield frame

        if sum(entry.size for entry in entries) > self._max_sort_bytes:
            directory = self._directory if os.path.isdir(self._directory) else None
            yield from sort_by_ranges(read_coalesced, RowOrder(), self._max_sort_bytes, directory)
        elif entries:
            yield sort_frame(concat_frames(self.read_frames(entries)))

    def _load_frames(self, entries: Iterable[SpoolEntry]) -> Iterator[pl.DataFrame]:
        for path, file_entries in groupby(entries, lambda entry: entry.path):
            with ExitStack() as stack:
                file = None
                for entry in file_entries:
                    if entry.offset < 0:
                        yield self._cached_frames[entry]
                        continue
                    if file is None:
                        with require_shared_storage():
                            file = stack.enter_context(self._storage.open(path))
                    file.seek(entry.offset)
                    yield deserialize_frame(file.read(entry.size))
