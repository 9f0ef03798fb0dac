"""The columns of a Parquet file: the type of each, and which library can decode it."""

import base64
import io
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from monoidal._internal.panics import mute_panics
from monoidal.formats.parquet_geometry import GEO_KEY, WkbType, read_wkb_type
from monoidal.formats.parquet_schema.thrift_metadata import SchemaElement, parse_schema
from monoidal.formats.parquet_schema.variants import format_variants
from monoidal.values.columns.arrow_conversion import column_from_arrow, is_known_zone, needs_objects
from monoidal.values.columns.arrow_trees import (
    ArrowArray,
    ArrowType,
    get_storage_type,
    iter_leaf_types,
    map_leaves,
)
from monoidal.values.columns.collection_types import iter_nested_types

ARROW_SCHEMA_KEY = b"ARROW:schema"
#: Replaces the key in a footer whose Arrow schema PyArrow rejects. It has the same length.
IGNORED_SCHEMA_KEY = b"ARROW:ignore"
_SPARK_KEY = b"org.apache.spark.sql.parquet.row.metadata"

#: What Polars raises for a file that it cannot decode.
POLARS_ERRORS = (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError)


@dataclass(frozen=True)
class StoredColumn:
    name: str
    #: PyArrow's type, with INT96 in microseconds.
    arrow_type: ArrowType = field(compare=False)
    leaf_indices: range
    element: SchemaElement
    #: The type that the reader returns.
    dtype: pl.DataType
    #: Whether Polars decodes the column as `dtype`. Otherwise PyArrow decodes it.
    polars_decodes: bool = False
    #: Whether PyArrow cannot: it has no 128-bit integers.
    requires_polars: bool = False
    #: Whether `dtype` is provisional, because only the values show which type holds them.
    needs_scan: bool = False
    #: Whether its INT96 timestamps are decoded as nanoseconds.
    has_nanoseconds: bool = False
    #: For each leaf, its type if it is a geometry.
    wkb_types: tuple[WkbType | None, ...] = field(default=(), compare=False)

    @property
    def leaves(self) -> list[SchemaElement]:
        return [element for element in self.element.iter_elements() if not element.children]

    @property
    def has_int96(self) -> bool:
        return any(leaf.is_int96 for leaf in self.leaves)

    def convert(self, array: ArrowArray) -> pl.Series:
        """Convert what PyArrow decoded to a column."""
        column = column_from_arrow(self.annotate(array))
        if self.element.is_map_with_optional_keys and isinstance(column.dtype, pl.List):
            return _entries_to_map(column)
        return format_variants(column) if self.element.annotation == "VARIANT" else column

    def annotate(self, array: ArrowArray) -> ArrowArray:
        """Apply the logical types that PyArrow ignores."""
        leaves = zip(self.leaves, iter_leaf_types(self.arrow_type), strict=True)
        return map_leaves(array, lambda leaf: _annotate_leaf(leaf, *next(leaves)))


type ParquetSchema = tuple[StoredColumn, ...]


def _entries_to_map(entries: pl.Series) -> pl.Series:
    entry_type: Any = entries.explode().dtype
    key_type, value_type = (member.dtype for member in entry_type.fields)
    renamed = entries.list.eval(pl.element().struct.rename_fields(["key", "value"]))
    return renamed.cast(pl.Map(key_type, value_type))


def _annotate_leaf(array: ArrowArray, element: SchemaElement, leaf_type: ArrowType) -> ArrowArray:
    if "string" in str(get_storage_type(array.type)):
        array.validate(full=True)  # Nothing else checks that the text is UTF-8.
    if element.is_int96 and pa.types.is_timestamp(array.type):
        return array.view(pa.timestamp(array.type.unit, leaf_type.tz))
    if element.annotation == "ENUM" and pa.types.is_binary(array.type):
        return array.cast(pa.string())
    if element.annotation != "INTERVAL" or array.type != pa.binary(12):
        return array
    return unpack_intervals(array)


def unpack_intervals(array: ArrowArray) -> ArrowArray:
    """Convert 12 bytes of months, days and milliseconds to Arrow's interval type."""
    validity, data = array.buffers()
    length = array.offset + len(array)
    parts = np.frombuffer(data or b"", "<i4,<i4,<u4", length).astype("<i4,<i4,<i8")
    parts["f2"] *= 10**6
    buffers = [validity, pa.py_buffer(parts.view(np.uint8))]
    interval_type = pa.month_day_nano_interval()
    return pa.Array.from_buffers(interval_type, len(array), buffers, offset=array.offset)


@dataclass(frozen=True)
class _SchemaKey:
    """Equal for files with equal schemas, of which a table may have thousands."""

    schema_text: str
    arrow_schema: bytes | None
    geo_metadata: bytes | None
    is_from_spark: bool
    metadata: pq.FileMetaData = field(compare=False)
    footer: bytes = field(compare=False)


def build_schema(metadata: pq.FileMetaData, footer: bytes) -> ParquetSchema:
    """Describe the columns of a file, given its `metadata` and the bytes of its `footer`."""
    properties = metadata.metadata or {}
    arrow_schema = properties.get(ARROW_SCHEMA_KEY) or properties.get(IGNORED_SCHEMA_KEY)
    schema_text = str(metadata.schema).partition("\n")[2]  # The first line has an address.
    geo_metadata = properties.get(GEO_KEY)
    is_from_spark = _SPARK_KEY in properties
    key = _SchemaKey(schema_text, arrow_schema, geo_metadata, is_from_spark, metadata, footer)
    return _build_schema(key)


