"""Reading files of a `BatchFormat`: selecting their columns, and unifying the columns' types."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO, NamedTuple

import polars as pl
import pyarrow as pa

from monoidal._internal.errors import MonoidalError, make_unknown_name_error
from monoidal._internal.threads import parallel_map
from monoidal.formats.column_names import locate_columns, normalize_name, validate_no_new_columns
from monoidal.formats.inference.types.column_conversion import replace_with_null
from monoidal.formats.read_options import ReadOptions
from monoidal.formats.readers.concurrent_ranges import map_ranges
from monoidal.formats.readers.decode_errors import wrap_format_errors
from monoidal.formats.readers.pipe_names import restore_pipe_names
from monoidal.formats.readers.reader import Reader
from monoidal.formats.readers.record_batches.batch_format import BatchFormat, TableDecoder
from monoidal.formats.readers.record_batches.schema_merging import SchemaMerger, locate_fields
from monoidal.formats.readers.results import FileSchema, ReadResult, columns_to_frame
from monoidal.formats.readers.splits import FileRange, Split
from monoidal.formats.readers.type_unification import cast_losslessly, get_common_dtype
from monoidal.formats.stored_fields import StoredField, StoredFields
from monoidal.storage import File
from monoidal.values.columns.arrow_conversion import column_from_arrow
from monoidal.values.columns.arrow_trees import ArrowArray


class RangeScan(NamedTuple):
    path: str
    fields: StoredFields
    #: The dtypes of the values of each scanned field, by its index.
    value_dtypes: Mapping[int, frozenset[pl.DataType]]


class OutputColumn(NamedTuple):
    dtype: pl.DataType
    #: The names that it may have in a file, in order of preference.
    synonyms: tuple[str, ...]
    #: An array of its one value in the files that lack it.
    default: ArrowArray


type SplitScan = tuple[Split, list[RangeScan]]
type Task = dict[str, OutputColumn]


@dataclass
class BatchReader(Reader[SplitScan, Task]):
    options: ReadOptions
    format: BatchFormat

    def validate_files(self, files: Sequence[File]) -> None:
        file = files[0]
        if self.options.types:
            raise MonoidalError(f"{file.path} stores its own types; `types` is for text files")
        fields = self._read_fields(file)
        is_complete = len(files) == 1 or not self.format.merges_schemas
        names = self._list_requested_names([field.name for field in fields])
        if is_complete:
            self._resolve_columns([RangeScan(file.path, fields, {})])
        self.file_schema = FileSchema(
            names,
            is_complete,
            has_stored_types=True,
            stored_fields=fields,
            get_categories=functools.partial(self._read_categories, file),
        )

    @property
    def decodes_ahead(self) -> bool:
        return True

    def is_splittable(self, file: File) -> bool:
        with self._open_file(file) as stream:
            return self.format.is_splittable(stream)

    def needs_scan(self, splits: Sequence[Split]) -> bool:
        if len(splits) <= 1:
            return False
        has_several_files = len({file_range.file for split in splits for file_range in split}) > 1
        return has_several_files or any(
            field.dtype is None for field in self.file_schema.stored_fields
        )

    def scan_split(self, split: Split) -> SplitScan:
        return split, map_ranges(self._scan_range, split)

    def resolve_schema(self, scans: Sequence[SplitScan]) -> list[tuple[Split, Task]]:
        columns = self._resolve_columns([scan for _, range_scans in scans for scan in range_scans])
        return [(split, columns) for split, _ in scans]

    def read(self, split: Split, task: Task | None = None) -> Iterator[ReadResult]:
        if task is None:
            [(_, task)] = self.resolve_schema([self.scan_split(split)])
        for file_range in split:
            yield from self._read_range(file_range, task)

    def _list_requested_names(self, stored_names: Sequence[str]) -> tuple[str, ...]:
        if self.options.columns is None:
            return self.options.apply_preferred_names(stored_names)
        return self.options.columns

    def _scan_range(self, file_range: FileRange) -> RangeScan:
        """Decode the requested fields whose dtype depends on their values."""
        fields = self._read_fields(file_range.file)
        names = self._list_requested_names([field.name for field in fields])
        requested_names = set(map(normalize_name, names))
        dtypes: dict[int, set[pl.DataType]] = {
            index: set()
            for index, field in enumerate(fields)
            if normalize_name(field.name) in requested_names and field.dtype is None
        }
        if dtypes:
            with self._open_file(file_range.file) as stream:
                for decode in self.format.iter_decoders(stream, file_range, list(dtypes)):
                    for found, array in zip(dtypes.values(), decode().columns, strict=False):
                        found.add(column_from_arrow(array).dtype)
        value_dtypes = {index: frozenset(found) for index, found in dtypes.items()}
        return RangeScan(file_range.file.path, fields, value_dtypes)

    def _resolve_columns(self, scans: Sequence[RangeScan]) -> Task:
        first_paths: dict[StoredFields, str] = {}
        for scan in scans:
            first_paths.setdefault(scan.fields, scan.path)
        merger = SchemaMerger(first_paths)
        stored_names = merger.list_names()
        synonyms = merger.get_synonyms(self._list_requested_names(stored_names))
        indices = {}
        for fields, path in first_paths.items():
            self._validate_fields(fields, scans[0].fields, path)
            indices[fields] = locate_fields(synonyms, fields, path)
        # The distinct combinations of a schema and the dtypes of its values.
        distinct_scans = {(scan.fields, *scan.value_dtypes.items()): scan for scan in scans}
        columns = {}
        for name in synonyms:
            matches = [
                (scan, index)
                for scan in distinct_scans.values()
                if (index := indices[scan.fields].get(name)) is not None
            ]
            if not matches:
                error = make_unknown_name_error("column", name, stored_names)
                raise MonoidalError(f"{scans[0].path}: {error}")
            default = pa.nulls(1)
            if len(matches) < len(distinct_scans):
                default = self._decode_default(name, matches)
            dtype = _unify_dtypes(name, matches, default)
            columns[name] = OutputColumn(dtype, synonyms[name], default)
        return columns

    def _validate_fields(self, fields: StoredFields, first_fields: StoredFields, path: str) -> None:
        header = [field.name for field in fields]
        if self.options.file_column in header:
            raise MonoidalError(f"{path} already has a column {self.options.file_column!r}")
        if self.format.merges_schemas:
            return
        first_header = [field.name for field in first_fields]
        if self.options.columns is None:
            validate_no_new_columns(first_header, header, path)
        locate_columns(self._list_requested_names(first_header), header, path)

    def _decode_default(self, name: str, matches: Sequence[tuple[RangeScan, int]]) -> ArrowArray:
        """Return the default of the column `name`. The files that declare one must agree."""
        defaults = {}
        for scan, index in matches:
            if (default := scan.fields[index].default) is not None:
                with wrap_format_errors(self.format.name, scan.path):
                    defaults[scan.path] = self.format.decode_default(default)
        first_path, first_default = next(iter(defaults.items()), ("", pa.nulls(1)))
        for path, default in defaults.items():
            if repr(default.to_pylist()) != repr(first_default.to_pylist()):
                raise MonoidalError(
                    f"{first_path} and {path} have different defaults for the column {name!r},"
                    " which another file lacks"
                )
        return first_default

    def _read_range(self, file_range: FileRange, columns: Task) -> Iterator[ReadResult]:
        file = file_range.file
        fields = self._read_fields(file)
        synonyms = {name: column.synonyms for name, column in columns.items()}
        indices = locate_fields(synonyms, fields, file.path)
        decoded_indices = sorted(set(indices.values()))

        def convert_table(table: pa.Table) -> pl.DataFrame:
            arrays = dict(zip(decoded_indices, table.columns, strict=False))
            converted = []
            for name, column in columns.items():
                array = arrays.get(indices.get(name, -1))
                values = column_from_arrow(column.default if array is None else array)
                values = cast_losslessly(values, column.dtype, name)
                if array is None:
                    values = values.new_from_index(0, len(table))
                converted.append(replace_with_null(values.rechunk(), self.options.null).alias(name))
            if file_column := self.options.file_column:
                paths = pl.Series(file_column, [restore_pipe_names(file.path)])
                converted.append(paths.new_from_index(0, len(table)))
            return columns_to_frame(converted, len(table))

        def decode_frame(decode: TableDecoder) -> pl.DataFrame:
            return convert_table(decode())

        position = file_range.start
        with self._open_file(file) as stream:
            decoders = self.format.iter_decoders(stream, file_range, decoded_indices)
            for frame in parallel_map(decode_frame, decoders):
                size = max(min(stream.tell(), file_range.stop) - position, 0)
                position += size
                yield ReadResult(frame, size)
            if position < file_range.stop:  # It also declares the columns of an empty file.
                yield ReadResult(convert_table(pa.table({})), file_range.stop - position)

    def _read_fields(self, file: File) -> StoredFields:
        with self._open_file(file) as stream:
            return self.format.read_fields(stream, file.size)

    def _read_categories(self, file: File, field: StoredField) -> list[str]:
        """Return the dictionary of the first rows of `field`."""
        index = self._read_fields(file).index(field)
        with self._open_file(file) as stream:
            for decode in self.format.iter_decoders(stream, FileRange(file, 0, file.size), [index]):
                categories = decode().column(0).chunk(0).dictionary.drop_null().to_pylist()
                return list(dict.fromkeys(categories))
        return []

    @contextmanager
    def _open_file(self, file: File) -> Iterator[IO[bytes]]:
        with (
            wrap_format_errors(self.format.name, file.path),
            self.options.open(file.path) as stream,
        ):
            try:
                yield stream
            except MemoryError:
                raise ValueError("a length is damaged, or exceeds the available memory") from None


def _unify_dtypes(
    name: str, matches: Sequence[tuple[RangeScan, int]], default: ArrowArray
) -> pl.DataType:
    """Return the dtype for the column `name`, given its index in each scan that has it."""
    dtype: pl.DataType = pl.Null()
    for scan, index in matches:
        if (stored_dtype := scan.fields[index].dtype) is None:
            return _unify_value_dtypes(matches, default)
        dtype = get_common_dtype(dtype, stored_dtype, name, scan.path)
    return dtype


def _unify_value_dtypes(
    matches: Sequence[tuple[RangeScan, int]], default: ArrowArray
) -> pl.DataType:
    """Nothing is promoted: values of two types are objects, whether or not one batch has both."""
    dtypes = {column_from_arrow(default).dtype}
    for scan, index in matches:
        stored_dtype = scan.fields[index].dtype
        unscanned_dtype = pl.Object() if stored_dtype is None else stored_dtype
        dtypes |= scan.value_dtypes.get(index, {unscanned_dtype})
    dtypes.discard(pl.Null())
    return pl.Object() if len(dtypes) > 1 else next(iter(dtypes), pl.Null())
