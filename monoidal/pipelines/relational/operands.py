"""The inputs of a relational operator, their schemas, and the element type of its output."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import apache_beam as beam

from monoidal._internal.errors import MonoidalError
from monoidal.monoids.inputs.items import iter_rows
from monoidal.pipelines.batch import Batch
from monoidal.pipelines.metrics import count_rows, increment_counters
from monoidal.pipelines.pushdown.outline import TableOutline, get_outline
from monoidal.pipelines.schema_observation import ObserveSchemas, to_batches_with_schemas
from monoidal.pipelines.schemas.field_observation import require_fields
from monoidal.pipelines.schemas.table_schema import validate_declared_fields
from monoidal.pipelines.shuffle.exchange import Shuffle, validate_windowing
from monoidal.pipelines.stages.frame_transforms import PartitionReducer
from monoidal.values.columns.observed_schema import ObservedSchema

#: What an operator is applied to. Beam logs a warning if `expand` is annotated with this union.
type Tables = beam.PCollection | Sequence[beam.PCollection] | Mapping[str, beam.PCollection]

PAIR_NAMES = "left", "right"


@dataclass(frozen=True)
class Operand:
    """One input of an operator. Each property adds its steps to the pipeline on first use."""

    name: str
    table: beam.PCollection

    @cached_property
    def outline(self) -> TableOutline:
        return get_outline(self.table)

    @cached_property
    def uncounted_batches(self) -> beam.PCollection:
        """For a step that increments `rows_in` itself."""
        return to_batches_with_schemas(self.table, self.make_label("ToBatches"))

    @cached_property
    def batches(self) -> beam.PCollection:
        return self.uncounted_batches | count_rows("rows_in", self.make_label("Count"))

    @cached_property
    def schemas(self) -> beam.pvalue.AsList:
        """A side input for `ObservedSchema.merge`, which is the same in every window."""
        schemas = self.batches | self.make_label("Observe schemas") >> beam.ParDo(ObserveSchemas())
        if not schemas.windowing.is_default():
            rewindow = beam.WindowInto(beam.window.GlobalWindows())
            schemas |= self.make_label("Global window") >> rewindow
        return beam.pvalue.AsList(schemas)

    def validate_fields(self, names: Collection[str]) -> None:
        """Reject the fields that a Beam schema lacks, and nested fields that no row has.

        A reducer detects other absent fields from `schemas`, which do not describe dicts.
        """
        validate_declared_fields(self.table, names)
        columns = self.outline.columns or ()
        nested_names = [name for name in names if "." in name and name not in columns]
        require_fields(self.table, nested_names, self.make_label("Require fields"))

    def make_label(self, step: str) -> str:
        return f"{step} ({self.name})"


def create_operands(operator: str, tables: Tables, arity: int | None = None) -> list[Operand]:
    """Validate the inputs of `operator`. If `arity` is None, it accepts one or more."""
    operands = name_operands(operator, tables, arity)
    inputs = [operand.table for operand in operands]
    for table in inputs:
        if not table.is_bounded:
            raise MonoidalError(f"{operator} needs bounded input")
        validate_windowing(table, operator)
        if table.windowing.windowfn != inputs[0].windowing.windowfn:
            raise MonoidalError(f"the inputs of {operator} must have the same windows")
    return operands


def name_operands(operator: str, tables: Tables, arity: int | None) -> list[Operand]:
    """Like `create_operands`, but accept any windows and unbounded tables."""
    tables_by_name = _name_tables(tables)
    inputs = list(tables_by_name.values())
    are_tables = all(isinstance(table, beam.PCollection) for table in inputs)
    if not inputs or not are_tables or arity not in (None, len(inputs)):
        usage = "table" if arity == 1 else "(left, right)"
        raise MonoidalError(f"{operator} must be applied as {usage} | {operator}(...)")
    return [Operand(name, table) for name, table in tables_by_name.items()]


def _name_tables(tables: Tables) -> Mapping[str, beam.PCollection]:
    if isinstance(tables, Mapping):
        return tables
    if not isinstance(tables, tuple | list):
        tables = [tables]
    if len(tables) == 2:
        return dict(zip(PAIR_NAMES, tables, strict=True))
    return {_get_default_name(index): table for index, table in enumerate(tables)}


def _get_default_name(index: int) -> str:
    return f"table_{index + 1}"


def get_schema_side_inputs(operands: Sequence[Operand]) -> dict[str, beam.pvalue.AsList]:
    """Return the keyword arguments of a `ParDo` that calls `read_schema_side_inputs`."""
    return {_get_default_name(index): operand.schemas for index, operand in enumerate(operands)}


def read_schema_side_inputs(
    side_inputs: Mapping[str, Iterable[ObservedSchema]],
) -> list[ObservedSchema]:
    """Return the schema of each operand, in order."""
    names = map(_get_default_name, range(len(side_inputs)))
    return [ObservedSchema.merge(side_inputs[name]) for name in names]


def shuffle_and_reduce(
    shuffle_inputs: Sequence[beam.PCollection],
    reducer: PartitionReducer,
    operands: Sequence[Operand],
) -> beam.PCollection:
    """Apply `reducer` to each partition, with the schemas of `operands` as side inputs."""
    partitions = tuple(shuffle_inputs) | Shuffle(ends_stage=True)
    return partitions | "Reduce" >> beam.ParDo(reducer, **get_schema_side_inputs(operands))


def emit_results(results: beam.PCollection, operands: Sequence[Operand]) -> beam.PCollection:
    """Count the rows of `results`, and convert them to rows if all `operands` are rows."""
    as_batches = has_batches(operands)
    emit = beam.FlatMap(emit_batch, as_batches).with_output_types(Batch if as_batches else Any)
    return results | "Emit" >> emit


def has_batches(operands: Sequence[Operand]) -> bool:
    return any(operand.table.element_type is Batch for operand in operands)


def emit_batch(batch: Batch, as_batches: bool) -> Iterable[Any]:
    """Count the rows of one result, and return its output elements."""
    increment_counters(rows_out=len(batch))
    if not batch.from_rows:
        return [batch]
    return [Batch(batch.frame)] if as_batches else iter_rows(batch)
