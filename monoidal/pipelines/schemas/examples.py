"""Finds the type of a computed value by computing it from examples of the input types.

Expressions and built-in aggregators therefore need no second, separate definition of their types.
"""

import numbers
from collections.abc import Callable, Collection, Mapping, Sequence
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from typing import Any

import numpy as np
from apache_beam.utils.timestamp import DateTime, Timestamp

from monoidal._internal.errors import MonoidalError
from monoidal.beam_compat.row_types import get_row_class
from monoidal.pipelines.schemas.field_types import (
    FieldType,
    get_row_fields,
    split_generic,
    strip_optional,
)

#: Their mean and their median are not integers.
_SEEDS = 1, 2, 5, 9
_MAX_DEPTH = 8
#: A subclass comes before its base.
_EXAMPLES: dict[Any, Callable[[int], object]] = {
    bool: lambda seed: seed > 1,
    numbers.Integral: int,
    float | np.floating: lambda seed: seed + 0.25,
    Decimal: lambda seed: Decimal(f"{seed}.25"),
    bytes: lambda seed: bytes([seed]),
    Timestamp: lambda seed: datetime(2024, 1, seed, tzinfo=UTC),
    DateTime | datetime: lambda seed: datetime(2024, 1, seed),
    date: lambda seed: date(2024, 1, seed),
    time: time,
    timedelta: timedelta,
}
#: Text that can be cast to a number, and text that is a time.
_TEXT_FORMATS = "{}", "2024-01-0{}"

#: Returns the type of the result for example rows, which are dicts.
type Probe = Callable[[list[dict[str, Any]]], FieldType]


def probe_type(probe: Probe, input_types: Mapping[str, FieldType]) -> FieldType:
    """Return the result of `probe` for rows with `input_types`, or None if it is not known.

    Integers and floats both stand in for an input of no specific type. If their results differ,
    the result has no specific type either.
    """
    hints = input_types.values()
    stand_ins = [int, float] if None in hints or Any in hints else [int]
    first, *others = (_run_probe(probe, input_types, stand_in) for stand_in in stand_ins)
    if first is not None and all(other == first for other in others):
        return first
    return Any if Any in hints and None not in hints else None


def _run_probe(probe: Probe, input_types: Mapping[str, FieldType], stand_in: type) -> FieldType:
    for text_format in _TEXT_FORMATS:
        factory = _ExampleFactory(stand_in, text_format)
        try:
            result = probe([factory.create_fields(input_types, seed, 0) for seed in _SEEDS])
        except MonoidalError:
            continue
        if result is not None:
            return result
    return None


class _ExampleFactory:
    def __init__(self, stand_in: type, text_format: str) -> None:
        self._stand_in = stand_in
        self._text_format = text_format

    def create_fields(
        self, hints: Mapping[str, FieldType], seed: int, depth: int
    ) -> dict[str, Any]:
        return {name: self._create_value(hint, seed, depth) for name, hint in hints.items()}

    def _create_value(self, hint: FieldType, seed: int, depth: int) -> object:
        """Return None for a type without examples, such as a user's class."""
        hint = strip_optional(hint)
        if depth > _MAX_DEPTH:
            return None
        if hint is None or hint is Any:
            hint = self._stand_in
        if (fields := get_row_fields(hint)) is not None:
            values = self.create_fields(fields, seed, depth + 1)
            row_class = get_row_class(hint)
            # The constructor of any other class may be a user's code.
            return row_class._make(values.values()) if issubclass(row_class, tuple) else values
        value_class, arguments = split_generic(hint)
        if issubclass(value_class, Enum):
            members = list(value_class)
            return members[seed % len(members)]
        if issubclass(value_class, str):
            return self._text_format.format(seed)
        for example_class, create_example in _EXAMPLES.items():
            if issubclass(value_class, example_class):
                return create_example(seed)
        if not issubclass(value_class, Collection) or issubclass(value_class, Mapping):
            return None
        return self._create_sequence(value_class, arguments or [Any], seed, depth + 1)

    def _create_sequence(
        self, value_class: type, hints: Sequence[FieldType], seed: int, depth: int
    ) -> object:
        if value_class is tuple and ... not in hints:
            return tuple(self._create_value(hint, seed, depth) for hint in hints)
        return [self._create_value(hints[0], seed, depth)]
