"""Transforms for a `python` provider of Beam YAML. They output rows with a Beam schema."""

from collections.abc import Mapping
from typing import Any

import apache_beam as beam

from monoidal._internal.errors import MonoidalError
from monoidal.catalog.specs import parse_record
from monoidal.monoids import Record
from monoidal.pipelines.aggregation.aggregate import Aggregate
from monoidal.pipelines.joins.join import Join
from monoidal.pipelines.schemas.row_conversion import convert_to_derived_schema
from monoidal.pipelines.temporal.rolling import Rolling


def aggregate(aggregates: Mapping[str, str], **options: Any) -> beam.PTransform:
    """Group rows by key, and output one row for each key.

    Args:
        aggregates: The spec of each result by its name, such as `{"spend": "sum(usd)"}`.
        **options: The other arguments of `Aggregate`, such as `by`, `time` and `window`.

    Returns:
        A transform of one input.

    Raises:
        MonoidalError: If a spec or an option is invalid.
    """
    return _WithSchema(Aggregate(_parse_aggregates(aggregates), **options))


def rolling(aggregates: Mapping[str, str], **options: Any) -> beam.PTransform:
    """Append to each row the aggregates of the window that ends at its time.

    Args:
        aggregates: The spec of each result by its name, such as `{"spend": "sum(usd)"}`.
        **options: The other arguments of `Rolling`, such as `by`, `time` and `window`.

    Returns:
        A transform of one input, or of the inputs `labels` and `events`.

    Raises:
        MonoidalError: If a spec or an option is invalid.
    """
    return _WithSchema(Rolling(_parse_aggregates(aggregates), **options), ("labels", "events"))


def join(keys: Any = None, **options: Any) -> beam.PTransform:
    """Join two tables.

    Args:
        keys: The argument `on` of `Join`. YAML would read that word as the Boolean true.
        **options: The other arguments of `Join`, such as `how` and `asof`.

    Returns:
        A transform of the inputs `left` and `right`.

    Raises:
        MonoidalError: If an option is invalid.
    """
    return _WithSchema(Join(keys, **options), ("left", "right"))


def _parse_aggregates(aggregates: object) -> Record:
    if not isinstance(aggregates, Mapping) or set(map(type, aggregates.values())) != {str}:
        raise MonoidalError(
            "`aggregates` must map names to specs, as in {spend: sum(usd)};"
            f" got {aggregates!r:.60}"
        )
    return parse_record(f"{name}={spec}" for name, spec in aggregates.items())


class _WithSchema(beam.PTransform):
    """Applies `transform`. Several inputs are passed to it in the order of `input_names`."""

    def __init__(self, transform: beam.PTransform, input_names: tuple[str, ...] = ()) -> None:
        super().__init__()
        self._transform = transform
        self._input_names = input_names

    def expand(self, inputs: Any) -> beam.PCollection:
        if isinstance(inputs, Mapping):
            if inputs.keys() != set(self._input_names):
                expected = " and ".join(self._input_names) or "only one"
                raise MonoidalError(f"the inputs must be {expected}; got {', '.join(inputs)}")
            inputs = tuple(inputs[name] for name in self._input_names)
        return convert_to_derived_schema(inputs | self._transform)
