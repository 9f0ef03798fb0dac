"""Time and peak memory of a shuffle several times larger than the engine's heap."""

import contextlib
import tempfile
import threading
from collections import Counter

import apache_beam as beam
import numpy as np
import polars as pl
import psutil
import pyarrow as pa

import monoidal as m
from benchmarks.engines import iterate_engines
from benchmarks.harness import ComparisonRow, measure_time, sum_counter
from monoidal import pipelines as mp
from monoidal.runners import counters, pipeline, stop_engine

HEAP_BYTES = 1 << 30
KEY_BYTES = 1_000
KEYS_PER_BATCH = 16_000
TASK_BYTES = 64 << 20
PARTITION_BYTES = 16 << 20


def generate_key_batch(seed):
    """Generate a batch of distinct random keys, which cannot be combined or compressed."""
    data = pa.py_buffer(np.random.default_rng(seed).bytes(KEY_BYTES * KEYS_PER_BATCH))
    keys = pa.FixedSizeBinaryArray.from_buffers(pa.binary(KEY_BYTES), KEYS_PER_BATCH, [None, data])
    return mp.Batch(pl.DataFrame({"key": keys}))


@contextlib.contextmanager
def track_peak_memory():
    """Yield a mapping from "JVM" and "worker" to the peak resident bytes of any one process."""
    peak_bytes = Counter()
    stop_event = threading.Event()

    def poll_memory():
        while not stop_event.wait(0.25):
            for child in psutil.Process().children(recursive=True):
                with contextlib.suppress(psutil.Error):
                    process_type = "JVM" if child.name() == "java" else "worker"
                    peak_bytes[process_type] = max(
                        peak_bytes[process_type], child.memory_info().rss
                    )

    threading.Thread(target=poll_memory, daemon=True).start()
    try:
        yield peak_bytes
    finally:
        stop_event.set()


def benchmark_shuffle(runner, input_bytes):
    batch_count = max(1, input_bytes // (KEY_BYTES * KEYS_PER_BATCH))
    key_count = batch_count * KEYS_PER_BATCH
    options = {
        # There is no input file from which to size Spark's tasks. Flink has no task size limit.
        "parallelism": max(2, input_bytes // TASK_BYTES) if runner == "spark" else 2,
        "job_server_jvm_properties": [f"-Xmx{HEAP_BYTES}"],
    }
    partition_count = max(2, input_bytes // PARTITION_BYTES)

    def run_job(output_path):
        with pipeline(runner, workers=2, **options) as p:
            (
                p
                | beam.Create(range(batch_count))
                | beam.Map(generate_key_batch).with_output_types(mp.Batch)
                | "Per key"
                >> mp.Aggregate(m.Record(n=m.Count()), by="key", partitions=partition_count)
                | "Global" >> mp.Aggregate(m.Record(keys=m.Count(), rows=m.Sum("n")))
                | mp.Write(output_path)
            )
        return sum_counter(counters(p.result), "bytes_shuffled")

    with tempfile.TemporaryDirectory() as output_directory, track_peak_memory() as peak_bytes:
        output_path = f"{output_directory}/out.csv"
        timing = measure_time(lambda: run_job(output_path), key_count, repeats=1)
        stop_engine()
        assert pl.read_csv(output_path).rows() == [(key_count, key_count)]
    shuffled_bytes = timing.result
    heap_ratio = shuffled_bytes / HEAP_BYTES
    memory_summary = ", ".join(
        f"{process_type} {byte_count / 1e9:.1f} GB"
        for process_type, byte_count in sorted(peak_bytes.items())
    )
    return ComparisonRow(
        f"{runner}, shuffle through a {HEAP_BYTES >> 30} GiB heap",
        f"{shuffled_bytes / 1e9:.1f} GB in {timing.seconds:.0f} s; peak memory: {memory_summary}",
        ratio=f"{heap_ratio:.1f}x the heap",
        target="3x",
        target_met=heap_ratio >= 3,
    )


def run_benchmark(scale):
    for runner in iterate_engines():
        yield benchmark_shuffle(runner, int(4 * scale * HEAP_BYTES))
