"""Reading text files as blocks of complete records in UTF-8, however they are stored and split."""

import codecs
from collections.abc import Callable, Iterator
from typing import NamedTuple

from monoidal.formats.inference.layout.dialects import Dialect
from monoidal.formats.read_options import ReadOptions
from monoidal.formats.readers.splits import FileRange
from monoidal.formats.readers.text.byte_buffers import count_bytes
from monoidal.formats.readers.text.text_file import HEAD_BYTES, TextFile, open_text
from monoidal.storage import File

BLOCK_BYTES = 32 << 20
_LOOK_BEHIND_BYTES = 64 << 10


class Block(NamedTuple):
    """Complete records, and the range of stored bytes that they were read from."""

    file_range: FileRange
    data: bytes
    dialect: Dialect | None
    #: Whether it begins, and whether it ends, its file.
    is_first: bool = True
    is_last: bool = True


#: Takes the path and the head of a file.
type DialectDetector = Callable[[str, bytes], Dialect | None]


class _Head(NamedTuple):
    dialect: Dialect | None
    #: The offset and the line number of the first row.
    rows_offset: int
    line_number: int
    #: The rows that were read with the header.
    rows: bytes


def read_blocks(
    file_range: FileRange, options: ReadOptions, detect_dialect: DialectDetector
) -> Iterator[Block]:
    """Yield the records of `file_range`: exactly one block if the file is splittable, else more.

    Unless `file_range` is aligned, the start of its first record is estimated from the quotes just
    before it. The estimate is correct if the previous block ends there.
    """
    with open_text(file_range.file.path, options) as text:
        head = _parse_head(text, detect_dialect)
        file, start, stop = file_range.file, file_range.start, file_range.stop
        is_fully_read = head.rows_offset + len(head.rows) == stop - start == file.size
        if not text.is_splittable or is_fully_read:
            yield from _iter_blocks(text, file_range, head, BLOCK_BYTES)
            return
        line_number = file_range.line_number
        if start <= head.rows_offset:
            text.raw_stream.seek(head.rows_offset)
            line_number = head.line_number
        elif file_range.is_aligned:
            text.raw_stream.seek(start)
        else:
            look_behind_offset = max(head.rows_offset, start - _LOOK_BEHIND_BYTES)
            text.raw_stream.seek(look_behind_offset)
            text.read_rest_of_record(text.read_lines(start - look_behind_offset), head.dialect)
        offset = text.raw_stream.tell()
        data = text.read_lines(stop - offset) if offset < stop else b""
        if stop < file.size:
            data += text.read_rest_of_record(data, head.dialect)
        is_first = start == 0
        aligned = FileRange(file, 0 if is_first else offset, offset + len(data), True, line_number)
        yield Block(aligned, _add_newline(data), head.dialect, is_first, aligned.stop >= file.size)


def stream_blocks(
    file: File, options: ReadOptions, detect_dialect: DialectDetector, block_bytes: int
) -> Iterator[Block]:
    """Read all of `file` in blocks of at least `block_bytes`, each with its line number."""
    with open_text(file.path, options) as text:
        head = _parse_head(text, detect_dialect)
        yield from _iter_blocks(text, FileRange(file, 0, file.size), head, block_bytes)


def read_head(path: str, options: ReadOptions) -> bytes:
    """Return the first lines of a file, without a byte-order mark."""
    with open_text(path, options) as text:
        return text.read_lines(HEAD_BYTES).removeprefix(codecs.BOM_UTF8)


def read_edges(
    block: Block, head_bytes: int, tail_bytes: int, options: ReadOptions
) -> tuple[bytes, bytes]:
    """Return the first and last bytes of the rows of the file that `block` begins.

    If the file cannot be split, return those of `block`, with no head unless it is the first.
    """
    file = block.file_range.file
    if block.is_last or not block.file_range.is_aligned:
        return block.data[:head_bytes] if block.is_first else b"", block.data[-tail_bytes:]
    with options.open(file.path) as stream:
        stream.seek(block.file_range.stop)
        head = block.data[:head_bytes] + stream.read(max(0, head_bytes - len(block.data)))
        stream.seek(max(0, file.size - tail_bytes))
        return head, stream.read()


def is_followed_only_by(block: Block, padding_bytes: bytes, options: ReadOptions) -> bool:
    """Whether the rest of the file after `block` is known to have only `padding_bytes`."""
    if block.is_last or not block.file_range.is_aligned:
        return block.is_last
    with options.open(block.file_range.file.path) as stream:
        stream.seek(block.file_range.stop)
        while data := stream.read(HEAD_BYTES):
            if data.strip(padding_bytes):
                return False
    return True


def find_line_number(file_range: FileRange, options: ReadOptions) -> int:
    """Return the number of the first line of `file_range`, counting lines if it is not known."""
    if file_range.line_number is not None:
        return file_range.line_number
    line_number = 1
    with options.open(file_range.file.path) as stream:
        for offset in range(0, file_range.start, BLOCK_BYTES):
            data = stream.read(min(BLOCK_BYTES, file_range.start - offset))
            line_number += count_bytes(data, b"\n")
    return line_number


def _parse_head(text: TextFile, detect_dialect: DialectDetector) -> _Head:
    data = text.read_lines(HEAD_BYTES)
    without_bom = data.removeprefix(codecs.BOM_UTF8)
    dialect = detect_dialect(text.path, without_bom)
    preamble = dialect.preamble if dialect else b""
    rows_offset = len(data) - len(without_bom) + len(preamble)
    return _Head(dialect, rows_offset, 1 + preamble.count(b"\n"), data[rows_offset:])


def _iter_blocks(
    text: TextFile, file_range: FileRange, head: _Head, block_bytes: int
) -> Iterator[Block]:
    """Read sequentially to the end of the file."""
    file, start = file_range.file, file_range.start
    dialect, _, line_number, data = head
    next_line = text.read_line()
    is_first = True
    while True:
        if next_line:
            data += next_line + text.read_lines(block_bytes)
            data += text.read_rest_of_record(data, dialect)
            next_line = text.read_line()
        stop = text.raw_stream.tell() if next_line else file.size
        block_range = FileRange(file, start, stop, line_number=line_number)
        yield Block(block_range, _add_newline(data), dialect, is_first, is_last=not next_line)
        if not next_line:
            return
        start = stop
        line_number += count_bytes(data, b"\n")
        data = b""
        is_first = False


def _add_newline(data: bytes) -> bytes:
    return data + b"\n" if data and not data.endswith(b"\n") else data
