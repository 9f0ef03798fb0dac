"""Plain Beam pipelines that use Apache DataSketches, timed inside the second interpreter."""

import functools
import logging

import apache_beam as beam
import datasketches
import pyarrow as pa
from apache_beam import combiners
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from apache_beam.runners.portability.portable_runner import PortableRunner

from benchmarks.harness import measure_time
from benchmarks.plain_beam import (
    apply_per_group,
    collect_output,
    combine_per_key,
    extract_pairs,
    write_results,
)

# Beam logs a warning for each worker process that it starts.
logging.getLogger("apache_beam.runners.worker.worker_pool_main").setLevel(logging.ERROR)


class _CachedOptions(PipelineOptions):
    """Caches views as Monoidal's `pipeline` does, so both sides have the same start-up cost."""

    view_as = functools.lru_cache(64)(PipelineOptions.view_as)


class DataSketchesHll(beam.CombineFn):
    def create_accumulator(self):
        return _PicklableHll()

    def add_input(self, accumulator, value):
        accumulator.sketch.update(value)
        return accumulator

    def merge_accumulators(self, accumulators):
        union = datasketches.hll_union(12)
        for accumulator in accumulators:
            union.update(accumulator.sketch)
        return _PicklableHll(union.get_result(datasketches.HLL_8).serialize_compact())

    def extract_output(self, accumulator):
        return accumulator.sketch.get_estimate()


class _PicklableHll:
    def __init__(self, serialized=None):
        if serialized:
            self.sketch = datasketches.hll_sketch.deserialize(serialized)
        else:
            self.sketch = datasketches.hll_sketch(12, datasketches.HLL_8)

    def __reduce__(self):
        return _PicklableHll, (self.sketch.serialize_compact(),)


def aggregate_few_keys(rows):
    """Aggregate dict `rows` to (k, (count, mean, max, distinct users)) with Beam's combiners."""
    combine_fn = combiners.TupleCombineFn(
        combiners.CountCombineFn(), combiners.MeanCombineFn(), max, DataSketchesHll()
    )
    pairs = rows | beam.Map(lambda row: (row["k"], (1, row["v"], row["v"], row["user"])))
    return pairs | beam.CombinePerKey(combine_fn)


def sketch_per_group(create_sketch, get_result):
    """Return a factory of transforms that build one sketch per key and call `get_result` on it."""

    def sketch_values(values):
        sketch = create_sketch()
        for value in values:
            sketch.update(value)
        return get_result(sketch)

    return apply_per_group(sketch_values)


AGGREGATIONS = {
    "approx_distinct": combine_per_key(DataSketchesHll()),
    "count_min": sketch_per_group(
        lambda: datasketches.count_min_sketch(5, 272), lambda sketch: sketch.serialize()
    ),
    "heavy_hitters": sketch_per_group(lambda: datasketches.frequent_strings_sketch(7), str),
    "theta": sketch_per_group(
        datasketches.update_theta_sketch, lambda sketch: sketch.get_estimate()
    ),
}


def time_aggregation(name, path, columns, key_columns, value_columns, row_count):
    """Time one run of `AGGREGATIONS[name]` on the embedded runner."""

    def build_pipeline(pipeline):
        rows = pipeline | beam.io.ReadFromParquet(path, columns=columns)
        return rows | extract_pairs(key_columns, value_columns) | AGGREGATIONS[name]()

    return _time_embedded(build_pipeline, row_count)


def time_few_keys(path, row_count):
    """Time one run of the few-keys job on the embedded runner."""
    return _time_embedded(lambda pipeline: _build_few_keys(pipeline, path), row_count)


def time_few_keys_on_engine(job_endpoint, job_options, path, output_directory, row_count, repeats):
    """Time the few-keys job on a running job service, with one process per worker."""
    flags = [
        f"--job_endpoint={job_endpoint}",
        "--environment_type=LOOPBACK",
        "--experiments=use_loopback_process_worker",
        *(f"--{name}={value}" for name, value in job_options.items()),
    ]

    def run_job():
        with beam.Pipeline(PortableRunner(), _CachedOptions(flags)) as pipeline:
            pairs = _build_few_keys(pipeline, path)
            write_results(pairs, output_directory, ("k", pa.string()), "users")

    return measure_time(run_job, row_count, repeats)


def _build_few_keys(pipeline, path):
    rows = pipeline | beam.io.ReadFromParquet(path, columns=["k", "v", "user"])
    return aggregate_few_keys(rows)


def _time_embedded(build_pipeline, row_count):
    def run_job():
        return collect_output(beam.Pipeline(FnApiRunner(), _CachedOptions([])), build_pipeline)

    return measure_time(run_job, row_count, repeats=1)
