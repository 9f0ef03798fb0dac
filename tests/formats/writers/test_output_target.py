import datetime as dt
import errno
import io
import math
import os
import random
from decimal import Decimal
from zoneinfo import ZoneInfo

import duckdb
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from monoidal._internal.errors import MonoidalError
from monoidal.formats.writers import parquet_writer, spools
from monoidal.formats.writers.output_schema import OutputSchema
from monoidal.formats.writers.output_target import OutputTarget
from monoidal.formats.writers.spools import SpoolWriter
from monoidal.formats.writers.table_writer import write_table
from monoidal.storage import LocalStorage
from monoidal.values.columns.conversion import to_column, to_object_column
from monoidal.values.columns.sorting.row_order import RowOrder


def write_spools(target, frames):
    writer = SpoolWriter(target.storage, target.scratch_directory)
    for frame in frames:
        writer.add(frame)
    return [writer.close()]


def write_file(directory, frames, format):
    target = OutputTarget(LocalStorage(), f"{directory}/out.{format}", format, "sorted", "0")
    target.write_file(write_spools(target, frames))
    return (directory / f"out.{format}").read_bytes()


def make_frame(rows):
    return pl.DataFrame([to_column([row[name] for row in rows], name) for name in rows[0]])


def shuffle_into_frames(rows, rows_per_frame, seed):
    rows = random.Random(seed).sample(rows, len(rows))
    return [
        make_frame(rows[start : start + rows_per_frame])
        for start in range(0, len(rows), rows_per_frame)
    ]


NOON = dt.datetime(2020, 1, 1, 12, tzinfo=dt.UTC)
COLUMNS = {
    "integers": ([1, -5, None], pa.int64()),
    "unsigned": ([1, 2**63], pa.uint64()),
    "wide": ([-1, 2**63, 2**100], pa.decimal128(38, 0)),
    "huge": ([1, 2**200], pa.large_string()),
    "numbers": ([1, 1.0, 2.5, 0, 0.0, -0.0], pa.float64()),
    "zeros": ([0.0, -0.0, math.inf], pa.float64()),
    "inexact": ([2**53 + 1, 0.5], pa.large_string()),
    "decimals": ([Decimal("1.5"), Decimal("1.50"), Decimal("0.125"), 7], pa.decimal128(38, 3)),
    "mixed": ([1, "a", "", True, None], pa.large_string()),
    "text": (["", None, 'a,"b"\n', "é"], pa.large_string()),
    "bytes": ([b"", b"\xff", None], pa.large_binary()),
    "instants": ([NOON, NOON.astimezone(ZoneInfo("Asia/Tokyo"))], pa.timestamp("us", "UTC")),
    "lists": ([[], [1], [None, 2.5], [1.0], None], pa.large_list(pa.float64())),
    "sets": ([set(), {2, 1}, (3,)], pa.large_list(pa.int64())),
    "structs": (
        [{"z": 1, "a": None}, {"z": 0, "a": 2**63}, {"z": None, "a": 1}, None],
        pa.struct({"z": pa.int64(), "a": pa.uint64()}),
    ),
    "counts": ([{"a": 1}, {"b": 2, "a": 1}, {"a": 1, "b": 2}, {}, {3: 4}], pa.large_string()),
    "nested zeros": ([[0.0], [-0.0], [0]], pa.large_list(pa.float64())),
    "nested numbers": ([{"a": 1}, {"a": 1.0}], pa.struct({"a": pa.float64()})),
    "nothing": ([None, None], pa.null()),
}


@pytest.mark.parametrize("format", ["csv", "jsonl", "parquet"])
@pytest.mark.parametrize("case", COLUMNS)
def test_bytes_do_not_depend_on_batches_or_order(case, format, tmp_path):
    rows = [{"v": value, "n": n} for value in COLUMNS[case][0] for n in (1, 2)]
    shardings = [
        shuffle_into_frames(rows, rows_per_frame, seed)
        for seed, rows_per_frame in enumerate((1, 1, 2, 3, 100, 100))
    ]
    assert len({write_file(tmp_path, frames, format) for frames in shardings}) == 1


@pytest.mark.parametrize("case", COLUMNS)
def test_parquet_keeps_every_value(case, tmp_path):
    values, expected_type = COLUMNS[case]
    rows = [{"index": index, "v": value} for index, value in enumerate(values)]
    column = pq.read_table(
        io.BytesIO(write_file(tmp_path, shuffle_into_frames(rows, 1, 0), "parquet"))
    )["v"]
    assert column.type == expected_type
    expected = {
        "huge": ["1", str(2**200)],
        "inexact": ["9007199254740993", "0.5"],
        "mixed": ["1", "a", "", "true", None],
        "sets": [[], [1, 2], [3]],
        "counts": ['{"a":1}', '{"a":1,"b":2}', '{"a":1,"b":2}', "{}", '{"3":4}'],
    }
    assert column.to_pylist() == expected.get(case, values)


