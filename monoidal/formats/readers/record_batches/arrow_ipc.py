"""Arrow IPC, in its file form (Feather 2) and in its stream form."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import IO

import pyarrow as pa

from monoidal.formats.readers.record_batches.batch_format import BatchFormat, TableDecoder
from monoidal.formats.readers.results import MAX_ROWS_PER_BATCH
from monoidal.formats.readers.splits import FileRange
from monoidal.formats.stored_fields import StoredField, StoredFields
from monoidal.values.columns.arrow_batches import coalesce_batches

_FILE_MAGIC = b"ARROW1"
_STREAM_MAGIC = b"\xff" * 4
_END_MARKER = _STREAM_MAGIC + bytes(4)


class ArrowIpcFormat(BatchFormat):
    name = "Arrow IPC"
    merges_schemas = False

    def is_splittable(self, stream: IO[bytes]) -> bool:
        """Only the file form has an index of its batches."""
        return _starts_with(stream, _FILE_MAGIC)

    def read_fields(self, stream: IO[bytes], file_size: int) -> StoredFields:
        if _starts_with(stream, _FILE_MAGIC):
            schema = pa.ipc.open_file(stream).schema
        elif _starts_with(stream, _STREAM_MAGIC):
            schema = pa.ipc.open_stream(stream).schema
        else:
            raise ValueError("it does not begin with the signature of that format")
        return tuple(map(_convert_field, schema))

    def iter_decoders(
        self, stream: IO[bytes], file_range: FileRange, indices: Sequence[int]
    ) -> Iterator[TableDecoder]:
        has_columns = bool(self.read_fields(stream, file_range.file.size))
        stream.seek(0)
        # An empty selection would read every column.
        options = pa.ipc.IpcReadOptions(included_fields=list(indices) or [0] * has_columns)
        iter_batches = _iter_file if _starts_with(stream, _FILE_MAGIC) else _iter_streams
        batches = map(_validate_batch, iter_batches(stream, file_range, options))
        for table in coalesce_batches(batches):
            for start in range(0, len(table), MAX_ROWS_PER_BATCH):
                yield partial(table.slice, start, min(MAX_ROWS_PER_BATCH, len(table) - start))


def _starts_with(stream: IO[bytes], magic: bytes) -> bool:
    head = stream.read(len(magic))
    stream.seek(0)
    return head == magic


def _convert_field(field: pa.Field) -> StoredField:
    metadata = field.metadata or {}
    if metadata.get(b"ARROW:extension:name") != b"geoarrow.wkb":
        return StoredField(field.name, field.type)
    properties = metadata.get(b"ARROW:extension:metadata") or b"{}"
    return StoredField(field.name, field.type, wkb_properties=properties)


def _validate_batch(batch: pa.RecordBatch) -> pa.RecordBatch:
    batch.validate(full=True)  # A damaged offset or index would otherwise crash the process.
    return batch


def _iter_file(
    stream: IO[bytes], file_range: FileRange, options: pa.ipc.IpcReadOptions
) -> Iterator[pa.RecordBatch]:
    """Assign batches to ranges by their indices, because PyArrow does not tell their offsets."""
    reader = pa.ipc.open_file(stream, options=options)
    batch_count = reader.num_record_batches
    for index in range(batch_count):
        if file_range.start <= file_range.file.size * index // batch_count < file_range.stop:
            yield reader.get_batch(index)


def _iter_streams(
    stream: IO[bytes], file_range: FileRange, options: pa.ipc.IpcReadOptions
) -> Iterator[pa.RecordBatch]:
    """Yield the batches of one stream, or of several that were concatenated."""
    first_schema = pa.ipc.open_stream(stream).schema
    stream.seek(0)
    while (start := stream.tell()) < file_range.file.size:
        if pa.ipc.open_stream(stream).schema != first_schema:
            raise ValueError(f"the stream at byte {start} has other columns than the first")
        stream.seek(start)
        reader = pa.ipc.open_stream(stream, options=options)
        batch_end = stream.tell()
        for batch in reader:
            batch_end = stream.tell()
            yield batch
        # PyArrow accepts a stream that ends after any message, as that of a killed writer may.
        marker_start = max(batch_end, stream.tell() - len(_END_MARKER))
        stream.seek(marker_start)
        if stream.read(len(_END_MARKER)) != _END_MARKER:
            raise ValueError("it is truncated: the end-of-stream marker is missing")
