"""Locating the source, target and weight columns of a table of edges."""

import enum
import itertools
import re
from collections.abc import Iterable, Sequence

import polars as pl

from monoidal._internal.errors import MonoidalError
from monoidal.formats.column_names import locate_columns
from monoidal.formats.inference.types.value_parsers import NULL_TOKENS

ENDPOINTS = "source", "target"
ROLES = *ENDPOINTS, "weight"
_ROLE_PATTERNS = {
    "source": re.compile(
        r"(source|src|from|start|origin|caller|sender)(node|vertex)?(id)?|(node|id|v)1"
    ),
    "target": re.compile(
        r"(target|dst|dest|destination|to|end|callee|receiver|recipient)(node|vertex)?(id)?"
        r"|(node|id|v)2"
    ),
    "weight": re.compile(r"weight|cost|length|distance"),
}
#: These name a weight only if no column has one of the names above.
_MEASURE_PATTERN = re.compile(r"w|km|miles|minutes|count|value|score|rating|capacity")
_INTEGER = re.compile(r"[-+]?\d+(\.0*)?")
_FRACTION = re.compile(r"[-+]?\d*[.,]?\d+(e[-+]?\d+)?", re.IGNORECASE)


class ValueType(enum.Enum):
    INTEGER = enum.auto()
    FRACTION = enum.auto()
    TEXT = enum.auto()


def infer_value_types(rows: Iterable[Sequence[object]]) -> list[ValueType]:
    """Return the type of each column of a sample of `rows`."""
    value_types = []
    for column in itertools.zip_longest(*rows):
        values = {str(value).strip() for value in column}.difference(NULL_TOKENS)
        if all(map(_INTEGER.fullmatch, values)):
            value_types.append(ValueType.INTEGER)
        else:
            is_number = all(map(_FRACTION.fullmatch, values))
            value_types.append(ValueType.FRACTION if is_number else ValueType.TEXT)
    return value_types


def get_value_type(dtype: pl.DataType) -> ValueType:
    if dtype.is_integer():
        return ValueType.INTEGER
    return ValueType.FRACTION if dtype.is_numeric() else ValueType.TEXT


def has_endpoint_names(names: Sequence[str]) -> bool:
    return set(ENDPOINTS) <= _find_named_roles(names).keys()


def locate_roles(
    origin: str,
    names: Sequence[str],
    value_types: Sequence[ValueType],
    selected_names: Sequence[str] | None,
    needs_weight: bool,
) -> dict[str, int]:
    """Return the column index of each role: from `selected_names`, by name, or else by position.

    >>> locate_roles("roads.csv", ["", "To", "From", "km"], [], None, True)
    {'source': 2, 'target': 1, 'weight': 3}
    """
    roles = ROLES if needs_weight else ENDPOINTS
    if selected_names is not None:
        index_by_name = locate_columns(selected_names, names, origin)
        return {
            role: index_by_name[name] for role, name in zip(roles, selected_names, strict=False)
        }
    indices = _find_named_roles(names)
    unnamed_indices = [index for index, name in enumerate(names) if _is_unnamed(name, index)]
    has_named_columns = len(unnamed_indices) < len(names)
    excluded_indices = {*indices.values(), *(unnamed_indices if has_named_columns else ())}
    free_indices = [index for index in range(len(names)) if index not in excluded_indices]
    unmatched_endpoints = [role for role in ENDPOINTS if role not in indices]
    if len(free_indices) < len(unmatched_endpoints):
        raise MonoidalError(f"{origin} needs two columns, a source and a target")
    indices |= zip(unmatched_endpoints, free_indices, strict=False)
    spare_indices = free_indices[len(unmatched_endpoints) :]
    measure_indices = [
        index
        for index in spare_indices
        if _MEASURE_PATTERN.fullmatch(_normalize_name(names[index]))
    ]
    if unmatched_endpoints and has_named_columns:
        # In `id,caller,callee` the endpoints are not the first two columns.
        other_candidates = (index for index in spare_indices if index not in measure_indices)
        if any(
            _may_be_endpoint(value_types, index, indices["target"]) for index in other_candidates
        ):
            raise _make_ambiguity_error(origin, names, "the source and the target")
    if needs_weight and spare_indices and "weight" not in indices:
        weight_index, *alternatives = measure_indices or spare_indices
        if alternatives or (not measure_indices and weight_index < max(indices.values())):
            raise _make_ambiguity_error(origin, names, "the weight")
        indices["weight"] = weight_index
    return {role: indices[role] for role in roles if role in indices}


def _may_be_endpoint(value_types: Sequence[ValueType], index: int, target_index: int) -> bool:
    if max(index, target_index) >= len(value_types):
        return True
    value_type = value_types[index]
    if value_type == ValueType.INTEGER:
        return value_types[target_index] != ValueType.TEXT
    return value_type == ValueType.TEXT


def _make_ambiguity_error(origin: str, names: Sequence[str], roles: str) -> MonoidalError:
    return MonoidalError(
        f"{origin}: cannot infer which of the columns {', '.join(names):.200} contain {roles};"
        " set `columns=['SOURCE', 'TARGET']` or `columns=['SOURCE', 'TARGET', 'WEIGHT']`"
    )


def _is_unnamed(name: str, index: int) -> bool:
    return name in ("", "#", f"column_{index}", f"column_{index + 1}", str(index))


def _normalize_name(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def _find_named_roles(names: Sequence[str]) -> dict[str, int]:
    """Return the index of the first column whose name matches each role."""
    normalized_names = list(map(_normalize_name, names))
    return {
        role: index
        for role, pattern in _ROLE_PATTERNS.items()
        for index, name in reversed(list(enumerate(normalized_names)))
        if pattern.fullmatch(name)
    }
