"""Validated edges from tuples, and from tables whose columns already have types."""

from collections.abc import Sequence
from typing import Any

import polars as pl

from monoidal._internal.errors import MonoidalError
from monoidal.patterns.graphs.input.edge_checks import WeightRequirements
from monoidal.patterns.graphs.input.edge_columns import (
    ENDPOINTS,
    ROLES,
    get_value_type,
    locate_roles,
)
from monoidal.values.columns.conversion import to_column, upcast_column


def tuples_to_table(edges: Sequence[Any]) -> pl.DataFrame:
    for edge in edges:
        if isinstance(edge, str) or not hasattr(edge, "__len__") or len(edge) not in (2, 3):
            raise MonoidalError(
                f"an edge must be (source, target) or (source, target, weight); got {edge!r:.60}"
            )
    ids = to_column([vertex for edge in edges for vertex in edge[:2]])
    weights = to_column([edge[2] if len(edge) > 2 else 1 for edge in edges])
    if weights.dtype == pl.Object:
        weights = pl.Series(weights.to_list(), dtype=pl.Float64, strict=False)
    columns = ids.gather_every(2), ids.gather_every(2, offset=1), weights
    return pl.DataFrame(dict(zip(ROLES, columns, strict=True)))


def locate_table_roles(
    table: pl.DataFrame, weights: WeightRequirements, origin: str, columns: Sequence[str] | None
) -> dict[str, int]:
    value_types = list(map(get_value_type, table.dtypes))
    return locate_roles(origin, table.columns, value_types, columns, weights.is_required)


def extract_edges(
    table: pl.DataFrame, weights: WeightRequirements, origin: str, columns: Sequence[str] | None
) -> pl.DataFrame:
    """Return `source`, `target` and optionally `weight`. Errors call the table `origin`."""
    indices = locate_table_roles(table, weights, origin, columns)
    edges = pl.DataFrame(
        [upcast_column(table.to_series(index).alias(role)) for role, index in indices.items()]
    )
    if edges.is_empty():
        return pl.DataFrame(schema={"source": pl.Int64, "target": pl.Int64})
    edges = edges.with_columns(_cast_integral_floats(edges[endpoint]) for endpoint in ENDPOINTS)
    _validate_ids(edges, origin)
    if "weight" in indices:
        _validate_weights(edges, weights, origin, table.columns[indices["weight"]])
    return edges


def _cast_integral_floats(ids: pl.Series) -> pl.Series:
    """In a NumPy array with float weights, the ids are floats too."""
    is_integral = ids.dtype == pl.Float64 and ((ids == ids.round()) & (ids.abs() < 2**53)).all()
    return ids.cast(pl.Int64) if is_integral else ids


def _validate_ids(edges: pl.DataFrame, origin: str) -> None:
    requirement = "vertices must be integers or strings"
    for endpoint in ENDPOINTS:
        ids = edges[endpoint]
        if ids.null_count():
            raise MonoidalError(f"{origin} has an edge with no {endpoint}")
        if not ids.dtype.is_integer() and ids.dtype != pl.String:
            description = "of mixed types" if ids.dtype == pl.Object else ids.dtype
            raise MonoidalError(f"{requirement}; those of {origin} are {description}")
    if (edges["source"].dtype == pl.String) != (edges["target"].dtype == pl.String):
        raise MonoidalError(f"{requirement}; {origin} has one column of each")


def _validate_weights(
    edges: pl.DataFrame, weights: WeightRequirements, origin: str, column_name: str
) -> None:
    dtype = edges["weight"].dtype
    if not dtype.is_numeric():
        raise MonoidalError(f"the weights in {column_name!r} of {origin} are {dtype}, not numbers")
    for (_, reason), is_invalid in weights.build_checks().items():
        invalid_edges = edges.filter(is_invalid)
        if len(invalid_edges):
            source, target, weight = invalid_edges.row(0)
            raise MonoidalError(f"{origin}, edge {source!r} to {target!r}: {reason} ({weight})")
