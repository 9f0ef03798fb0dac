"""The footer of a Parquet file, and the row groups and byte ranges that a file range needs."""

import io
from collections.abc import Container, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import IO

import pyarrow as pa
import pyarrow.parquet as pq

from monoidal.formats.parquet_schema.stored_columns import (
    ARROW_SCHEMA_KEY,
    IGNORED_SCHEMA_KEY,
    ParquetSchema,
    StoredColumn,
    build_schema,
)
from monoidal.formats.parquet_schema.thrift_metadata import THRIFT_ERRORS, replace_invalid_maps
from monoidal.formats.readers.splits import FileRange
from monoidal.values.columns.arrow_trees import get_storage_type

#: Readers fetch this many bytes from the end of a file before they know the footer's length.
TAIL_BYTES = 64 << 10
_MAX_BATCH_BYTES = 128 << 20
_MAX_CACHED_FOOTER_BYTES = 256 << 10
_MAGIC = b"PAR1"
#: Old parquet-mr leaves the header of the dictionary page out of a chunk's size.
_CHUNK_PADDING_BYTES = 100
#: The end of a footer whose last field, `column_orders`, ends with a type's or IEEE 754's order.
_COLUMN_ORDER_SUFFIXES = (b"\x1c\0\0\0", b"\x2c\0\0\0")
#: Polars takes about as long to register one category as to hash a hundred strings.
_MIN_ROWS_PER_DICTIONARY_BYTE = 32


@dataclass
class RowGroupBatch:
    """Consecutive row groups that are decoded together."""

    first_row: int
    max_rows: int
    indices: list[int] = field(default_factory=list)
    row_count: int = 0
    decoded_bytes: int = 0

    def can_add(self, first_row: int, row_count: int, decoded_bytes: int) -> bool:
        """Half of the byte limit applies, because one batch is decoded while another is used."""
        return (
            first_row == self.first_row + self.row_count
            and self.row_count + row_count <= self.max_rows
            and self.decoded_bytes + decoded_bytes <= _MAX_BATCH_BYTES // 2
        )

    @property
    def fits_in_memory(self) -> bool:
        """Twice the limit is allowed, because row groups of 2^20 rows are common."""
        return self.row_count <= 2 * self.max_rows and self.decoded_bytes <= 2 * _MAX_BATCH_BYTES

    @property
    def rows_per_frame(self) -> int:
        row_count = self.row_count * _MAX_BATCH_BYTES // max(self.decoded_bytes, 1)
        return max(1, min(row_count, self.max_rows))


@dataclass(frozen=True)
class Footer:
    metadata: pq.FileMetaData
    schema: ParquetSchema
    length: int
    file_size: int
    #: Of each row group. Their sum is reliable, and the footer's own total is not.
    row_counts: list[int]
    declares_column_orders: bool

    def iter_row_groups(self, file_range: FileRange) -> Iterator[tuple[int, int]]:
        """Yield the index and the first row of each row group of `file_range` that has rows."""
        first_row = 0
        total_rows = sum(self.row_counts)
        for index, row_count in enumerate(self.row_counts):
            # Row numbers assign groups to ranges, because writers disagree about offsets.
            offset = self.file_size * first_row // max(total_rows, 1)
            if row_count and file_range.start <= offset < file_range.stop:
                yield index, first_row
            first_row += row_count

    def plan_batches(
        self,
        file_range: FileRange,
        columns: Sequence[StoredColumn],
        max_rows: int,
        skipped_groups: Container[int] = (),
    ) -> list[RowGroupBatch]:
        """Return the row groups of `file_range`, in batches of up to `max_rows` if possible."""
        batches: list[RowGroupBatch] = []
        for index, first_row in self.iter_row_groups(file_range):
            if index in skipped_groups:
                continue
            row_count = self.row_counts[index]
            chunks = self._iter_chunks([index], columns)
            size = sum(max(chunk.total_uncompressed_size, 8 * row_count) for chunk in chunks)
            if not batches or not batches[-1].can_add(first_row, row_count, size):
                batches.append(RowGroupBatch(first_row, max_rows))
            batches[-1].indices.append(index)
            batches[-1].row_count += row_count
            batches[-1].decoded_bytes += size
        return batches

    def count_stored_bytes(self, columns: Sequence[StoredColumn]) -> int:
        chunks = self._iter_chunks(range(len(self.row_counts)), columns)
        return sum(chunk.total_compressed_size for chunk in chunks)

    def iter_chunk_ranges(
        self, batch: RowGroupBatch, columns: Sequence[StoredColumn]
    ) -> Iterator[tuple[int, int]]:
        for chunk in self._iter_chunks(batch.indices, columns):
            start = chunk.data_page_offset
            # Some writers store 0 for a chunk that has no dictionary page.
            if 0 < (chunk.dictionary_page_offset or 0) < start:
                start = chunk.dictionary_page_offset
            stop = start + chunk.total_compressed_size
            if not len(_MAGIC) <= start <= stop <= self.file_size:
                raise pa.ArrowInvalid(f"column {chunk.path_in_schema!r} lies outside of the file")
            yield start, stop

    def iter_ranges(
        self, batches: Sequence[RowGroupBatch], columns: Sequence[StoredColumn]
    ) -> Iterator[tuple[int, int]]:
        """Yield every `(start, stop)` range that decoding `columns` of `batches` reads."""
        for batch in batches:
            for start, stop in self.iter_chunk_ranges(batch, columns):
                yield start, min(stop + _CHUNK_PADDING_BYTES, self.file_size)
        yield self.file_size - self.length, self.file_size

    def has_valid_dictionary_offsets(self, batch: RowGroupBatch, column: StoredColumn) -> bool:
        return all(
            chunk.dictionary_page_offset is None
            or 0 < chunk.dictionary_page_offset <= chunk.data_page_offset
            for chunk in self._iter_chunks(batch.indices, [column])
        )

    def has_small_dictionaries(self, batch: RowGroupBatch, column: StoredColumn) -> bool:
        """Return whether the text `column` is stored as codes of few distinct values."""
        return all(
            chunk.dictionary_page_offset is not None
            and chunk.data_page_offset - chunk.dictionary_page_offset
            <= chunk.num_values // _MIN_ROWS_PER_DICTIONARY_BYTE
            and chunk.total_uncompressed_size <= 2 * chunk.num_values  # No page is plain text.
            for chunk in self._iter_chunks(batch.indices, [column])
        )

    def _iter_chunks(
        self, indices: Sequence[int], columns: Sequence[StoredColumn]
    ) -> Iterator[pq.ColumnChunkMetaData]:
        for group in map(self.metadata.row_group, indices):
            for column in columns:
                yield from map(group.column, column.leaf_indices)


