"""Comparison of states and results: exactly, or by a user's function."""

import copy
import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from monoidal._internal.errors import UnsuitableValueError
from monoidal.monoids.aggregators.by_key import ByKeyAccumulator
from monoidal.monoids.plan import AggregationPlan
from monoidal.values.encoding import encode

type Equal = Callable[[Any, Any], object]


def _get_members(value: Any) -> dict[Any, Any] | None:
    """Return the parts of a container, or of an object that `==` cannot compare by content."""
    if isinstance(value, dict):
        return value
    if isinstance(value, tuple | list):
        return dict(enumerate(value))
    if dataclasses.is_dataclass(type(value)):
        fields = (field for field in dataclasses.fields(value) if field.compare)
        return {field.name: getattr(value, field.name) for field in fields}
    has_default_equality = type(value).__eq__ is object.__eq__  # type: ignore[comparison-overlap]
    is_copied = has_default_equality and copy.copy(value) is not value  # Unlike an enum member.
    return getattr(value, "__dict__", None) if is_copied else None


def contains_array(value: object) -> bool:
    members = _get_members(value) or {}
    return isinstance(value, np.ndarray) or any(map(contains_array, members.values()))


def snapshot_value(value: object) -> object:
    """Return an independent value whose `==` tells 1 from 1.0, and takes NaN for NaN."""
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype, value.shape, snapshot_value(value.tolist())
    if (members := _get_members(value)) is not None:
        return type(value), {key: snapshot_value(member) for key, member in members.items()}
    try:
        return encode(value)
    except UnsuitableValueError:
        return copy.deepcopy(value)


def snapshot_result(result: object) -> object:
    """Like `snapshot_value`, but distinguish dicts by their order."""
    if isinstance(result, dict):
        return [(snapshot_result(key), snapshot_result(value)) for key, value in result.items()]
    try:
        return encode(result)
    except UnsuitableValueError:
        return snapshot_value(result)


def are_close_states(plan: AggregationPlan, left: object, right: object, equal: Equal) -> bool:
    """Return whether `equal` accepts each pair of accumulator states that are not identical."""
    parts = zip(plan.accumulators, plan.split_state(left), plan.split_state(right), strict=True)
    for bound, left_part, right_part in parts:
        accumulator = bound.accumulator
        left_data, right_data = map(accumulator.serialize, (left_part, right_part))
        if snapshot_value(left_data) == snapshot_value(right_data):
            continue
        if type(accumulator) is ByKeyAccumulator:
            is_close = left_part.entries.keys() == right_part.entries.keys() and all(
                are_close_states(accumulator.inner, state, right_part.entries[key], equal)
                for key, state in left_part.entries.items()
            )
        else:
            is_close = _are_close_values(left_part, right_part, equal)
        if not is_close:
            return False
    return True


def _are_close_values(left: object, right: object, equal: Equal) -> bool:
    """Apply a function of numbers, such as `math.isclose`, to the elements of containers."""
    try:
        return bool(np.all(equal(left, right)))  # type: ignore[call-overload]
    except TypeError:
        left_members, right_members = map(_get_elements, (left, right))
        if left_members is None or right_members is None:
            raise
    return left_members.keys() == right_members.keys() and all(
        snapshot_value(member) == snapshot_value(right_members[key])
        or _are_close_values(member, right_members[key], equal)
        for key, member in left_members.items()
    )


def _get_elements(value: object) -> dict[Any, Any] | None:
    return _get_members(value.tolist() if isinstance(value, np.ndarray) else value)
