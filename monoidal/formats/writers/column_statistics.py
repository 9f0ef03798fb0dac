"""Choosing the Parquet type of a column from the values of all its batches."""

import datetime as dt
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, Self

import polars as pl
import pyarrow as pa

from monoidal.formats.value_formatting import serialize_objects
from monoidal.formats.writers.source_types import can_hold_values, get_child_type, get_read_dtype
from monoidal.values.columns.arrow_conversion import needs_objects
from monoidal.values.columns.arrow_trees import ArrowType, get_storage_type, iter_leaf_types
from monoidal.values.columns.collection_types import MixedTupleType, contains_collections
from monoidal.values.columns.conversion import to_column, to_values

_MAX_DECIMAL_DIGITS = 38
_WIDE_INTEGER_DTYPES = (pl.Int64, pl.UInt64, pl.Int128, pl.UInt128)
_LIST_ITEM = ""
#: A dict with more keys, such as the counts of many words, is not written as a struct.
_MAX_STRUCT_FIELDS = 1000
_SAMPLE_ROWS = 16
_TIME_UNITS = ("ms", "us", "ns")
# The deepest types that Arrow's C interface passes and that PyArrow reads from Parquet.
_MAX_ARROW_DEPTH = 62
_MAX_PARQUET_DEPTH = 98


