"""The two inputs of a join, and the base class of the mappers that strategies apply to them."""

from dataclasses import dataclass
from typing import Any

import apache_beam as beam
import numpy as np
import polars as pl

from monoidal._internal.jit import Array
from monoidal.pipelines.joins.join_plan import RIGHT, SIDES, JoinPlan, JoinSpec, get_other_side
from monoidal.pipelines.joins.key_index import get_non_null_mask
from monoidal.pipelines.relational.gather import gather_rows
from monoidal.pipelines.relational.operands import PAIR_NAMES, Operand
from monoidal.pipelines.stages.frame_transforms import FrameMapper
from monoidal.pipelines.stages.materialization import Materialize, try_defer_read
from monoidal.values.columns.column_hashing import hash_rows
from monoidal.values.columns.grouping import group_rows
from monoidal.values.columns.observed_schema import ObservedSchema, build_frame, get_key_columns


class SideMapper(FrameMapper):
    """Maps the rows of one side. `JoinInputs.map_side` decides which schemas it receives."""

    def __init__(self, spec: JoinSpec, side: int, partitions: int = 1) -> None:
        super().__init__(partitions)
        self.spec = spec
        self.side = side

    def prepare(self, **side_inputs: Any) -> None:
        left, right = map(side_inputs.get, PAIR_NAMES)
        self.keys = self.spec.resolve_keys(left or (), right or ())
        self._schemas = [
            None if schemas is None else ObservedSchema.merge(schemas) for schemas in (left, right)
        ]

    def create_plan(self, frame: pl.DataFrame) -> JoinPlan:
        """Return the plan. A side without a schema has uniform batches, so `frame` supplies it."""
        left, right = (schema or ObservedSchema.from_frame(frame) for schema in self._schemas)
        return JoinPlan(self.spec, left, right)

    def select_keys(self, frame: pl.DataFrame) -> list[pl.Series]:
        return get_key_columns(frame, self.keys[self.side])

    def hash_keys(self, frame: pl.DataFrame) -> Array:
        keys = self.select_keys(frame)
        return hash_rows(keys) if keys and frame.height else np.zeros(frame.height, np.uint64)

    def trim_frame(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Drop the rows and columns that cannot affect the output."""
        if self.spec.keeps_unmatched(self.side):
            return frame
        non_null_mask = get_non_null_mask(self.select_keys(frame))
        if non_null_mask is not None:
            frame = gather_rows(frame, np.flatnonzero(non_null_mask))
        if not (self.spec.is_filter and self.side == RIGHT and frame.height):
            return frame
        # A semi or anti join needs only the distinct keys of the right table.
        keys = dict(zip(self.keys[RIGHT], self.select_keys(frame), strict=True))
        key_frame = build_frame(keys, 1)
        if not keys:
            return key_frame
        _, first_rows = group_rows(list(keys.values()))
        return gather_rows(key_frame, first_rows)


@dataclass(frozen=True)
class JoinInputs:
    spec: JoinSpec
    operands: list[Operand]
    partitions: int

    def map_side(
        self,
        label: str,
        mapper: SideMapper,
        batches: beam.PCollection | None = None,
        *,
        needs_plan: bool = False,
        **side_inputs: beam.pvalue.AsSideInput,
    ) -> beam.PCollection:
        """Apply `mapper` to `batches`, by default all batches of its side.

        Waiting for a table's schema stores the entire table, so schemas are passed only if needed.
        """
        operand = self.operands[mapper.side]
        other_operand = self.operands[get_other_side(mapper.side)]
        for side in SIDES:
            has_uniform_batches = side == mapper.side and operand.outline.columns is not None
            if self.spec.keys is None or (needs_plan and not has_uniform_batches):
                side_inputs[PAIR_NAMES[side]] = self.operands[side].schemas
        if batches is None:
            batches = operand.batches
        if side_inputs:
            name = PAIR_NAMES[mapper.side]
            if name not in side_inputs and not try_defer_read(operand.table, other_operand.table):
                side_inputs[name] = operand.schemas
            batches |= operand.make_label(f"Materialize to {label.lower()}") >> Materialize()
        return batches | operand.make_label(label) >> beam.ParDo(mapper, **side_inputs)
