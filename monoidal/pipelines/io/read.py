"""The source of tables: files to batches."""

import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from copy import copy
from dataclasses import replace
from functools import cached_property, partial
from typing import Self

import apache_beam as beam

from monoidal._internal.errors import MonoidalError, make_unknown_name_error
from monoidal._internal.validation import validate_integer
from monoidal.formats.column_names import normalize_name
from monoidal.formats.inference.types.value_parsers import DECIMAL, get_type_name
from monoidal.formats.read_options import ReadOptions
from monoidal.formats.readers.hive_reader import HivePartitions, HiveReader
from monoidal.formats.readers.parquet.match_uses import get_match_uses
from monoidal.formats.readers.read_ahead import read_splits
from monoidal.formats.readers.reader import Reader
from monoidal.formats.readers.reader_factory import FORMATS, create_reader, create_unchecked_reader
from monoidal.formats.readers.results import FileSchema
from monoidal.formats.readers.splits import Split, plan_splits
from monoidal.formats.readers.text.blocks import BLOCK_BYTES
from monoidal.formats.scan_hints import RowFilters, ScanHints
from monoidal.formats.writers.source_types import get_field_source_types, get_source_types
from monoidal.pipelines.batch import Batch
from monoidal.pipelines.io.input_files import (
    PathLike,
    find_input_files,
    format_step_label,
    to_path_list,
)
from monoidal.pipelines.io.input_identity import identify_input
from monoidal.pipelines.io.overlap import register_input
from monoidal.pipelines.io.read_plan import ReadPlan
from monoidal.pipelines.io.read_steps import BAD_ROWS_TAG, INFERENCES_TAG
from monoidal.pipelines.io.storage_factory import get_storage_for_path
from monoidal.pipelines.io.write import Write
from monoidal.pipelines.job_context import AppliedRead, get_job_context, get_table_metadata
from monoidal.pipelines.pushdown.lineage import InputIdentity, Lineage
from monoidal.pipelines.pushdown.outline import TableOutline
from monoidal.pipelines.pushdown.type_propagation import SourceTypes
from monoidal.pipelines.schemas.file_schemas import derive_file_schema
from monoidal.pipelines.schemas.table_schema import TableSchema
from monoidal.pipelines.schemas.table_transform import TableTransform
from monoidal.storage import File
from monoidal.storage.paths import get_canonical_path
from monoidal.values.column_uses import ColumnUses, Use


