import polars as pl
import pytest

from monoidal._internal.errors import MonoidalError
from tests.support.written_tables import write_frames

SPLIT_SIZES = pytest.mark.parametrize("split_bytes", [5, 1 << 20])


@SPLIT_SIZES
@pytest.mark.parametrize("format", ["csv", "tsv"])
@pytest.mark.parametrize(
    "rows",
    [
        [(1, "a"), (None, None), (2, "b")],
        [(None, None), (None, None), (1, "a")],
        [(1, "a"), (None, None)],
        [(None, None)],
        [(1, ""), (None, ""), (None, " "), (2, None)],
    ],
    ids=str,
)
def test_null_rows_and_empty_strings_round_trip(read_frame, rows, format, split_bytes):
    text = write_frames([pl.DataFrame(rows, ["n", "s"], orient="row")], format)
    assert read_frame(text, split_bytes=split_bytes).rows() == rows
    assert read_frame(text, split_bytes=split_bytes, columns=()).height == len(rows)


@pytest.mark.parametrize("text", ['"k","v"\n"a",""\n', 'k,v\n"a",""\n', 'k, v\na, ""\n'])
def test_empty_string_is_null_where_every_field_is_quoted(read_frame, text):
    assert read_frame("k,v\nb,c\n", text).rows() == [("b", "c"), ("a", None)]


@SPLIT_SIZES
@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("k,v\na,1\nb,2\n,\n,\n", 4),
        ("k,v\r\na,1\r\n,\r\n,\r\nb,2\r\n", 3),
        ("k;v\na;1\n;\n;\nb;2\n", 3),
        ('"k","v"\n"a","1"\n"b","2"\n"",""\n"",""\n', 4),
    ],
)
def test_ambiguous_empty_row_is_an_error_unless_dropped_or_kept(
    read_frame, text, line, split_bytes
):
    with pytest.raises(
        MonoidalError, match=f"line {line}: .*`empty_rows='drop'`.*`empty_rows='keep'`"
    ):
        read_frame(text, split_bytes=split_bytes)
    assert read_frame(text, empty_rows="drop", split_bytes=split_bytes).rows() == [
        ("a", 1),
        ("b", 2),
    ]
    assert read_frame(text, empty_rows="keep", split_bytes=split_bytes).height == 4


@SPLIT_SIZES
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_blank_line_of_single_column_can_be_kept(read_frame, newline, split_bytes):
    text = "k\na\n\n \nb\n".replace("\n", newline)
    assert read_frame(text, split_bytes=split_bytes)["k"].to_list() == ["a", " ", "b"]
    frame = read_frame(text, split_bytes=split_bytes, empty_rows="keep")
    assert frame["k"].to_list() == ["a", None, " ", "b"]
