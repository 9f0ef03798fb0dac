"""Detects a misspelt field in the input of a `CombineFn`.

A `CombineFn` outputs one key and window at a time, whose rows may all lack an optional field. The
names that it has seen therefore travel with its results, to a step that receives all of them. That
costs less than a second consumer of every input element, and nothing once all fields were seen.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import reduce
from operator import getitem
from typing import Any

import apache_beam as beam

from monoidal.beam_compat.combine_per_key_hook import Combine, ResultPath
from monoidal.monoids import Aggregator
from monoidal.monoids.execution.input_buffer import InputBuffer
from monoidal.pipelines.aggregation.combine_fns import BufferedCombineFn
from monoidal.values.fields import FieldValidator, has_nested_names

#: The fields that are required in the input of each part of a result.
type FieldsByPath = Mapping[ResultPath, frozenset[str]]

_NAMES_TAG = "names"
#: After this many rows, which supply the names for the error message, only required ones matter.
_MAX_OBSERVED_ROWS = 100


def combine_with_field_check(
    combine: Combine,
    aggregator: Aggregator,
    fields: frozenset[str],
    get_row: Callable[[Any], object],
) -> beam.PCollection:
    """Combine with `aggregator`, and fail if no `get_row(value)` has one of `fields`.

    The input must be bounded.
    """
    buffer = FieldTrackingBuffer(aggregator, fields, get_row)
    return check_fields(combine(BufferedCombineFn(buffer)), {(): fields})


def check_fields(pairs: beam.PCollection, fields: FieldsByPath) -> beam.PCollection:
    """Unwrap the results of `FieldTrackingBuffer`s, and fail if none has seen one of `fields`."""
    split = beam.ParDo(_SplitNames(fields)).with_outputs(_NAMES_TAG, main="pairs")
    outputs = pairs | "SplitNames" >> split
    outputs.pairs.element_type = pairs.element_type
    # The runtime type check applies the type of one output to all of them.
    outputs[_NAMES_TAG].element_type = Any
    names = outputs[_NAMES_TAG] | "GlobalNames" >> beam.WindowInto(beam.window.GlobalWindows())
    validate = beam.Map(_validate_names, dict(fields), beam.pvalue.AsIter(names))
    _ = pairs.pipeline | "Impulse" >> beam.Impulse() | "CheckFields" >> validate
    return outputs.pairs


@dataclass(slots=True)
class _Unverified:
    """A state or a result with the names seen so far. An unwrapped one means all were seen."""

    value: Any
    names: dict[str, None]


class FieldTrackingBuffer(InputBuffer):
    """Exports values as `_Unverified` until it has seen all of `fields`, in items or in states."""

    def __init__(
        self,
        aggregator: Aggregator,
        fields: frozenset[str],
        get_row: Callable[[Any], object] | None = None,
    ) -> None:
        super().__init__(aggregator)
        self.is_observing = True
        self._fields = fields
        self._has_nested_fields = has_nested_names(fields)
        self._get_row = get_row
        self._validator = FieldValidator(fields)
        self._observed_row_count = 0

    def __reduce__(self) -> tuple[Any, ...]:
        return FieldTrackingBuffer, (self.aggregator, self._fields, self._get_row)

    def observe_item(self, item: object) -> None:
        self._observe_row(item if self._get_row is None else self._get_row(item))

    def export_value(self, value: Any) -> Any:
        return _Unverified(value, self._validator.names.copy()) if self.is_observing else value

    def import_state(self, exported: Any) -> Any:
        if type(exported) is not _Unverified:
            self.is_observing = False
            return exported
        if self.is_observing:
            self._observe_row(exported.names)
        return exported.value

    def _observe_row(self, row: object) -> None:
        validator = self._validator
        has_enough_names = self._observed_row_count >= _MAX_OBSERVED_ROWS
        can_skip = has_enough_names and type(row) is dict and not self._has_nested_fields
        if can_skip and row.keys().isdisjoint(validator.unseen_names):  # type: ignore[attr-defined]
            return
        validator.observe_rows([row])
        self._observed_row_count += bool(validator.names)
        self.is_observing = bool(validator.unseen_names)


class _SplitNames(beam.DoFn):
    """Unwraps the results, and outputs each (path, field name) once per bundle."""

    def __init__(self, fields: FieldsByPath) -> None:
        self._fields = dict(fields)
        self._is_nested = () not in fields

    def start_bundle(self) -> None:
        self._emitted_names: dict[ResultPath, set[object]] = {path: set() for path in self._fields}
        self._is_verified = False

    def process(self, pair: Any) -> Iterable[Any]:
        if self._is_verified and type(pair[1]) is not _Unverified:
            return [pair]
        key, result = pair
        outputs: list[Any] = []
        for path, fields in self._fields.items():
            names: Iterable[object] = fields
            part = reduce(getitem, path, result)
            if type(part) is _Unverified:
                names = part.names
                result = _replace_part(result, path, part.value)
            elif not self._is_nested:
                self._is_verified = True
            emitted_names = self._emitted_names[path]
            if not emitted_names.issuperset(names):
                new_names = [name for name in names if name not in emitted_names]
                outputs += [beam.TaggedOutput(_NAMES_TAG, (path, str(name))) for name in new_names]
                emitted_names.update(new_names)
        outputs.append((key, result))
        return outputs


def _replace_part(result: Any, path: ResultPath, part: object) -> Any:
    if not path:
        return part
    index = path[0]
    return *result[:index], _replace_part(result[index], path[1:], part), *result[index + 1 :]


def _validate_names(_: bytes, fields: Any, names: Iterable[tuple[ResultPath, str]]) -> None:
    names_by_path: dict[ResultPath, dict[str, None]] = {path: {} for path in fields}
    for path, name in names:
        names_by_path[path][name] = None
    for path, observed_names in names_by_path.items():
        validator = FieldValidator(fields[path])
        validator.observe_rows([observed_names])
        validator.validate()
