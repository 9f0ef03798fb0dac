"""`stream map | sort | stream reduce` on `events` as CSV, compared with plain Python scripts.

Each step is a process, as under Hadoop, so the times include process start-up.
"""

import io
import os
import shlex
import subprocess
import sys
from functools import partial

import polars as pl
from polars.testing import assert_frame_equal

from benchmarks.harness import compare_rates, get_cached_input, measure_time
from benchmarks.workloads import get_events_path

AGGREGATE_OPTIONS = "-a 'n=count()' -a 'mean=mean(v)' -a 'max=max(v)'"

_MAPPER_PREFIX = """
import sys
key_index = next(sys.stdin).split(",").index(sys.argv[1])
states = {}
for line in sys.stdin:
    fields = line.split(",")
    key, value = fields[key_index], fields[2]
"""
_PER_ROW_MAPPER_BODY = r"""
    sys.stdout.write(f"{key}\t1\t{value}\t{value}\n")
"""
_COMBINING_MAPPER_BODY = r"""
    value = float(value)
    if state := states.get(key):
        state[0] += 1
        state[1] += value
        if value > state[2]:
            state[2] = value
    else:
        states[key] = [1, value, value]
sys.stdout.writelines(
    f"{key}\t{count}\t{total}\t{maximum}\n" for key, (count, total, maximum) in states.items()
)
"""
MAPPER_SCRIPTS = {
    "one line per row": _MAPPER_PREFIX + _PER_ROW_MAPPER_BODY,
    "combining in a dict": _MAPPER_PREFIX + _COMBINING_MAPPER_BODY,
}
REDUCER_SCRIPT = r"""
import itertools, operator, sys
print(f"{sys.argv[1]},n,mean,max")
records = (line.split("\t") for line in sys.stdin)
for key, group in itertools.groupby(records, operator.itemgetter(0)):
    count, total, maximum = 0, 0.0, float("-inf")
    for _, partial_count, partial_total, partial_maximum in group:
        count += int(partial_count)
        total += float(partial_total)
        maximum = max(maximum, float(partial_maximum))
    sys.stdout.write(f"{key},{count},{total / count},{maximum}\n")
"""


def run_shell_pipeline(map_command, reduce_command, input_path):
    command = f"{map_command} < {shlex.quote(str(input_path))} | LC_ALL=C sort | {reduce_command}"
    # With unbuffered output, the scripts would make one system call per line.
    environment = os.environ | {"PYTHONUNBUFFERED": ""}
    return subprocess.check_output(command, shell=True, env=environment)


def parse_output(csv_bytes, key):
    return pl.read_csv(io.BytesIO(csv_bytes)).sort(key)


def run_benchmark(scale):
    row_count = int(4_000_000 * scale)
    interpreter = shlex.quote(sys.executable)

    def write_events_csv(path):
        pl.read_parquet(get_events_path(row_count)).write_csv(path)

    input_path = get_cached_input(f"events-{row_count}.csv", write_events_csv)
    for key in ("k", "uid"):
        map_command = f"{interpreter} -m monoidal stream map --by {key} {AGGREGATE_OPTIONS}"
        reduce_command = f"{interpreter} -m monoidal stream reduce --by {key} {AGGREGATE_OPTIONS}"
        run_monoidal = partial(run_shell_pipeline, map_command, reduce_command, input_path)
        timing = measure_time(run_monoidal, row_count, repeats=2)
        table = parse_output(timing.result, key)
        workload = f"Count, mean and max by {table.height:,} keys"
        for mapper_name, mapper_script in MAPPER_SCRIPTS.items():
            map_command = f"{interpreter} -c {shlex.quote(mapper_script)} {key}"
            reduce_command = f"{interpreter} -c {shlex.quote(REDUCER_SCRIPT)} {key}"
            run_peer = partial(run_shell_pipeline, map_command, reduce_command, input_path)
            peer_timing = measure_time(run_peer, row_count, repeats=1)
            assert_frame_equal(parse_output(peer_timing.result, key), table)
            yield compare_rates(
                workload, timing, f"plain Python, {mapper_name}", peer_timing, min_ratio=1
            )
