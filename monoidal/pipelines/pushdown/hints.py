"""The `ScanHints` for the output of a `Read`."""

from collections.abc import Sequence
from typing import Protocol, runtime_checkable

import apache_beam as beam

from monoidal.beam_compat.pipeline_graph import Step, iter_consumers
from monoidal.formats.scan_hints import ScanHints
from monoidal.pipelines.pushdown.filters import DeclaresFilter, get_row_filters
from monoidal.pipelines.pushdown.projection import get_required_columns
from monoidal.pipelines.pushdown.upstream import UpstreamAnalysis


@runtime_checkable
class DeclaresGroupKeys(Protocol):
    def get_group_keys(self, downstream: frozenset[str]) -> frozenset[str]:
        """Return the input columns that are only grouped by, given such columns of the output.

        The transform's results must not depend on whether those are text or `Categorical`.
        """


def get_scan_hints(table: beam.PCollection) -> ScanHints:
    row_filters = get_row_filters(table)
    group_keys = _find_group_keys(table)
    consumers = list(iter_consumers(table, lambda transform: isinstance(transform, DeclaresFilter)))
    if len(consumers) != 1 or consumers[0] is None or not row_filters[0]:
        return ScanHints(row_filters, group_keys=group_keys)
    condition = row_filters[0][0]
    (filtered_table,) = consumers[0].outputs
    required_columns = get_required_columns(filtered_table)
    filter_only_columns = (
        frozenset() if required_columns is None else condition.columns - required_columns
    )
    return ScanHints(row_filters, condition, filter_only_columns, group_keys)


def _find_group_keys(table: beam.PCollection) -> frozenset[str]:
    analysis = UpstreamAnalysis(
        (DeclaresGroupKeys,), _get_input_keys, _intersect_keys, frozenset[str]()
    )
    return analysis.analyze(table)


def _get_input_keys(step: Step, downstream: frozenset[str]) -> Sequence[frozenset[str]]:
    transform: DeclaresGroupKeys = step.transform
    return [transform.get_group_keys(downstream)]


def _intersect_keys(keys: list[frozenset[str]]) -> frozenset[str]:
    return frozenset.intersection(*keys) if keys else frozenset()
