"""The Beam counters that transforms report."""

from collections.abc import Iterable, Iterator

import apache_beam as beam
from apache_beam.utils.windowed_value import WindowedValue

from monoidal.pipelines.batch import Batch

NAMESPACE = "monoidal"


def increment_counters(**amounts: int) -> None:
    """Add to counters. Call it on the DoFn's thread, by which Beam identifies the step."""
    for name, amount in amounts.items():
        beam.metrics.Metrics.counter(NAMESPACE, name).inc(amount)


def count_rows(counter: str, label: str = "") -> beam.PTransform:
    """Return a transform that passes batches through and adds their row counts to `counter`."""
    return (label or f"Count {counter}") >> beam.Map(_count_batch_rows, counter)


def count_output_rows[T](outputs: Iterable[T]) -> Iterator[T]:
    """Yield `outputs`, then increment `rows_out`. An output that is not a batch is one row."""
    row_count = 0
    for output in outputs:
        value = output.value if type(output) is WindowedValue else output  # type: ignore[attr-defined]
        row_count += len(value) if type(value) is Batch else 1
        yield output
    increment_counters(rows_out=row_count)


def _count_batch_rows(batch: Batch, counter: str) -> Batch:
    increment_counters(**{counter: len(batch)})
    return batch
