"""The values that count as vectors: lists, tuples, one-dimensional arrays, and JSON text."""

import json
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

import numpy as np
import polars as pl

from monoidal._internal.errors import UnsuitableValueError
from monoidal.monoids.inputs.items import Items
from monoidal.values.columns.buffers import build_list_column, lengths_to_offsets
from monoidal.values.columns.conversion import to_column
from monoidal.values.equality import to_builtin

_NATIVE_COMPONENT_TYPES = frozenset({float, int})


def to_components(vector: object) -> Sequence[Any]:
    """Return the components of a non-empty vector as built-in values."""
    components = vector
    if isinstance(vector, str):
        with suppress(ValueError, RecursionError):
            components = json.loads(vector)
    elif isinstance(vector, np.ndarray):
        components = vector.tolist()
    elif isinstance(vector, pl.Series):
        components = vector.to_list()
    if not (isinstance(components, list | tuple) and components):
        hint = "; name the field to take" if isinstance(vector, dict) else ""
        raise UnsuitableValueError(f"{vector!r:.60} is not a non-empty list of numbers{hint}")
    if _NATIVE_COMPONENT_TYPES.issuperset(map(type, components)):
        return components
    return list(map(to_builtin, components))


def to_vector_column(items: Items) -> pl.Series | None:
    """Return a list or array column of non-empty vectors, or None for the scalar path."""
    column = items.column
    if not len(column):
        return None
    if isinstance(column.dtype, pl.Array):
        return column if column.dtype.size else None
    if column.dtype == pl.List:
        return column if column.list.len().min() else None
    vectors = items.values
    if _are_uniform_arrays(vectors):
        return pl.Series(np.stack(vectors))
    vectors = list(map(to_components, vectors))
    components = to_column(list(chain.from_iterable(vectors)))
    if components.dtype == pl.Object:
        return None
    return build_list_column(lengths_to_offsets(np.fromiter(map(len, vectors), int)), components)


def _are_uniform_arrays(vectors: Sequence[Any]) -> bool:
    """Return whether `vectors` are NumPy vectors of numbers, with one length and one dtype."""
    if set(map(type, vectors)) != {np.ndarray}:
        return False
    first = vectors[0]
    is_numeric_vector = first.ndim == 1 and first.size and first.dtype.kind in "biuf"
    layouts = {(vector.shape, vector.dtype) for vector in vectors}
    return bool(is_numeric_vector and len(layouts) == 1)
