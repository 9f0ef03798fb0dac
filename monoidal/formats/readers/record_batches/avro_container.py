"""The framing of an Avro container file: its header, and its compressed blocks of records."""

import bz2
import io
import lzma
import zlib
from collections.abc import Callable, Iterator, Sequence
from compression import zstd
from typing import IO, NamedTuple

import fastavro
import pyarrow as pa

from monoidal.formats.readers.splits import FileRange

_MAGIC = b"Obj\x01"
_SYNC_BYTES = 16
_SEARCH_BYTES = 1 << 16
_MAX_LONG_BITS = 70
_TRUNCATED = "it is truncated"
_METADATA_SCHEMA = {"type": "map", "values": "bytes"}


class Header(NamedTuple):
    schema: bytes
    codec: str
    sync_marker: bytes
    size: int


class Block(NamedTuple):
    offset: int
    record_count: int
    data: bytes


def read_header(stream: IO[bytes], file_size: int) -> Header:
    if stream.read(len(_MAGIC)) != _MAGIC:
        raise ValueError("it does not begin with the signature of that format")
    metadata = {}
    while entry_count := _read_long(stream):
        if entry_count < 0:  # The size of the entries follows.
            _read_long(stream)
        for _ in range(abs(entry_count)):
            key = _read_bytes(stream, _read_long(stream), file_size)
            metadata[key] = _read_bytes(stream, _read_long(stream), file_size)
    sync_marker = _read_bytes(stream, _SYNC_BYTES, file_size)
    if b"avro.schema" not in metadata:
        raise ValueError("its header has no schema")
    codec = metadata.get(b"avro.codec", b"null").decode(errors="replace")
    if codec not in _DECOMPRESSORS:
        raise ValueError(f"its codec is {codec!r}, and not one of {', '.join(_DECOMPRESSORS)}")
    return Header(metadata[b"avro.schema"], codec, sync_marker, stream.tell())


def iter_blocks(stream: IO[bytes], header: Header, file_range: FileRange) -> Iterator[Block]:
    """Yield the blocks that begin in `file_range`, each after its sync marker has been checked.

    So a range cannot skip a block whose preceding marker is damaged: the range before it fails.
    """
    file_size = file_range.file.size
    offset = _find_first_block(stream, header, file_range)
    stream.seek(offset)
    while offset < file_range.stop:
        record_count = _read_long(stream)
        data = _read_bytes(stream, _read_long(stream), file_size)
        if _read_bytes(stream, _SYNC_BYTES, file_size) != header.sync_marker or record_count < 0:
            raise ValueError(f"the block at byte {offset} is damaged")
        yield Block(offset, record_count, data)
        offset = stream.tell()


def decompress_blocks(blocks: Sequence[Block], codec: str) -> bytes:
    """Return the encoded records of `blocks`."""
    try:
        return b"".join(_DECOMPRESSORS[codec](block.data) for block in blocks)
    except (zlib.error, lzma.LZMAError, zstd.ZstdError, OSError, EOFError, MemoryError) as error:
        raise ValueError(f"invalid {codec} data: {error}") from None


def build_container(schema: bytes, record_count: int, records: bytes | None) -> bytes:
    """Return an uncompressed file with one block, or for None with no block."""
    file = io.BytesIO()
    file.write(_MAGIC)
    fastavro.schemaless_writer(file, _METADATA_SCHEMA, {"avro.schema": schema})
    file.write(bytes(_SYNC_BYTES))
    if records is not None:
        fastavro.schemaless_writer(file, "long", record_count)
        fastavro.schemaless_writer(file, "long", len(records))
        file.writelines([records, bytes(_SYNC_BYTES)])
    return file.getvalue()


def _find_first_block(stream: IO[bytes], header: Header, file_range: FileRange) -> int:
    """Return the first offset in `file_range` that follows a sync marker, or else its end."""
    if file_range.start <= header.size:
        return header.size
    for offset in range(file_range.start - _SYNC_BYTES, file_range.stop, _SEARCH_BYTES):
        stream.seek(offset)
        index = stream.read(_SEARCH_BYTES + _SYNC_BYTES).find(header.sync_marker)
        if index >= 0:
            return offset + index + _SYNC_BYTES
    return file_range.stop


def _read_long(stream: IO[bytes]) -> int:
    zigzag = _read_varint(stream)
    return (zigzag >> 1) ^ -(zigzag & 1)


def _read_varint(stream: IO[bytes]) -> int:
    value = 0
    for shift in range(0, _MAX_LONG_BITS, 7):
        byte = stream.read(1)
        if not byte:
            raise ValueError(_TRUNCATED)
        value |= (byte[0] & 0x7F) << shift
        if byte[0] < 0x80:
            return value
    raise ValueError("a length is damaged")


def _read_bytes(stream: IO[bytes], size: int, file_size: int) -> bytes:
    if not 0 <= size <= file_size:
        raise ValueError(f"{_TRUNCATED}, or a length is damaged")
    data = stream.read(size)
    if len(data) < size:
        raise ValueError(_TRUNCATED)
    return data


def _decompress_snappy(data: bytes) -> bytes:
    """The data begins with its decompressed size, and ends with a CRC-32."""
    size = _read_varint(io.BytesIO(data)) % 2**32
    records: bytes = pa.decompress(data[:-4], size, "snappy", asbytes=True)
    if zlib.crc32(records) != int.from_bytes(data[-4:]):
        raise ValueError("the checksum of a block is wrong")
    return records


_DECOMPRESSORS: dict[str, Callable[[bytes], bytes]] = {
    "null": bytes,
    "deflate": lambda data: zlib.decompress(data, -zlib.MAX_WBITS),
    "snappy": _decompress_snappy,
    "zstandard": zstd.decompress,
    "bzip2": bz2.decompress,
    "xz": lzma.decompress,
}
