"""Peak memory of the embedded runner, for shuffles much larger than its in-memory buffers."""

import subprocess
import sys
from pathlib import Path

import apache_beam as beam
import numpy as np
import polars as pl

import monoidal as m
from benchmarks.harness import ReportRow, format_header
from monoidal import patterns
from monoidal import pipelines as mp
from monoidal.runners import counters, pipeline

HEADER = format_header("Job", "Rows", "Shuffled", "Peak memory")

ROWS_PER_BATCH = 500_000
JOBS = {
    "`Aggregate`, one key per row": lambda: mp.Aggregate(m.Max("text"), "id"),
    "`Distinct`": mp.Distinct,
    "`Sort`": lambda: patterns.Sort("id"),
}


def generate_batch(batch_index):
    """Generate rows of about 400 bytes, each with a unique id."""
    row_indices = np.arange(ROWS_PER_BATCH) + batch_index * ROWS_PER_BATCH
    ids = pl.Series("id", row_indices * 7919 % (1 << 31))
    return mp.Batch(ids.to_frame().with_columns(text=ids.cast(str).str.pad_end(375, "x")))


def measure_job(job_name, batch_count):
    """Run `JOBS[job_name]`. Print its largest shuffle and this process's peak memory, in bytes."""

    def assert_row_count(row_count):
        assert row_count == batch_count * ROWS_PER_BATCH

    with pipeline("direct") as p:
        batch_indices = p | beam.Create(range(batch_count))
        table = batch_indices | beam.Map(generate_batch).with_output_types(mp.Batch)
        output = table | JOBS[job_name]()
        output | beam.Map(len) | beam.CombineGlobally(sum) | beam.Map(assert_row_count)
    shuffled_bytes = max(
        step_counters.get("bytes_shuffled", 0) for step_counters in counters(p.result).values()
    )
    process_status = Path("/proc/self/status").read_text()
    peak_kilobytes = int(process_status.split("VmHWM:")[1].split()[0])
    print(shuffled_bytes, peak_kilobytes * 1024)


def run_benchmark(scale):
    batch_count = max(1, int(24 * scale))
    for job_name in JOBS:
        program = (
            f"from benchmarks.spilling import measure_job; measure_job({job_name!r}, {batch_count})"
        )
        output = subprocess.check_output([sys.executable, "-c", program])
        shuffled_bytes, peak_bytes = map(int, output.split())
        yield ReportRow(
            job_name,
            f"{batch_count * ROWS_PER_BATCH:,}",
            f"{shuffled_bytes / 1e9:.1f} GB",
            f"{peak_bytes / 1e9:.1f} GB",
            target_met=None,
        )
