import datetime as dt
import io
from decimal import Decimal

import polars as pl
import pyarrow as pa
import pytest

from monoidal import MonoidalError
from monoidal.values.columns.conversion import to_rows
from tests.support.corruption import corrupt_bytes

TABLE = pa.table(
    {
        "n": range(100),
        "text": [f"row {n}" if n % 7 else None for n in range(100)],
        "category": pa.array(list("ab") * 50).dictionary_encode(),
        "list": [[n, None] for n in range(100)],
        "price": pa.array([Decimal("1.50")] * 100, pa.decimal128(5, 2)),
        "at": pa.array([dt.datetime(2024, 1, 1)] * 100, pa.timestamp("s", "+05:30")),
    }
)
FORMS = {"file": pa.ipc.new_file, "stream": pa.ipc.new_stream}
each_form = pytest.mark.parametrize("form", FORMS)


def encode_table(table, form="file", **options):
    file = io.BytesIO()
    with FORMS[form](file, table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_table(table, max_chunksize=9)
    return file.getvalue()


@pytest.fixture
def read_rows(read_frame):
    return lambda *contents, **options: to_rows(read_frame(*contents, suffix="", **options))


@each_form
@pytest.mark.parametrize("compression", [None, "lz4", "zstd"])
@pytest.mark.parametrize("split_bytes", [700, 1 << 20])
def test_rows_equal_those_of_pyarrow(read_rows, form, compression, split_bytes):
    file = encode_table(TABLE, form, compression=compression)
    assert read_rows(file, split_bytes=split_bytes) == TABLE.to_pylist()


@each_form
def test_only_selected_columns_are_decoded(read_rows, form):
    file = encode_table(TABLE, form).replace(b"row 50", b"row\xff50")
    assert read_rows(file, columns=("list", "N")) == [
        {"list": [n, None], "N": n} for n in range(100)
    ]
    assert read_rows(file, columns=()) == [{}] * 100
    with pytest.raises(MonoidalError, match=r"cannot be read as Arrow IPC: .*UTF8"):
        read_rows(file)


@pytest.mark.parametrize("write", [pl.DataFrame.write_ipc, pl.DataFrame.write_ipc_stream])
def test_file_of_polars_is_read(read_rows, write):
    frame = pl.DataFrame({"s": ["a" * 20, None], "e": pl.Series(["x", None], dtype=pl.Enum(["x"]))})
    file = io.BytesIO()
    write(frame, file)
    assert read_rows(file.getvalue()) == frame.to_dicts()


@each_form
def test_file_without_rows_has_its_columns(read_frame, form):
    file = encode_table(TABLE.schema.empty_table(), form)
    assert read_frame(file, suffix=".arrow").columns == TABLE.column_names


def test_concatenated_streams_are_one_table(read_rows):
    stream = encode_table(TABLE, "stream")
    assert read_rows(stream * 2) == TABLE.to_pylist() * 2
    with pytest.raises(MonoidalError, match="has other columns than the first"):
        read_rows(stream + encode_table(TABLE.select(["n"]), "stream"))


def test_files_must_have_the_same_columns(read_frame):
    narrow = encode_table(pa.table({"a": pa.array([1], pa.int8())}))
    wide = encode_table(pa.table({"b": [1], "a": [2**40]}), "stream")
    frame = read_frame(narrow, wide, suffix=".arrow", columns=("a",), file_column="path")
    assert frame["a"].to_list() == [1, 2**40]
    assert frame["path"].str.tail(9).to_list() == ["000.arrow", "001.arrow"]
    with pytest.raises(MonoidalError, match="has a column 'b' that the first file lacks"):
        read_frame(narrow, wide, suffix=".arrow")
    with pytest.raises(MonoidalError, match=r"001\.arrow: no column 'b'"):
        read_frame(wide, narrow, suffix=".arrow")


@each_form
@pytest.mark.parametrize("missing_bytes", [1, 8, 9, 100, 2000])
def test_truncated_file_is_an_error(read_rows, form, missing_bytes):
    with pytest.raises(MonoidalError, match=r"^\S+ cannot be read as Arrow IPC: .+$"):
        read_rows(encode_table(TABLE, form)[:-missing_bytes])


@each_form
def test_changed_byte_is_read_or_an_error(read_results, form, capfd):
    def is_readable(data):
        try:
            return bool(read_results(data, suffix=".arrow"))
        except MonoidalError:
            return False

    file = encode_table(TABLE.slice(0, 5), form)
    assert set(map(is_readable, corrupt_bytes(file, 200))) == {True, False}
    assert not capfd.readouterr().err
