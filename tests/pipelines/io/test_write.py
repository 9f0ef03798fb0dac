import os
import random
import tempfile
from collections import Counter
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import apache_beam as beam
import duckdb
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from apache_beam.testing.test_stream import TestStream as Stream

from monoidal._internal.errors import MonoidalError
from monoidal._internal.threads import TaskQueue
from monoidal.formats.writers import eager_shards, spools
from monoidal.formats.writers.output_target import OutputTarget
from monoidal.formats.writers.spools import SpoolCache, SpoolWriter
from monoidal.pipelines import Batch, Read, Write
from monoidal.pipelines.io import write as write_module
from monoidal.storage import LocalStorage
from tests.support.pipelines import make_beam_pipeline, sum_counters

NOBODY_UID = 65534


def write_elements(elements, path, workers=1, **options):
    with make_beam_pipeline(direct_num_workers=workers) as p:
        table = p | beam.Create([elements]) | beam.FlatMap(list) | beam.Reshuffle()
        _ = table | Write(path, **options)
    return p.result


def make_batch(position=(), **columns):
    return Batch(pl.DataFrame(columns), position)


@pytest.mark.parametrize("extension", ["csv", "parquet"])
def test_bytes_are_equal_for_rows_batches_and_any_worker_count(extension, tmp_path):
    generator = random.Random(0)
    rows = [
        {"k": generator.choice(["b", "a", "", None]), "v": generator.choice([None, 2, 10, -1])}
        for _ in range(60)
    ]
    batches = [Batch(pl.DataFrame(rows[start : start + 2])) for start in range(0, 60, 2)]
    path = tmp_path / f"out.{extension}"
    outputs = set()
    for elements, workers in (rows, 1), (rows[::-1], 3), (batches, 2):
        result = write_elements(elements, path, workers)
        outputs.add(path.read_bytes())
        assert sum_counters(result)["rows_written"] == 60
    assert len(outputs) == 1
    assert os.listdir(tmp_path) == [path.name]
    expected = duckdb.from_arrow(pl.DataFrame(rows).to_arrow()).order("k, v").fetchall()
    assert getattr(pl, f"read_{extension}")(path).rows() == expected


def test_cache_counts_the_entire_buffer_of_a_string_slice(monkeypatch):
    monkeypatch.setattr(spools, "MAX_CACHE_BYTES", 10_000)
    texts = pl.Series([f"{number:040}" for number in range(1000)])
    assert not SpoolCache().try_reserve(texts[:1].to_frame())


def test_batches_beyond_the_cache_capacity_are_spooled(tmp_path, monkeypatch):
    monkeypatch.setattr(spools, "MAX_CACHE_BYTES", 10_000)
    cache = SpoolCache()
    monkeypatch.setattr(write_module, "SpoolCache", lambda: cache)
    batches = [make_batch((start,), a=range(start, start + 500)) for start in range(0, 3000, 500)]
    write_elements(batches, tmp_path / "out.csv")
    assert pl.read_csv(tmp_path / "out.csv")["a"].to_list() == list(range(3000))
    assert not cache.frames


@pytest.mark.parametrize(("step", "workers"), [(1, 1), (-1, 1), (1, 3)])
def test_header_of_rows_with_different_fields_is_independent_of_order(step, workers, tmp_path):
    rows = [{"b": 1}, {"c": 2, "a": 3}, {"a": 4, "c": 5}]
    write_elements(rows[::step], tmp_path / "out.csv", workers)
    assert (tmp_path / "out.csv").read_text() == "a,c,b\n3,2,\n4,5,\n,,1\n"


def test_input_order_follows_positions(tmp_path):
    batches = [
        make_batch((1, 0), a=[5, 4]),
        make_batch((0, 10), a=[7]),
        make_batch((0, 2), a=[9, 8]),
        make_batch(a=[2]),
        make_batch(a=[3, 1]),
    ]
    write_elements(batches, tmp_path / "out.csv", 2, order="input")
    assert (tmp_path / "out.csv").read_text().split() == list("a12398754")


EMPTY_FRAME = pl.DataFrame(schema={"k": pl.String, "n": pl.Int64})