@pytest.mark.parametrize("format", ["csv", "jsonl", "parquet"])
def test_column_names_are_not_patterns(format, tmp_path):
    frame = make_frame(
        [
            {"*": [1.5], "^a$": -0.0, "": NOON.date(), "#": 1},
            {"*": None, "^a$": 1.0, "": None, "#": "x"},
        ]
    )
    data = write_file(tmp_path, [frame], format)
    read = {"csv": pl.read_csv, "jsonl": pl.read_ndjson, "parquet": pq.read_table}[format]
    assert read(io.BytesIO(data)).shape == (2, 4)


def test_json_lines_are_equal_for_typed_and_object_columns():
    floats = [sign * 10.0**power for power in range(-30, 30) for sign in (1, -1.5)] + [-0.0, None]
    texts = [chr(code) for code in range(8, 130)]
    frame = pl.DataFrame({"*": floats, '"\n': texts, "": [2**62, None] * 61, "b": True})
    schema = OutputSchema.from_names(frame.columns)
    outputs = io.BytesIO(), io.BytesIO()
    as_objects = pl.DataFrame([to_object_column(values.to_list(), values.name) for values in frame])
    for output, input_frame in zip(outputs, (frame, as_objects), strict=True):
        write_table(output, [input_frame], schema, "jsonl")
    assert outputs[0].getvalue() == outputs[1].getvalue() != b""


def test_parquet_keeps_a_type_that_all_batches_share(tmp_path):
    frame = pl.DataFrame({"i": [1], "f": [0.5], "d": [Decimal("1.5")], "t": [NOON]}).cast(
        {"i": pl.Int16, "f": pl.Float32, "d": pl.Decimal(9, 2), "t": pl.Datetime("ns", "UTC")}
    )
    frames = [frame, pl.DataFrame({"i": [None]})]
    assert pl.read_parquet(write_file(tmp_path, frames, "parquet")).schema == frame.schema


@pytest.mark.parametrize("format", ["csv", "tsv", "jsonl", "parquet"])
def test_duckdb_reads_the_same_rows(format, tmp_path):
    rows = [
        (1, "", 0.1 + 0.2, dt.date(2020, 1, 1)),
        (2, None, 5e-324, None),
        (3, 'a,\t"b"\r\n', None, None),
        (4, "=1+1", -1e22, dt.date(1, 1, 1)),
    ]
    write_file(tmp_path, [pl.DataFrame(rows[::-1], ["k", "a, b", "x", "d"], orient="row")], format)
    path = str(tmp_path / f"out.{format}")
    is_delimited = format.endswith("sv")
    query = (
        "from read_csv(?, allow_quoted_nulls = false)" if is_delimited else "from query_table(?)"
    )
    assert duckdb.execute(query, [path]).fetchall() == rows


@pytest.mark.parametrize("format", ["csv", "parquet"])
def test_external_sort_gives_the_bytes_of_in_memory_sort(format, tmp_path, monkeypatch):
    generator = random.Random(1)
    keys = [None, 0, 0.0, "a long key that is stored out of line", *[7] * 10]
    rows = [{"k": generator.choice(keys), "v": generator.randrange(3)} for _ in range(3000)]
    monkeypatch.setattr(parquet_writer, "ROWS_PER_ROW_GROUP", 700)
    expected = write_file(tmp_path, shuffle_into_frames(rows, 3000, 0), format)

    heights = []
    sort = RowOrder.sort

    def record_sort(order, frame):
        heights.append(frame.height)
        return sort(order, frame)

    monkeypatch.setattr(spools, "MAX_SORT_BYTES", 8000)
    monkeypatch.setattr(RowOrder, "sort", record_sort)
    assert write_file(tmp_path, shuffle_into_frames(rows, 100, 1), format) == expected
    assert max(heights[1:]) < 1500  # The first is the sample.


def raise_no_space(*_):
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


@pytest.mark.parametrize("format", ["csv", "jsonl", "parquet"])
def test_full_disk_keeps_the_earlier_output(format, tmp_path):
    class FullStorage(LocalStorage):
        def create(self, path, permissions_from=None):
            file = super().create(path)
            if permissions_from:
                file.write = raise_no_space
            return file

    earlier = write_file(tmp_path, [pl.DataFrame({"a": [1]})], format)
    target = OutputTarget(FullStorage(), f"{tmp_path}/out.{format}", format, "sorted", "1")
    with pytest.raises(MonoidalError, match="No space left"):
        target.write_file(write_spools(target, [pl.DataFrame({"a": [2]})]))
    assert (tmp_path / f"out.{format}").read_bytes() == earlier
