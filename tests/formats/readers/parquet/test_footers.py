"""Unusual footers and pages, and the ranges that are requested of a remote file."""

import datetime as dt
import errno
import random

import pyarrow as pa
import pytest
from thrift.Thrift import TType

from monoidal._internal.errors import MonoidalError
from monoidal.formats.readers.parquet import range_reader
from monoidal.storage.errors import make_storage_error
from monoidal.values.columns.conversion import to_values
from tests.support.parquet_files import (
    EditableFile,
    insert_empty_page,
    replace_schema,
    set_row_count,
    write_parquet,
)
from tests.support.parquet_reading import MemoryStorage, read_files, read_table

pytestmark = pytest.mark.usefixtures("assert_no_panic")
LOCAL_AND_REMOTE = pytest.mark.parametrize("remote", [False, True], ids=["local", "remote"])
ROWS = {"id": list(range(30)), "v": [f"x{index % 4}" for index in range(30)]}


@pytest.fixture
def assert_no_panic(capfd):
    yield
    assert "panicked" not in capfd.readouterr().err


@LOCAL_AND_REMOTE
@pytest.mark.parametrize("copy_count", [1, 2])
@pytest.mark.parametrize("row_count", [0, 5, 50])
def test_row_groups_override_row_count_of_footer(row_count, copy_count, remote):
    files = [set_row_count(write_parquet(ROWS, row_group_size=20), row_count)] * copy_count
    assert read_table(*files, remote=remote)["v"].to_list() == ROWS["v"] * copy_count
    assert read_table(*files, remote=remote, columns=()).height == 30 * copy_count


@LOCAL_AND_REMOTE
@pytest.mark.parametrize("max_rows", [10, 1000], ids=["streamed", "in memory"])
@pytest.mark.parametrize("page_index", [0, 1, 2])
@pytest.mark.parametrize("values", [ROWS["v"], [dt.datetime(1, 1, 1)] * 30], ids=["text", "int96"])
def test_rows_after_empty_page_are_read(values, page_index, max_rows, remote, monkeypatch):
    monkeypatch.setattr(range_reader, "MAX_ROWS_PER_BATCH", max_rows)
    data = write_parquet(
        {"id": ROWS["id"], "v": values},
        compression="none",
        use_dictionary=False,
        max_rows_per_page=10,
        use_deprecated_int96_timestamps=True,
    )
    assert read_table(insert_empty_page(data, page_index), remote=remote)["v"].to_list() == values


@LOCAL_AND_REMOTE
@pytest.mark.parametrize("row_count", [20, 40])
def test_row_group_with_wrong_row_count_is_rejected(row_count, remote):
    file = EditableFile(write_parquet(ROWS))
    file.footer[3][1] = file.row_groups[0][3][1] = row_count
    with pytest.raises(MonoidalError, match=rf"0\.parquet.*has {row_count} rows.*column has 30"):
        read_table(file.to_bytes(), remote=remote)


@LOCAL_AND_REMOTE
def test_pages_with_too_few_rows_are_rejected(remote):
    file = EditableFile(write_parquet({"v": [dt.time(1)] * 30}))
    file.footer[3][1] = file.row_groups[0][3][1] = file.get_chunks()[0][5][1] = 40
    with pytest.raises(MonoidalError, match=r"0\.parquet.*gives 40 rows.*pages have 30"):
        read_table(file.to_bytes(), remote=remote)


def store_zero_dictionary_offset(file, chunk):
    chunk[9], chunk[11] = chunk[11], [TType.I64, 0]


def omit_dictionary_offset(file, chunk):
    chunk[9] = chunk.pop(11)


def omit_dictionary_header_from_size(file, chunk):
    file.footer[6][1] = b"parquet-mr version 1.2.8"
    chunk[7][1] -= 14


@LOCAL_AND_REMOTE
@pytest.mark.parametrize(
    "edit", [store_zero_dictionary_offset, omit_dictionary_offset, omit_dictionary_header_from_size]
)
def test_wrong_dictionary_offsets_are_tolerated(edit, remote):
    padding = [random.Random(index).randbytes(10_000) for index in range(30)]
    file = EditableFile(write_parquet({"before": padding, "v": ROWS["v"], "after": padding}))
    edit(file, file.get_chunks()[1])
    assert read_table(file.to_bytes(), remote=remote, columns=("v",))["v"].to_list() == ROWS["v"]


def test_chunk_outside_of_file_is_rejected():
    file = EditableFile(write_parquet(ROWS))
    file.get_chunks()[1][7][1] = 10**9
    with pytest.raises(MonoidalError, match="column 'v' lies outside of the file"):
        read_table(file.to_bytes())


REQUIRED, OPTIONAL, REPEATED = range(3)
MAP, MAP_KEY_VALUE, LIST = 1, 2, 3


def write_lists(item_type, values, nullable=True):
    field = pa.field("v", pa.list_(pa.field("item", item_type, nullable=False)), nullable)
    table = pa.table([[0, 1], values], pa.schema([("id", pa.int64()), field]))
    return write_parquet(table, store_schema=False)


