"""One Parquet file of a stored state: a table, a JSON header in its metadata, and checksums.

The metadata holds two SHA-256 digests in hexadecimal: that of the bytes before the footer, and
then that of the footer, computed with zeros for the second digest.
"""

import hashlib
import io
import json
import secrets
from collections.abc import Buffer, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import IO, Any

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from monoidal._internal.errors import MonoidalError
from monoidal.formats.state_files.value_columns import decode_column
from monoidal.values.columns.sorting.range_sort import coalesce_frames

VERSION = 2
HEADER_KEY = b"monoidal"
CHECKSUMS_KEY = b"monoidal.sha256"

# A file may not declare more than this, because memory is allocated before the data is read.
MAX_FOOTER_BYTES = 64 << 20
MAX_ROW_GROUP_BYTES = 2 << 30
MAX_ROW_GROUP_ROWS = 1 << 20

TARGET_ROW_GROUP_BYTES = 16 << 20
_READ_CHUNK_BYTES = 16 << 20
_MAGIC = b"PAR1"
_TRAILER_BYTES = 8  # the metadata's length, and `_MAGIC`
_DIGEST_LENGTH = 64
_ZERO_DIGEST = b"0" * _DIGEST_LENGTH


class NotAStateError(MonoidalError):
    """The file is not a stored state, so a save must not replace it."""


