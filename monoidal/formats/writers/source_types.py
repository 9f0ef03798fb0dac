"""Parquet types that Polars has no dtype for, and restoring them when a column is written.

A column's source type is the Arrow type that it has in the file that it was read from.
"""

from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal
from typing import Self

import msgspec
import polars as pl
import pyarrow as pa

from monoidal.formats.parquet_geometry import WkbType
from monoidal.formats.parquet_schema.stored_columns import ParquetSchema, StoredColumn
from monoidal.formats.stored_fields import StoredField, StoredFields
from monoidal.formats.value_formatting import format_text_column
from monoidal.formats.writers.parquet_intervals import pack_intervals
from monoidal.values.columns.arrow_conversion import column_from_arrow, needs_objects
from monoidal.values.columns.arrow_trees import (
    ArrowArray,
    ArrowType,
    get_storage_type,
    iter_leaf_types,
    map_leaves,
)
from monoidal.values.columns.collection_types import iter_nested_types
from monoidal.values.columns.conversion import to_column, to_values
from monoidal.values.columns.type_families import get_type_families
from monoidal.values.equality import normalize_value

_UUID_PATTERN = "^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$"
_MIN_WKB_BYTES = 9
_NANOSECONDS_PER_UNIT = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}


class OrderedCategoryType(pa.ExtensionType):  # type: ignore[misc]
    """An ordered dictionary together with its values, which Arrow's own type lacks."""

    def __init__(self, categories: list[str]) -> None:
        self.categories = categories
        super().__init__(pa.large_string(), "monoidal.ordered_category")

    def __arrow_ext_serialize__(self) -> bytes:
        return msgspec.json.encode(self.categories)

    @classmethod
    def __arrow_ext_deserialize__(cls, _storage_type: ArrowType, serialized: bytes) -> Self:
        return cls(msgspec.json.decode(serialized))


_RESTORED_CLASSES = (pa.UuidType, pa.JsonType, pa.Decimal256Type, WkbType, OrderedCategoryType)


def get_source_types(
    schema: ParquetSchema, get_categories: Callable[[StoredColumn], list[str]] | None = None
) -> dict[str, ArrowType]:
    """Return the type of each column that would otherwise be written as another."""
    source_types = {}
    for column in schema:
        is_ordered = _is_category(column.arrow_type) and column.arrow_type.ordered
        if column.element.annotation == "VARIANT":
            source_types[column.name] = pa.json_()
        elif is_ordered and get_categories and (categories := get_categories(column)):
            source_types[column.name] = OrderedCategoryType(categories)
        elif not column.requires_polars:  # Otherwise the Arrow type does not describe the values.
            source_type = _build_source_type(column)
            has_special_leaf = any(map(_needs_restoring, iter_leaf_types(source_type)))
            if has_special_leaf or _has_map_or_array(column.dtype):
                source_types[column.name] = source_type
    return source_types


def get_field_source_types(
    fields: StoredFields, get_categories: Callable[[StoredField], list[str]] | None = None
) -> dict[str, ArrowType]:
    """Return `get_source_types` for the columns of an Arrow IPC or Avro file."""
    source_types = {}
    for field in fields:
        leaves = list(iter_leaf_types(field.arrow_type))
        is_ordered = _is_category(field.arrow_type) and field.arrow_type.ordered
        if field.wkb_properties is not None and field.dtype == pl.Binary:
            with suppress(msgspec.DecodeError):
                properties = msgspec.json.decode(field.wkb_properties, type=dict)
                source_types[field.name] = WkbType({"logical": properties})
        elif is_ordered and get_categories and (categories := get_categories(field)):
            source_types[field.name] = OrderedCategoryType(categories)
        elif any(get_storage_type(leaf).num_fields for leaf in leaves):
            continue  # Parquet has no unions or run-end encoding.
        elif any(map(_needs_restoring, leaves)) or _has_map_or_array(field.dtype or pl.Null()):
            is_nested = bool(field.arrow_type.num_fields)
            convert_leaf = _decode_dictionary if is_nested else lambda leaf: leaf
            source_types[field.name] = map_leaves(pa.nulls(0, field.arrow_type), convert_leaf).type
    return source_types


