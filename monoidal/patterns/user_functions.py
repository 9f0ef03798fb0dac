"""Calling a user's mapper, combiner or reducer, and validating what it returns."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain, groupby
from operator import itemgetter
from typing import Any

import polars as pl

from monoidal._internal.errors import MonoidalError
from monoidal.values.columns.conversion import to_values
from monoidal.values.equality import normalize_value

type Mapper = Callable[[Any], Iterable[tuple[Any, Any]] | None]
type Reducer = Callable[[Any, Iterator[Any]], Iterable[Any] | None]
type Partitioner = Callable[[Any, int], int]

_ROWS_PER_CONVERSION = 2048


def reduce_groups(
    key: str | list[str],
    get_values: Callable[[pl.DataFrame], list[Any]],
    reducer: Reducer,
    sorted_frames: Iterator[pl.DataFrame],
) -> Iterator[object]:
    """Yield the outputs of `reducer` for each run of rows with an equal `key`."""
    slices = chain.from_iterable(frame.iter_slices(_ROWS_PER_CONVERSION) for frame in sorted_frames)
    pairs = chain.from_iterable(
        zip(_get_keys(frame, key), get_values(frame), strict=True) for frame in slices
    )
    for group_key, group in groupby(pairs, itemgetter(0)):
        yield from validate_outputs("reducer", reducer(group_key, map(itemgetter(1), group)))


def _get_keys(frame: pl.DataFrame, key: str | list[str]) -> Iterable[object]:
    """Return the normalized values of one column, or tuples for a list of columns."""
    if isinstance(key, str):
        column = frame[key]
        is_normalized = column.dtype == pl.String or column.dtype.is_integer()
        return to_values(column) if is_normalized else map(normalize_value, to_values(column))
    if not key:
        return [()] * frame.height
    return zip(*(_get_keys(frame, name) for name in key), strict=True)


def validate_outputs(role: str, result: Any) -> Iterable[Any]:
    """Return `result` as outputs. A single pair, row or string would silently be unpacked."""
    if result is None:
        return ()
    if isinstance(result, (str, bytes, dict, tuple)) or not hasattr(result, "__iter__"):
        raise MonoidalError(
            f"a {role} must yield its outputs or return a list of them; got {result!r:.60}"
        )
    outputs: Iterable[Any] = result
    return outputs


def validate_pair(role: str, output: object) -> None:
    if not isinstance(output, tuple | list) or len(output) != 2:
        raise MonoidalError(f"a {role} must yield (key, value) pairs; got {output!r:.60}")
