import gzip

import pytest

from monoidal._internal.errors import MonoidalError
from monoidal.formats.readers.text.byte_buffers import is_utf8


@pytest.mark.parametrize("split_bytes", [1, 4, 1000])
def test_lines_are_unchanged(read_frame, split_bytes):
    frame = read_frame('\ufeff1\r\n\n"a,b\nNA \né', suffix=".txt", split_bytes=split_bytes)
    assert frame.to_dict(as_series=False) == {"line": ["1", "", '"a,b', "NA ", "é"]}


def test_file_column_holds_path_of_each_line(read_frame):
    frame = read_frame(
        "a\nb", "", gzip.compress(b"c\n"), format="text", suffix="", file_column="file"
    )
    assert [(line, path[-1]) for line, path in frame.rows()] == [("a", "0"), ("b", "0"), ("c", "2")]


def test_empty_file_has_no_lines(read_frame):
    assert read_frame("", suffix=".txt").shape == (0, 1)


@pytest.mark.parametrize("split_bytes", [3, 1000])
def test_invalid_utf8_is_reported_or_collected(read_frame, read_with_bad_rows, split_bytes):
    data = b"one\ntwo\ncaf\xe9\nfour\n"
    with pytest.raises(MonoidalError, match=r"line 3.*`encoding`"):
        read_frame(data, suffix=".txt", split_bytes=split_bytes)
    rows, [bad_row] = read_with_bad_rows(data, suffix=".txt", split_bytes=split_bytes)
    assert (rows, bad_row.line) == ([("one",), ("two",), ("four",)], 3)


def test_text_with_zlib_prefix_is_not_decompressed(read_frame):
    assert read_frame("x^2\nb\n", suffix=".txt")["line"].to_list() == ["x^2", "b"]
    assert read_frame("f\nx^2\nx^3\n", split_bytes=6)["f"].to_list() == ["x^2", "x^3"]


@pytest.mark.parametrize("size", [1, 1 << 20])
@pytest.mark.parametrize("invalid_bytes", [b"\xff", b"\xc3", b"\xc0\x80", b"\xed\xa0\x80"])
def test_is_utf8_validates_small_and_large_buffers(size, invalid_bytes):
    text = "é".encode() * size
    assert is_utf8(text)
    assert not is_utf8(text + invalid_bytes)
