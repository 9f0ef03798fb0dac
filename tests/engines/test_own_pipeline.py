"""Monoidal's transforms in a plain `beam.Pipeline`, with Beam's runners and default options."""

import contextlib

import apache_beam as beam
import numpy as np
import polars as pl
import pytest
from apache_beam.options.pipeline_options import PipelineOptions
from inputs import write_inputs
from jobs import build_statistics, read_table

import monoidal as m
from monoidal import pipelines as mp
from monoidal.runners import pipeline
from monoidal.runners.portable.engines import ENGINES
from monoidal.runners.portable.job_service import acquire_job_service

# An unpatched worker blocks once a bundle has emitted 100 messages of 12 MiB and filled two queues
# of 100 MiB.
BLOCK_BYTES, BLOCK_COUNT = 4 << 20, 400


@contextlib.contextmanager
def open_plain_pipeline(runner, worker_flags):
    """The job server is started here because Beam would start one that binds every interface."""
    with acquire_job_service(ENGINES[runner](None, 2, 0, PipelineOptions([]))) as service:
        flags = [f"--runner={runner.title()}Runner", f"--job_endpoint={service.address}"]
        flags += ["--flink_master=[local]", "--parallelism=2"] if runner == "flink" else []
        with beam.Pipeline(options=PipelineOptions([*flags, *worker_flags])) as p:
            yield p


def write_statistics_of_join(p, input_directory, output_path):
    events = read_table(p, input_directory / "events.csv")
    users = read_table(p, input_directory / "few.parquet") | mp.Project("uid")
    matches = (events, users) | mp.Join("uid", strategy="shuffle", partitions=8)
    matches | mp.Aggregate(build_statistics(), by="k") | "Statistics" >> mp.Write(output_path)


def write_count_of_large_bundle(p, output_path):
    def generate_batches(_):
        block = np.random.default_rng(0).bytes(BLOCK_BYTES)  # incompressible
        for index in range(BLOCK_COUNT):
            yield mp.Batch(pl.DataFrame({"index": [index], "block": [block]}))

    batches = p | beam.Impulse() | beam.FlatMap(generate_batches).with_output_types(mp.Batch)
    totals = mp.Aggregate(m.Record(n=m.Count(), total=m.Sum("index")))
    batches | beam.Reshuffle() | "Totals" >> totals | "Count" >> mp.Write(output_path)


@pytest.mark.parametrize(
    ("release", "environment"),
    [
        ("flink-1.20", "PROCESS"),
        ("flink-2.1", "LOOPBACK"),
        ("spark-4", "PROCESS"),
        ("spark-4", "LOOPBACK"),
    ],
)
def test_plain_pipeline_output_equals_embedded(
    release, environment, use_release, process_worker_flags, tmp_path
):
    write_inputs(tmp_path)
    with pipeline("direct") as p:
        write_statistics_of_join(p, tmp_path, tmp_path / "expected.csv")

    worker_flags = (
        process_worker_flags if environment == "PROCESS" else ["--environment_type=LOOPBACK"]
    )
    with open_plain_pipeline(use_release(release), worker_flags) as p:
        write_statistics_of_join(p, tmp_path, tmp_path / "actual.csv")
        write_count_of_large_bundle(p, tmp_path / "count.csv")

    assert (tmp_path / "actual.csv").read_bytes() == (tmp_path / "expected.csv").read_bytes()
    assert pl.read_csv(tmp_path / "count.csv").rows() == [(BLOCK_COUNT, sum(range(BLOCK_COUNT)))]
