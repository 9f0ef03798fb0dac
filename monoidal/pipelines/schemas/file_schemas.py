"""The schema of files: the types that they store, or else those of their first rows."""

from collections.abc import Sequence
from functools import cache
from typing import Protocol

import polars as pl

from monoidal._internal.errors import MonoidalError
from monoidal.formats.column_names import normalize_name
from monoidal.formats.readers.reader import Reader
from monoidal.formats.readers.results import FileSchema
from monoidal.formats.readers.splits import plan_splits
from monoidal.pipelines.pushdown.outline import FileSource
from monoidal.pipelines.schemas.field_types import FieldType, get_dtype_type, infer_type
from monoidal.pipelines.schemas.table_schema import TableSchema
from monoidal.values.columns.conversion import to_values

_SAMPLE_BYTES = 4 << 20


class _SampledSource(FileSource, Protocol):
    @property
    def file_schema(self) -> FileSchema: ...


def derive_file_schema(source: _SampledSource, columns: Sequence[str] | None) -> TableSchema:
    """`columns` are all of the output columns, or None if later rows may add some."""
    file_schema = source.file_schema
    stored_dtypes = {
        normalize_name(column.name): column.dtype
        for column in file_schema.parquet_schema
        if not column.needs_scan
    }

    @cache
    def read_sample(names: tuple[str, ...] | None) -> pl.DataFrame:
        return _read_first_frame(source, source.create_reader(names))

    def get_column_type(name: str) -> FieldType:
        if normalize_name(name) in stored_dtypes:
            return get_dtype_type(stored_dtypes[normalize_name(name)])
        try:
            sample = read_sample(None)
        except MonoidalError:  # The error may be in a column that the job does not read.
            sample = read_sample((name,))
        for column in sample:
            if normalize_name(column.name) == normalize_name(name):
                return get_dtype_type(column.dtype) or infer_type(to_values(column))
        return None

    names = file_schema.columns if columns is None else tuple(columns)
    return TableSchema(names, get_column_type, is_complete=columns is not None)


def _read_first_frame(source: FileSource, reader: Reader) -> pl.DataFrame:
    splits = plan_splits(source.files, _SAMPLE_BYTES, reader.is_splittable)
    frame = pl.DataFrame()
    for split, task in reader.plan_tasks(splits[:1]):
        for result in reader.read(split, task):
            frame = result.frame
            if frame.height:
                return frame
    return frame
