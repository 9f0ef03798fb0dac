"""Run pipelines on the embedded runner and collect their output."""

import polars as pl

from benchmarks.plain_beam import collect_output
from monoidal import pipelines as mp
from monoidal.runners import pipeline


def run_embedded(build_pipeline):
    """Run `build_pipeline(p)` in this process, and return its output elements."""
    return collect_output(pipeline(), build_pipeline)


def aggregate_file(path, aggregator, key):
    """Aggregate the file at `path` by `key` with Monoidal, and return the output batches."""
    return run_embedded(lambda p: p | mp.Read(path) | mp.Aggregate(aggregator, by=key))


def concat_batches(batches):
    return pl.concat(batch.frame for batch in batches)
