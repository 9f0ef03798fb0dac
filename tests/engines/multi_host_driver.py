"""The job of test_multi_host.py.

Usage: multi_host_driver.py OUTPUT_URL PAUSE_FILE RUNNER [MASTER BEAM_FLAG...]
"""

import contextlib
import os
import socket
import sys
import tempfile
import threading
import time
from pathlib import Path

import apache_beam as beam
from jobs import build_statistics, read_table

from monoidal import pipelines as mp
from monoidal.runners import pipeline

BARRIER_TIMEOUT_SECONDS = 60


def record_activity(batch, pause_file, host_count):
    """Wait for the other hosts, since Spark's locality could give one host every read task."""
    Path(tempfile.gettempdir(), "has-read-input").touch()
    readers = Path(f"{pause_file}.readers")
    readers.mkdir(exist_ok=True)
    (readers / socket.gethostname()).touch()
    deadline = time.monotonic() + BARRIER_TIMEOUT_SECONDS
    while len(os.listdir(readers)) < host_count and time.monotonic() < deadline:
        time.sleep(0.1)
    return batch


def pause_first_caller(batch, pause_file):
    """In the first worker that calls this, link `pause_file` to the host name and block forever."""
    with contextlib.suppress(FileExistsError):
        Path(pause_file).symlink_to(socket.gethostname())
        threading.Event().wait()
    return batch


output_url, pause_file, runner, *cluster_arguments = sys.argv[1:]
options = {}
if cluster_arguments:
    master, *beam_flags = cluster_arguments
    options = {"master": master, "workers": 2, "retries": 3, "beam_args": beam_flags}

with pipeline(runner, **options) as p:
    events = read_table(p, "s3://test/input/events.parquet")
    host_count = options.get("workers", 1)
    events |= beam.Map(record_activity, pause_file, host_count).with_output_types(mp.Batch)
    users = read_table(p, "s3://test/input/users.csv")

    aggregate = mp.Aggregate(build_statistics(), by="k")
    events | "Aggregate" >> aggregate | "Table" >> mp.Write(f"{output_url}/aggregate.csv")
    events | "States" >> aggregate.states() | mp.WriteStates(f"{output_url}/saved.state")

    # The pause follows a shuffle, so a host that dies in it also loses finished map output.
    matches = (events, users) | mp.Join("uid", "full", strategy="shuffle", partitions=8)
    matches |= beam.Map(pause_first_caller, pause_file).with_output_types(mp.Batch)
    matches | "Matches" >> mp.Write(f"{output_url}/join.csv")
