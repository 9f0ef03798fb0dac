"""Parquet on an S3 server on loopback, compared with the same file on the local disk.

The server shares the machine's cores with the job, so the ratio includes its CPU time.
"""

import os
import tempfile
from functools import partial
from unittest import mock

import monoidal as m
from benchmarks.embedded import aggregate_file, concat_batches
from benchmarks.harness import ComparisonRow, compare_times, measure_interleaved
from benchmarks.workloads import FEW_KEYS, MANY_KEYS, get_events_path
from monoidal.storage.remote.s3 import S3Storage
from tests.support.s3_server import BUCKET, run_s3_server

JOBS = {
    "few keys": (FEW_KEYS, "k"),
    "many keys": (MANY_KEYS, "uid"),
    "count by one column": (m.Count(), "k"),
}


def count_fetched_bytes(run_job):
    with mock.patch.object(
        S3Storage, "fetch_range", autospec=True, side_effect=S3Storage.fetch_range
    ) as fetch_range:
        run_job()
    return sum(stop - start for (_, _, start, stop), _ in fetch_range.call_args_list)


def run_benchmark(scale):
    row_count = int(20_000_000 * scale)
    path = get_events_path(row_count)
    with tempfile.TemporaryDirectory() as directory, run_s3_server(directory) as server:
        os.environ.update(server.environment)
        server.client.upload_file(str(path), BUCKET, path.name)
        for name, (aggregator, key) in JOBS.items():
            remote_job = partial(aggregate_file, f"s3://{BUCKET}/{path.name}", aggregator, key)
            local_job = partial(aggregate_file, path, aggregator, key)
            remote_timing, local_timing = measure_interleaved(
                [remote_job, local_job], row_count, repeats=7
            )
            remote_table = concat_batches(remote_timing.result).sort(key)
            local_table = concat_batches(local_timing.result).sort(key)
            assert remote_table.equals(local_table)
            yield compare_times(
                f"{name}, from S3", remote_timing, "local file", local_timing, max_ratio=1.5
            )
            fetched_bytes = count_fetched_bytes(remote_job)
            file_bytes = path.stat().st_size
            yield ComparisonRow(
                f"{name}, fetched",
                f"{fetched_bytes / 1e6:.0f} MB",
                f"file size: {file_bytes / 1e6:.0f} MB",
                f"{fetched_bytes / file_bytes:.0%}",
            )
