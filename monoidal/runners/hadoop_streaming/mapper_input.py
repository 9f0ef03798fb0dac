"""Reading one mapper's input split."""

import contextlib
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import polars as pl

from monoidal._internal.errors import MonoidalError, make_unknown_name_error
from monoidal.formats.column_names import normalize_name
from monoidal.formats.inference.layout.dialects import Dialect, find_dialect, get_quoting
from monoidal.formats.inference.types.type_candidates import TEXT
from monoidal.formats.read_options import ReadOptions
from monoidal.formats.readers.delimited.delimited_syntax import DelimitedSyntax
from monoidal.formats.readers.reader_factory import FORMATS, create_reader
from monoidal.formats.readers.splits import plan_splits
from monoidal.formats.readers.text.blocks import BLOCK_BYTES
from monoidal.formats.readers.text.text_reader import TextReader
from monoidal.formats.strict_quoting import format_header
from monoidal.runners.hadoop_streaming.type_agreement import (
    ABSENT,
    DECLARED,
    NO_HEADER,
    QUOTING_KEY,
    STRICT_HEADER,
    SplitTypes,
    get_inferred_columns,
    make_undeclared_types_error,
    make_unmarked_columns_error,
)
from monoidal.storage import File
from monoidal.values.inferences import Inferences


@dataclass
class _FragmentSyntax(DelimitedSyntax):
    """Delimited text from any offset of a file. Nothing is sniffed, so all splits parse alike."""

    names: tuple[str, ...] = ()
    #: Whether the names were given with the mark of strict quoting.
    is_strict: bool = False
    #: `STRICT_HEADER` or `NO_HEADER`, if the split may parse differently from its file.
    quoting_report: str | None = None

    def __post_init__(self) -> None:
        if self.options.skip_lines:
            raise MonoidalError(
                "`skip_lines` cannot be used with `columns`, because every split would lose rows"
            )
        super().__post_init__()
        self._totals.is_fragment = True

    def detect_dialect(self, path: str, head: bytes) -> Dialect:
        delimiter = self.options.delimiter or self.default_delimiter or ","
        strict_header = self._detect_strict_dialect(path, head)
        if strict_header and _normalize_names(strict_header.names) == _normalize_names(self.names):
            self.quoting_report = None if self.is_strict else STRICT_HEADER
            return strict_header._replace(names=self.names)
        options = replace(self.options, header=False, skip_lines=0)
        quote, escape = get_quoting(options)
        dialect = find_dialect(path, head, options, delimiter)
        if dialect is None:
            dialect = Dialect(delimiter, (), b"", quote=quote, escape=escape)
        dialect = dialect._replace(names=self.names)
        if self.is_strict:
            has_empty_strings = len(self.names) > 1
            dialect = dialect._replace(
                has_empty_strings=has_empty_strings, may_be_strict=True, is_strict=True
            )
        if self.options.header is False:
            return dialect
        header = self._find_header(path, head, delimiter)
        if header is None:
            self.quoting_report = None if self.is_strict else NO_HEADER
            return dialect._replace(header_cells=self.names)
        if _normalize_names(header.names) != _normalize_names(self.names):
            raise MonoidalError(f"`columns` differs from the header, {','.join(header.names)}")
        if header.is_padded:
            raise MonoidalError(
                "the header has a space after each delimiter, which a mapper without the header"
                " would parse as data; remove the spaces, or give each mapper entire files and"
                " omit `columns`"
            )
        return header._replace(names=self.names)

    def _find_header(self, path: str, head: bytes, delimiter: str) -> Dialect | None:
        """Return the dialect if `head` begins with `names` in any order, possibly after a title."""
        sorted_names = sorted(_normalize_names(self.names))
        for skip_lines in 0, None:
            options = replace(self.options, header=True, skip_lines=skip_lines)
            with contextlib.suppress(MonoidalError):  # A fragment need not have a clear header.
                dialect = find_dialect(path, head, options, delimiter)
                if dialect and sorted(_normalize_names(dialect.names)) == sorted_names:
                    return dialect
        return None


