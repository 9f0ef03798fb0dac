"""Reading a text file as UTF-8 lines, whatever its compression, encoding and line endings."""

import codecs
import contextlib
import io
import zlib
from collections.abc import Iterator
from typing import IO, Any

import pyarrow as pa

from monoidal._internal.errors import MonoidalError
from monoidal.formats.inference.layout.dialects import Dialect
from monoidal.formats.read_options import ReadOptions
from monoidal.formats.readers.text import quoting
from monoidal.formats.readers.text.signatures import open_decompressed, validate_signature

HEAD_BYTES = 64 << 10
_MAX_LINE_BYTES = 128 << 20
_MAX_QUOTED_FIELD_BYTES = 16 << 20
# UTF-32 comes first, because its little-endian mark begins with that of UTF-16.
_ENCODINGS_BY_BOM = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


class TextFile:
    """An open file whose `read_*` methods return UTF-8."""

    def __init__(self, path: str, raw_stream: IO[bytes], options: ReadOptions) -> None:
        self.path = path
        self.raw_stream = raw_stream
        self._stream: IO[Any] = raw_stream
        head = raw_stream.read(HEAD_BYTES)
        raw_stream.seek(0)
        decompressed = open_decompressed(raw_stream, head)
        if decompressed is not None:
            self._stream = decompressed
            head = decompressed.peek()
        validate_signature(path, head, is_compressed=decompressed is not None)
        self.bom_encoding = _detect_bom_encoding(head)
        declared_encoding = codecs.lookup(options.encoding or "utf-8").name
        is_utf8 = head.startswith(codecs.BOM_UTF8) or declared_encoding.startswith("utf-8")
        encoding = self.bom_encoding or (None if is_utf8 else declared_encoding)
        ends_lines_with_cr = b"\n" not in head and b"\r" in head[:-1]
        if encoding or ends_lines_with_cr:
            newline = None if ends_lines_with_cr else "\n"
            self._stream = io.TextIOWrapper(self._stream, encoding or "utf-8", newline=newline)
        #: Whether the text is the stored bytes, so that reading can start at any offset.
        self.is_splittable = self._stream is raw_stream

    def read_lines(self, min_bytes: int) -> bytes:
        """Read `min_bytes`, and on to the end of the line."""
        if not self.is_splittable or min_bytes <= HEAD_BYTES:
            return _to_bytes(self._stream.read(min_bytes - 1)) + self.read_line()
        # Finding the end first avoids a concatenation, which would copy the block.
        start = self.raw_stream.tell()
        self.raw_stream.seek(start + min_bytes - 1)
        byte_count = min_bytes - 1 + len(self.read_line())
        self.raw_stream.seek(start)
        return self.raw_stream.read(byte_count)

    def read_line(self) -> bytes:
        line = self._stream.readline(_MAX_LINE_BYTES + 1)
        if len(line) > _MAX_LINE_BYTES:
            raise MonoidalError(
                f"{self.path} has a line over the limit of {_MAX_LINE_BYTES >> 20} MiB"
            )
        return _to_bytes(line)

    def read_rest_of_record(self, lines: bytes, dialect: Dialect | None) -> bytes:
        """Read to the end of the last record of `lines`, which were just read."""
        if dialect is None or not quoting.ends_inside_quotes(lines, dialect):
            return b""
        rest = bytearray()
        while line := self.read_line():
            rest += line
            if quoting.ends_record(line, dialect):
                break
            if len(rest) > _MAX_QUOTED_FIELD_BYTES:
                raise MonoidalError(
                    f"{self.path} has a quote that is not closed within the limit of "
                    f"{_MAX_QUOTED_FIELD_BYTES >> 20} MiB"
                )
        return bytes(rest)


@contextlib.contextmanager
def open_text(path: str, options: ReadOptions) -> Iterator[TextFile]:
    """Open a file, and raise the read errors of the block as a `MonoidalError` that names it."""
    try:
        with options.open(path) as raw_stream:
            yield TextFile(path, raw_stream, options)
    except UnicodeError as error:
        encoding = options.encoding or getattr(error, "encoding", "Unicode")
        raise MonoidalError(f"{path} is not {encoding} text; give its `encoding`") from None
    except EOFError:
        raise MonoidalError(f"{path}: the compressed data is truncated") from None
    except (OSError, zlib.error, pa.ArrowException) as error:
        raise MonoidalError(f"{path}: {getattr(error, 'strerror', None) or error}") from None


def _detect_bom_encoding(head: bytes) -> str | None:
    return next((name for bom, name in _ENCODINGS_BY_BOM.items() if head.startswith(bom)), None)


def _to_bytes(data: str | bytes) -> bytes:
    return data.encode() if isinstance(data, str) else data