@pytest.mark.parametrize(("batches", "expected"), [([Batch(EMPTY_FRAME)], "k,n\n"), ([], "")])
def test_empty_csv_has_the_header_of_its_batches(batches, expected, tmp_path):
    write_elements(batches, tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text() == expected


@pytest.mark.parametrize(("name", "pattern"), [("out.parquet", "*"), ("out/", "out/*.parquet")])
def test_empty_parquet_has_the_schema_of_its_batches(name, pattern, tmp_path):
    write_elements([Batch(EMPTY_FRAME)], f"{tmp_path}/{name}")
    assert pl.read_parquet(tmp_path / pattern).schema == EMPTY_FRAME.schema


def test_parquet_without_batches_has_no_columns(tmp_path):
    write_elements([], tmp_path / "out.parquet")
    assert pq.read_table(tmp_path / "out.parquet").shape == (0, 0)


def test_windows_are_written_as_one_table(tmp_path):
    with make_beam_pipeline() as p:
        _ = (
            p
            | beam.Create([25, 1])
            | beam.Map(lambda t: beam.window.TimestampedValue({"t": t}, t))
            | beam.WindowInto(beam.window.FixedWindows(10))
            | Write(tmp_path / "out.jsonl")
        )
    assert (tmp_path / "out.jsonl").read_text() == '{"t":1}\n{"t":25}\n'


def test_unbounded_input_is_rejected(tmp_path):
    with pytest.raises(MonoidalError, match="unbounded"):
        _ = make_beam_pipeline() | Stream().add_elements([{"a": 1}]) | Write(tmp_path / "out.csv")


def test_shards_share_a_schema_and_replace_only_earlier_shards(tmp_path, monkeypatch):
    monkeypatch.setattr(write_module, "MAX_SPOOL_BYTES", 1)
    directory = tmp_path / "out [1]"
    batches = [
        make_batch(a=[None]),
        make_batch(a=[1], b=["x"]),
        make_batch(a=pl.Series([2**70], dtype=pl.Int128)),
    ]
    write_elements(batches, f"{directory}/", 2)
    shards = sorted(directory.glob("part-*.parquet"))
    assert len(shards) == 3 and len({pq.read_schema(shard) for shard in shards}) == 1
    assert {pq.read_table(shard)["a"][0].as_py() for shard in shards} == {None, 1, 2**70}

    unrelated_names = {"part-00007-abcdef.parquet", "notes.txt"}
    for name in unrelated_names:
        (directory / name).write_text("unrelated")
    with (directory / ".monoidal-shards").open("a") as listing:
        listing.write("notes.txt\n")
    write_elements([make_batch(a=[3])], f"{directory}/", format="csv")
    (shard,) = directory.glob("*.csv")
    assert shard.read_text() == "a\n3\n"
    assert set(os.listdir(directory)) == {*unrelated_names, shard.name, ".monoidal-shards"}


@pytest.mark.parametrize("name", ["out.csv", "out/"])
def test_failed_job_changes_nothing_after_discard(name, tmp_path, monkeypatch):
    monkeypatch.setattr(eager_shards, "ROWS_PER_ROW_GROUP", 1)
    monkeypatch.setattr(eager_shards, "TaskQueue", partial(TaskQueue, synchronous=True))

    def read_files():
        return {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    write_elements([make_batch(a=[1])], f"{tmp_path}/{name}")
    original_files = read_files()
    write = Write(f"{tmp_path}/{name}")
    with pytest.raises(Exception, match="division"), make_beam_pipeline() as p:
        _ = (
            p
            | beam.Create([0])
            | beam.FlatMap(lambda zero: (make_batch(a=[1 / divisor]) for divisor in (1, zero)))
            | write
        )
    assert original_files.items() < read_files().items()
    write.discard()
    assert read_files() == original_files


@pytest.mark.parametrize("name", ["out.csv", "out/"])
def test_retried_steps_write_no_duplicates(name, tmp_path, monkeypatch):
    def make_retried(step):
        def run_twice(*arguments):
            step(*arguments)
            return step(*arguments)

        return run_twice

    for step_name in "write_file", "write_shard", "commit_shards", "remove_scratch":
        monkeypatch.setattr(OutputTarget, step_name, make_retried(getattr(OutputTarget, step_name)))
    add = SpoolWriter.add

    def add_after_failed_attempt(writer, *arguments):
        failed_writer = SpoolWriter(LocalStorage(), Path(writer.spool.path).parent)
        add(failed_writer, *arguments)
        add(writer, *arguments)
        failed_writer.close()

    monkeypatch.setattr(SpoolWriter, "add", add_after_failed_attempt)
    write_elements([make_batch(a=[1]), make_batch(a=[1])], f"{tmp_path}/{name}", format="csv")
    assert [path.read_text() for path in tmp_path.rglob("*.csv")] == ["a\n1\n1\n"]


def test_output_may_replace_the_input(tmp_path):
    path = tmp_path / "data.csv"
    path.write_text("a\n2\n1\n")
    with make_beam_pipeline() as p:
        _ = p | beam.Create([0, 1]) | beam.Map(lambda _: Batch(pl.read_csv(path))) | Write(path)
    assert path.read_text() == "a\n1\n1\n2\n2\n"


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("out.ods", {}, "end it with .csv"),
        ("out.csv", {"format": "parquet"}, "its extension is csv"),
        ("out/", {"format": "parket"}, "did you mean 'parquet'"),
        ("out.csv", {"order": "sort"}, "did you mean 'sorted'"),
        ("directory.csv", {}, "not a regular file"),
        ("file/out.csv", {}, "is not a directory"),
        ("file/", {}, "is not a directory"),
    ],
)
def test_constructor_rejects_invalid_arguments(name, options, message, tmp_path):
    (tmp_path / "directory.csv").mkdir()
    (tmp_path / "file").touch()
    with pytest.raises(MonoidalError, match=message):
        Write(f"{tmp_path}/{name}", **options)


