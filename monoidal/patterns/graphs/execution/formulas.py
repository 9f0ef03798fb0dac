"""Compiling an algorithm's formulas, and evaluating them on a partition."""

from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl

from monoidal._internal.errors import MonoidalError
from monoidal._internal.jit import Array
from monoidal.patterns.graphs.algorithm import Formula, Formulas
from monoidal.patterns.graphs.store.adjacency import Adjacency
from monoidal.patterns.graphs.store.vertex_values import get_non_null_mask, to_storable_column
from monoidal.values.columns.buffers import to_readonly_array
from monoidal.values.expressions import Expression

type CompiledFormulas = Mapping[str, Expression]

MESSAGE = "message"
_EDGE_COLUMNS = frozenset({"target", "weight"})
_RESERVED_NAMES = _EDGE_COLUMNS | {"vertex", "degree", "mark", MESSAGE}


class FormulaCompiler:
    """Caches the previous call's expressions, since most algorithms repeat them every round."""

    def __init__(self) -> None:
        self._cache: dict[str, Expression] = {}

    def compile_formulas(self, formulas: Formula | Formulas) -> CompiledFormulas:
        if not isinstance(formulas, Mapping):
            formulas = {MESSAGE: formulas}
        expressions = {name: self._compile_formula(formula) for name, formula in formulas.items()}
        self._cache = {expression.text: expression for expression in expressions.values()}
        return expressions

    def _compile_formula(self, formula: Formula) -> Expression:
        if isinstance(formula, str):
            return self._cache.get(formula) or Expression(formula)
        return Expression(formula if isinstance(formula, pl.Expr) else pl.lit(formula))


def get_formula_texts(formulas: CompiledFormulas) -> dict[str, str]:
    return {name: formula.text for name, formula in formulas.items()}


def validate_value_names(formulas: Formulas, combiner_names: Sequence[str] | None) -> list[str]:
    """Return the names of the values that the initial `formulas` define."""
    if not isinstance(formulas, Mapping) or not formulas:
        raise MonoidalError("start must return a dict with a formula for each value's name")
    conflicts = _RESERVED_NAMES.union(combiner_names or ()) & formulas.keys()
    if conflicts:
        raise MonoidalError(
            f"a value cannot be named {min(conflicts)!r}: formulas already have that column"
        )
    return list(formulas)


def compute_values(formulas: CompiledFormulas, rows: pl.DataFrame) -> pl.DataFrame:
    columns = (formula.evaluate(rows).alias(name) for name, formula in formulas.items())
    return pl.DataFrame(list(map(to_storable_column, columns)))


def compute_messages(
    formulas: CompiledFormulas, graph: Adjacency, vertex_rows: Array | None, values: pl.DataFrame
) -> tuple[Array, pl.DataFrame]:
    """Return the target slots and fields of the messages from `vertex_rows`, or from all rows."""
    vertices = graph.vertices if vertex_rows is None else graph.vertices[vertex_rows]
    senders = vertices.hstack(values)
    sender_indices, edges = graph.select_edges(vertex_rows)
    if not len(edges):
        return sender_indices, edges
    degrees = to_readonly_array(senders["degree"])
    if not degrees.all():  # A formula must not fail on a vertex that sends nothing.
        has_edges = degrees > 0
        senders = senders.filter(has_edges)
        sender_indices = (np.cumsum(has_edges, dtype=np.uint32) - np.uint32(1))[sender_indices]
    sender_index_column = pl.Series(sender_indices)

    def get_edge_column(name: str) -> pl.Series:
        if name == "target":
            return graph.get_target_ids(edges["slot"])
        if name == "weight":
            return edges[name] if name in edges else pl.ones(len(edges), pl.Int64, eager=True)
        return senders[name].gather(sender_index_column)

    def compute_field(formula: Expression) -> pl.Series:
        if not formula.columns & _EDGE_COLUMNS:  # Evaluate per vertex instead of per edge.
            return formula.evaluate(senders).gather(sender_index_column)
        input_names = formula.columns & _EDGE_COLUMNS.union(senders.columns)
        return formula.evaluate(pl.DataFrame({name: get_edge_column(name) for name in input_names}))

    messages = pl.DataFrame({name: compute_field(formula) for name, formula in formulas.items()})
    slots = to_readonly_array(edges["slot"])
    is_sent = get_non_null_mask(messages)
    if is_sent is None:
        return slots, messages
    return slots[is_sent], messages.filter(is_sent)
