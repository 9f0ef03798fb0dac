"""Calling a `TemporalReducer` for each vertex of a partition."""

from collections.abc import Mapping

import numpy as np
import polars as pl

from monoidal._internal.errors import MonoidalError
from monoidal._internal.jit import Array
from monoidal.patterns.graphs.algorithm import Held, TemporalReducer
from monoidal.patterns.graphs.execution.formulas import MESSAGE
from monoidal.patterns.graphs.store.vertex_values import (
    ROW,
    SINCE,
    get_non_null_mask,
    to_storable_column,
)
from monoidal.values.columns.buffers import to_readonly_array
from monoidal.values.columns.conversion import to_column, to_values


def reduce_vertices(
    reducer: TemporalReducer,
    round_number: int,
    vertices: pl.DataFrame,
    vertex_rows: Array,
    history: pl.DataFrame,
) -> pl.DataFrame:
    """Return the new values of `vertices`, which are at `vertex_rows` of their partition."""
    value_names = [name for name in history.columns if name not in (ROW, SINCE)]
    histories = _split_history(history, value_names, vertex_rows)
    has_combiner = reducer.combiner.description != TemporalReducer.combiner.description
    inboxes = to_values(vertices[MESSAGE])
    values = []
    for vertex, vertex_history, inbox in zip(vertices["vertex"], histories, inboxes, strict=True):
        messages: list[object] = []
        if inbox is not None:
            messages = [inbox] if has_combiner else inbox
        values.append(reducer.reduce(vertex, vertex_history, messages, round_number))
    if len(value_names) == 1:
        return pl.DataFrame([_build_column(values, history[value_names[0]])])
    records = [_validate_record(value, value_names) for value in values]
    return pl.DataFrame(
        [
            _build_column([record.get(name) for record in records], history[name])
            for name in value_names
        ]
    )


def _split_history(
    history: pl.DataFrame, value_names: list[str], vertex_rows: Array
) -> list[list[Held]]:
    """Return the history of each vertex at `vertex_rows`, without null initial values."""
    is_selected = np.isin(to_readonly_array(history[ROW]), vertex_rows)
    has_value = get_non_null_mask(history[value_names])
    if has_value is not None:
        is_selected &= has_value | (to_readonly_array(history[SINCE]) > 0)
    value = pl.col(value_names[0]) if len(value_names) == 1 else pl.struct(value_names)
    until = pl.col(SINCE).shift(-1).over(ROW).alias(" until")
    entries = history.filter(is_selected).select(ROW, value, SINCE, until)
    histories: dict[int, list[Held]] = {row: [] for row in vertex_rows.tolist()}
    for row, *fields in entries.iter_rows():
        histories[row].append(Held(*fields))
    return list(histories.values())


def _validate_record(value: object, value_names: list[str]) -> Mapping[str, object]:
    if value is None:
        return {}
    if not isinstance(value, Mapping) or value.keys() != set(value_names):
        raise MonoidalError(
            f"reduce must return a dict of {', '.join(value_names)}; got {value!r:.60}"
        )
    return value


def _build_column(values: list[object], template: pl.Series) -> pl.Series:
    """Return `values` with the name of `template`, and with its type where that is ambiguous."""
    if template.dtype.is_nested():
        try:
            return pl.Series(template.name, values, dtype=template.dtype)
        except TypeError, pl.exceptions.PolarsError:
            raise MonoidalError(
                f"reduce must return {template.name!r} as {template.dtype}"
            ) from None
    if template.dtype.is_float():
        values = [float(value) if type(value) is int else value for value in values]
    return to_storable_column(to_column(values, template.name))
