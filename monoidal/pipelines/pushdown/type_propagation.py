"""The source types of a table's columns, propagated downstream from its `Read` steps."""

from collections.abc import Callable, Iterable
from typing import Protocol, runtime_checkable

import apache_beam as beam

from monoidal.beam_compat.pipeline_graph import Step, get_root_step
from monoidal.formats.parquet_geometry import validate_same_crs
from monoidal.values.columns.arrow_trees import ArrowType, iter_leaf_types

#: By normalized column name.
type SourceTypes = dict[str, ArrowType]


@runtime_checkable
class TracesSourceTypes(Protocol):
    """Through any other transform, a column keeps its name."""

    def trace_source_types(self, *inputs: SourceTypes) -> SourceTypes:
        """Return the source types of the transform's output."""


@runtime_checkable
class HasUntypedColumns(Protocol):
    def get_untyped_columns(self) -> Iterable[str]:
        """Return the normalized names of `FileSchema.untyped_columns`."""


def find_source_types(table: beam.PCollection) -> SourceTypes:
    return _propagate(table, lambda transform, inputs: transform.trace_source_types(*inputs))


def find_untyped_columns(table: beam.PCollection) -> frozenset[str]:
    """Return the normalized names of the columns that are copies of untyped ones."""

    def trace_names(transform: TracesSourceTypes, inputs: list[SourceTypes]) -> SourceTypes:
        if isinstance(transform, HasUntypedColumns):
            return dict.fromkeys(transform.get_untyped_columns())
        return transform.trace_source_types(*inputs)

    return frozenset(_propagate(table, trace_names))


def _propagate(
    table: beam.PCollection, trace: Callable[[TracesSourceTypes, list[SourceTypes]], SourceTypes]
) -> SourceTypes:
    types_by_table: dict[int, SourceTypes] = {}

    def visit_parts(parent: Step) -> None:
        for step in parent.parts:
            inputs = [types_by_table.get(id(source), {}) for source in step.inputs]
            if isinstance(step.transform, TracesSourceTypes):
                source_types = trace(step.transform, inputs)
            elif step.parts:
                visit_parts(step)
                continue
            else:
                source_types = _merge_source_types(inputs)
            for output in step.outputs:
                types_by_table[id(output)] = source_types

    visit_parts(get_root_step(table.pipeline))
    return types_by_table.get(id(table), {})


def _merge_source_types(inputs: list[SourceTypes]) -> SourceTypes:
    """Take each column's type from the first input that has the column."""
    merged: SourceTypes = {}
    for types in inputs:
        for name, source_type in types.items():
            first_type = merged.setdefault(name, source_type)
            if first_type is not source_type:
                validate_same_crs(name, iter_leaf_types(first_type), iter_leaf_types(source_type))
    return merged
