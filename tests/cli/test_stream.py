"""map | sort | combine | sort | reduce prints what `monoidal aggregate` prints."""

import csv
import io
import json
import random
import shlex
import subprocess
import sys
from datetime import date
from decimal import Decimal

import polars as pl
import pytest

import monoidal as m
from monoidal.catalog.registry import REGISTRY
from monoidal.runners.hadoop_streaming.streaming_job import StreamingJob
from monoidal.values.columns.conversion import to_column
from monoidal.values.encoding import key_bytes

AGGREGATES = ["n=count()", "total=sum(v)", "mean=mean(v)", "last=max(day)", "ids=to_set(id)"]
AGGREGATES += ["users=approx_distinct(id)", "each=counts(id)"]
AGGREGATE_OPTIONS = [word for aggregate in AGGREGATES for word in ("-a", aggregate)]
SUM_OPTIONS = ["--by", "k", "-a", "total=sum(v)"]
KEYS = ["a", "a\tb", "a\nb", "a,b", 'a"b', " a", "é", "A", "NA", None]


@pytest.fixture
def get_output(run_command):
    """Run a command. Return its stdout as bytes or, with `fails`, its error line."""

    def get_output(*arguments, stdin=b"", fails=False):
        result = run_command(*arguments, stdin=stdin, text=False)
        return result.assert_error() if fails else result.assert_success()

    return get_output


@pytest.fixture
def run_stream(get_output):
    def run_stream(splits, options, combine_count=0, fails=False):
        lines = b"".join(get_output("stream map", *options, stdin=split) for split in splits)
        for _ in range(combine_count):
            lines = get_output("stream combine", *options, stdin=sort_lines(lines))
        return get_output("stream reduce", *options, stdin=sort_lines(lines), fails=fails)

    return run_stream


def sort_lines(lines):
    return b"".join(sorted(lines.splitlines(keepends=True)))


def to_csv(rows):
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue().encode()


@pytest.fixture(scope="module")
def splits():
    rng = random.Random(1)
    rows = [
        [
            rng.choice(KEYS),
            rng.choice([0.0, -0.0, 1.5, float("nan"), None]),
            rng.randrange(5),
            rng.choice([1e100, -1e100, 0.1, "NA"]),
            f"2024-01-{rng.randint(10, 31)}",
        ]
        for _ in range(600)
    ]
    return [to_csv([["k", "x", "id", "v", "day"], *rows[:100]]), b"", to_csv(rows[100:])]


@pytest.mark.parametrize(
    ("options", "combine_count"),
    [
        (["--by", "k"], 0),
        (["--by", "k,x"], 1),
        (["--by", "day,id", "--where", "x > 1", "--type", "id=float"], 3),
        ([], 1),
        (["--where", "id > 9"], 0),
        (["--by", "k", "--where", "id > 9"], 1),
    ],
)
def test_stream_output_equals_aggregate(get_output, run_stream, splits, options, combine_count):
    expected = get_output("aggregate", "-", *AGGREGATE_OPTIONS, *options, stdin=b"".join(splits))
    stream_options = [*AGGREGATE_OPTIONS, *options, "--columns", "k,x,id,v,day"]
    assert run_stream(splits, stream_options, combine_count) == expected


def test_every_aggregate_matches_when_key_spans_chunks(get_output, run_stream, monkeypatch):
    rng = random.Random(2)
    rows = [
        [rng.choice("abc"), rng.randrange(9) / 4, rng.random(), f"s{rng.randrange(20)}"]
        for _ in range(90)
    ]
    rows += [["d", None, None, None], [None, 2**70, 1, "s"]]
    header = ["k", "x", "y", "s", "b", "i", "t", "v"]
    rows = [
        [*row, rng.random() < 0.9, index, date(2024, 1, 1 + index % 31), f"[{index / 7}]"]
        for index, row in enumerate(rows)
    ]
    options = [f"-a{name}={cls.example}" for name, cls in REGISTRY.items() if name != "concat"]
    options += ["--by", "k", "--type", "x=float", "--type", "y=float"]
    splits = [to_csv([header, *rows[start::3]]) for start in range(3)]
    expected = get_output("aggregate", "-", *options, stdin=to_csv([header, *rows]))
    monkeypatch.setattr("monoidal.runners.hadoop_streaming.streaming_job.CHUNK_BYTES", 1)
    assert run_stream(splits, options) == run_stream(splits, options, combine_count=1) == expected


