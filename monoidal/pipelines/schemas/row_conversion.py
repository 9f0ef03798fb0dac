"""The step that converts batches and rows to instances of a row type."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from itertools import repeat
from operator import call
from types import NoneType
from typing import Any

import apache_beam as beam
import polars as pl

from monoidal._internal.errors import MonoidalError, UnsuitableValueError, make_unknown_name_error
from monoidal.beam_compat.row_types import get_row_class
from monoidal.formats.column_names import normalize_name
from monoidal.monoids.inputs.items import iter_frames
from monoidal.monoids.inputs.tables import is_table_type
from monoidal.pipelines.pushdown.projection import RequiredColumns
from monoidal.pipelines.schemas.converters import get_exact_types, make_field_converter
from monoidal.pipelines.schemas.field_observation import require_fields
from monoidal.pipelines.schemas.field_types import (
    FieldType,
    get_row_fields,
    make_row_type,
    to_field_name,
)
from monoidal.pipelines.schemas.table_schema import TableSchema, get_table_schema
from monoidal.values.column_uses import ColumnUses, Use
from monoidal.values.columns.conversion import to_values
from monoidal.values.fields import get_field, get_field_names
from monoidal.values.protobuf_messages import is_message_type

_ROWS_PER_CONVERSION = 2048
_ADVICE = "declare the fields in a NamedTuple, as in ToRows(schema=MyRow)"
_CLASSES_BY_DTYPE: dict[object, type] = {
    pl.String: str,
    pl.Binary: bytes,
    pl.Boolean: bool,
    **dict.fromkeys([pl.Float32, pl.Float64], float),
    **dict.fromkeys([pl.Int8, pl.Int16, pl.Int32, pl.Int64, pl.UInt8, pl.UInt16, pl.UInt32], int),
}


def is_row_type(hint: object) -> bool:
    """Return whether rows can be converted to `hint`."""
    is_message = isinstance(hint, type) and is_message_type(hint)
    return not is_message and get_row_fields(hint) is not None


def convert_to_derived_schema(table: beam.PCollection) -> beam.PCollection:
    """Convert `table` to rows of the schema that its sources and transforms imply."""
    if is_row_type(table.element_type):
        return table | beam.Map(lambda row: row).with_output_types(table.element_type)
    schema = get_table_schema(table)
    if not schema.names:
        raise MonoidalError(
            f"cannot derive a schema, since the input's fields are not known; {_ADVICE}"
        )
    column_types = {name: schema.get_column_type(name) for name in schema.names}
    if unknown_names := [name for name, hint in column_types.items() if hint is None]:
        raise MonoidalError(
            f"cannot derive the type of {', '.join(map(repr, unknown_names))} before the job runs;"
            f" {_ADVICE}"
        )
    row_type = make_row_type(column_types)
    return table | _ConvertRows(row_type, schema.names, rejects_others=not schema.is_complete)


def convert_to_row_type(table: beam.PCollection, row_type: FieldType) -> beam.PCollection:
    """Convert `table` to instances of `row_type`, omitting the columns that it has no field for."""
    schema = get_table_schema(table)
    columns = [_find_column(schema, name) for name in get_row_fields(row_type) or ()]
    unverified_names = set(columns).difference(schema.names)
    return table | _ConvertRows(row_type, columns, unverified_names=unverified_names)


def convert_elements(elements: beam.PCollection, hint: FieldType) -> beam.PCollection:
    """Convert each of `elements` as one value, such as a pair of a key and a result."""
    return elements | "Convert" >> beam.ParDo(_ConvertElements(hint)).with_output_types(hint)


class _ConvertElements(beam.DoFn):
    def __init__(self, hint: FieldType) -> None:
        self._hint = hint

    def setup(self) -> None:
        self._convert = make_field_converter("element", self._hint)

    def process(self, element: Any) -> Any:
        return [self._convert(element)]


def _find_column(schema: TableSchema, field_name: str) -> str:
    """Return the name of the column that supplies a field."""
    if field_name in schema.names:
        return field_name
    for name in schema.names:
        if to_field_name(normalize_name(name)) == normalize_name(field_name):
            return name
    if schema.is_complete:
        raise make_unknown_name_error("column", field_name, map(to_field_name, schema.names))
    return field_name


class _ConvertRows(beam.PTransform):
    """The fields of `row_type` are the `columns`, in order."""

    def __init__(
        self,
        row_type: FieldType,
        columns: Iterable[str],
        *,
        rejects_others: bool = False,
        unverified_names: Iterable[str] = (),
    ) -> None:
        super().__init__("ConvertRows")
        self._row_type = row_type
        self._columns = list(columns)
        self._rejects_others = rejects_others
        self._unverified_names = unverified_names

    def needed_columns(self, downstream: RequiredColumns) -> RequiredColumns:
        return None if self._rejects_others else frozenset(self._columns)

    def get_input_uses(self, downstream: ColumnUses, table: beam.PCollection) -> list[ColumnUses]:
        return [ColumnUses.from_names(self._columns, Use.UNKNOWN)]

    def expand(self, table: beam.PCollection) -> beam.PCollection:
        require_fields(table, self._unverified_names, "Require fields")
        build_rows = _BuildRows(self._row_type, self._columns, self._rejects_others)
        return table | "Build" >> beam.ParDo(build_rows).with_output_types(self._row_type)


class _BuildRows(beam.DoFn):
    def __init__(self, row_type: FieldType, columns: list[str], rejects_others: bool) -> None:
        self._row_type = row_type
        self._columns = columns
        self._rejects_others = rejects_others

    def setup(self) -> None:
        fields: Mapping[str, FieldType] = get_row_fields(self._row_type) or {}
        self._converters = [make_field_converter(name, hint) for name, hint in fields.items()]
        self._exact_types = list(map(get_exact_types, fields.values()))
        self._column_set = frozenset(self._columns)
        row_class = get_row_class(self._row_type)
        self._build_row: Callable[[Iterable[Any]], Any] = lambda values: row_class(*values)
        if issubclass(row_class, tuple):
            self._build_row = partial(tuple.__new__, row_class)

    def process(self, element: Any) -> Any:
        if type(element) is dict:
            values = map(element.get, self._columns)
        elif is_table_type(type(element)):
            return self._convert_table(element)
        else:
            values = map(get_field, repeat(element), self._columns)
        if self._rejects_others:
            self._validate_names(get_field_names(element))
        return [self._build_row(map(call, self._converters, values, strict=True))]

    def _convert_table(self, table: object) -> Iterator[Any]:
        for frame in iter_frames(table):
            if self._rejects_others:
                self._validate_names(frame.columns)
            for rows in frame.iter_slices(_ROWS_PER_CONVERSION):
                columns = [self._convert_column(rows, index) for index in range(len(self._columns))]
                yield from map(self._build_row, zip(*columns, strict=True))

    def _convert_column(self, frame: pl.DataFrame, index: int) -> list[Any]:
        column = frame.get_column(self._columns[index], default=None)
        if column is None:
            return [self._converters[index](None)] * frame.height
        values = to_values(column)
        value_types = {_CLASSES_BY_DTYPE.get(column.dtype.base_type(), object)}
        if column.null_count():
            value_types.add(NoneType)
        if value_types <= self._exact_types[index]:
            return values
        return list(map(self._converters[index], values))

    def _validate_names(self, names: Iterable[str]) -> None:
        if not self._column_set.issuperset(names):
            name = next(name for name in names if name not in self._column_set)
            raise UnsuitableValueError(
                f"the column {name!r} is not in the schema, since the start of the input lacks it;"
                f" {_ADVICE}"
            )
