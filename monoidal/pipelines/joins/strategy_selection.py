"""Choosing a join strategy from the sizes and the partitioning of the tables."""

from collections.abc import Sequence

import apache_beam as beam

from monoidal._internal.errors import MonoidalError, format_argument
from monoidal.pipelines.joins.join_plan import LEFT, RIGHT, JoinSpec, get_other_side
from monoidal.pipelines.joins.merge_join import find_co_partitioning
from monoidal.pipelines.pushdown.outline import TableOutline
from monoidal.pipelines.relational.operands import Operand

STRATEGIES = ("auto", "adaptive", "shuffle", "broadcast", "bloom", "skew", "merge")
#: The maximum stored size of a table that `auto` broadcasts without observing it.
MAX_BROADCAST_BYTES = 8 << 20


def select_strategy(requested: str, spec: JoinSpec, operands: Sequence[Operand]) -> tuple[str, int]:
    """Return the strategy for `requested`, and the side that it treats as the small one."""
    if not isinstance(operands[LEFT].table.windowing.windowfn, beam.window.GlobalWindows):
        if requested not in ("auto", "shuffle"):
            raise MonoidalError(
                f"{format_argument('strategy', requested)} needs the global window;"
                " use `strategy='shuffle'`"
            )
        return "shuffle", RIGHT
    left, right = (operand.outline for operand in operands)
    if should_merge(requested, spec, left, right):
        return "merge", RIGHT
    if requested == "merge":
        raise MonoidalError(
            "a merge join needs two complete directories that were written partitioned by the keys,"
            " one with a multiple of the other's partition count; write them with `partition_by`"
        )
    is_left_smaller = left.size is not None and right.size is not None and left.size < right.size
    small_side = LEFT if is_left_smaller else RIGHT
    if requested == "broadcast" and spec.is_filter:
        return requested, RIGHT
    if requested in ("auto", "adaptive") and spec.join_type == "cross":
        return "broadcast", small_side
    if requested != "auto":
        return requested, small_side
    for side in small_side, get_other_side(small_side):
        if _is_small_lookup_table(spec, side, operands[side].outline):
            return "broadcast", side
    return "adaptive", small_side


def should_merge(requested: str, spec: JoinSpec, left: TableOutline, right: TableOutline) -> bool:
    if requested not in ("auto", "merge"):
        return False
    return find_co_partitioning(spec.keys, left, right) is not None


def _is_small_lookup_table(spec: JoinSpec, side: int, outline: TableOutline) -> bool:
    if spec.outputs_unpaired(side) or outline.size is None or outline.is_size_estimated:
        return False
    return outline.size <= MAX_BROADCAST_BYTES