def read_footer(stream: IO[bytes], file_size: int) -> Footer:
    """Read the footer with one request, or two if it is longer than `TAIL_BYTES`."""
    stream.seek(max(0, file_size - TAIL_BYTES))
    data = stream.read(min(file_size, TAIL_BYTES))
    length = int.from_bytes(data[-8:-4], "little") + 8
    if data.endswith(_MAGIC) and len(data) < length <= file_size:
        stream.seek(file_size - length)
        data = stream.read(length - len(data)) + data
    parse = _parse_small_footer if length <= _MAX_CACHED_FOOTER_BYTES else _parse_footer
    return parse(data[-length:], length, file_size)


def _parse_footer(data: bytes, length: int, file_size: int) -> Footer:
    metadata = _parse_metadata(data)
    try:
        schema = build_schema(metadata, data)
    except THRIFT_ERRORS as error:
        raise pa.ArrowInvalid(f"its schema is damaged: {error}") from None
    _validate_chunks(metadata)
    row_counts = list(_iter_row_counts(metadata, schema))
    if metadata.num_rows != sum(row_counts):
        # Polars relies on the total.
        schema = tuple(replace(column, polars_decodes=False) for column in schema)
    declares_column_orders = data[:-8].endswith(_COLUMN_ORDER_SUFFIXES)
    return Footer(metadata, schema, length, file_size, row_counts, declares_column_orders)


#: A job reads the footer of its first file several times while it is planned.
_parse_small_footer = lru_cache(maxsize=8)(_parse_footer)


class _UnboundedFile(io.BytesIO):
    def tell(self) -> int:
        return 2**62


def _validate_chunks(metadata: pq.FileMetaData) -> None:
    """Raise for a chunk on which `RowGroupMetaData.column` would abort the process.

    One cause is a level histogram of the wrong length. PyArrow catches the C++ exception only when
    it plans a read, so a read of every chunk is planned, and then fails on a closed file.
    """
    reader = pq.ParquetReader()
    with pa.PythonFile(_UnboundedFile(), "r") as source:
        reader.open(source, metadata=metadata, pre_buffer=True)
    with suppress(pa.ArrowInvalid):
        next(reader.iter_batches(1, range(metadata.num_row_groups), use_threads=False), None)


def _iter_row_counts(metadata: pq.FileMetaData, schema: ParquetSchema) -> Iterator[int]:
    """Check each row group's count against that of a column with one value in each row."""
    flat_columns = (
        column for column in schema if not get_storage_type(column.arrow_type).num_fields
    )
    flat_column = next(flat_columns, None)
    for index in range(metadata.num_row_groups):
        group = metadata.row_group(index)
        value_count = max(group.num_rows, 0)
        if flat_column is not None:
            value_count = group.column(flat_column.leaf_indices[0]).num_values
        if group.num_rows != value_count or value_count < 0:
            raise pa.ArrowInvalid(
                f"row group {index} has {group.num_rows} rows, but a column has {value_count}"
            )
        yield value_count


def _parse_metadata(footer: bytes) -> pq.FileMetaData:
    try:
        return pq.read_metadata(pa.BufferReader(_MAGIC + footer))
    except pa.ArrowException:
        # PyArrow rejects an entire file for one column's type. Its Arrow schema is optional.
        footer = footer.replace(ARROW_SCHEMA_KEY, IGNORED_SCHEMA_KEY)
        with suppress(*THRIFT_ERRORS):
            footer = replace_invalid_maps(footer)
        return pq.read_metadata(pa.BufferReader(_MAGIC + footer))