@dataclass
class ColumnStatistics:
    """A summary of a column's values. It does not depend on how they were split into batches."""

    #: Polars dtypes for scalars; `list` for lists, `dict` for maps, the tuple of field names for
    #: structs, and `object` for values that can only be written as text.
    types: set[Any] = field(default_factory=set)
    #: The range of the integers and of the integer parts of the decimals. It includes 0.
    min_integer: int = 0
    max_integer: int = 0
    children: defaultdict[str, ColumnStatistics] = field(
        default_factory=lambda: defaultdict(ColumnStatistics)
    )
    #: The type that the column was read from. It is kept if it can hold the values.
    source_type: ArrowType | None = None
    fits_source_type: bool = True

    def update(self, values: pl.Series) -> None:
        dtype = values.dtype
        if self._has_source_leaf and self.fits_source_type:
            self.fits_source_type = can_hold_values(self.source_type, values)
        if dtype == pl.Object:
            self._add_objects(to_values(values))
        elif isinstance(dtype, pl.Map) and self._has_source_map:
            self.types.add(dict)
            self._add_fields(values.map.entries().explode(empty_as_null=False, keep_nulls=False))
        elif isinstance(dtype, MixedTupleType):
            self.types.add(list)
            for element in dtype.get_elements(values):
                self._get_child(_LIST_ITEM).update(element)
        elif contains_collections(dtype):
            # A sample usually shows that the column needs text, and then the rest can be skipped.
            for rows in (values.head(_SAMPLE_ROWS), values):
                if self.resolve_dtype() is not None:
                    self.update(serialize_objects(rows))
        elif isinstance(dtype, pl.List | pl.Array):
            self.types.add(list)
            if self._source_list_size:
                lengths = values.cast(pl.List(dtype.inner)).list.len()
                self._add_list_lengths(lengths.drop_nulls().unique())
            self._get_child(_LIST_ITEM).update(values.explode(empty_as_null=False))
        elif isinstance(dtype, pl.Struct):
            self.types.add(tuple(values.struct.fields))
            self._add_fields(values)
        elif dtype != pl.Null:
            self.types.add(pl.String() if dtype in (pl.Categorical, pl.Enum) else dtype)
            if dtype.is_integer() or dtype.is_decimal():
                self._extend_range([values.min() or 0, values.max() or 0])

    def merge(self, other: Self) -> None:
        self.types |= other.types
        self._extend_range([other.min_integer, other.max_integer])
        self.fits_source_type &= other.fits_source_type
        if other.source_type is not None:
            self.source_type = other.source_type
        for name, child in other.children.items():
            self.children[name].merge(child)

    def resolve_dtype(self, arrow_depth: int = 0, parquet_depth: int = 0) -> pl.DataType | None:
        """Return the dtype that holds every value unchanged, or None if only text does."""
        if arrow_depth > _MAX_ARROW_DEPTH or parquet_depth > _MAX_PARQUET_DEPTH:
            return None
        if self._keeps_source_type:
            return get_read_dtype(self.source_type)
        if not self.types:
            return pl.Null()
        if all(isinstance(dtype, pl.DataType) for dtype in self.types):
            if all(dtype.is_numeric() for dtype in self.types):
                return self._resolve_numeric_dtype()
            return self._resolve_non_numeric_dtype()
        shape, *other_shapes = self.types
        if other_shapes or shape is object or shape == ():
            return None
        arrow_depth += 2 if shape is dict else 1
        parquet_depth += 2 if shape in (list, dict) else 1
        child_dtypes = {}
        for name in _get_child_names(shape):
            child_dtype = self._get_child(name).resolve_dtype(arrow_depth, parquet_depth)
            if child_dtype is None:
                return None
            child_dtypes[name] = child_dtype
        if shape is dict:
            return pl.Map(child_dtypes["key"], child_dtypes["value"])
        if shape is not list:
            return pl.Struct(child_dtypes)
        if self._source_list_size and self.fits_source_type:
            return pl.Array(child_dtypes[_LIST_ITEM], self._source_list_size)
        return pl.List(child_dtypes[_LIST_ITEM])

    def iter_source_leaves(self) -> Iterator[ArrowType | None]:
        """Yield the source type to restore, if any, for every leaf of the resolved dtype."""
        dtype = self.resolve_dtype()
        if self._keeps_source_type:
            yield from iter_leaf_types(self.source_type)
        elif dtype is None or not dtype.is_nested():
            yield None
        else:
            (shape,) = self.types
            for name in _get_child_names(shape):
                yield from self._get_child(name).iter_source_leaves()

    @property
    def _has_source_leaf(self) -> bool:
        return self.source_type is not None and not get_storage_type(self.source_type).num_fields

    @property
    def _has_source_map(self) -> bool:
        return isinstance(self.source_type, pa.MapType)

    @property
    def _source_list_size(self) -> int | None:
        return getattr(self.source_type, "list_size", None)

    @property
    def _keeps_source_type(self) -> bool:
        if self._has_source_leaf:
            return self.fits_source_type
        return (
            self.source_type is not None and not self.types and not needs_objects(self.source_type)
        )

    def _get_child(self, name: str) -> ColumnStatistics:
        child = self.children[name]
        child.source_type = get_child_type(self.source_type, name)
        return child

    def _add_list_lengths(self, lengths: Iterable[int]) -> None:
        self.fits_source_type &= set(lengths) <= {self._source_list_size}

    def _add_fields(self, structs: pl.Series) -> None:
        for values in structs.struct.unnest().iter_columns():
            self._get_child(values.name).update(values.alias(""))

    def _extend_range(self, numbers: Sequence[Any]) -> None:
        self.min_integer = min(self.min_integer, int(min(numbers)))
        self.max_integer = max(self.max_integer, int(max(numbers)))

    def _add_objects(self, values: Sequence[object]) -> None:
        groups: dict[tuple[type, dt.tzinfo | None], list[Any]] = defaultdict(list)
        for value in values:
            groups[type(value), getattr(value, "tzinfo", None)].append(value)
        for (value_type, time_zone), group in groups.items():
            if value_type is int:
                self.types.add(pl.Int64())
                self._extend_range(group)
            elif value_type is Decimal and all(number.is_finite() for number in group):
                scale = max(0, *(-number.as_tuple().exponent for number in group))
                fits_decimal = scale <= _MAX_DECIMAL_DIGITS
                self.types.add(pl.Decimal(_MAX_DECIMAL_DIGITS, scale) if fits_decimal else object)
                self._extend_range(group)
            elif value_type is list:
                self._add_lists(group)
            elif value_type is dict and self._has_source_map:
                self._add_maps(group)
            elif value_type is dict:
                self._add_structs(group)
            elif any(getattr(value, "nanosecond", 0) for value in group):
                self.types.add(object)  # Polars would drop the nanoseconds of pandas' Timestamp.
            elif issubclass(value_type, dt.datetime):
                self.types.add(pl.Datetime("us", "UTC" if time_zone else None))
            elif (column := to_column(group)).dtype == pl.Object:
                self.types.add(object)
            else:
                self.update(column)

    def _add_lists(self, rows: list[list[object]]) -> None:
        self.types.add(list)
        if self._source_list_size:
            self._add_list_lengths(map(len, rows))
        self._get_child(_LIST_ITEM).update(to_column([item for row in rows for item in row]))

    def _add_maps(self, rows: list[dict[object, object]]) -> None:
        self.types.add(object if any(None in row for row in rows) else dict)
        keys = [key for row in rows for key in row]
        values = [value for row in rows for value in row.values()]
        self._get_child("key").update(to_column(keys))
        self._get_child("value").update(to_column(values))

    def _add_structs(self, rows: list[dict[str, object]]) -> None:
        names, *other_names = set(map(tuple, rows))
        has_text_keys = all(type(name) is str for name in names)
        if other_names or len(names) > _MAX_STRUCT_FIELDS or not has_text_keys:
            self.types.add(object)
            return
        self.types.add(names)
        for name in names:
            self._get_child(name).update(to_column([row[name] for row in rows]))

    def _resolve_numeric_dtype(self) -> pl.DataType | None:
        dtype: pl.DataType = next(iter(self.types))
        # Which wide dtype a batch has depends on the values that happen to share the batch.
        is_wide = dtype in _WIDE_INTEGER_DTYPES or (
            getattr(dtype, "precision", 0) == _MAX_DECIMAL_DIGITS
        )
        if len(self.types) == 1 and not is_wide:
            return dtype
        max_magnitude = max(-self.min_integer, self.max_integer)
        scales = [dtype.scale for dtype in self.types if dtype.is_decimal()]
        if any(dtype.is_float() for dtype in self.types):
            return pl.Float64() if not scales and max_magnitude <= 2**53 else None
        if not scales and self.min_integer >= -(2**63) and self.max_integer < 2**63:
            return pl.Int64()
        if not scales and self.min_integer >= 0 and self.max_integer < 2**64:
            return pl.UInt64()
        scale = max(scales, default=0)
        fits_decimal = max_magnitude < 10 ** (_MAX_DECIMAL_DIGITS - scale)
        return pl.Decimal(_MAX_DECIMAL_DIGITS, scale) if fits_decimal else None

    def _resolve_non_numeric_dtype(self) -> pl.DataType | None:
        families = {(type(dtype), bool(getattr(dtype, "time_zone", None))) for dtype in self.types}
        units: set[Any] = {getattr(dtype, "time_unit", "") for dtype in self.types}
        # Nanoseconds span too few years to hold the values of other units.
        if len(families) > 1 or (len(units) > 1 and "ns" in units):
            return None
        ((base_type, has_time_zone),) = families
        if base_type is pl.Datetime:  # Instants are stored in UTC.
            return pl.Datetime(max(units, key=_TIME_UNITS.index), "UTC" if has_time_zone else None)
        if base_type is pl.Duration:
            return pl.Duration(max(units, key=_TIME_UNITS.index))
        dtype: pl.DataType = next(iter(self.types))
        return dtype


def _get_child_names(shape: type | tuple[str, ...]) -> tuple[str, ...]:
    if isinstance(shape, tuple):
        return shape
    return (_LIST_ITEM,) if shape is list else ("key", "value")
