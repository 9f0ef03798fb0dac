"""Every command writes the same bytes on a remote file system as on a local one."""

import datetime as dt
import gzip
import io
import shlex
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from monoidal.cli.app import app
from tests.storage.conftest import Store

EXAMPLES = Path(__file__).parents[2] / "examples"
AGGREGATE = "--by carrier -a 'n=count()' -a 'delay=mean(dep_delay)'"
#: Each job's commands, with `@` for the directory. The last one writes `out.csv`.
JOBS = {
    "aggregate": [f"aggregate '@/nested/**/*.csv*' {AGGREGATE}"],
    "merge": [
        f"aggregate @/flights.csv {AGGREGATE} --save @/states/a.state",
        f"aggregate @/nested {AGGREGATE} --save @/states/b.state/",
        "merge @/states/a.state @/states/b.state --save @/states/b.state",
        "merge @/states/b.state",
    ],
    "inspect": [f"aggregate @/flights.csv {AGGREGATE} --save @/a.state", "inspect @/a.state"],
    "select": [
        "select @/nested -o @/shards/",
        "select @/flights.csv --where 'dep_delay > 0' -o @/shards/",
        "select @/shards --distinct --bad-rows @/bad.jsonl",
    ],
    "hive": [
        "select @/flights.csv -o @/table/ --hive-by carrier",
        "select @/flights.csv -o @/table/ --hive-by origin,month",
        "aggregate @/table --by origin --where 'month = 1' -a 'count()'",
    ],
    "types": ["select @/types.parquet -o @/copy.parquet", "select @/copy.parquet"],
    "profile": ["profile @/flights.csv --save @/a.profile", "merge @/a.profile"],
    "rolling": [f"rolling @/flights.csv --time departure --window 7d {AGGREGATE}"],
    "arrow": ["select @/flights.csv -o @/flights.arrow", f"aggregate @/flights.arrow {AGGREGATE}"],
    "union": ["union @/flights.csv @/nested"],
    "intersect": ["intersect @/flights.csv @/nested"],
    "difference": ["difference @/nested @/flights.csv --all"],
    "join": ["join @/flights.csv @/airports.csv --on dest=code --strategy shuffle"],
    "merge join": [
        "select @/flights.csv -o @/left/ --partition-by dest --partitions 3",
        "select @/airports.csv -o @/right/ --partition-by code --partitions 3",
        "join @/left @/right --on dest=code --strategy merge",
    ],
    "sort": ["sort @/flights.csv --by dep_delay:desc"],
    "top": ["top @/flights.csv --by carrier --order dep_delay:desc -n 2"],
    "wordcount": ["wordcount @/lines.txt"],
    "index": ["index @/posts.csv --text text --id id"],
    "cooccur": ["cooccur @/lines.txt"],
    "similar": ["similar @/posts.csv --text text --id id --threshold 0.1"],
    "bfs": ["bfs @/edges.txt --source 1 -o @/graph.timr", "bfs @/graph.timr --format timr"],
    "sssp": ["sssp @/roads.csv --source Leeds --work-dir @/work --partitions 2"],
    "pagerank": ["pagerank @/edges.txt --iterations 2 --scratch @/scratch --partitions 2"],
    "components": ["components @/edges.txt"],
}


def make_inputs():
    inputs = {path.name: path.read_bytes() for path in EXAMPLES.glob("*.csv")}
    columns = {
        "json": pa.array(['{"a": 1}'], pa.json_()),
        "date64": pa.array([dt.date(2024, 1, 31)], pa.date64()),
        "instant": pa.array([0], pa.timestamp("ms", "UTC")),
    }
    parquet = io.BytesIO()
    pq.write_table(pa.table(columns), parquet)
    return inputs | {
        "nested/a.csv": inputs["flights.csv"],
        "nested/b/c/d.csv.gz": gzip.compress(inputs["flights.csv"]),
        "nested/_temporary/e.csv": b"not a table",
        "types.parquet": parquet.getvalue(),
        "lines.txt": b"to be or not to be\nthat is it\n",
        "edges.txt": b"1 2\n2 3\n4 3\n",
    }


def run_job(store, run_command, commands):
    for command in [*commands[:-1], f"{commands[-1]} -o @/out.csv"]:
        arguments = shlex.split(command.replace("@", store.root))
        run_command(*arguments, beam_args=store.beam_args).assert_success()


def test_every_command_has_a_job():
    covered = {command.split()[0] for commands in JOBS.values() for command in commands}
    assert {command.name for command in app.registered_commands} - covered == {"list"}


@pytest.mark.remote
@pytest.mark.parametrize("store", ["s3", "hdfs", "gcs", "azure"], indirect=True)
@pytest.mark.parametrize("job", JOBS)
def test_output_equals_the_local_output(job, store, run_command, tmp_path):
    local_store = Store(str(tmp_path), [])
    local_store.write(make_inputs())
    store.write(make_inputs())
    run_job(local_store, run_command, JOBS[job])
    run_job(store, run_command, JOBS[job])
    assert store.read("out.csv") == local_store.read("out.csv")
    assert pl.read_csv(store.read("out.csv")).height
    assert len(store.list_files()) == len(local_store.list_files())
    if job == "types":
        assert store.read("copy.parquet") == local_store.read("copy.parquet")


def test_incremental_run_reads_only_what_changed(store, run_command):
    def assert_run(expected_total, expected_stats):
        arguments = "aggregate -a n=sum(n) --stats", store.root, f"--incremental={store.root}/cache"
        result = run_command(*arguments, beam_args=store.beam_args)
        assert result.assert_success() == f"n\n{expected_total}\n"
        assert expected_stats in result.stderr

    store.write({"a.csv": b"n\n1\n", "b/c.csv": b"n\n2\n", "d.csv": b"n\n4\n"})
    assert_run(7, "0 files reused, 3 files scanned, 3 files read")
    store.write({"b/c.csv": b"n\n8\n"})
    store.storage.remove(f"{store.root}/d.csv")
    assert_run(9, "1 files reused, 1 files scanned, 1 files read")
    cache_names = store.list_files("cache/")
    assert len(cache_names) == 3
    store.write(dict.fromkeys(cache_names, b"damaged"))
    assert_run(9, "0 files reused, 2 files scanned, 2 files read")


def test_result_is_printed_through_a_scratch_directory(store, run_command):
    store.write({"a.csv": b"n\n1\n"})
    arguments = "select", f"{store.root}/a.csv", "--scratch", store.root
    assert run_command(*arguments, beam_args=store.beam_args) == (0, "n\n1\n", "")
    assert store.list_files() == ["a.csv"]


@pytest.mark.parametrize("output", ["-o @/out.csv", "-o @/out/", "-o @/", "--save @/out.state"])
def test_earlier_output_inside_the_input_is_rejected(store, run_command, output):
    store.write({"a.csv": b"n\n1\n"})
    arguments = shlex.split(f"aggregate @ -a n=sum(n) {output}".replace("@", store.root))
    run_command(*arguments, beam_args=store.beam_args).assert_success()
    files = store.list_files()
    result = run_command(*arguments, beam_args=store.beam_args)
    assert result.exit_code == 1 and "would count twice" in result.assert_error()
    assert store.list_files() == files
