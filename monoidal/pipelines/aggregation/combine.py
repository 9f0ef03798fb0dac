"""Adapts an aggregator to Beam's `CombineFn` interface."""

from typing import Any

import apache_beam as beam

from monoidal._internal.errors import MonoidalError
from monoidal.beam_compat.combine_per_key_hook import (
    Combine,
    ResultPath,
    install_combine_per_key_hook,
    replace_combine_fns,
)
from monoidal.monoids import Aggregator, Monoid
from monoidal.monoids.execution.input_buffer import InputBuffer
from monoidal.pipelines.aggregation.combine_fns import AggregatorCombineFn, BufferedCombineFn
from monoidal.pipelines.aggregation.field_checks import FieldTrackingBuffer, check_fields


def combine_fn(aggregator: Aggregator | Monoid[Any]) -> beam.CombineFn:
    """Return a `CombineFn` for `CombinePerKey`, `CombineGlobally` or combining state.

    Those transforms call this function themselves when they receive an aggregator. They group by
    Beam's key equality. `AggregateByKey` groups by Monoidal's, and is faster.

    >>> from monoidal import Mean
    >>> with beam.Pipeline(runner="FnApiRunner") as p:
    ...     pairs = p | beam.Create([("a", 1), ("a", 2)])
    ...     _ = pairs | beam.CombinePerKey(combine_fn(Mean())) | beam.Map(print)
    ('a', 1.5)

    Args:
        aggregator: A commutative aggregator or monoid.

    Raises:
        MonoidalError: If `aggregator` has another type or depends on the input order.
    """
    if isinstance(aggregator, Monoid):
        aggregator = Aggregator(aggregator)
    validate_aggregator(aggregator)
    return AggregatorCombineFn(aggregator)


def validate_aggregator(aggregator: object) -> None:
    """Raise an error unless `aggregator` is an aggregator that accepts unordered input."""
    if not isinstance(aggregator, Aggregator):
        raise MonoidalError(f"expected an aggregator, such as Count(), and got {aggregator!r:.60}")
    aggregator.validate_commutative()


def _expand_combiner(
    fn: beam.CombineFn, pairs: beam.PCollection, combine: Combine
) -> beam.PCollection | None:
    """Buffer the inputs of the aggregators in `fn`, and check the fields of bounded `pairs`."""
    checked_fields = {}

    def add_buffer(part: beam.CombineFn, path: ResultPath) -> beam.CombineFn:
        if not isinstance(part, AggregatorCombineFn):
            return part
        aggregator = part.aggregator
        fields = aggregator.plan.columns
        if fields and pairs.is_bounded:
            checked_fields[path] = fields
            return BufferedCombineFn(FieldTrackingBuffer(aggregator, fields))
        buffer = InputBuffer(aggregator)
        return BufferedCombineFn(buffer) if buffer.is_beneficial else part

    buffered_fn = replace_combine_fns(fn, add_buffer)
    if buffered_fn is fn:
        return None
    results = combine(buffered_fn)
    return check_fields(results, checked_fields) if checked_fields else results


install_combine_per_key_hook(_expand_combiner)
