"""Titles, headers and column names: the right rows, or an error that names the option."""

import pytest

from monoidal._internal.errors import MonoidalError

SPLIT_SIZES = pytest.mark.parametrize("split_bytes", [5, 1 << 20])
WIDE_ROWS = "".join(f"s{index},{index},x,y\n" for index in range(200))
SUMMARY = "region,low,high\n" + "north,1,2\n" * 9


@pytest.mark.parametrize(
    "text",
    [
        "shop,units\n" + WIDE_ROWS,
        "shop,units\n\n" + WIDE_ROWS,
        "shop,units\n" + "a,1\n" * 20 + WIDE_ROWS,
        "shop,units\na,1\nb,2\n\n" + SUMMARY,
        "shop,town\na,Oslo\n\n" + SUMMARY,
        "shop, units\na, 1\n\n" + SUMMARY,
        "shop,units,\na,1,\n,,\n" + SUMMARY,
        "#tag,units\n#ai,1\n" + SUMMARY,
        "units\n1\n2\n\n" + SUMMARY,
        "full name\n" + "Ann Lee\n" * 5 + "\n" + SUMMARY,
        "name,\nann,x\nbob,y\n",
    ],
    ids=lambda text: text[:24],
)
def test_table_is_never_skipped_as_title(read_frame, text):
    with pytest.raises(MonoidalError, match=r"line \d+.*(`skip_lines=\d+`|`header=False`)"):
        read_frame(text)


@SPLIT_SIZES
def test_skip_lines_selects_header(read_frame, split_bytes):
    text = "shop,units\na,1\nb,2\n\n" + SUMMARY
    assert read_frame(text, skip_lines=4, split_bytes=split_bytes).rows() == [("north", 1, 2)] * 9
    assert read_frame(text, skip_lines=5, header=False, split_bytes=split_bytes).height == 9
    with pytest.raises(MonoidalError, match="line 5: 3 fields where 2"):
        read_frame(text, skip_lines=0, split_bytes=split_bytes)


@pytest.mark.parametrize(
    "title",
    ["Sales\n", "Sales report\nMade on 3 May\n\n", "# a\n# b\n# c\n# d\n# e\n", "By,me\n\n"],
)
def test_title_is_skipped(read_frame, title):
    assert read_frame(title + SUMMARY).equals(read_frame(SUMMARY))


@pytest.mark.parametrize(
    "text",
    [
        "1,2\n3,4\n",
        "1,2\n",
        "7\n8\n",
        "ann,7\nbob,9\n",
        "NA,1.5\n3,2\n",
        "1990,1991\n1985,2001\n",
        "2024-01-01,rain\n2024-01-02,sun\n",
    ],
)
def test_header_of_values_is_rejected(read_frame, text):
    with pytest.raises(MonoidalError, match=r"line 1: .*`header=False`.*`header=True`"):
        read_frame(text)
    assert read_frame(text, header=False).height == text.count("\n")
    assert read_frame(text, header=True).height == text.count("\n") - 1


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("country,2023,2024\nUS,1,2\n", ["country", "2023", "2024"]),
        ("id,1,2\n7,8,9\n", ["id", "1", "2"]),
        ("a,a,b,a\n1,2,3,4\n", ["a", "a_2", "b", "a_3"]),
        ("k,v\na,1,\nb,2,\n", ["k", "v"]),
        ("k,v,,\na,1,,\n", ["k", "v"]),
        ("k,v,\na,1,2\n", ["k", "v", "column_3"]),
        ('k,""\na,b\nc,1\n', ["k", "column_2"]),
    ],
)
def test_column_names_are_unique_and_omit_trailing_delimiters(read_frame, text, names):
    frame = read_frame(text)
    assert (frame.columns, frame.height) == (names, text.count("\n") - 1)


@pytest.mark.parametrize("units", [",kg,", ",-,", ",kg,$"])
def test_units_row_is_rejected(read_frame, units):
    rows = "a,1,2\nb,3,4\n"
    with pytest.raises(MonoidalError, match=r"001\.csv, line 2: .*row of units.*`header=True`"):
        read_frame(f"k,x,y\n{rows}", f"k,x,y\n{units}\n{rows}", columns=())
    assert read_frame(f"k,x,y\n{units}\n{rows}", columns=(), header=True).height == 3


@pytest.mark.parametrize(
    "text", ["tags\na;b\nc;1\nd;2\n", "# tags\na\tb\nc\t1\n", "t\n \na|b\nc|d\n"]
)
def test_single_column_is_never_skipped_as_title(read_frame, text):
    with pytest.raises(MonoidalError, match=r"title or the header of one column.*`delimiter"):
        read_frame(text)
    assert read_frame(text, delimiter=",").shape == (text.count("\n") - 1, 1)


def test_single_tsv_column_may_have_commas(read_frame):
    assert read_frame("tags\na,b\nc,1\n", suffix=".tsv")["tags"].to_list() == ["a,b", "c,1"]


@SPLIT_SIZES
def test_byte_order_mark_in_value_is_preserved(read_frame, split_bytes):
    frame = read_frame("k,v\n" + "\ufeffa,1\n" * 3, split_bytes=split_bytes)
    assert frame["k"].to_list() == ["\ufeffa"] * 3


def test_delimiter_hint_is_skipped(read_frame):
    assert read_frame("sep=,\nk,v\na,b\n").to_dicts() == [{"k": "a", "v": "b"}]
    assert read_frame("sep=;\na,b;c\n", header=False).rows() == [("a,b", "c")]


def test_repeated_name_is_rejected_only_when_selected_alone(read_frame):
    text = "a,a\n1,2\n"
    assert read_frame(text, columns=()).height == 1
    assert read_frame(text, columns=("a_2",)).rows() == [(2,)]
    assert read_frame(text, columns=("a",), header=True).rows() == [(1,)]
    with pytest.raises(MonoidalError, match=r"both named 'a'.*'a_2'.*`header=True`"):
        read_frame(text, columns=("a",))


def test_late_value_after_trailing_delimiter_is_rejected(read_frame):
    with pytest.raises(MonoidalError, match="line 202: a value follows the last named column"):
        read_frame("k,v\n" + "a,1,\n" * 200 + "b,2,3\n", columns=("k",))


def test_files_with_one_header_may_differ_in_trailing_delimiters(read_frame):
    assert read_frame("k,v\na,1\n", "k,v\nb,2,\n", "k,v\nc,3\n")["v"].to_list() == [1, 2, 3]
