"""The schema of an output, accumulated from its batches, and converting columns to it."""

import datetime as dt
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, Self

import polars as pl
from polars.datatypes import DataTypeClass

from monoidal.formats.column_names import normalize_name
from monoidal.formats.value_formatting import format_text, format_text_column
from monoidal.formats.writers.column_statistics import ColumnStatistics
from monoidal.formats.writers.quoting_needs import QuotingNeeds
from monoidal.values.columns.arrow_trees import ArrowType
from monoidal.values.columns.collection_types import (
    MixedTupleType,
    contains_collections,
    iter_nested_types,
)
from monoidal.values.columns.conversion import to_values
from monoidal.values.columns.observed_schema import ObservedSchema


@dataclass
class OutputSchema:
    """The observed columns of an output, and the value statistics that its format needs."""

    observed: ObservedSchema = field(default_factory=ObservedSchema)
    statistics: defaultdict[str, ColumnStatistics] = field(
        default_factory=lambda: defaultdict(ColumnStatistics)
    )
    quoting: QuotingNeeds = field(default_factory=QuotingNeeds)

    @classmethod
    def from_names(cls, names: Iterable[str]) -> Self:
        return cls(ObservedSchema().with_header(names))

    @classmethod
    def merge(cls, schemas: Iterable[Self]) -> Self:
        schemas = list(schemas)
        merged = cls(ObservedSchema.merge(schema.observed for schema in schemas))
        for schema in schemas:
            merged.quoting.merge(schema.quoting)
            for name, statistics in schema.statistics.items():
                merged.statistics[name].merge(statistics)
        return merged

    def add_column(self, values: pl.Series, source_types: Mapping[str, ArrowType]) -> None:
        """Update the statistics of a column. The keys of `source_types` are normalized names."""
        statistics = self.statistics[values.name]
        statistics.source_type = source_types.get(normalize_name(values.name))
        statistics.update(values.alias(""))

    @property
    def names(self) -> list[str]:
        return self.observed.names

    @property
    def dtypes(self) -> list[pl.DataType | None]:
        """The dtype of every column, or None for one that must be written as text."""
        return [self.statistics[name].resolve_dtype() for name in self.names]


def convert_column(values: pl.Series, dtype: pl.DataType | None) -> pl.Series:
    """Convert a serializable column to its entry in `OutputSchema.dtypes`."""
    if dtype is None or (dtype == pl.String and values.dtype != dtype):
        return format_text_column(values)
    if isinstance(values.dtype, MixedTupleType) and isinstance(dtype, pl.List):
        elements = values.dtype.get_elements(values)
        lists = elements.select(pl.concat_list(pl.all().cast(dtype.inner))).to_series()
        is_valid = values.alias("").is_not_null()
        values = pl.select(pl.when(is_valid).then(lists)).to_series().alias(values.name)
    # Nested durations that become INTERVAL pass through text, to which Polars cannot cast them.
    has_durations = values.dtype.is_nested() and pl.Duration in iter_nested_types(values.dtype)
    needs_objects = contains_collections(values.dtype) or has_durations
    if values.dtype == pl.Object or (needs_objects and values.dtype != dtype):
        converted_values = [_convert_value(value, dtype) for value in to_values(values)]
        values = pl.Series(converted_values, dtype=dtype).alias(values.name)
    values = values.cast(dtype)
    # The bits of a NaN depend on how it was computed.
    return values.fill_nan(float("nan")) if dtype.is_float() else values


def _convert_value(value: Any, dtype: pl.DataType | DataTypeClass) -> object:
    if value is None:
        return None
    if isinstance(dtype, pl.List | pl.Array):
        return [_convert_value(item, dtype.inner) for item in value]
    if isinstance(dtype, pl.Map):
        return {
            _convert_value(key, dtype.key): _convert_value(item, dtype.value)
            for key, item in value.items()
        }
    if dtype == pl.String:
        return format_text(value)
    if isinstance(dtype, pl.Struct):
        return {
            field.name: _convert_value(value[field.name], field.dtype) for field in dtype.fields
        }
    if isinstance(dtype, pl.Datetime) and dtype.time_zone:
        return value.astimezone(dt.UTC)
    if dtype.is_float():
        return float(value)
    return Decimal(value) if dtype.is_decimal() else value
