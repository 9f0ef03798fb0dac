"""Saves and loads state files on the direct runner."""

import apache_beam as beam
import polars as pl

from monoidal import pipelines as mp
from monoidal import runners
from tests.support.pipelines import collect_rows
from tests.support.sources import create_batches
from tests.support.tables import sort_rows


def create_input(p, data, label="Rows"):
    """Return a PCollection of `data`: batches for a frame, or the elements of a list."""
    root = create_batches(data, 500) if isinstance(data, pl.DataFrame) else beam.Create(data)
    return p | label >> root


def save_states(path, data, aggregator, by=(), shard_bytes=1 << 28, **options):
    """Write the states of `Aggregate(aggregator, by, **options)` over `data`. Return `path`."""
    with runners.pipeline("direct") as p:
        states = create_input(p, data) | mp.Aggregate(aggregator, by, **options).states()
        _ = states | mp.WriteStates(path, shard_bytes=shard_bytes)
    return path


def load_results(paths, by=None, aggregator=None, **options):
    """Return the sorted rows of `Rollup(by, **options)` over the state files in `paths`."""
    rows = collect_rows(lambda p: p | mp.ReadStates(paths, aggregator) | mp.Rollup(by, **options))
    return sort_rows(rows)