def _decode_dictionary(leaf: ArrowArray) -> ArrowArray:
    """For a nested leaf: PyArrow cannot read a nested dictionary from several row groups."""
    return pa.nulls(0, leaf.type.value_type) if pa.types.is_dictionary(leaf.type) else leaf


def _build_source_type(column: StoredColumn) -> ArrowType:
    wkb_types = iter(column.wkb_types)

    def convert_leaf(leaf: ArrowArray) -> ArrowArray:
        if (wkb_type := next(wkb_types)) is not None:
            return pa.nulls(0, wkb_type)
        return _decode_dictionary(leaf) if column.element.children else leaf

    return map_leaves(column.annotate(pa.nulls(0, column.arrow_type)), convert_leaf).type


def _is_category(leaf_type: ArrowType) -> bool:
    return pa.types.is_dictionary(leaf_type) and "string" in str(leaf_type.value_type)


def _has_map_or_array(dtype: pl.DataType) -> bool:
    return any(isinstance(nested, pl.Map | pl.Array) for nested in iter_nested_types(dtype))


def _needs_restoring(leaf_type: ArrowType) -> bool:
    return (
        isinstance(leaf_type, _RESTORED_CLASSES)
        or _is_category(leaf_type)
        or pa.types.is_interval(leaf_type)
        or pa.types.is_fixed_size_binary(leaf_type)
        or pa.types.is_time(leaf_type)
        or pa.types.is_uint64(leaf_type)
        or (pa.types.is_timestamp(leaf_type) and leaf_type.tz is not None)
    )


def get_child_type(source_type: ArrowType | None, name: str) -> ArrowType | None:
    """`name` is a struct's field, `key` or `value` of a map, or empty for the items of a list."""
    storage_type = get_storage_type(source_type)
    if isinstance(storage_type, pa.MapType):
        return {"key": storage_type.key_type, "value": storage_type.item_type}.get(name)
    if isinstance(storage_type, pa.StructType):
        return storage_type.field(name).type if storage_type.names.count(name) == 1 else None
    is_list = storage_type is not None and storage_type.num_fields == 1
    return storage_type.value_type if is_list and not name else None


def get_read_dtype(source_type: ArrowType) -> pl.DataType:
    """Return the dtype that the type is read as, with text for decimals of over 38 digits."""
    if needs_objects(source_type):
        return pl.String()
    dtype = column_from_arrow(pa.nulls(0, source_type)).dtype
    return pl.String() if dtype == pl.Categorical else dtype


def can_hold_values(leaf_type: ArrowType, values: pl.Series) -> bool:
    """Return whether `leaf_type` can hold all of `values`, whatever their dtype."""
    values = values.drop_nulls()
    if values.is_empty():
        return True
    if isinstance(leaf_type, pa.Decimal256Type):
        return _can_hold_decimals(leaf_type, values)
    if pa.types.is_interval(leaf_type):
        return not pack_intervals(format_text_column(values)).null_count
    if values.dtype == pl.Object:
        columns = _split_by_type(values)
        return all(
            column.dtype != pl.Object and can_hold_values(leaf_type, column) for column in columns
        )
    dtype = get_read_dtype(leaf_type)
    if values.dtype in (pl.Categorical, pl.Enum):
        values = values.cast(pl.String)
    if not _is_lossless_cast(values, dtype):
        return False
    if isinstance(leaf_type, pa.UuidType):
        return values.cast(pl.String).str.contains(_UUID_PATTERN).all()
    if isinstance(leaf_type, OrderedCategoryType):
        return values.is_in(leaf_type.categories).all()
    if isinstance(leaf_type, pa.JsonType):
        return _is_json(values)
    if isinstance(leaf_type, WkbType):  # It begins with a byte order mark and a type.
        has_byte_order = values.bin.starts_with(b"\0") | values.bin.starts_with(b"\1")
        return (has_byte_order & (values.bin.size() >= _MIN_WKB_BYTES)).all()
    if pa.types.is_fixed_size_binary(leaf_type):
        return bool((values.bin.size() == leaf_type.byte_width).all())
    if pa.types.is_time(leaf_type):
        return not (values.to_physical() % _NANOSECONDS_PER_UNIT[leaf_type.unit]).sum()
    return True


