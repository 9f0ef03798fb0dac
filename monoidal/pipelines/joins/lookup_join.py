"""The join of windowed or unbounded facts with a bounded dimension table in the global window.

The dimension table is a side input, which Beam provides to every window. The facts are not
shuffled, so each output keeps the window, timestamp and pane of its fact.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import AsIter
from apache_beam.transforms.window import GlobalWindows
from apache_beam.utils.windowed_value import WindowedValue

from monoidal._internal.errors import MonoidalError, format_argument
from monoidal.pipelines.batch import Batch
from monoidal.pipelines.joins.broadcast_join import count_and_slice
from monoidal.pipelines.joins.fact_batches import BuildFactBatches, restore_elements
from monoidal.pipelines.joins.hash_join import BuildTable
from monoidal.pipelines.joins.join_plan import LEFT, SIDES, JoinPlan, JoinSpec, get_other_side
from monoidal.pipelines.metrics import increment_counters
from monoidal.pipelines.relational.operands import PAIR_NAMES, Operand
from monoidal.pipelines.stages.materialization import Materialize, load_materialized
from monoidal.values.columns.conversion import concat_frames
from monoidal.values.columns.observed_schema import ObservedSchema, add_null_columns
from monoidal.values.fields import get_root_name


def find_fact_side(tables: Sequence[beam.PCollection]) -> int | None:
    """Return the side that is windowed or unbounded, if the other one is neither."""
    for side in SIDES:
        facts, dimension = tables[side], tables[get_other_side(side)]
        is_global = isinstance(facts.windowing.windowfn, GlobalWindows)
        is_dimension = dimension.is_bounded and dimension.windowing.is_default()
        if is_dimension and not (is_global and facts.is_bounded):
            return side
    return None


def validate_lookup(spec: JoinSpec, strategy: str, facts: beam.PCollection, side: int) -> None:
    """Raise unless the facts of `side` can be joined by a lookup."""
    dimension_side = get_other_side(side)
    if spec.outputs_unpaired(dimension_side):
        raise MonoidalError(
            f"{format_argument('how', spec.join_type)} outputs rows of the"
            f" {PAIR_NAMES[dimension_side]} table alone, and that table is not windowed;"
            " use another join type, or give both tables the same windows"
        )
    if strategy not in ("auto", "broadcast"):
        raise MonoidalError(
            f"{format_argument('strategy', strategy)} needs tables with the same windows;"
            " an unwindowed table is broadcast"
        )
    if spec.keys is None and not facts.is_bounded:
        raise MonoidalError("`on` must be set for an unbounded table")


def apply_lookup_join(spec: JoinSpec, operands: Sequence[Operand], side: int) -> beam.PCollection:
    """Return the final output, which is batches if the facts, on `side`, are."""
    table = operands[side].table
    # Without a schema of all facts, a row's output must not depend on the other rows' fields.
    build_batches = beam.ParDo(BuildFactBatches(groups_by_fields=not table.is_bounded))
    facts = Operand(operands[side].name, table | build_batches.with_output_types(Batch))
    dimension = operands[get_other_side(side)]
    side_inputs = {
        "dimension": AsIter(dimension.batches | "Broadcast" >> beam.FlatMap(count_and_slice)),
        "dimension_schemas": dimension.schemas,
    }
    batches = facts.batches
    if table.is_bounded:
        side_inputs["fact_schemas"] = facts.schemas
        batches |= Materialize()
    look_up = beam.ParDo(_LookUpFacts(spec, side), **side_inputs)
    output_type = Batch if table.element_type is Batch else Any
    return batches | "Look up" >> look_up.with_output_types(output_type)


class _LookUpFacts(beam.DoFn):
    def __init__(self, spec: JoinSpec, side: int) -> None:
        self._spec = spec
        self._side = side
        self._table: BuildTable | None = None

    def process(self, element: Any, **side_inputs: Any) -> Any:
        # The dimension table never changes, so all bundles share its index.
        self._table = self._table or self._index_dimension(**side_inputs)
        return self._join_batch(load_materialized(element), self._table)

    def _index_dimension(
        self,
        dimension: Iterable[Batch],
        dimension_schemas: list[ObservedSchema],
        fact_schemas: list[ObservedSchema] | None = None,
    ) -> BuildTable:
        self._dimension_schema = ObservedSchema.merge(dimension_schemas)
        self._fact_schema = None if fact_schemas is None else ObservedSchema.merge(fact_schemas)
        schemas = self._order_by_side(fact_schemas or [], dimension_schemas)
        self._keys = self._spec.resolve_keys(*schemas)
        dimension_side = get_other_side(self._side)
        rows = concat_frames(batch.frame for batch in dimension if len(batch))
        return BuildTable(dimension_side, rows, self._keys[dimension_side])

    def _order_by_side[T](self, of_facts: T, of_dimension: T) -> tuple[T, T]:
        return (of_facts, of_dimension) if self._side == LEFT else (of_dimension, of_facts)

    def _join_batch(self, batch: Batch, table: BuildTable) -> Iterator[WindowedValue | Batch]:
        frame = batch.frame
        schema = self._fact_schema
        if schema is None:
            if batch.from_rows:  # A key that a row lacks is null.
                keys = {get_root_name(key, frame.columns) for key in self._keys[self._side]}
                frame = add_null_columns(frame, keys)
            schema = ObservedSchema.from_frame(frame, batch.from_rows)
        left, right = self._order_by_side(schema, self._dimension_schema)
        plan = JoinPlan(self._spec, left, right)
        for output in chain(table.probe_frame(plan, frame), [plan.make_empty_batch()]):
            increment_counters(rows_out=len(output))
            yield from restore_elements(output.frame, batch.from_rows)