class Read(TableTransform):
    """Read CSV, TSV, JSON Lines, Parquet, Arrow IPC, Avro or text files as batches.

    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     _ = pathlib.Path(directory, "prices.csv").write_text("item;price\\ntea;1,5\\njam;NA\\n")
    ...     with beam.Pipeline(runner="FnApiRunner") as p:
    ...         _ = p | Read(directory) | beam.Map(lambda batch: print(batch.frame.rows()))
    [('tea', 1.5), ('jam', None)]

    Args:
        paths: A file, directory or glob, or several; local, or on S3, HDFS, GCS or Azure.
            Directories named `key=value` add the column `key`.
        columns: The columns to read. By default, those that the following steps require.
        format: csv, tsv, jsonl, parquet, arrow, avro or text. By default, that of the file
            extensions.
        types: The types of some columns, such as `{"zip": "text"}`. The others are inferred.
        delimiter: The character between fields. By default it is detected from the header.
        encoding: The encoding of text that is not UTF-8 and has no byte-order mark.
        null: One or more strings that mean null, in every column.
        date_format: A `strftime` format, for dates such as 01/02/2024.
        header: False if the first row is data; the columns are then column_1, column_2...
            True if it is the header, even if it looks like data.
        skip_lines: The number of lines above the header. By default a title is detected.
        quote: The character that encloses fields, or "" for no quoting. By default `"`.
        escape: The character before a quote inside a quoted field. By default quotes are doubled.
        totals: "drop" or "keep" rows of totals. By default one is an error.
        empty_rows: "drop" rows in which every field is empty, or "keep" them as nulls.
        repeated_headers: "drop" or "keep" rows that equal the header. By default one is an error.
        bad_rows: A file for rejected rows. Without it, the first one is an error.
        file_column: The name of an additional column, with the path of each row's file.
        split_bytes: The stored bytes per unit of work.

    Raises:
        MonoidalError: If an argument is invalid, no file matches, or a file cannot be read. An
            error at the start of the input is raised before the job runs.
    """

    def __init__(
        self,
        paths: PathLike | Iterable[PathLike],
        *,
        columns: str | Iterable[str] | None = None,
        format: str | None = None,
        types: Mapping[str, object] | None = None,
        delimiter: str | None = None,
        encoding: str | None = None,
        null: str | Iterable[str] | None = None,
        date_format: str | None = None,
        header: bool | None = None,
        skip_lines: int | None = None,
        quote: str | None = None,
        escape: str | None = None,
        totals: str | None = None,
        empty_rows: str | None = None,
        repeated_headers: str | None = None,
        bad_rows: PathLike | None = None,
        file_column: str | None = None,
        split_bytes: int = BLOCK_BYTES,
    ) -> None:
        super().__init__()
        if format is not None and format not in FORMATS:
            raise make_unknown_name_error("format", format, FORMATS)
        self._format = format
        self._split_bytes = validate_integer("split_bytes", split_bytes)
        self._paths = to_path_list(paths)
        if not self._paths:
            raise MonoidalError("there are no files to read")
        self._bad_rows_path = None if bad_rows is None else os.fspath(bad_rows)
        self._bad_rows_sink: Write | None = None
        self._bad_row_tables: list[beam.PCollection] = []
        self._writes_bad_rows = True
        self._options = ReadOptions(
            columns=None if columns is None else tuple(dict.fromkeys(_to_tuple(columns))),
            types={column: get_type_name(declared) for column, declared in (types or {}).items()},
            delimiter=delimiter,
            encoding=encoding,
            null=() if null is None else tuple(map(str, _to_tuple(null))),
            date_format=date_format,
            header=header,
            skip_lines=skip_lines,
            quote=quote,
            escape=escape,
            totals=totals,
            empty_rows=empty_rows,
            repeated_headers=repeated_headers,
            collects_bad_rows=bad_rows is not None,
            file_column=file_column,
            working_directory=os.getcwd(),
            get_storage=get_storage_for_path,
        )

    @cached_property
    def files(self) -> list[File]:
        """The path and size of every input file, in the order of reading."""
        return find_input_files(self._paths)

    @property
    def total_bytes(self) -> int:
        """The stored size of the input."""
        return sum(file.size for file in self.files)

    @cached_property
    def file_schema(self) -> FileSchema:
        """The schema that is detected from the start of the first file."""
        try:
            return self.create_reader(None).file_schema
        except MonoidalError:  # The error may be in a column that no consumer requires.
            return FileSchema((), is_complete=False)

    @property
    def has_partitions(self) -> bool:
        return bool(self._partitions.keys)

    def default_label(self) -> str:
        return format_step_label("Read", self._paths)

    def expand(self, begin: beam.pvalue.PBegin) -> beam.PCollection:
        register_input(begin.pipeline, self.files)
        context = get_job_context(begin.pipeline)
        progress = None
        if context.progress_listener is not None:
            context.progress_listener.add_input(self.total_bytes)
            progress = context.share(context.progress_listener)
        plan = ReadPlan(begin.pipeline, self, self._options.columns)
        outputs = plan.apply_steps(begin, progress)
        batches: beam.PCollection = outputs.batches
        get_table_metadata(batches).inferences = outputs[INFERENCES_TAG]
        bind_read = partial(plan.bind_read, self._split_bytes)
        get_table_metadata(batches).applied_read = AppliedRead(self.files, self._options, bind_read)
        if self._bad_rows_path is not None:
            self._write_bad_rows(outputs[BAD_ROWS_TAG], self._bad_rows_path)
        return batches

    def discard(self) -> None:
        """Remove the temporary files that a failed job left beside `bad_rows`."""
        if self._bad_rows_sink is not None:
            self._bad_rows_sink.discard()

    def share_bad_rows_file(self, later_read: Read) -> None:
        """Share one `bad_rows` file with `later_read`, which must be applied after this read."""
        self._bad_row_tables = later_read._bad_row_tables
        self._writes_bad_rows = False

    def with_column_spellings(self, names: Iterable[str]) -> Self:
        """Rename the columns that differ from one of `names` only in case or spaces."""
        self._options = replace(self._options, preferred_names=frozenset(names))
        return self

    def with_column_uses(self, uses: ColumnUses, reports_codes: bool = False) -> Self:
        """Return a copy that infers types only as precisely as `uses` requires."""
        read = copy(self)
        read._options = replace(self._options, uses=uses, reports_codes=reports_codes)
        return read

    def with_scan_hints(self, hints: ScanHints) -> Self:
        """Return a copy whose readers may omit what `hints` shows to be unused."""
        read = copy(self)
        read._options = replace(self._options, hints=hints)
        return read

    def with_row_filters(self, filters: RowFilters) -> Self:
        """Return a read of only the Hive partitions in which a row can pass `filters`."""
        candidate_files = self._partitions.select_files(self.files, filters)
        if len(candidate_files) == len(self.files):
            return self
        read = copy(self)
        read._added_partitions = self._partitions.without_stored_keys(
            candidate_files, self._format, self._options
        )
        read.files = read._added_partitions.select_files(self.files, filters)
        return read

    def create_split_planner(self) -> Callable[[], tuple[list[Split], bool]]:
        """Validate the start of the input. Planning is deferred, since it opens each large file.

        The planner returns the splits of all files, and whether they must be scanned first.
        """
        if self.has_partitions:  # Validation would open a file that a filter may skip.
            reader = create_unchecked_reader(self.files, self._format, self._options)
        else:
            reader = self.create_reader(self._options.columns or ())

        def plan() -> tuple[list[Split], bool]:
            arguments = self.files, self._split_bytes, reader.is_splittable
            if self.has_partitions:
                splits = self._partitions.plan_splits(*arguments)
                return splits, len(splits) > 1
            splits = plan_splits(*arguments)
            return splits, reader.needs_scan(splits)

        return plan

    def create_reader(self, columns: tuple[str, ...] | None) -> Reader:
        """Return a validated reader of `columns`, or of all columns for None."""
        if columns is not None:
            columns = tuple(column for column in columns if column != self._options.file_column)
        options = replace(self._options, columns=columns)
        if not self._added_partitions.keys:
            return create_reader(self.files, self._format, options)
        reader: Reader = HiveReader(self._added_partitions, self.files, self._format, options)
        reader.validate_files(self.files)
        return reader

    def derive_outline(self, *_: TableOutline) -> TableOutline:
        columns = self._options.columns
        if columns is None and self.file_schema.is_complete:
            columns = self.file_schema.columns
        if columns is not None and self._options.file_column:
            columns = (*columns, self._options.file_column)
        if columns is not None:
            columns = tuple(dict.fromkeys(columns))
        return TableOutline(columns, self.total_bytes, self, get_match_use=self._get_match_use)

    def trace_lineage(self, *_: Lineage) -> Lineage:
        return Lineage.from_read(self)

    def identify_input(self, filters: RowFilters) -> InputIdentity:
        return identify_input(self.with_row_filters(filters).files, self._options, self._is_empty)

    def _is_empty(self, file: File) -> bool:
        with suppress(MonoidalError):  # The job reports it.
            reader = create_reader([file], self._format, replace(self._options, columns=()))
            tasks = reader.plan_tasks(plan_splits([file], self._split_bytes, reader.is_splittable))
            return not any(result.rows_read for *_, result in read_splits(reader, list(tasks)))
        return False

    def derive_schema(self) -> TableSchema:
        return derive_file_schema(self, self.derive_outline().columns)

    def get_untyped_columns(self) -> Iterable[str]:
        return map(normalize_name, self.file_schema.untyped_columns)

    def trace_source_types(self, *_: SourceTypes) -> SourceTypes:
        schema = self.file_schema
        source_types = get_source_types(schema.parquet_schema, schema.get_categories)
        source_types |= get_field_source_types(schema.stored_fields, schema.get_categories)
        return {normalize_name(name): source_type for name, source_type in source_types.items()}

    @cached_property
    def _partitions(self) -> HivePartitions:
        return HivePartitions.from_files(self.files, self._options)

    @cached_property
    def _added_partitions(self) -> HivePartitions:
        """`_partitions` without the keys that are also columns of the files."""
        if not self.has_partitions:
            return self._partitions
        return self._partitions.without_stored_keys(self.files, self._format, self._options)

    @cached_property
    def _stored_match_uses(self) -> dict[str, Use]:
        return get_match_uses([*self.file_schema.parquet_schema, *self.file_schema.stored_fields])

    def _get_match_use(self, column: str) -> Use:
        if self._options.get_declared_type(column) == DECIMAL:
            return Use.DECIMAL_KEY
        stored_use = self._stored_match_uses.get(normalize_name(column))
        return stored_use or self._partitions.get_match_use(column)

    def _write_bad_rows(self, bad_rows: beam.PCollection, path: str) -> None:
        canonical_path = get_canonical_path(path)
        if any(get_canonical_path(file.path) == canonical_path for file in self.files):
            raise MonoidalError(f"{path} is part of the input, so it cannot be `bad_rows`")
        bad_rows.element_type = Batch
        tables = self._bad_row_tables
        tables.append(bad_rows | "NumberBadRows" >> beam.Map(_prepend_position, len(tables)))
        if self._writes_bad_rows:
            self._bad_rows_sink = _WriteBadRows(path, order="input")
            tables | beam.Flatten() | "WriteBadRows" >> self._bad_rows_sink
            tables.clear()


class _WriteBadRows(Write):
    _name_in_errors = "bad_rows"


def _prepend_position(batch: Batch, read_index: int) -> Batch:
    return Batch(batch.frame, (read_index, *batch.position))


def _to_tuple(strings: str | Iterable[str]) -> tuple[str, ...]:
    if isinstance(strings, str) or not isinstance(strings, Iterable):
        return (strings,)
    return tuple(strings)
