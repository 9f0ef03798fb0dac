"""Strict quoting: the bytes that are written, and which files are read as strict."""

import csv
import io

import duckdb
import pandas as pd
import polars as pl
import pytest

from monoidal._internal.errors import MonoidalError
from monoidal.formats.writers.layout_ambiguity import SAMPLE_ROWS
from monoidal.values.column_uses import ColumnUses, Use
from tests.support.written_tables import write_frames

TABLE = {"id": [1, 2, None], "price": ["1.50", "1e5", None], "note": ['a "b"', "c,d", None]}
STRICT_CSV = b'"id",price,note\n1,"1.50","a ""b"""\n2,"1e5","c,d"\n,,\n'


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        (TABLE, STRICT_CSV),
        ({"n": [1, None], "s": ["a", None]}, b'"n",s\n1,a\n,\n'),
        ({"s": ["TRUE", None]}, b's\n"TRUE"\n""\n'),
        ({"s": ["a", "", None]}, b's\n"a"\n\n""\n'),
        ({"s": ["", None]}, b'"s"\n\n""\n'),
        ({"s": ["a", None]}, b's\na\n""\n'),
        ({"n": [1, None], "s": ["1", "a"], "t": ["", "007"]}, b'n,s,t\n1,1,""\n,a,007\n'),
        (
            {"v": ["3.10", "3.9"], "d": ["1/2/03", "4/5/06"]},
            b'"v",d\n"3.10","1/2/03"\n"3.9","4/5/06"\n',
        ),
        ({"k": ["a", "b", "Total"], "n": [1, 2, 3]}, b'"k",n\na,1\nb,2\nTotal,3\n'),
        ({"k": ["a", "b", "Total"], "n": [1, 2, 7]}, b"k,n\na,1\nb,2\nTotal,7\n"),
        ({"k": ["a"], "7": [9]}, b'k,"7"\na,9\n'),
        ({"0": [0, 1]}, b'"0"\n0\n1\n'),
        ({"id": [1], "a,b": ["1.50"]}, b'id,"a,b"\n1,"1.50"\n'),
    ],
    ids=str,
)
@pytest.mark.parametrize("batch_size", [1, 3])
def test_bytes_do_not_depend_on_batches(columns, expected, batch_size):
    assert write_frames(pl.DataFrame(columns).iter_slices(batch_size), "csv") == expected


def test_other_parsers_read_the_same_fields(tmp_path):
    path = tmp_path / "table.csv"
    path.write_bytes(write_frames([pl.DataFrame(TABLE)], "csv"))
    expected = [["1", "1.50", 'a "b"'], ["2", "1e5", "c,d"], ["", "", ""]]
    assert list(csv.reader(io.StringIO(path.read_text()))) == [list(TABLE), *expected]
    assert pd.read_csv(path, dtype=str).fillna("").to_numpy().tolist() == expected
    rows = duckdb.read_csv(path, all_varchar=True).fetchall()
    assert rows == [tuple(field or None for field in row) for row in expected]


@pytest.mark.parametrize(
    ("use", "expected"),
    [
        *((use, TABLE["price"]) for use in (Use.COPIED, Use.KEY, Use.ORDERED, Use.UNKNOWN)),
        (Use.NUMERIC, [1.5, 1e5, None]),
    ],
)
@pytest.mark.parametrize("split_bytes", [8, 1 << 20])
def test_quoted_values_are_text_unless_numbers_are_required(read_frame, use, expected, split_bytes):
    frame = read_frame(STRICT_CSV, uses=ColumnUses({"price": use}), split_bytes=split_bytes)
    assert frame.to_dict(as_series=False) == TABLE | {"price": expected}


@pytest.mark.parametrize(
    "content",
    [
        '"id","v"\n"1","1.50"\n',
        'id,v\n"1","1.50"\n',
        '"unit id",v\n1,"1.50"\n',
        '"v"\n"1.50"\n\n',
        '"v"\n1.50\n\n',
        "v\n\n1.50\n\n",
    ],
)
def test_quoting_of_other_writers_is_not_strict(read_frame, content):
    assert read_frame(content)["v"].to_list() == [1.5]


@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC])
@pytest.mark.parametrize("values", [[None, "a"], [None, 1], [None]], ids=str)
def test_single_quoted_empty_field_is_null(read_frame, quoting, values):
    rows = [["v"], *([value] for value in values)]
    text = io.StringIO()
    csv.writer(text, quoting=quoting, lineterminator="\n").writerows(rows)
    assert read_frame(text.getvalue())["v"].to_list() == values


@pytest.mark.parametrize("content", ["n,s\n1,a\n,\n2,b\n", "n,s\n1,a\n,\n"])
def test_empty_row_under_unmarked_header_is_an_error(read_frame, content):
    with pytest.raises(MonoidalError, match=r"line 3: every field is empty; give `empty_rows"):
        read_frame(content)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('"ann",7\n"bob",9\n', "looks like a value"),
        ('"1",7\n"2",9\n', "looks like a value"),
        ('"item",2023,2024\n"a",1,2\n"b",3,4\n"Total",4,6\n', "row of totals"),
        ('id,"a,b"\na,1\nb,2\nTotal,3\n', "row of totals"),
        ('id,"a,b"\n"1","9"\n"2","10"\n', "compared as text"),
    ],
)
def test_quoting_that_other_writers_produce_is_not_trusted(read_frame, content, message):
    with pytest.raises(MonoidalError, match=message):
        read_frame(content, uses=ColumnUses(common=Use.ORDERED))


@pytest.mark.parametrize("title", ['"Report",Q1', 'Report,"Jan 1, 2024"', '"Sales, 2024"'])
def test_quoted_title_is_not_a_mark(read_frame, title):
    assert read_frame(f"{title}\n\nk,m,n\na,1,2\n").rows() == [("a", 1, 2)]


@pytest.mark.parametrize("label", ["Total", None])
def test_grand_total_after_the_sample_is_data(read_frame, label):
    row_count = SAMPLE_ROWS + 1
    table = pl.DataFrame({"k": ["a"] * row_count + [label], "n": [1] * row_count + [row_count]})
    assert read_frame(write_frames(table.iter_slices(3000), "csv")).equals(table)
