"""Recognizing compression and binary formats by their magic numbers."""

import gzip
import io
import re
from typing import IO, Any

import pyarrow as pa

from monoidal._internal.errors import MonoidalError, format_argument

_COMPRESSION = re.compile(
    rb"(?P<gzip>\x1f\x8b)"
    rb"|(?P<zstd>\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18)"  # a data frame or a skippable frame
    rb"|(?P<bz2>BZh[1-9](?:1AY|\x17rE))"
)
#: The binary formats that have a reader.
_BINARY_FORMATS = re.compile(
    rb"(?P<parquet>PAR1)|(?P<arrow>ARROW1\x00|\xff{4}..[\x00-\x08]\x00)|(?P<avro>Obj\x01)", re.S
)
_BINARY_DESCRIPTIONS = {"arrow": "an Arrow IPC (Feather) file", "avro": "an Avro file"}
_CONVERT = "convert it to CSV, JSON Lines or Parquet"
_EXPORT = "save the sheet as CSV"
_EXTRACT = "extract it, or compress it with gzip, bzip2 or zstd"
# Each pattern needs a control byte, so that no header (ORCID, SEQ_NO) matches.
_UNSUPPORTED_FORMATS = (
    (rb"SEQ[\x01-\x06]", "a Hadoop SequenceFile", _CONVERT),
    (rb"RCF\x01", "an RCFile", _CONVERT),
    (rb"ORC.{0,16}[\x00-\x08]", "an ORC file", _CONVERT),
    (rb"FEA1.{0,16}\x00", "a Feather 1 file", "convert it to Feather 2"),
    (rb"SQLite format 3\x00", "a SQLite database", _CONVERT),
    (rb".{8}DUCK.\x00", "a DuckDB database", _CONVERT),
    (rb"\x89HDF\r\n\x1a", "an HDF5 file", _CONVERT),
    (rb"\x93NUMPY[\x01-\x03]", "a NumPy file", _CONVERT),
    (rb"\x80[\x04\x05]\x95", "a Python pickle", _CONVERT),
    (rb"%PDF-\d\.\d\s+%[\x80-\xff]", "a PDF file", _CONVERT),
    (rb"PK\x03\x04.*xl/(?:workbook|worksheets/|_rels/)", "an Excel workbook (xlsx)", _EXPORT),
    (rb"PK\x03\x04.*opendocument\.spreadsheet", "an OpenDocument spreadsheet (ods)", _EXPORT),
    (rb"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1", "an Excel 97-2003 workbook (xls)", _EXPORT),
    (rb"PK\x03\x04|PK\x05\x06", "a zip archive", _EXTRACT),
    (rb".{257}ustar(?:\x00|  \x00)", "a tar archive", _EXTRACT),
    (rb"7z\xbc\xaf\x27\x1c", "a 7z archive", _EXTRACT),
    (rb"Rar!\x1a\x07", "a RAR archive", _EXTRACT),
    (rb"\xfd7zXZ\x00", "compressed with xz", _EXTRACT),
    (rb"\x04\x22\x4d\x18", "compressed with LZ4", _EXTRACT),
    (rb"\xff\x06\x00\x00sNaPpY|\x82SNAPPY\x00", "compressed with Snappy", _EXTRACT),
    (rb"\x89LZO\x00", "compressed with LZO", _EXTRACT),
)
_UNSUPPORTED = re.compile(b"|".join(b"(%s)" % entry[0] for entry in _UNSUPPORTED_FORMATS), re.S)


def open_decompressed(stream: IO[bytes], head: bytes) -> io.BufferedReader[Any] | None:
    """Return the decompressed stream, or None if `head` shows no supported compression."""
    match = _COMPRESSION.match(head)
    if match is None:
        return None
    # Arrow's gzip reader rejects the zero padding that tar and tape blocks leave.
    if match.lastgroup == "gzip":
        return io.BufferedReader(gzip.GzipFile(fileobj=stream, mode="rb"))
    return io.BufferedReader(pa.CompressedInputStream(stream, match.lastgroup))


def match_binary_format(head: bytes) -> str | None:
    """Return "parquet", "arrow" or "avro" if `head` begins such a file."""
    match = _BINARY_FORMATS.match(head)
    return match and match.lastgroup


def validate_signature(path: str, head: bytes, is_compressed: bool) -> None:
    """Raise an error that names the format, if `head` begins a file that is not text."""
    format = match_binary_format(head)
    if format in _BINARY_DESCRIPTIONS:
        remedy = "decompress it" if is_compressed else f"give {format_argument('format', format)}"
        raise MonoidalError(f"{path} is {_BINARY_DESCRIPTIONS[format]}, not text; {remedy}")
    match = _UNSUPPORTED.match(head)
    if match and match.lastindex:
        _, description, remedy = _UNSUPPORTED_FORMATS[match.lastindex - 1]
        raise MonoidalError(f"{path} is {description}, which is not supported; {remedy}")
