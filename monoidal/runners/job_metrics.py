"""Monoidal's Beam counters, in the same form on every engine."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from apache_beam.runners.runner import PipelineResult

_NAMESPACE = "monoidal"


def counters(result: PipelineResult) -> dict[str, dict[str, int]]:
    """Return the counters in the `monoidal` namespace of a finished pipeline.

    Args:
        result: The pipeline's `result` attribute.

    Returns:
        The counter values by step name and then by counter name, both sorted.

    >>> import apache_beam as beam
    >>> from monoidal.runners import pipeline
    >>> counter = beam.metrics.Metrics.counter("monoidal", "rows_in")
    >>> with pipeline("direct") as p:
    ...     _ = p | beam.Create([4, 5, 6]) | "Count" >> beam.Map(lambda _: counter.inc())
    >>> counters(p.result)
    {'Count': {'rows_in': 3}}
    """
    values = {
        # Beam returns None for a zero that Prism has committed.
        (counter.key.step, counter.key.metric.name): counter.result or 0
        for counter in result.metrics().query()["counters"]
        if counter.key.metric.namespace == _NAMESPACE
    }
    counters_by_step: dict[str, dict[str, int]] = {}
    for (step, name), value in sorted(values.items()):
        counters_by_step.setdefault(step, {})[name] = value
    return counters_by_step
