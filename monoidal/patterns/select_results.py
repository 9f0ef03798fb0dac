"""HAVING, ORDER BY and LIMIT, as a composition of `Select`, and `Top` or `Sort`."""

from collections.abc import Collection

import apache_beam as beam

from monoidal.catalog.result_clauses import ResultClauses
from monoidal.patterns.sort import Sort
from monoidal.patterns.top import Top
from monoidal.pipelines import Batch, Project, Select
from monoidal.pipelines.job_context import get_table_metadata
from monoidal.values.column_uses import ColumnUses


class SelectResults(beam.PTransform):
    """Applies `clauses` to the batches of an aggregation. A `Write` after it keeps their order."""

    def __init__(self, clauses: ResultClauses, partitions: int | None = None) -> None:
        super().__init__()
        self._clauses = clauses
        self._partitions = partitions

    def expand(self, results: beam.PCollection) -> beam.PCollection:
        clauses = self._clauses
        if clauses.call_columns:
            results |= "Name calls" >> Project("*", clauses.call_columns)
        if clauses.having is not None:
            results |= "Having" >> Select(clauses.having)
        if clauses.sort_columns:
            results |= "Compute sort keys" >> Project("*", clauses.sort_columns)
        if clauses.limit == 0:
            results |= "Limit" >> Select("false")
        elif clauses.limit is not None:
            results |= "Limit" >> _TopResults(clauses.limit, clauses.order)
        elif clauses.order:
            results |= "Order" >> _SortResults(clauses.order, partitions=self._partitions)
        if clauses.hidden_names:
            results |= "Drop operands" >> _DropColumns(clauses.hidden_names)
        if clauses.limit or clauses.order:  # Without keys, `Top` has one sorted partition.
            get_table_metadata(results).sorted_batches = results
        return results


# All batches of results have the same columns, so these two need no pass that aligns them.
class _TopResults(Top):
    def expand(self, table: beam.PCollection) -> beam.PCollection:
        return self.expand_batches(table)


class _SortResults(Sort):
    def expand(self, table: beam.PCollection) -> beam.PCollection:
        return self.expand_batches(table)


class _DropColumns(beam.PTransform):
    def __init__(self, names: Collection[str]) -> None:
        super().__init__()
        self._names = names

    def get_input_uses(self, downstream: ColumnUses, table: beam.PCollection) -> list[ColumnUses]:
        return [downstream]

    def expand(self, batches: beam.PCollection) -> beam.PCollection:
        return batches | beam.Map(_drop_columns, self._names).with_output_types(Batch)


def _drop_columns(batch: Batch, names: Collection[str]) -> Batch:
    return Batch(batch.frame.drop(names), batch.position)