def write_pairs(nullable):
    fields = [pa.field(name, pa.int64(), nullable) for name in "ab"]
    return write_lists(pa.struct(fields), [[{"a": 1, "b": 2}], []])


def make_leaves(repetition):
    return [("a", repetition, 0, None), ("b", repetition, 0, None)]


LEGACY_SCHEMAS = {
    "two-level list": (
        write_lists(pa.int64(), [[1, 2], []]),
        [("v", OPTIONAL, 1, LIST), ("array", REPEATED, 0, None)],
        [[1, 2], []],
    ),
    "repeated field": (
        write_lists(pa.int64(), [[1, 2], []], nullable=False),
        [("v", REPEATED, 0, None)],
        [[1, 2], []],
    ),
    "map without values": (
        write_lists(pa.int64(), [[1, 2], []]),
        [("v", OPTIONAL, 1, MAP), ("key_value", REPEATED, 1, None), ("key", REQUIRED, 0, None)],
        [[1, 2], []],
    ),
    "outer MAP_KEY_VALUE": (
        write_pairs(nullable=False),
        [
            ("v", OPTIONAL, 1, MAP_KEY_VALUE),
            ("m", REPEATED, 2, None),
            *make_leaves(REQUIRED),
        ],
        [{1: 2}, {}],
    ),
    "optional map key": (
        write_pairs(nullable=True),
        [("v", OPTIONAL, 1, MAP), ("m", REPEATED, 2, MAP_KEY_VALUE), *make_leaves(OPTIONAL)],
        [{1: 2}, {}],
    ),
}


@pytest.mark.parametrize("case", LEGACY_SCHEMAS)
def test_legacy_nested_schemas_are_read(case):
    data, elements, expected = LEGACY_SCHEMAS[case]
    assert to_values(read_table(replace_schema(data, *elements))["v"]) == expected


def test_name_with_dot_does_not_select_struct_field():
    table = {"a": [{"b": dt.time(1)}], "a.b": [dt.time(2)]}
    assert read_table(write_parquet(table), columns=("a.b",)).rows() == [(dt.time(2),)]


def test_repeated_name_of_unused_columns_is_ignored():
    table = pa.table([[1], [2], [3]], names=["x", "v", "x"])
    assert read_table(write_parquet(table), columns=("v",)).rows() == [(2,)]


@pytest.fixture(scope="module")
def wide_file():
    generator = random.Random(0)
    columns = {name: [generator.randbytes(1000) for _ in range(1000)] for name in "abcd"}
    return columns, write_parquet(columns, row_group_size=500, write_statistics=False)


@pytest.mark.parametrize(("copy_count", "split_bytes"), [(1, 1 << 30), (1, 2 << 20), (3, 1 << 30)])
def test_remote_file_is_read_by_ranges_of_needed_columns(wide_file, copy_count, split_bytes):
    columns, data = wide_file
    files = [data] * copy_count
    frames, requests = read_files(*files, remote=True, columns=("b",), split_bytes=split_bytes)
    assert [value for frame in frames for value in frame["b"]] == columns["b"] * copy_count
    assert sum(stop - start for start, stop in requests) < 0.32 * len(data) * copy_count


def test_count_requests_only_footers(wide_file):
    _, data = wide_file
    frames, requests = read_files(data, remote=True, columns=(), split_bytes=1 << 30)
    assert sum(map(len, frames)) == 1000
    assert [stop for _, stop in requests] == [len(data)] * 2  # One to plan, and one to read.


def test_footer_longer_than_first_request_is_read():
    table = pa.table(ROWS).replace_schema_metadata({"note": "x" * 200_000})
    assert read_table(write_parquet(table), remote=True).to_dict(as_series=False) == ROWS


@pytest.mark.parametrize("successful_requests", [0, 1, 2])
def test_storage_error_is_not_reported_as_damage(wide_file, successful_requests):
    class FailingStorage(MemoryStorage):
        def fetch_range(self, path, start, stop):
            if len(self.requests) >= successful_requests:
                raise make_storage_error(errno.EIO, path, "connection refused")
            return super().fetch_range(path, start, stop)

    with pytest.raises(MonoidalError, match=r"^\S+: connection refused$"):
        read_files(wide_file[1], remote=True, storage_type=FailingStorage)


@pytest.mark.parametrize("data", [b"", b"PAR1", b"PAR1" + b"\xff" * 20 + b"PAR1", b"a,b\n" * 10])
def test_file_without_footer_is_rejected(data):
    with pytest.raises(MonoidalError, match=r"0\.parquet cannot be read as Parquet"):
        read_table(data)


@pytest.mark.parametrize("histogram_field", [2, 3], ids=["repetition", "definition"])
def test_level_histogram_of_wrong_length_is_an_error(histogram_field):
    file = EditableFile(write_parquet(ROWS, row_group_size=20))
    size_statistics = {histogram_field: (TType.LIST, (TType.I64, [1] * 5))}
    file.get_chunks()[-1][16] = (TType.STRUCT, size_statistics)
    with pytest.raises(MonoidalError, match="histogram size mismatch"):
        read_table(file.to_bytes())
