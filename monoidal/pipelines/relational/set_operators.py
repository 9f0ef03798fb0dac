"""Set and bag operators. Each is a rule from a row's count in each table to its output count."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import apache_beam as beam
import numpy as np

from monoidal._internal.errors import make_unknown_name_error
from monoidal._internal.jit import Array
from monoidal.beam_compat.embedded_runner import has_one_bundle
from monoidal.pipelines.batch import Batch, make_batch
from monoidal.pipelines.pushdown.lineage import Lineage
from monoidal.pipelines.pushdown.outline import TableOutline, get_outline
from monoidal.pipelines.relational.input_order import add_row_positions, restore_input_order
from monoidal.pipelines.relational.operands import (
    Operand,
    create_operands,
    emit_results,
    get_schema_side_inputs,
    read_schema_side_inputs,
    shuffle_and_reduce,
)
from monoidal.pipelines.relational.row_counts import (
    RowCountMapper,
    RowCountReducer,
    merge_table_schemas,
)
from monoidal.pipelines.schema_observation import should_output_rows
from monoidal.pipelines.schemas.table_schema import TableSchema
from monoidal.pipelines.schemas.table_transform import TableTransform
from monoidal.pipelines.shuffle.exchange import validate_partition_count
from monoidal.pipelines.stages.materialization import Materialize, load_materialized
from monoidal.values.column_uses import ColumnUses, Use


class _SetOperator(TableTransform):
    _arity: int | None = None

    def __init__(self, *, all: bool = False, partitions: int | None = None) -> None:
        super().__init__()
        self._is_bag = all
        self._partitions = validate_partition_count(partitions)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({'all=True' if self._is_bag else ''})"

    @staticmethod
    def _compute_output_counts(counts: Array, is_bag: bool) -> Array:
        """Return how often to output each distinct row, given `counts[table, row]`."""
        return np.ones(counts.shape[1], bool)

    def get_input_uses(self, downstream: ColumnUses, *tables: beam.PCollection) -> list[ColumnUses]:
        uses = downstream | ColumnUses(common=Use.KEY)
        for outline in map(get_outline, tables):
            names = outline.columns or ()
            uses |= ColumnUses({name: outline.get_match_use(name) for name in names})
        return [uses] * len(tables)

    def derive_schema(self, *tables: TableSchema) -> TableSchema:
        return TableSchema.union(*tables)

    def expand(self, tables: Any) -> beam.PCollection:
        operands = create_operands(type(self).__name__, tables, self._arity)
        results = self._apply_rule([operand.batches for operand in operands], operands)
        return emit_results(results, operands)

    def _apply_rule(
        self, tables: Sequence[beam.PCollection], operands: Sequence[Operand]
    ) -> beam.PCollection:
        shuffle_inputs = []
        for tag, (batches, operand) in enumerate(zip(tables, operands, strict=True)):
            mapper = RowCountMapper(tag, self._partitions)
            mapper.is_only_mapper = len(tables) == 1 and has_one_bundle(batches)
            combine = beam.ParDo(mapper)
            shuffle_inputs.append(batches | operand.make_label("Combine") >> combine)
        reducer = RowCountReducer(partial(self._compute_output_counts, is_bag=self._is_bag))
        return shuffle_and_reduce(shuffle_inputs, reducer, operands)


class Distinct(_SetOperator):
    """Output each distinct row once. Nulls are equal to each other, as are 1 and 1.0.

    >>> with beam.Pipeline(runner="FnApiRunner") as p:
    ...     _ = p | beam.Create([{"x": 1.0}, {"x": 1}]) | Distinct() | beam.Map(print)
    {'x': 1}

    Args:
        order: `"input"` keeps the rows of a `Read` in order of first occurrence, at the cost of a
            second shuffle.
        partitions: The number of shuffle partitions.

    Raises:
        MonoidalError: If an argument is invalid, or the input is unbounded or has merging windows.
    """

    _arity = 1

    def __init__(self, *, order: str | None = None, partitions: int | None = None) -> None:
        super().__init__(partitions=partitions)
        if order not in (None, "input"):
            raise make_unknown_name_error("order", order, ["input"])
        self._order = order

    def derive_outline(self, table: TableOutline) -> TableOutline:
        return replace(table, read=None, is_sparse=False)

    def expand(self, table: Any) -> beam.PCollection:
        if self._order is None:
            return super().expand(table)
        operands = create_operands("Distinct", table, arity=1)
        batches = operands[0].batches | "Add positions" >> beam.Map(add_row_positions)
        distinct_rows = self._apply_rule([batches], operands)
        return emit_results(restore_input_order(distinct_rows), operands)


class Union(_SetOperator):
    """Output the rows that occur in any table, with the first table's column order.

    >>> with beam.Pipeline(runner="FnApiRunner") as p:
    ...     a, b = (p | name >> beam.Create([{"x": 1}]) for name in "ab")
    ...     _ = (a, b) | Union() | beam.Map(print)
    {'x': 1}

    Args:
        all: Whether to keep duplicates, which needs no shuffle.
        partitions: The number of shuffle partitions.

    Raises:
        MonoidalError: If the inputs are unbounded, or differ in their windows or column names.
    """

    def get_input_uses(self, downstream: ColumnUses, *tables: beam.PCollection) -> list[ColumnUses]:
        if self._is_bag:
            return [downstream] * len(tables)
        return super().get_input_uses(downstream, *tables)

    def trace_lineage(self, *tables: Lineage) -> Lineage:
        return Lineage.concat(tables).add_step("Union")

    def expand(self, tables: Any) -> beam.PCollection:
        if not self._is_bag:
            return super().expand(tables)
        operands = create_operands("Union", tables)
        materialized = [
            operand.batches | operand.make_label("Materialize") >> Materialize()
            for operand in operands
        ]
        align = beam.ParDo(_AlignColumns(), **get_schema_side_inputs(operands))
        return emit_results(materialized | beam.Flatten() | "Align" >> align, operands)


class Intersect(_SetOperator):
    """Output the rows that occur in every table, with the first table's column order.

    >>> with beam.Pipeline(runner="FnApiRunner") as p:
    ...     a = p | "A" >> beam.Create([{"x": 1}, {"x": 2}])
    ...     b = p | "B" >> beam.Create([{"x": 2}, {"x": 3}])
    ...     _ = (a, b) | Intersect() | beam.Map(print)
    {'x': 2}

    Args:
        all: Whether to repeat each row by its minimum count in the tables.
        partitions: The number of shuffle partitions.

    Raises:
        MonoidalError: If the inputs are unbounded, or differ in their windows or column names.
    """

    @staticmethod
    def _compute_output_counts(counts: Array, is_bag: bool) -> Array:
        min_counts: Array = counts.min(axis=0)
        return min_counts if is_bag else min_counts > 0


class Difference(_SetOperator):
    """Output the rows of the left table that do not occur in the right table.

    >>> with beam.Pipeline(runner="FnApiRunner") as p:
    ...     a = p | "A" >> beam.Create([{"x": 1}, {"x": 1}])
    ...     b = p | "B" >> beam.Create([{"x": 1}])
    ...     _ = (a, b) | Difference(all=True) | beam.Map(print)
    {'x': 1}

    Args:
        all: Whether to keep duplicates, so that each right row cancels one equal left row.
        partitions: The number of shuffle partitions.

    Raises:
        MonoidalError: If the inputs are unbounded, or differ in their windows or column names.
    """

    _arity = 2

    @staticmethod
    def _compute_output_counts(counts: Array, is_bag: bool) -> Array:
        left, right = counts
        return np.asarray(np.maximum(left - right, 0) if is_bag else right == 0)


class _AlignColumns(beam.DoFn):
    """Gives every batch the column order and types of the result."""

    def start_bundle(self) -> None:
        self._names: list[str] | None = None

    def process(self, element: object, **side_inputs: Any) -> Iterator[Batch]:
        if self._names is None:
            schemas = read_schema_side_inputs(side_inputs)
            self._schema, self._names = merge_table_schemas(schemas)
            self._from_rows = should_output_rows(schemas)
        frame = self._schema.align_frame(load_materialized(element).frame, self._names)
        yield make_batch(frame, from_rows=self._from_rows)
