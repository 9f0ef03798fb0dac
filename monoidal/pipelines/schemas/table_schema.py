"""The names and types of a table's fields, propagated downstream from its sources."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Protocol

import apache_beam as beam

from monoidal._internal.errors import MonoidalError, make_unknown_name_error
from monoidal.beam_compat.pipeline_graph import Step, find_outermost_producer
from monoidal.beam_compat.row_types import get_row_class, to_python_hint
from monoidal.pipelines.schemas.field_types import (
    FieldType,
    get_row_fields,
    split_generic,
    strip_optional,
    unify_types,
)
from monoidal.values.fields import iter_root_names, split_field_path

#: Beam's transforms that output their input elements, even if those are batches.
_ELEMENT_PRESERVING = beam.WindowInto, beam.Reshuffle, beam.Flatten
_SCALAR_CLASSES = str, bytes, int, float, list


@dataclass(frozen=True)
class TableSchema:
    """Types are computed on demand, because that may read a file or run an aggregator."""

    #: The columns that are known, in order.
    names: tuple[str, ...] = ()
    #: Returns the type of a column without `None` among its alternatives, or None if not known.
    get_column_type: Callable[[str], FieldType] = field(default=lambda _: None)
    #: Whether the table has no other columns.
    is_complete: bool = False
    #: The class of the rows, whose properties can be read like fields.
    row_class: type | None = None

    @classmethod
    def from_row_type(cls, hint: FieldType) -> TableSchema | None:
        """Return None unless `hint` has fields."""
        fields = get_row_fields(hint)
        if fields is None:
            return None
        return cls(
            tuple(fields),
            lambda name: strip_optional(fields.get(name)),
            is_complete=True,
            row_class=get_row_class(hint),
        )

    @classmethod
    def from_getters(
        cls, getters: Mapping[str, Callable[[], FieldType]], *, is_complete: bool = True
    ) -> TableSchema:
        """Return the schema whose columns have the types that `getters` compute."""
        return cls(
            tuple(getters), lambda name: getters[name]() if name in getters else None, is_complete
        )

    @classmethod
    def union(cls, *schemas: TableSchema) -> TableSchema:
        """Return the schema of all rows of tables with `schemas`."""
        if not all(schema.names for schema in schemas):
            return cls()

        def get_column_type(name: str) -> FieldType:
            sources = (schema for schema in schemas if schema.may_have(name))
            return unify_types(schema.get_column_type(name) for schema in sources)

        names = dict.fromkeys(name for schema in schemas for name in schema.names)
        is_complete = all(schema.is_complete for schema in schemas)
        row_classes = {schema.row_class for schema in schemas}
        row_class = row_classes.pop() if len(row_classes) == 1 else None
        return cls(tuple(names), get_column_type, is_complete, row_class)

    @property
    def getters(self) -> dict[str, Callable[[], FieldType]]:
        return {name: partial(self.get_column_type, name) for name in self.names}

    def may_have(self, name: str) -> bool:
        return name in self.names or not self.is_complete

    def get_type(self, name: str) -> FieldType:
        """Return the type of a column or a nested field, or None if it is not known."""
        path = None if name in self.names else split_field_path(name, self.names)
        if path is None:
            return self.get_column_type(name)
        root, inner_name = path
        parent = self.get_column_type(root)
        if nested := TableSchema.from_row_type(parent):
            return nested.get_type(inner_name)
        parent_class, arguments = split_generic(parent)
        if issubclass(parent_class, Mapping) and arguments and "." not in inner_name:
            return strip_optional(arguments[1])
        return None if parent is None else Any

    def validate_name(self, name: str, prefix: str = "") -> None:
        """Raise if no row can have the field `name`, which is nested in `prefix`."""
        if self.may_have(name):
            return
        path = split_field_path(name, self.names)
        if path is None:
            if not self._has_property(name):
                known_names = [prefix + known_name for known_name in self.names]
                raise make_unknown_name_error("field", prefix + name, known_names)
            return
        root, inner_name = path
        parent = self.get_column_type(root)
        if nested := TableSchema.from_row_type(parent):
            nested.validate_name(inner_name, f"{prefix}{root}.")
        elif split_generic(parent)[0] in _SCALAR_CLASSES:
            raise MonoidalError(f"no field {prefix + name!r}: {prefix + root!r} has no fields")

    def _has_property(self, name: str) -> bool:
        *_, root = name, *iter_root_names(name)
        return hasattr(self.row_class, root) and not callable(getattr(self.row_class, root))


class DerivesSchema(Protocol):
    def derive_schema(self, *inputs: TableSchema) -> TableSchema:
        """Return the schema of the transform's output."""


def get_table_schema(table: beam.PCollection) -> TableSchema:
    if declared := TableSchema.from_row_type(table.element_type):
        return declared
    step = _find_deriving_step(table)
    if step is None:
        return TableSchema()
    inputs = list(map(get_table_schema, _get_input_tables(step)))
    if isinstance(step.transform, _ELEMENT_PRESERVING):
        return TableSchema.union(*inputs)
    transform: DerivesSchema = step.transform
    return transform.derive_schema(*inputs)


def validate_declared_fields(table: beam.PCollection, names: Iterable[str]) -> None:
    """Raise if the sources of `table` declare Beam schemas, by which it lacks one of `names`."""
    if isinstance(table, beam.PCollection) and _has_declared_sources(table):
        schema = get_table_schema(table)
        for name in sorted(names):
            schema.validate_name(name)


def validate_item_fields(pairs: beam.PCollection, names: Iterable[str]) -> None:
    """Like `validate_declared_fields`, for the items of (key, item) pairs."""
    pair_class, arguments = split_generic(to_python_hint(pairs.element_type))
    schema = TableSchema.from_row_type(arguments[-1]) if pair_class is tuple and arguments else None
    if schema is not None:
        for name in sorted(names):
            schema.validate_name(name)


def _has_declared_sources(table: beam.PCollection) -> bool:
    """A `Read` does not count: it validates the columns that are pushed down to it."""
    if get_row_fields(table.element_type) is not None:
        return True
    step = _find_deriving_step(table)
    inputs = [] if step is None else _get_input_tables(step)
    return bool(inputs) and all(map(_has_declared_sources, inputs))


def _find_deriving_step(table: beam.PCollection) -> Step | None:
    return find_outermost_producer(
        table,
        lambda transform: (
            hasattr(transform, "derive_schema") or isinstance(transform, _ELEMENT_PRESERVING)
        ),
    )


def _get_input_tables(step: Step) -> list[beam.PCollection]:
    return [table for table in step.inputs if isinstance(table, beam.PCollection)]
