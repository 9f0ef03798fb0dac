"""What an incremental aggregation computes: the rows of a `Read`, row-wise steps, and states."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import apache_beam as beam
import polars as pl

from monoidal._internal.errors import MonoidalError
from monoidal.beam_compat.pipeline_graph import find_outermost_producer
from monoidal.formats.readers.results import ReadResult
from monoidal.formats.scan_hints import ScanHints
from monoidal.monoids.aggregator import Aggregator
from monoidal.monoids.execution.state_table import StateTable
from monoidal.monoids.execution.table_combiner import TableCombiner
from monoidal.monoids.inputs.items import Items
from monoidal.monoids.inputs.selectors import Selector
from monoidal.monoids.persistence.manifest import get_aggregates
from monoidal.pipelines.incremental.fingerprints import compute_fingerprint
from monoidal.pipelines.job_context import AppliedRead, get_table_metadata
from monoidal.pipelines.pushdown.filters import apply_condition, get_unfiltered_row_count
from monoidal.pipelines.pushdown.row_steps import DeclaresRowStep, RowStep
from monoidal.values.columns.nested_columns import describe_fields
from monoidal.values.columns.observed_schema import add_null_columns
from monoidal.values.fields import FieldValidator

#: Pairs of the index of a step and the name of a field that some of its input rows have.
type SeenFields = set[tuple[int, str]]


def trace_source(table: beam.PCollection) -> tuple[AppliedRead, list[RowStep]]:
    """Return the `Read` before `table`, and the steps in between. Raise for any other input."""
    steps: list[RowStep] = []
    while (read := get_table_metadata(table).applied_read) is None:
        step = find_outermost_producer(table, lambda step: isinstance(step, DeclaresRowStep))
        if step is None:
            raise MonoidalError(
                "`incremental` requires the output of a Read, with only Select and Project between"
                " it and Aggregate"
            )
        steps.insert(0, step.transform.get_row_step())
        (table,) = step.inputs
    return read, steps


@dataclass(frozen=True)
class Query:
    steps: Sequence[RowStep]
    keys: Sequence[Selector]
    table: StateTable
    #: For each step, and last for the aggregation.
    required_fields: Sequence[frozenset[str]]
    fingerprint: str

    @classmethod
    def create(
        cls,
        steps: Sequence[RowStep],
        keys: Sequence[Selector],
        aggregator: Aggregator,
        table: StateTable,
    ) -> Self:
        """Raise an error if a part of the query has a function that nothing identifies."""
        for aggregate in get_aggregates(aggregator).values():
            if not aggregate.storable:
                raise MonoidalError(
                    f"`incremental` cannot store {aggregate}: its function needs a name=,"
                    " by which states are compared"
                )
        _validate_no_functions("a key", keys)
        for step in steps:
            _validate_no_functions(step.transform_name, step.selectors.values())
        fingerprint = compute_fingerprint(
            [(step.transform_name, list(step.selectors.items())) for step in steps],
            keys,
            [aggregate.description for aggregate in get_aggregates(aggregator).values()],
            table,
        )
        required_fields = [
            _collect_fields(selector.columns for selector in step.selectors.values() if selector)
            for step in steps
        ]
        required_fields.append(
            _collect_fields([table.plan.columns, *(key.columns for key in keys)])
        )
        return cls(steps, keys, table, required_fields, fingerprint)

    def add_rows(
        self, combiner: TableCombiner, result: ReadResult, hints: ScanHints, seen: SeenFields
    ) -> None:
        """Apply the steps to the rows of `result`, and add those that remain to `combiner`."""
        batch = apply_condition(result, (0, 0), hints)
        first_index = 0 if get_unfiltered_row_count(batch) is None else 1
        frame = batch.frame
        for index, step in enumerate(self.steps[first_index:], first_index):
            self._observe_fields(index, frame, seen)
            frame = step.transform_frame(frame, Items(frame))
        self._observe_fields(len(self.steps), frame, seen)
        items = Items(add_null_columns(frame, self.required_fields[-1]))
        combiner.add([items.select(key).column for key in self.keys], items)

    def validate_fields(self, seen: SeenFields) -> None:
        """One file may lack a nested field, so only all files together reveal a misspelt one."""
        for step_index, required_names in enumerate(self.required_fields):
            validator = FieldValidator(required_names)
            names = sorted(name for index, name in seen if index == step_index)
            validator.observe_rows([dict.fromkeys(names)])
            validator.validate()

    def _observe_fields(self, step_index: int, frame: pl.DataFrame, seen: SeenFields) -> None:
        validator = FieldValidator(self.required_fields[step_index])
        validator.observe_rows([describe_fields(frame, validator.unseen_names)])
        seen.update([(step_index, name) for name in validator.names])


def _collect_fields(column_sets: Iterable[frozenset[str] | None]) -> frozenset[str]:
    return frozenset().union(*filter(None, column_sets))


def _validate_no_functions(role: str, selectors: Iterable[Selector | None]) -> None:
    if any(selector is not None and selector.runs_user_code for selector in selectors):
        raise MonoidalError(
            f"`incremental` cannot detect a change of the Python function in {role};"
            " use SQL or a Polars expression"
        )
