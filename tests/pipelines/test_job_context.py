import gc
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import polars as pl

import monoidal as m
from monoidal import pipelines as mp
from monoidal import runners
from monoidal.pipelines.job_context import get_job_context


class RowCounter:
    """A progress listener that blocks its job until the other job is reading too."""

    def __init__(self, barrier):
        self.barrier = barrier
        self.row_count = 0

    def add_input(self, total_bytes):
        pass

    def advance(self, byte_count, row_count):
        if not self.row_count:
            self.barrier.wait()
        self.row_count += row_count


def test_concurrent_pipelines_have_separate_state(tmp_path):
    barrier = threading.Barrier(2, timeout=120)
    stderr = sys.stderr

    def run_job(row_count):
        input_path = tmp_path / f"in-{row_count}.csv"
        output_path = tmp_path / f"out-{row_count}.csv"
        pl.DataFrame({"k": [row_count] * row_count}).write_csv(input_path)
        listener = RowCounter(barrier)
        with runners.pipeline("direct") as p:
            get_job_context(p).progress_listener = listener
            p | mp.Read(input_path) | mp.Aggregate(m.Count(), by="k") | mp.Write(output_path)
        return listener.row_count, pl.read_csv(output_path).rows()

    with ThreadPoolExecutor(2) as executor:
        actual = list(executor.map(run_job, [3, 5]))
    assert actual == [(3, [(3, 3)]), (5, [(5, 5)])]
    assert sys.stderr is stderr


def test_shared_object_lives_as_long_as_its_pipeline():
    pipeline = runners.pipeline("direct")
    reference = get_job_context(pipeline).share(RowCounter(None))
    gc.collect()
    assert reference.get() is not None
    del pipeline
    gc.collect()
    assert reference.get() is None
