"""Detecting the format of the input files, and creating its reader."""

import os
import re
from collections.abc import Sequence

from monoidal._internal.errors import MonoidalError, prefix_errors_with_path
from monoidal.formats.column_names import normalize_name
from monoidal.formats.read_options import ReadOptions
from monoidal.formats.readers.delimited.delimited_syntax import DelimitedSyntax
from monoidal.formats.readers.json_lines.json_syntax import JsonLinesSyntax
from monoidal.formats.readers.parquet.parquet_reader import ParquetReader
from monoidal.formats.readers.reader import Reader
from monoidal.formats.readers.record_batches.arrow_ipc import ArrowIpcFormat
from monoidal.formats.readers.record_batches.batch_reader import BatchReader
from monoidal.formats.readers.splits import COMPRESSED_SUFFIXES
from monoidal.formats.readers.text.blocks import read_head
from monoidal.formats.readers.text.plain_text import LINE_COLUMN, PlainTextSyntax
from monoidal.formats.readers.text.signatures import match_binary_format
from monoidal.formats.readers.text.text_file import open_text
from monoidal.formats.readers.text.text_reader import LineReader, TextReader
from monoidal.storage import File

FORMATS = ("csv", "tsv", "jsonl", "parquet", "arrow", "avro", "text")
#: The formats that store the type of each column.
BINARY_FORMATS = ("parquet", "arrow", "avro")
_SIGNATURE_BYTES = 8
_FORMATS_BY_SUFFIX = {
    **dict.fromkeys([".csv", ".tsv", ".tab", ".psv"], "csv"),
    **dict.fromkeys([".jsonl", ".ndjson", ".json"], "jsonl"),
    **dict.fromkeys([".parquet", ".pq"], "parquet"),
    **dict.fromkeys([".arrow", ".arrows", ".feather", ".ipc"], "arrow"),
    ".avro": "avro",
    **dict.fromkeys([".txt", ".text", ".log", ".md"], "text"),
}


def create_reader(files: Sequence[File], format: str | None, options: ReadOptions) -> Reader:
    """Return a reader that has validated `options` against the start of the input."""
    reader = create_unchecked_reader(files, format, options)
    reader.validate_files(files)
    return reader


def create_unchecked_reader(
    files: Sequence[File], format: str | None, options: ReadOptions
) -> Reader:
    match format or _detect_format(files, options):
        case "parquet":
            return ParquetReader(options)
        case "arrow":
            return BatchReader(options, ArrowIpcFormat())
        case "avro":  # Importing its libraries takes 70 ms.
            from monoidal.formats.readers.record_batches.avro import AvroFormat

            return BatchReader(options, AvroFormat())
        case "jsonl":
            return TextReader(options, JsonLinesSyntax(options))
        case "text":
            return LineReader(options, PlainTextSyntax(options))
        case "tsv":
            return TextReader(options, DelimitedSyntax(options, default_delimiter="\t"))
        case _:
            return TextReader(options, DelimitedSyntax(options))


def detect_binary_format(path: str, options: ReadOptions) -> str | None:
    """Return the one of `BINARY_FORMATS` that the file begins as, or None."""
    with prefix_errors_with_path(path), options.open(path) as stream:
        return match_binary_format(stream.read(_SIGNATURE_BYTES))


def is_json(head: bytes) -> bool:
    """Also true for an array of objects, so that the JSON reader reports it."""
    return bool(re.match(rb"\s*(\[\s*)?\{", head))


def _detect_format(files: Sequence[File], options: ReadOptions) -> str:
    first_paths = {_get_suffix_format(file.path): file.path for file in reversed(files)}
    first_paths.pop(None, None)
    if len(first_paths) > 1:
        first, second, *_ = sorted(first_paths.values())
        raise MonoidalError(
            f"{first} and {second} differ in format; read them separately, or give `format`"
        )
    format = next(iter(first_paths), None)
    if format is not None and format != "text":
        return format
    path = next((file for file in files if file.size), files[0]).path
    if binary_format := detect_binary_format(path, options):
        return binary_format
    head = read_head(path, options)
    if format is None:
        return "jsonl" if is_json(head) else "csv"
    return "csv" if _is_table_in_text_file(path, head, options) else "text"


def _is_table_in_text_file(path: str, head: bytes, options: ReadOptions) -> bool:
    """Spreadsheets save tables as `.txt` too, with tabs and a byte-order mark."""
    requested_names = set(map(normalize_name, options.columns or options.preferred_names))
    if options.delimiter or requested_names:
        return bool(options.delimiter or requested_names - {LINE_COLUMN})
    with open_text(path, options) as text:
        return text.bom_encoding is not None and b"\t" in head.partition(b"\n")[0]


def _get_suffix_format(path: str) -> str | None:
    stem, suffix = os.path.splitext(path.lower())
    if suffix in COMPRESSED_SUFFIXES:
        format = _FORMATS_BY_SUFFIX.get(os.path.splitext(stem)[1])
        # Detection then reports that the file must be decompressed.
        return None if format in ("arrow", "avro") else format
    return _FORMATS_BY_SUFFIX.get(suffix)