@contextmanager
def drop_root_privileges():
    if os.geteuid() != 0:
        yield
        return
    os.setresuid(NOBODY_UID, NOBODY_UID, 0)
    try:
        yield
    finally:
        os.setresuid(0, 0, 0)


@pytest.mark.parametrize("name", ["out.csv", "out/", "new/deeper/"])
def test_unwritable_directory_is_rejected_and_unchanged(name):
    with tempfile.TemporaryDirectory() as directory:  # Only its owner can enter `tmp_path`.
        write_elements([make_batch(a=[1])], f"{directory}/out.csv")
        os.chmod(directory, 0o555)
        with drop_root_privileges():
            with pytest.raises(MonoidalError, match="not writable"):
                Write(f"{directory}/{name}")
            # The error if the permissions change after the constructor.
            with pytest.raises(MonoidalError, match="Permission denied"):
                LocalStorage().replace(f"{directory}/{name}".rstrip("/"), b"new")
        contents = {path.name: path.read_text() for path in Path(directory).iterdir()}
        assert contents == {"out.csv": "a\n1\n"}


def test_version_1_shard_listing_is_followed(tmp_path):
    shard, orphan, unlisted = (f"part-00000-{digit * 12}.csv" for digit in "abc")
    for name in shard, orphan, unlisted:
        (tmp_path / name).write_text("a\n1\n")
    (tmp_path / ".monoidal-shards").write_text(f"{shard}\n-{orphan}\n")
    assert [Path(file.path).name for file in Read(tmp_path).files] == [shard, unlisted]
    write_elements([make_batch(a=[2])], f"{tmp_path}/")
    assert [path.name for path in tmp_path.glob("part-*.csv")] == [unlisted]


EAGER_COLUMNS = {
    "*": pl.Series(range(10), dtype=pl.UInt8),
    "text": ["a", None] * 5,
    "price": pl.Series(range(10), dtype=pl.Decimal(9, 2)),
    "time": pl.Series(range(10), dtype=pl.Datetime("ms")),
}


@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.parametrize(
    "last_columns", [EAGER_COLUMNS, {"*": [2**40], "extra": [0.5]}], ids=["same", "wider"]
)
def test_eagerly_encoded_shards_have_the_final_schema(last_columns, workers, tmp_path, monkeypatch):
    monkeypatch.setattr(eager_shards, "ROWS_PER_ROW_GROUP", 170)
    encoded_row_counts = []
    add_row_group = eager_shards._Shard.add_row_group

    def record_row_group(shard, rows, *arguments):
        encoded_row_counts.append(rows.height)
        add_row_group(shard, rows, *arguments)

    monkeypatch.setattr(eager_shards._Shard, "add_row_group", record_row_group)
    batches = [make_batch(**EAGER_COLUMNS)] * 45 + [make_batch(**last_columns)]
    with make_beam_pipeline(direct_num_workers=workers) as p:
        _ = p | beam.Impulse() | beam.FlatMap(lambda _: batches) | Write(f"{tmp_path}/")
    shards = list(map(pq.ParquetFile, tmp_path.glob("*.parquet")))
    assert encoded_row_counts.count(170) == 2
    assert len({shard.schema_arrow for shard in shards}) == 1
    tables = [batch.frame.to_arrow() for batch in batches]
    expected = pa.concat_tables(tables, promote_options="permissive")
    actual = pa.concat_tables(shard.read() for shard in shards)
    assert actual.schema == expected.schema
    assert Counter(map(str, actual.to_pylist())) == Counter(map(str, expected.to_pylist()))
    assert sum_counters(p.result)["rows_written"] == expected.num_rows