def _split_by_type(values: pl.Series) -> list[pl.Series]:
    groups = defaultdict(list)
    for value in map(normalize_value, to_values(values)):
        exponent = value.as_tuple().exponent if isinstance(value, Decimal) else None
        groups[type(value), exponent].append(value)
    return list(map(to_column, groups.values()))


def _is_lossless_cast(values: pl.Series, dtype: pl.DataType) -> bool:
    if values.dtype == dtype:
        return True
    are_integers = values.dtype.is_integer() and dtype.is_integer()
    are_floats = values.dtype.is_float() and dtype.is_float()
    if not (are_integers or are_floats) and values.dtype.base_type() != dtype.base_type():
        return False
    cast_values = values.cast(dtype, strict=False)
    round_trip = cast_values.cast(values.dtype, strict=False)
    return get_type_families(cast_values) == get_type_families(values) and round_trip.equals(values)


def _can_hold_decimals(leaf_type: ArrowType, values: pl.Series) -> bool:
    if get_type_families(values) != get_type_families(pl.Series([0])):
        return False
    integer_digits = leaf_type.precision - leaf_type.scale
    pattern = rf"^-?(0|\d{{0,{integer_digits}}})(\.\d{{0,{leaf_type.scale}}})?$"
    return format_text_column(values).str.contains(pattern).all()


def _is_json(texts: pl.Series) -> bool:
    decode = msgspec.json.Decoder(msgspec.Raw).decode
    try:
        for text in texts.to_list():
            decode(text)
    except msgspec.DecodeError, RecursionError:
        return False
    return True


def restore_leaf(array: ArrowArray, leaf_type: ArrowType | None) -> ArrowArray:
    """Convert an array of `get_read_dtype(leaf_type)` whose values `leaf_type` can hold."""
    if leaf_type is None or not _needs_restoring(leaf_type):
        return array
    if isinstance(leaf_type, pa.UuidType):
        return _parse_uuids(array)
    if isinstance(leaf_type, pa.JsonType):
        return pa.ExtensionArray.from_storage(pa.json_(array.type), array)
    if isinstance(leaf_type, WkbType):
        return leaf_type.restore(array)
    if pa.types.is_interval(leaf_type):
        return pack_intervals(pl.Series(array))
    if isinstance(leaf_type, OrderedCategoryType):
        categories = pl.Series(leaf_type.categories)
        return _encode_dictionary(pl.Series(array), categories, is_ordered=True)
    if pa.types.is_dictionary(leaf_type):
        texts = pl.Series(array)
        # The categories are sorted, as pandas sorts those that it infers.
        return _encode_dictionary(texts, texts.drop_nulls().unique().sort(), is_ordered=False)
    return array.cast(leaf_type)


def _encode_dictionary(texts: pl.Series, categories: pl.Series, is_ordered: bool) -> ArrowArray:
    indices = texts.cast(pl.Enum(categories)).to_physical().cast(pl.Int32)
    return pa.DictionaryArray.from_arrays(
        indices.to_arrow(), categories.to_arrow(), ordered=is_ordered
    )


def _parse_uuids(array: ArrowArray) -> ArrowArray:
    digits = pl.Series(array).str.replace_all("-", "", literal=True)
    storage = digits.str.decode("hex", strict=False).to_arrow().cast(pa.binary(16))
    return pa.ExtensionArray.from_storage(pa.uuid(), storage)
