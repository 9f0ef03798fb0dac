"""Pipelines that end in rows with a Beam schema, beside the same pipelines in plain Beam."""

from collections import Counter
from functools import partial
from typing import NamedTuple

import apache_beam as beam
import numpy as np
import polars as pl
import pyarrow.parquet as pq
from apache_beam.transforms.combiners import CountCombineFn, MeanCombineFn
from apache_beam.transforms.window import FixedWindows, TimestampedValue

import monoidal as m
from benchmarks.harness import compare_rates, get_cached_input, measure_interleaved
from monoidal import pipelines as mp
from monoidal.runners import pipeline

ROW_COUNTS = 1_000, 1_000_000
KEY_COUNT = 1_000
_STATS = m.Record(n=m.Count(), mean=m.Mean("x"))
#: The checksum of the latest pipeline. Its only worker is a thread of this process.
_CHECKSUM = Counter()


class Event(NamedTuple):
    k: str
    i: int
    x: float


def get_input_path(row_count):
    def write_input(path):
        rng = np.random.default_rng(row_count)
        keys = pl.Series(rng.integers(KEY_COUNT, size=row_count)).cast(pl.String)
        columns = {
            "k": "key " + keys,
            "i": np.arange(row_count),
            "x": rng.lognormal(size=row_count),
        }
        # Beam rejects the large strings that Polars would declare.
        pq.write_table(pl.DataFrame(columns).to_arrow(), path, store_schema=False)

    return get_cached_input(f"schema-rows-{row_count}.parquet", write_input)


def read_rows(p, path):
    return p | beam.io.ReadFromParquet(str(path), as_rows=True)


def group_with_beam(rows):
    counts = beam.GroupBy("k").aggregate_field("i", CountCombineFn(), "n")
    return rows | counts.aggregate_field("x", MeanCombineFn(), "mean")


def create_join_inputs(p, path):
    rows = p | beam.io.ReadFromParquet(str(path))
    facts = rows | beam.Map(lambda row: TimestampedValue(row, row["i"]))
    dimension = [{"k": f"key {index}", "n": index} for index in range(KEY_COUNT)]
    return facts | beam.WindowInto(FixedWindows(3600)), p | beam.Create(dimension)


def join_with_beam(p, path):
    facts, dimension = create_join_inputs(p, path)
    by_key = beam.pvalue.AsDict(dimension | beam.Map(lambda row: (row["k"], row)))
    return facts | beam.Map(lambda row, index: row | index[row["k"]], by_key)


def add_to_checksum(row, field):
    from benchmarks import beam_schemas  # Beam would pickle a copy of the global.

    beam_schemas._CHECKSUM[field] += row[field] if type(row) is dict else getattr(row, field)


def run_pipeline(build, path, field):
    _CHECKSUM.clear()
    with pipeline("direct", workers=1) as p:
        _ = build(p, path) | "Checksum" >> beam.Map(add_to_checksum, field)
    return _CHECKSUM[field]


#: The field to sum, and the pipelines of Monoidal and of Beam.
WORKLOADS = {
    "Parquet to derived rows": (
        "i",
        lambda p, path: p | mp.Read(path) | mp.ToRows(schema=True),
        read_rows,
    ),
    "Parquet to a NamedTuple": (
        "i",
        lambda p, path: p | mp.Read(path).with_output_types(Event),
        read_rows,
    ),
    "Parquet, aggregated": (
        "n",
        lambda p, path: p | mp.Read(path) | mp.Aggregate(_STATS, "k") | mp.ToRows(schema=True),
        lambda p, path: group_with_beam(read_rows(p, path)),
    ),
    "Beam's rows, aggregated": (
        "n",
        lambda p, path: read_rows(p, path) | mp.Aggregate(_STATS, "k") | mp.ToRows(schema=True),
        lambda p, path: group_with_beam(read_rows(p, path)),
    ),
    "windowed rows, joined": (
        "n",
        lambda p, path: create_join_inputs(p, path) | mp.Join("k"),
        join_with_beam,
    ),
}


def benchmark_workload(name, row_count, repeats=3):
    field, *builders = WORKLOADS[name]
    path = get_input_path(row_count)
    runs = [partial(run_pipeline, build, path, field) for build in builders]
    timing, beam_timing = measure_interleaved(runs, row_count, repeats)
    assert timing.result == beam_timing.result > 0
    return compare_rates(f"{name}, {row_count:,} rows", timing, "plain Beam", beam_timing)


def run_benchmark(scale):
    for row_count in ROW_COUNTS:
        for name in WORKLOADS:
            yield benchmark_workload(name, max(100, int(row_count * scale)))
