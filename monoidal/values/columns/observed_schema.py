"""The schema of a table, which is known only after all of its batches have been observed."""

from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from functools import cached_property

import polars as pl

from monoidal._internal.errors import MonoidalError, make_unknown_name_error
from monoidal.values.columns.nested_columns import find_column
from monoidal.values.fields import get_root_name

#: Whether a batch has rows, and its column names. An empty batch is sent to declare an order.
type BatchHeader = tuple[bool, tuple[str, ...]]


@dataclass(frozen=True)
class ObservedSchema:
    """Observations of batches. They are sets, so merging is commutative and idempotent."""

    headers: frozenset[BatchHeader] = frozenset()
    #: For each column of each batch: its name, its type, and whether it has a non-null value.
    column_types: frozenset[tuple[str, pl.DataType, bool]] = frozenset()
    from_rows: bool = False

    @classmethod
    def from_frame(cls, frame: pl.DataFrame, from_rows: bool = False) -> ObservedSchema:
        column_types = frozenset(
            (column.name, column.dtype, column.null_count() < len(column))
            for column in frame.iter_columns()
        )
        header = (frame.height > 0, tuple(frame.columns))
        return cls(frozenset([header]), column_types, from_rows)

    @classmethod
    def from_dtypes(cls, frame: pl.DataFrame) -> ObservedSchema:
        """Return the schema of a table with the types of `frame` and values in every column."""
        schema = cls.from_frame(frame)
        column_types = frozenset((name, dtype, True) for name, dtype, _ in schema.column_types)
        return replace(schema, column_types=column_types)

    @classmethod
    def merge(cls, schemas: Iterable[ObservedSchema]) -> ObservedSchema:
        schemas = set(schemas)
        return cls(
            frozenset(header for schema in schemas for header in schema.headers),
            frozenset(entry for schema in schemas for entry in schema.column_types),
            any(schema.from_rows for schema in schemas),
        )

    def with_header(self, names: Iterable[str], has_rows: bool = True) -> ObservedSchema:
        """Return this schema plus one batch with the columns `names`, whose types are ignored."""
        header = (has_rows, tuple(names))
        return self if header in self.headers else replace(self, headers=self.headers | {header})

    @property
    def is_known(self) -> bool:
        """False if no row and no column was observed, so the table may have any columns."""
        return any(has_rows or names for has_rows, names in self.headers)

    @property
    def from_batches(self) -> bool:
        return self.is_known and not self.from_rows

    @cached_property
    def names(self) -> list[str]:
        """Every column name once: first those of empty batches, and of longer headers."""
        ranked = sorted((has_rows, -len(names), names) for has_rows, names in self.headers)
        return list(dict.fromkeys(name for _, _, names in ranked for name in names))

    @cached_property
    def dtypes(self) -> dict[str, pl.DataType]:
        """The type of each column that has exactly one, ignoring `Null`, unless it is `Object`."""
        dtypes: dict[str, pl.DataType] = {}
        for name, dtype, _ in self.column_types:
            if dtype != pl.Null:
                dtypes[name] = dtype if dtypes.get(name, dtype) == dtype else pl.Object()
        return {name: dtype for name, dtype in dtypes.items() if dtype != pl.Object}

    def get_column(self, frame: pl.DataFrame, name: str) -> pl.Series:
        """Return the column or nested field `name` in the table's type, or else nulls."""
        column = find_column(frame, name)
        dtype = self.dtypes.get(name, pl.Null())
        if column is None or column.dtype == pl.Null:
            return pl.Series(dtype=dtype).clear(frame.height).alias(name)
        if dtype in (pl.Null, column.dtype):
            return column
        if column.dtype == pl.Object:
            return pl.Series(name, column.to_list(), dtype)
        return column.cast(dtype)

    def align_frame(self, frame: pl.DataFrame, names: Iterable[str]) -> pl.DataFrame:
        """Return the rows of `frame` with exactly the columns `names`, in the table's types."""
        return build_frame({name: self.get_column(frame, name) for name in names}, frame.height)

    def validate_columns(self, names: Iterable[str], table_name: str) -> None:
        if self.is_known:
            validate_column_names(names, self.names, table_name)

    def get_types(self, name: str) -> set[pl.DataType]:
        """Return the types of the column `name` in the batches where it has a non-null value."""
        return {
            dtype
            for column_name, dtype, has_values in self.column_types
            if column_name == name and has_values
        }


def validate_column_names(
    names: Iterable[str], known_names: Sequence[str], table_name: str
) -> None:
    for name in names:
        if get_root_name(name, known_names) not in known_names:
            cause = make_unknown_name_error("column", name, known_names)
            raise MonoidalError(f"the {table_name} table has {cause}")


def get_key_columns(frame: pl.DataFrame, names: Iterable[str]) -> list[pl.Series]:
    """Return the columns unnamed, as Polars treats `*` as a pattern. An absent one is null."""
    return [ObservedSchema().get_column(frame, name).alias("") for name in names]


def add_null_columns(frame: pl.DataFrame, names: Set[str]) -> pl.DataFrame:
    """Return `frame` with a column, of a nested field or of nulls, for each of `names` it lacks."""
    absent_names = sorted(names - set(frame.columns))
    if not absent_names:
        return frame
    return ObservedSchema().align_frame(frame, frame.columns + absent_names)


def build_frame(columns: Mapping[str, pl.Series], height: int) -> pl.DataFrame:
    """Return a frame of `columns`, which has `height` rows even if there are no columns."""
    return pl.DataFrame(dict(columns)) if columns else pl.DataFrame(height=height)
