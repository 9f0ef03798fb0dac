"""The aggregator of a profile, and its input: one frame for each column of a table."""

from collections.abc import Iterator, Sequence

import polars as pl

from monoidal import monoids, sketches
from monoidal.formats.value_formatting import format_text_column, to_serializable_column
from monoidal.monoids.inputs.items import Items

#: The key that follows the user's keys. It is null in the row that only counts a group's rows.
COLUMN_KEY = "column"
#: Up to this many distinct values, every value of a column is counted exactly.
MAX_EXACT_VALUES = 10_000

_TYPE_NAMES = {
    pl.Boolean: "boolean",
    pl.Decimal: "decimal",
    pl.String: "text",
    pl.Categorical: "text",
    pl.Enum: "text",
    pl.Binary: "bytes",
    pl.Date: "date",
    pl.Datetime: "timestamp",
    pl.Time: "time",
    pl.Duration: "duration",
    pl.List: "list",
    pl.Array: "list",
    pl.Struct: "struct",
    pl.Map: "map",
}
_OBJECT_TYPE_NAMES: dict[frozenset[type], str] = {
    frozenset([dict]): "struct",
    frozenset([list]): "list",
}

# The values are mapped inputs, whose types a state does not record: profiles merge even if a
# column changed its type. Changing this record prevents merging with saved profiles.
PROFILE_AGGREGATOR = monoids.Record(
    rows=monoids.Count(),
    position=monoids.Min("profile position"),
    # By type, because values of different types may not be comparable.
    ranges=monoids.ByKey(
        "profile type", monoids.Record(min=monoids.Min("scalar"), max=monoids.Max("scalar"))
    ),
    count=monoids.Count().where("value is not null"),
    distinct=sketches.ApproxDistinct(precision=14).map_input("value"),
    frequent=sketches.HeavyHitters(capacity=MAX_EXACT_VALUES).map_input("value"),
    mean=monoids.Mean().map_input("number"),
    quartiles=sketches.Quantile(q=[0.25, 0.5, 0.75]).map_input("number"),
)


def get_key_fields(by: Sequence[str]) -> dict[str, str]:
    """Return the field of each key in the frames of `iter_column_frames`."""
    return {name: f"key {index}" for index, name in enumerate([*by, COLUMN_KEY])}


def iter_column_frames(frame: pl.DataFrame, by: Sequence[str]) -> Iterator[pl.DataFrame]:
    """Yield the aggregator's input for each column that is not in `by`, and for the row count."""
    keys = [Items(frame).get_field(name).column for name in by]
    nulls = pl.Series(dtype=pl.Null).clear(frame.height)
    columns = [(None, nulls)] + [(column.name, column) for column in frame if column.name not in by]
    for position, (name, column) in enumerate(columns):
        key_columns = [*keys, pl.repeat(name, frame.height, dtype=pl.String, eager=True)]
        fields = dict(zip(get_key_fields(by).values(), key_columns, strict=True))
        is_scalar = not column.dtype.is_nested() and column.dtype != pl.Object
        fields["value"] = column if is_scalar else _to_text(column)
        fields["scalar"] = column if is_scalar else nulls
        fields["number"] = _to_numbers(column) if _has_distribution(column.dtype) else nulls
        yield pl.DataFrame(fields).with_columns(
            pl.lit(position, pl.Int32).alias("profile position"),
            pl.lit(_get_type_name(column), pl.String).alias("profile type"),
        )


def _to_text(column: pl.Series) -> pl.Series:
    """Structs and mixed values can be counted as text, although they cannot be keys."""
    return format_text_column(to_serializable_column(column))


def _has_distribution(dtype: pl.DataType) -> bool:
    return dtype.is_numeric() or dtype in (pl.Boolean, pl.Date, pl.Datetime, pl.Duration)


def _to_numbers(column: pl.Series) -> pl.Series:
    """Dates, timestamps and durations become microseconds."""
    if column.dtype == pl.Duration:
        return column.dt.total_microseconds()
    return column.dt.epoch("us") if column.dtype.is_temporal() else column


def _get_type_name(column: pl.Series) -> str | None:
    """A column of nulls has no type: a reader could not have inferred one."""
    dtype = column.dtype
    if column.null_count() == len(column):
        return None
    if dtype == pl.Object:  # JSON objects and arrays are read as Python values.
        value_types = frozenset(map(type, column.drop_nulls().to_list()))
        return _OBJECT_TYPE_NAMES.get(value_types, "mixed")
    if dtype.is_integer():
        return "integer"
    return "float" if dtype.is_float() else _TYPE_NAMES.get(dtype.base_type(), "mixed")