def _normalize_names(names: Iterable[str]) -> list[str]:
    return list(map(normalize_name, names))


def read_split(
    path: str, options: ReadOptions, input_format: str | None, column_names: Sequence[str]
) -> tuple[SplitTypes, Inferences, Iterator[pl.DataFrame]]:
    """Return the types, inferences and rows of this split. `column_names` replaces a header."""
    if input_format is not None and input_format not in FORMATS:
        raise make_unknown_name_error("format", input_format, FORMATS)
    if column_names and input_format not in (None, "csv", "tsv"):
        raise MonoidalError(f"`columns` requires the format csv or tsv; got {input_format!r}")
    files = [File(path, os.path.getsize(path))]
    if not files[0].size:
        return {}, {}, iter(())
    reader = _create_text_reader(files, options, input_format, column_names)

    scans = list(map(reader.scan_split, plan_splits(files, BLOCK_BYTES, reader.is_splittable)))
    absent_keys = set(options.columns or ()) if reader.syntax.is_json else set()
    absent_keys = absent_keys.difference(*(scan.type_candidates for scan in scans))
    # Another mapper's records may have these keys. The reducer rejects a key that none has.
    scans[0].type_candidates.update({name: {} for name in absent_keys})
    tasks = list(reader.resolve_schema(scans))
    _, first_task = tasks[0]

    types = dict(first_task.parsers)
    for name in types:
        if name in absent_keys:
            types[name] = ABSENT
        elif options.get_declared_type(name):
            types[name] = DECLARED
    for name, inference in first_task.inferences.items():
        if types[name] == TEXT:  # With the rows of other splits, the markers could be nulls.
            types[name] = f"text with {' '.join(inference['markers'])}"
    # The reducers would reject these columns too, but only after all mappers have run.
    inferred_columns = get_inferred_columns(types)
    has_several_reducers = int(get_hadoop_setting("mapreduce.job.reduces") or 1) > 1
    if inferred_columns and has_several_reducers:
        raise make_undeclared_types_error(inferred_columns)
    if isinstance(reader.syntax, _FragmentSyntax) and reader.syntax.quoting_report:
        if reader.syntax.quoting_report == STRICT_HEADER and has_several_reducers:
            raise make_unmarked_columns_error()
        types[QUOTING_KEY] = reader.syntax.quoting_report
    frames = (result.frame for split, task in tasks for result in reader.read(split, task))
    return types, first_task.inferences, frames


def _create_text_reader(
    files: list[File], options: ReadOptions, input_format: str | None, column_names: Sequence[str]
) -> TextReader:
    if column_names:
        delimiter = "\t" if input_format == "tsv" else None
        names = tuple(name.strip('"') for name in column_names)
        is_strict = f"{','.join(column_names)}\n".encode() == format_header(names, ",", b"")
        syntax = _FragmentSyntax(options, delimiter, names=names, is_strict=is_strict)
        fragment_reader = TextReader(options, syntax)
        fragment_reader.validate_files(files)
        return fragment_reader
    split_offset = int(get_hadoop_setting("mapreduce.map.input.start") or 0)
    if split_offset:  # Skip header detection, whose errors would hide the one below.
        options = replace(options, header=True, skip_lines=0)
    reader = create_reader(files, input_format, options)
    if not isinstance(reader, TextReader):
        raise MonoidalError("a mapper reads lines, not Parquet; use monoidal aggregate")
    if split_offset and isinstance(reader.syntax, DelimitedSyntax):
        raise MonoidalError("this split lacks its file's header; name the fields with `columns`")
    return reader


def get_hadoop_setting(name: str) -> str | None:
    """Return a job property. Hadoop Streaming exports each as an environment variable."""
    return os.environ.get(name.replace(".", "_"))
