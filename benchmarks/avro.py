"""Reading Avro, against Beam's `ReadFromAvro` on the same runner."""

from functools import partial

import apache_beam as beam
import fastavro
import polars as pl

import monoidal as m
from benchmarks.embedded import aggregate_file, concat_batches, run_embedded
from benchmarks.harness import compare_rates, get_cached_input, measure_interleaved
from benchmarks.workloads import get_events_path
from monoidal import pipelines as mp

SCHEMA = {
    "type": "record",
    "name": "Event",
    "fields": [
        {"name": "k", "type": "string"},
        {"name": "uid", "type": "long"},
        {"name": "v", "type": "double"},
        {"name": "user", "type": ["null", "string"]},
    ],
}


def get_avro_path(row_count, codec):
    def write_avro(path):
        records = pl.read_parquet(get_events_path(row_count)).iter_rows(named=True)
        with path.open("wb") as file:
            fastavro.writer(file, SCHEMA, records, codec, sync_interval=64_000)

    return get_cached_input(f"events-{row_count}-{codec}.avro", write_avro)


class CountRows(beam.DoFn):
    """Adds almost no time to the read, and requires every column."""

    def __init__(self, are_batches):
        self.are_batches = are_batches

    def start_bundle(self):
        self.row_count = 0

    def process(self, element):
        self.row_count += len(element) if self.are_batches else 1

    def finish_bundle(self):
        yield beam.window.GlobalWindows.windowed_value(self.row_count)


def count_rows(create_read, path):
    count = beam.ParDo(CountRows(are_batches=create_read is mp.Read))
    return sum(run_embedded(lambda p: p | create_read(str(path)) | count))


def sum_with_beam(path):
    to_pairs = beam.Map(lambda row: (row["k"], row["uid"]))
    read = beam.io.ReadFromAvro(str(path))
    return run_embedded(lambda p: p | read | to_pairs | beam.CombinePerKey(sum))


def run_benchmark(scale):
    row_count = int(2_000_000 * scale)
    for codec in "null", "deflate":
        path = get_avro_path(row_count, codec)
        functions = [partial(count_rows, read, path) for read in (mp.Read, beam.io.ReadFromAvro)]
        timing, peer_timing = measure_interleaved(functions, row_count, repeats=2)
        assert timing.result == peer_timing.result == row_count
        yield compare_rates(f"all columns, codec {codec}", timing, "Beam", peer_timing, min_ratio=5)
    functions = [partial(aggregate_file, path, m.Sum("uid"), "k"), partial(sum_with_beam, path)]
    timing, peer_timing = measure_interleaved(functions, row_count, repeats=2)
    assert dict(concat_batches(timing.result).rows()) == dict(peer_timing.result)
    yield compare_rates("sum by key, codec deflate", timing, "Beam", peer_timing, min_ratio=5)
