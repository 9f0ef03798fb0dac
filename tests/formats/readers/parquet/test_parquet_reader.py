from decimal import Decimal

import polars as pl
import pyarrow as pa
import pytest

from monoidal._internal.errors import MonoidalError
from monoidal.formats.readers.parquet import range_reader
from tests.support.parquet_files import write_parquet

TABLE = pa.table(
    {
        "n": range(1000),
        "Name": [f"é{n % 7}" for n in range(1000)],
        "^a.*$": [Decimal("0.10")] * 1000,
        "nested": [{"x": [n]} for n in range(1000)],
    }
)


@pytest.mark.parametrize("split_bytes", [700, 5000, 1 << 20])
def test_rows_are_read_once_in_order(read_frame, split_bytes):
    frame = read_frame(
        write_parquet(TABLE, row_group_size=90), suffix=".parquet", split_bytes=split_bytes
    )
    assert frame.to_dicts() == TABLE.to_pylist()


def test_large_row_group_is_read_in_bounded_batches(read_results, monkeypatch):
    monkeypatch.setattr(range_reader, "MAX_ROWS_PER_BATCH", 100)
    frames = [
        result.frame
        for result in read_results(write_parquet(TABLE), write_parquet(TABLE), suffix="")
    ]
    assert max(map(len, frames)) == 100
    assert pl.concat(frames).to_dicts() == 2 * TABLE.to_pylist()


@pytest.mark.parametrize("copy_count", [1, 3])
def test_selected_columns_have_requested_names(read_frame, copy_count):
    files = [write_parquet(TABLE)] * copy_count
    assert read_frame(*files, suffix=".parquet", columns=("name",)).columns == ["name"]
    assert read_frame(*files, suffix=".parquet", columns=()).shape == (1000 * copy_count, 0)
    paths = read_frame(*files, suffix=".parquet", columns=(), file_column="file")["file"]
    assert paths.value_counts()["count"].to_list() == [1000] * copy_count


def test_file_without_rows_is_empty_table(read_frame):
    assert read_frame(write_parquet(TABLE.slice(0, 0)), suffix=".parquet").shape == (0, 4)


@pytest.mark.parametrize("split_bytes", [400, 1 << 20])
def test_schemas_of_files_are_unified(read_frame, split_bytes):
    files = write_parquet({"k": ["a"], "v": [1]}), write_parquet({"v": [2.5], "K": [None]})
    frame = read_frame(*files, suffix=".parquet", split_bytes=split_bytes)
    assert repr(frame.rows()) == "[('a', 1.0), (None, 2.5)]"


@pytest.mark.parametrize(
    ("second", "message"),
    [
        (write_parquet({"v": [2**53 + 1]}), "cannot hold all of its Int64 values"),
        (write_parquet({"v": ["x"]}), "is String, but Float64"),
        (write_parquet({"v": [0.5]})[:-20], "cannot be read as Parquet"),
    ],
    ids=["rounding", "text", "truncated"],
)
def test_error_names_incompatible_file(read_frame, second, message):
    with pytest.raises(MonoidalError, match=rf"001\.parquet.*{message}"):
        read_frame(write_parquet({"v": [0.5]}), second, suffix=".parquet")
