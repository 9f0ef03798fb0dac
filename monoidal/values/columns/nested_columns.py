"""The nested fields of a frame, such as `geo.country`. A column of that exact name comes first."""

from collections.abc import Iterable
from typing import Any

import polars as pl

from monoidal._internal.errors import make_unknown_name_error
from monoidal.values.columns.conversion import to_column, to_values
from monoidal.values.fields import FieldValidator, get_field_values, split_field_path


def find_column(frame: pl.DataFrame, name: str) -> pl.Series | None:
    """Return the column or nested field `name`, or None if no column can contain it.

    >>> find_column(pl.DataFrame({"geo": [{"country": "FR"}, None]}), "geo.country").to_list()
    ['FR', None]
    """
    column: pl.Series | None = frame.get_column(name, default=None)
    if column is not None:
        return column
    path = split_field_path(name, frame.columns)
    if path is None:
        return None
    root, inner_name = path
    parent = frame[root].alias("")
    if parent.dtype == pl.Struct:
        fields = parent.struct.unnest()
        column = find_column(fields, inner_name)
        if column is None:
            siblings = [f"{root}.{field}" for field in fields.columns]
            raise make_unknown_name_error("field", name, siblings)
    elif parent.dtype in (pl.Object, pl.Map) or parent.null_count() == len(parent):
        column = to_column(get_field_values(to_values(parent), inner_name))
    else:
        return None
    return column.alias(name)


def describe_fields(frame: pl.DataFrame, names: Iterable[str]) -> dict[str, Any]:
    """Return a row for `FieldValidator`, with the columns of `frame` and its nested `names`."""
    row: dict[str, Any] = dict.fromkeys(frame.columns)
    for name in names:
        if name not in row and (path := split_field_path(name, frame.columns)):
            parent = frame[path[0]]
            if parent.dtype in (pl.Object, pl.Map):
                validator = FieldValidator([name])
                validator.observe_rows({path[0]: value} for value in to_values(parent))
                row |= validator.names
            elif parent.dtype == pl.Struct:
                row[name] = None  # `find_column` reports a field that a struct lacks.
    return row