def write_state_file(
    file: IO[bytes], schema: pl.Schema, frames: Iterable[pl.DataFrame], header: Mapping[str, object]
) -> str:
    """Write a state file. Return the footer's checksum, which identifies the entire file."""
    sink = _HashingSink(file)
    placeholder = secrets.token_hex(_DIGEST_LENGTH).encode()
    arrow_schema = pl.DataFrame(schema=schema).to_arrow().schema
    non_binary_names = [name for name, dtype in schema.items() if dtype != pl.Binary]
    tail_buffer = io.BytesIO()
    with pq.ParquetWriter(
        sink,
        arrow_schema,
        compression="zstd",
        use_dictionary=False,
        write_statistics=non_binary_names,
    ) as writer:
        # Small frames are coalesced, because decoding has a fixed cost per row group.
        for frame, _ in coalesce_frames(frames, TARGET_ROW_GROUP_BYTES // 2):
            for row_group in _split_row_groups(frame):
                writer.write_table(row_group.to_arrow(), MAX_ROW_GROUP_ROWS)
        header_json = json.dumps({"version": VERSION, **header})
        writer.add_key_value_metadata({HEADER_KEY: header_json, CHECKSUMS_KEY: placeholder})
        sink.file = tail_buffer
        body_digest = sink.digest.copy()
    tail = tail_buffer.getvalue()
    footer_size = _get_footer_size(tail)
    if footer_size > MAX_FOOTER_BYTES:
        raise MonoidalError(f"a state's metadata may not exceed {MAX_FOOTER_BYTES:,} bytes")
    body_end, footer = tail[:-footer_size], tail[-footer_size:]
    body_digest.update(body_end)
    footer, checksum = add_footer_checksums(footer, placeholder, body_digest.hexdigest().encode())
    file.write(body_end + footer)
    return checksum


def add_footer_checksums(
    footer: bytes, placeholder: bytes, body_checksum: bytes
) -> tuple[bytes, str]:
    """Return `footer` with both checksums substituted for `placeholder`, and its own checksum."""
    checksum = hashlib.sha256(footer.replace(placeholder, body_checksum + _ZERO_DIGEST)).hexdigest()
    return footer.replace(placeholder, body_checksum + checksum.encode()), checksum


def _split_row_groups(frame: pl.DataFrame) -> Iterator[pl.DataFrame]:
    size = int(frame.estimated_size())
    if frame.height > 1 and (size > TARGET_ROW_GROUP_BYTES or frame.height > MAX_ROW_GROUP_ROWS):
        yield from _split_row_groups(frame[: frame.height // 2])
        yield from _split_row_groups(frame[frame.height // 2 :])
    elif size > MAX_ROW_GROUP_BYTES - TARGET_ROW_GROUP_BYTES:
        raise MonoidalError(f"one key's state takes {size:,} bytes, which exceeds a file's limit")
    elif frame.height:
        yield frame


class _HashingSink(io.RawIOBase):
    def __init__(self, file: IO[bytes]) -> None:
        self.file = file
        self.digest = hashlib.sha256()

    def writable(self) -> bool:
        return True

    def write(self, data: Buffer) -> int:
        self.digest.update(data)
        self.file.write(data)
        return memoryview(data).nbytes


def _get_footer_size(tail: bytes) -> int:
    return int.from_bytes(tail[-_TRAILER_BYTES : -len(_MAGIC)], "little") + _TRAILER_BYTES


class StateFile:
    """The constructor verifies the footer, and `read_frames` the body before it decodes any."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._body_size, footer = _read_footer(file)
        with _wrap_parse_errors():
            self._metadata = pq.read_metadata(pa.BufferReader(_MAGIC + footer))
            key_values = self._metadata.metadata or {}
            if HEADER_KEY not in key_values:
                raise NotAStateError(
                    "it is Parquet, but not a stored state; `WriteStates` creates those"
                )
            self.header: dict[str, Any] = json.loads(key_values[HEADER_KEY])
            if self.header["version"] > VERSION:
                raise MonoidalError(
                    f"it has format version {self.header['version']}, and this release reads up"
                    f" to {VERSION}; it requires a newer Monoidal"
                )
            checksums = key_values.get(CHECKSUMS_KEY, _ZERO_DIGEST)
            self._body_checksum = checksums[:_DIGEST_LENGTH]
            _, self.checksum = add_footer_checksums(footer, checksums, self._body_checksum)
            if self.checksum.encode() != checksums[_DIGEST_LENGTH:]:
                raise MonoidalError("it is damaged: the checksum of its metadata is wrong")
            for group in map(self._metadata.row_group, range(self._metadata.num_row_groups)):
                _validate_limit(group.num_rows, MAX_ROW_GROUP_ROWS, "rows in a row group")
                _validate_limit(group.total_byte_size, MAX_ROW_GROUP_BYTES, "bytes in a row group")

    def read_frames(self) -> Iterator[pl.DataFrame]:
        """Yield one frame per row group. A file with no rows yields one, for its columns."""
        self._verify_body()
        with _wrap_parse_errors():
            parquet_file = pq.ParquetFile(self._file, metadata=self._metadata, pre_buffer=False)
            selections = [[index] for index in range(parquet_file.num_row_groups)]
            for indices in selections or [[]]:
                table = parquet_file.read_row_groups(indices, use_threads=False)
                table.validate(full=True)
                representations = self.header["forms"]
                frame = pl.DataFrame(table)
                yield pl.DataFrame(
                    [decode_column(values, representations[values.name]) for values in frame]
                )

    def _verify_body(self) -> None:
        self._file.seek(0)
        digest = hashlib.sha256()
        for start in range(0, self._body_size, _READ_CHUNK_BYTES):
            digest.update(self._file.read(min(_READ_CHUNK_BYTES, self._body_size - start)))
        if digest.hexdigest().encode() != self._body_checksum:
            raise MonoidalError("it is damaged: the checksum of its data is wrong")


def _read_footer(file: IO[bytes]) -> tuple[int, bytes]:
    """Return the offset and the bytes of the footer."""
    head = file.read(len(_MAGIC))
    file.seek(0, io.SEEK_END)
    file_size = file.tell()
    file.seek(max(0, file_size - _TRAILER_BYTES))
    trailer = file.read(_TRAILER_BYTES)
    if not _MAGIC.startswith(head) and not trailer.endswith(_MAGIC):
        raise NotAStateError("it is not a stored state; `WriteStates` creates those")
    footer_size = _get_footer_size(trailer)
    offset = file_size - footer_size
    if not trailer.endswith(_MAGIC) or offset < len(_MAGIC):
        raise MonoidalError("it is truncated or damaged: its footer is missing")
    _validate_limit(footer_size, MAX_FOOTER_BYTES, "bytes of metadata")
    file.seek(offset)
    return offset, file.read(footer_size)


def _validate_limit(count: int, limit: int, unit: str) -> None:
    if count > limit:
        raise MonoidalError(f"it declares {count:,} {unit}, and the limit is {limit:,}")


@contextmanager
def _wrap_parse_errors() -> Iterator[None]:
    """Report any error of the block as damage, unless it is one of memory or of the system."""
    try:
        yield
    except MonoidalError:
        raise
    except (Exception, pl.exceptions.PanicException) as error:
        if isinstance(error, MemoryError) or getattr(error, "errno", None):
            raise
        raise MonoidalError(f"it is damaged: {' '.join(str(error).split()):.200}") from None