@lru_cache(maxsize=8)
def _build_schema(key: _SchemaKey) -> ParquetSchema:
    root = parse_schema(key.footer)
    writer_types = _read_writer_types(key.arrow_schema)
    polars_dtypes = _read_polars_dtypes(key.footer, root, writer_types)
    arrow_fields = pq.ParquetFile(io.BytesIO(key.footer), metadata=key.metadata).schema_arrow
    columns = []
    leaf_index = 0
    for element, arrow_field in zip(root.children, arrow_fields, strict=True):
        name, arrow_type = arrow_field.name, arrow_field.type
        leaf_count = len(list(iter_leaf_types(arrow_type)))
        leaf_indices = range(leaf_index, leaf_index + leaf_count)
        leaf_index += leaf_count
        column = StoredColumn(name, arrow_type, leaf_indices, element, pl.Null())
        column = replace(column, wkb_types=tuple(_iter_wkb_types(column, key.metadata)))
        if column.has_int96:
            # Spark has only microseconds. Impala, Hive and PyArrow may store nanoseconds.
            arrow_type = _get_int96_type(column, writer_types.get(name))
            column = replace(column, arrow_type=arrow_type, needs_scan=not key.is_from_spark)
        columns.append(_resolve_dtype(column, polars_dtypes.get(name)))
    return tuple(columns)


def _iter_wkb_types(column: StoredColumn, metadata: pq.FileMetaData) -> Iterator[WkbType | None]:
    leaf_types = iter_leaf_types(column.arrow_type)
    for index, leaf_type in zip(column.leaf_indices, leaf_types, strict=True):
        if get_storage_type(leaf_type) in (pa.binary(), pa.large_binary(), pa.binary_view()):
            yield read_wkb_type(metadata.schema.column(index), metadata.metadata or {})
        else:
            yield None


def _resolve_dtype(column: StoredColumn, polars_dtype: pl.DataType | None) -> StoredColumn:
    if polars_dtype is not None and _has_wide_integers(polars_dtype):
        return replace(column, dtype=polars_dtype, polars_decodes=True, requires_polars=True)
    empty_array = column.annotate(pa.nulls(0, column.arrow_type))
    if needs_objects(empty_array.type):
        return replace(column, needs_scan=True)
    try:
        dtype = column.convert(pa.nulls(0, column.arrow_type)).dtype
    except pl.exceptions.PolarsError:
        return replace(column, needs_scan=True)  # The scan raises it again, if the column is used.
    # Polars clamps INT96 to the years 1677 to 2262, and reads the time 24:00:00 as null.
    has_times = any(map(pa.types.is_time, iter_leaf_types(column.arrow_type)))
    polars_decodes = dtype == polars_dtype and not column.has_int96 and not has_times
    return replace(column, dtype=dtype, polars_decodes=polars_decodes)


def _has_wide_integers(dtype: pl.DataType) -> bool:
    return any(member in (pl.Int128, pl.UInt128) for member in iter_nested_types(dtype))


def _get_int96_type(column: StoredColumn, writer_type: ArrowType | None) -> ArrowType:
    """INT96 has no zone, but the writer's Arrow schema may record one."""
    leaves = iter(column.leaves)
    writer_leaves = iter(()) if writer_type is None else iter_leaf_types(writer_type)

    def convert_leaf(array: ArrowArray) -> ArrowArray:
        zone = getattr(next(writer_leaves, None), "tz", None)
        return pa.nulls(0, pa.timestamp("us", zone)) if next(leaves).is_int96 else array

    return map_leaves(pa.nulls(0, column.arrow_type), convert_leaf).type


def _read_writer_types(arrow_schema: bytes | None) -> dict[str, ArrowType]:
    try:
        schema = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(arrow_schema or b"")))
    except pa.ArrowException, OSError, ValueError:
        return {}
    return dict(zip(schema.names, schema.types, strict=True))


def _read_polars_dtypes(
    footer: bytes, root: SchemaElement, writer_types: Mapping[str, ArrowType]
) -> Mapping[str, pl.DataType]:
    """Return no columns if Polars cannot open the file, which one unused column can cause.

    Polars prints a panic to standard error before it raises it, so known causes are checked first.
    """
    if any(element.annotation == "INTERVAL" for element in root.iter_elements()):
        return {}
    arrow_types = (inner for outer in writer_types.values() for inner in _iter_types(outer))
    if any(map(_type_causes_panic, arrow_types)):
        return {}
    try:
        with mute_panics(pl.exceptions.PanicException, "a Parquet footer"):
            return dict(pl.scan_parquet(io.BytesIO(b"PAR1" + footer)).collect_schema())
    except POLARS_ERRORS:
        return {}


def _iter_types(arrow_type: ArrowType) -> Iterator[ArrowType]:
    arrow_type = get_storage_type(arrow_type)
    yield arrow_type
    if pa.types.is_dictionary(arrow_type):
        yield from _iter_types(arrow_type.value_type)
    for index in range(arrow_type.num_fields):
        yield from _iter_types(arrow_type.field(index).type)


def _type_causes_panic(arrow_type: ArrowType) -> bool:
    if pa.types.is_timestamp(arrow_type):
        return bool(arrow_type.tz) and not is_known_zone(arrow_type.tz)
    return isinstance(arrow_type, pa.ListViewType | pa.LargeListViewType)
