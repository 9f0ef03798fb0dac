"""How the steps after a `Read` use each column, so that it infers only types that are safe.

A transform takes part by defining `get_input_uses(self, downstream, *inputs)`. Given the uses of
its output, it returns the uses of each input PCollection. A composite without that method is
searched for steps that have it. Any other step, or no consumer at all, may do anything.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from monoidal.pipelines.io.write import Write
from monoidal.pipelines.pushdown.projection import find_consumers
from monoidal.pipelines.rows import ToBatches, ToRows
from monoidal.values.column_uses import UNKNOWN_USES, ColumnUses, Use, merge_uses


def get_column_uses(table: Any) -> ColumnUses:
    """The uses of a PCollection's columns, once all of its consumers have been applied."""
    uses_by_step: dict[int, Sequence[ColumnUses]] = {}

    def get_table_uses(tables: list[Any]) -> ColumnUses:
        uses = [use for each in tables for use in iter_consumer_uses(each)]
        return merge_uses(uses) if uses else UNKNOWN_USES

    def iter_consumer_uses(each: Any) -> Iterator[ColumnUses]:
        for step, declares_uses in find_consumers(each, _declares_uses):
            if not declares_uses:
                yield UNKNOWN_USES
                continue
            if id(step) not in uses_by_step:
                downstream = get_table_uses(list(step.outputs.values()))
                uses_by_step[id(step)] = _get_input_uses(step, downstream)
            for input_table, uses in zip(step.inputs, uses_by_step[id(step)], strict=True):
                if input_table is each:
                    yield uses

    return get_table_uses([table])


def _declares_uses(transform: Any) -> bool:
    return hasattr(transform, "get_input_uses") or isinstance(transform, Write | ToRows | ToBatches)


def _get_input_uses(step: Any, downstream: ColumnUses) -> Sequence[ColumnUses]:
    if isinstance(step.transform, Write):
        return [ColumnUses(common=Use.COPIED)]
    if isinstance(step.transform, ToRows | ToBatches):
        return [downstream]
    return list(step.transform.get_input_uses(downstream, *step.inputs))