@pytest.mark.parametrize(
    "value",
    [2**70, date(2024, 2, 29), Decimal("1.50"), ("a", 2**64), b"\xff", "\ud800", True, 0.5],
    ids=ascii,
)
def test_keys_and_extremes_keep_their_values_and_types(value):
    job = StreamingJob(m.Max("v"), ["k"])
    column = to_column([value, None])
    lines = sorted([*job.map([pl.DataFrame({"k": column, "v": column})], {})] * 2)
    assert key_bytes((value,)).hex().encode() in [line.split(b"\t")[0] for line in lines]
    expected = list(value) if isinstance(value, tuple) else value
    actual_rows = job.reduce(job.combine(lines)).rows()
    assert repr(actual_rows) == repr([(expected, expected), (None, None)])


def test_shell_pipeline_runs_without_importing_beam(get_output, splits):
    options, rows = [*AGGREGATE_OPTIONS, "--by", "k"], b"".join(splits)
    step = (
        f"{shlex.quote(sys.executable)} -X importtime -m monoidal stream %s {shlex.join(options)}"
    )
    pipe = " | sort | ".join(step % name for name in ("map", "combine", "reduce"))
    result = subprocess.run(pipe, shell=True, input=rows, capture_output=True, check=True)
    assert result.stdout == get_output("aggregate", "-", *options, stdin=rows)
    assert b"polars" in result.stderr
    assert b"apache_beam" not in result.stderr


def test_combine_outputs_one_line_per_key(get_output):
    lines = get_output("stream map", *SUM_OPTIONS, stdin=b"k,v\na,1\nb,2\na,3\n")
    combined = get_output("stream combine", *SUM_OPTIONS, stdin=sort_lines(lines * 3))
    assert len(combined.splitlines()) == len(lines.splitlines()) == 3
    assert get_output("stream reduce", *SUM_OPTIONS, stdin=combined) == b"k,total\na,12\nb,6\n"


def test_mapper_flushes_states_at_max_bytes():
    job = StreamingJob(m.Record(n=m.Count()), ["k"])
    frames = [pl.DataFrame({"k": pl.int_range(40_000, eager=True) % 3})] * 6
    actual = job.reduce(sorted(job.map(frames, {}, max_bytes=1))).rows()
    assert actual == [(0, 80_004), (1, 79_998), (2, 79_998)]


def test_equal_keys_of_different_types_merge():
    job = StreamingJob(m.Count(), ["k"])
    lines = [line for key in (1.0, 1) for line in job.map([pl.DataFrame({"k": [key]})], {})]
    for ordered in (sorted(lines), sorted(lines, reverse=True)):
        assert repr(job.reduce(job.combine(ordered)).rows()) == "[(1, 2)]"


@pytest.mark.parametrize(
    ("splits", "column", "declared", "expected"),
    [
        ([b"a,1\n", b"b,2.5\n"], "v", "float", b"a,1.0\nb,2.5\n"),
        ([b"7,1\n", b"007,2\n7,3\n"], "k", "text", b"007,2\n7,4\n"),
        ([b"NA,1\n", b"7,2\nNA,3\n"], "k", "int", b"7,2\n,4\n"),
    ],
)
def test_conflicting_inferred_types_require_declaration(
    run_stream, splits, column, declared, expected
):
    options = [*SUM_OPTIONS, "--columns", "k,v"]
    assert f"--type {column}=" in run_stream(splits, options, combine_count=1, fails=True)
    options += ["--type", f"{column}={declared}"]
    assert run_stream(splits, options) == b"k,total\n" + expected


def test_all_null_split_is_compatible_with_any_type(run_stream):
    options = [*SUM_OPTIONS, "--columns", "k,v"]
    assert run_stream([b"a,\n", b"a,2.5\n"], options) == b"k,total\na,2.5\n"


def test_several_reducers_need_declared_types(get_output, monkeypatch):
    def map_without_type_lines(options):
        lines = get_output("stream map", *options, stdin=b"k,v\na,1\n").splitlines(keepends=True)
        return b"".join(line for line in lines if not line.startswith(b"types"))

    lines = map_without_type_lines([*SUM_OPTIONS, "--type", "v=int"])
    assert get_output("stream reduce", *SUM_OPTIONS, stdin=lines) == b"k,total\na,1\n"
    lines = map_without_type_lines(SUM_OPTIONS)
    assert "--type v=" in get_output("stream reduce", *SUM_OPTIONS, stdin=lines, fails=True)
    monkeypatch.setenv("mapreduce_job_reduces", "2")
    assert "--type v=" in get_output("stream map", *SUM_OPTIONS, stdin=b"k,v\na,1\n", fails=True)


