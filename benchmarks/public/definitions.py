"""The types that describe a suite and its queries, independently of the engine that runs them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import monoidal as m
from monoidal import pipelines as mp


@dataclass(frozen=True)
class Query:
    """One query as SQL and as a pipeline. Both exclude `order` and `limit`; the engine adds them.

    Attributes:
        sql: The text that the peers share.
        build_pipeline: Maps `read_table(name, columns=None, where=None)` to the result's
            PCollection.
        order: Output columns, each with an optional `:desc`. They must define a total order.
        sql_by_peer: Equivalent text for a peer whose dialect or planner cannot use `sql`.
    """

    name: str
    description: str
    sql: str
    build_pipeline: Callable
    order: Sequence[str] = ()
    limit: int | None = None
    sql_by_peer: Mapping[str, str] = field(default_factory=dict)

    def format_sql(self, peer_name: str) -> str:
        sql = self.sql_by_peer.get(peer_name, self.sql)
        if self.order:
            sql += f" order by {', '.join(self.order).replace(':', ' ')}"
        if self.limit is not None:
            sql += f" limit {self.limit}"
        return sql


@dataclass(frozen=True, eq=False)
class Suite:
    """Queries and their input tables.

    Attributes:
        write_tables: `write_tables(directory, scale)` writes one `<name>.parquet` for each table.
        max_ratio: The target for the geometric mean of Monoidal's time divided by DuckDB's.
            If None, the report has only the times of the queries.
        goal: The same ratio's goal, which is not enforced.
    """

    name: str
    write_tables: Callable[[Path, float], None]
    queries: Sequence[Query]
    max_ratio: float | None = None
    goal: float | None = None


def define_group_by(name, description, table, keys, aggregates, where=None, order=(), limit=None):
    """Define a one-table aggregation. `aggregates` maps a column name to (SQL, aggregator)."""
    aggregate_columns = [f"{sql} as {column}" for column, (sql, _) in aggregates.items()]
    sql = f"select {', '.join([*keys, *aggregate_columns])} from {table}"
    if where:
        sql += f" where {where}"
    if keys:
        sql += f" group by {', '.join(keys)}"
    record = m.Record(**{column: aggregator for column, (_, aggregator) in aggregates.items()})

    def build_pipeline(read_table):
        return read_table(table, where=where) | mp.Aggregate(record, by=keys)

    return Query(name, description, sql, build_pipeline, order, limit)


def write_table(frame, path):
    """Write a generated input. The Arrow schema is omitted, because Daft rejects view types."""
    frame.write_parquet(
        path,
        compression="snappy",
        row_group_size=250_000,
        use_pyarrow=True,
        pyarrow_options={"store_schema": False},
    )
