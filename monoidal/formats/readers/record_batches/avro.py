"""Avro object container files, which are split at their sync markers."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import IO

import pyarrow as pa

from monoidal.formats.readers.record_batches import avro_decoding
from monoidal.formats.readers.record_batches.avro_container import (
    Block,
    Header,
    decompress_blocks,
    iter_blocks,
    read_header,
)
from monoidal.formats.readers.record_batches.batch_format import BatchFormat, TableDecoder
from monoidal.formats.readers.splits import FileRange
from monoidal.formats.stored_fields import StoredFields
from monoidal.values.columns.arrow_trees import ArrowArray

_MIN_BYTES_PER_TABLE = 4 << 20
_MIN_ROWS_PER_TABLE = 1 << 18


class AvroFormat(BatchFormat):
    name = "Avro"
    merges_schemas = True

    def is_splittable(self, stream: IO[bytes]) -> bool:
        return True

    def read_fields(self, stream: IO[bytes], file_size: int) -> StoredFields:
        return avro_decoding.get_record_decoder(read_header(stream, file_size).schema).fields

    def iter_decoders(
        self, stream: IO[bytes], file_range: FileRange, indices: Sequence[int]
    ) -> Iterator[TableDecoder]:
        header = read_header(stream, file_range.file.size)
        for blocks in _group_blocks(iter_blocks(stream, header, file_range)):
            yield partial(_decode_blocks, header, blocks, indices)

    def decode_default(self, default: bytes) -> ArrowArray:
        return avro_decoding.decode_default(default)


def _group_blocks(blocks: Iterable[Block]) -> Iterator[list[Block]]:
    group: list[Block] = []
    row_count = 0
    for block in blocks:
        group.append(block)
        row_count += block.record_count
        byte_count = block.offset + len(block.data) - group[0].offset
        if row_count >= _MIN_ROWS_PER_TABLE or byte_count >= _MIN_BYTES_PER_TABLE:
            yield group
            group = []
            row_count = 0
    if group:
        yield group


def _decode_blocks(header: Header, blocks: Sequence[Block], indices: Sequence[int]) -> pa.Table:
    decoder = avro_decoding.get_record_decoder(header.schema)
    record_count = sum(block.record_count for block in blocks)
    try:
        records = decompress_blocks(blocks, header.codec)
        return decoder.decode_records(records, record_count, indices)
    except ValueError as error:
        offset = blocks[0].offset
        raise ValueError(f"the block at byte {offset} or a later one is damaged: {error}") from None