def test_json_key_may_be_absent_from_some_splits(run_stream):
    splits = [b'{"k": "a\\r"}\n', b'{"k": "a\\r", "v": 2}\n']
    stdout = run_stream(splits, [*SUM_OPTIONS, "--output-format", "jsonl"])
    assert json.loads(stdout) == {"k": "a\r", "total": 2}
    assert "no record has the key 'v'" in run_stream(splits[:1], SUM_OPTIONS, fails=True)


@pytest.mark.parametrize(
    ("options", "rows"),
    [
        (["--format", "tsv"], b"K\tV\r\na\t1\r\n"),
        (["--delimiter", ";"], b'\xef\xbb\xbf"k";"v"\na;1'),
        (["--no-header"], b"a,1\n"),
        ([], b"Report,\n,\nk,v\na,1\n"),
        (["--totals", "drop"], b"a,1\nTotal,9\n"),
        (["--quote", "'"], b"'a','1'\n"),
    ],
)
def test_columns_option_works_with_layout_options(run_stream, options, rows):
    assert run_stream([rows], [*SUM_OPTIONS, "--columns", "k,v", *options]) == b"k,total\na,1\n"


def test_empty_input_gives_header_or_zero_count(run_stream):
    assert run_stream([b""], ["-a", "n=count()"]) == b"n\n0\n"
    assert run_stream([b"k,v\n"], SUM_OPTIONS) == run_stream([], SUM_OPTIONS) == b"k,total\n"


@pytest.mark.parametrize(
    ("options", "rows", "cause"),
    [
        (["--columns", "k,v"], b"v,k\n1,a\n", "differs from the header"),
        (["--columns", "k,v"], b"a,1\nTotal,9\n", "--totals drop"),
        (["--columns", "k,v"], b"a,1\nk,v\n", "--repeated-headers drop"),
        ([], b"k,v\na,1\nb,2\nTotal,3\n", "--totals drop"),
        (["-a", "top=max(w)"], b"k,v,w\na,1,9\na,1,100\na,1,1O\n", "'1O'"),
        ([], b"k,v\n3.1,1\n3.10,1\n", "--type k="),
        (["--columns", "k,v"], b"k, v\na, 1\n", "a space after"),
        (["--columns", "k,v"], b"a,1\na,1,2\n", "line 2: 3 fields"),
        (["--columns", "k,v"], b'a,1\n"b\n', "never closed"),
        (["--columns", "k,w"], b"a,1\n", "no column 'v'"),
        (["--columns", "k,v", "--format", "jsonl"], b"{}\n", "csv or tsv"),
        (["--hive-by", "k"], b"k,v\n", "No such option"),
        (["--output-format", "parquet"], b"k,v\n", "no output format"),
        (["-a", "k=count()"], b"k,v\n", "both a key and an aggregate"),
        (["-a", "all=concat(k)"], b"k,v\n", "order"),
    ],
)
def test_mapper_error_names_cause(get_output, options, rows, cause):
    assert cause in get_output("stream map", *SUM_OPTIONS, *options, stdin=rows, fails=True)


def test_split_after_first_requires_columns(get_output, monkeypatch):
    monkeypatch.setenv("mapreduce_map_input_start", "4096")
    assert "--columns" in get_output("stream map -a n=count()", stdin=b"a,1\nb,2\n", fails=True)


def test_reducer_rejects_unsorted_mismatched_or_corrupt_lines(get_output):
    lines = get_output("stream map", *SUM_OPTIONS, stdin=b"k,v\na,1\nb,2\n")

    def get_reduce_error(lines, *options):
        return get_output("stream reduce", *SUM_OPTIONS, *options, stdin=lines, fails=True)

    assert "not sorted" in get_reduce_error(lines * 2)
    assert "incompatible" in get_reduce_error(sort_lines(lines), "--where", "v > 1")
    assert "damaged" in get_reduce_error(sort_lines(lines)[:-5])
    assert "checksum" in get_reduce_error(sort_lines(lines).replace(b"AAAA", b"AAAB", 1))
    assert "monoidal stream map" in get_reduce_error(b"k,v\na,1\n")
    assert "got 'b\\t2.5'" in get_reduce_error(lines + b"b\t2.5\n")


def test_unlabelled_total_of_several_splits_is_rejected(get_output):
    command = ["stream map", *SUM_OPTIONS, "--columns", "k,v"]
    split = b"a,1\nb,2\nc,3\nd,4\n,500\n"
    assert "line 5: this row has no label" in get_output(*command, stdin=split, fails=True)
    assert get_output(*command, "--totals", "keep", stdin=split)
