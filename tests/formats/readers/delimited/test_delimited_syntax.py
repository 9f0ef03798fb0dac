import bz2
import gzip

import pyarrow as pa
import pytest

from monoidal._internal.errors import MonoidalError

CLEAN = "city,price,n\nZürich,1.5,1\nOslo,20.25,\nRome,-3.0,3\n"
ROWS = [("Zürich", 1.5, 1), ("Oslo", 20.25, None), ("Rome", -3.0, 3)]
COLUMNS = ("city", "price", "n")


def compress_zstd(data):
    return pa.compress(data, "zstd", asbytes=True)


VARIANTS = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "spaces after commas": CLEAN.replace(",", ", "),
    "byte-order mark": "\ufeff" + CLEAN,
    "utf-16": CLEAN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.rstrip(),
    "empty lines": "\n" + CLEAN.replace("\n", "\n\n  \n"),
    "empty rows": (CLEAN + ",,\n,,\n").replace("\n", "\r\n"),
    "trailing delimiters": CLEAN.replace("\n", ",\n"),
    "trailing delimiters below the header": CLEAN.replace("\n", ",\n").replace(",\n", "\n", 1),
    "trailing delimiter in the header": CLEAN.replace("\n", ",\n", 1),
    "title": "Prices\n" + CLEAN,
    "title with a comma": "Prices, 2024\n\n" + CLEAN,
    "title as wide as the table": "Prices, by city, 2024\n\n" + CLEAN,
    "title with a comma and no gap": "Prices, 2024\n" + CLEAN,
    "comment as wide as the table": "# one, two, three\n" + CLEAN,
    "padded notes": "Exported,2024-01-01,\nBy me,,\n,,\n" + CLEAN,
    "spaces before quotes": "".join(
        '"' + line.replace(",", '", "') + '"\n' for line in CLEAN.splitlines()
    ),
    "padded title": "Prices,,\n,,\n" + CLEAN,
    "separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "names in other cases": CLEAN.replace("city,price,n", "City , PRICE,N"),
    "all quoted": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()),
    "gzip": gzip.compress(CLEAN.encode()),
    "gzip in two members": gzip.compress(CLEAN[:20].encode()) + gzip.compress(CLEAN[20:].encode()),
    "bzip2": bz2.compress(CLEAN.encode()),
    "zstd": compress_zstd(CLEAN.encode()),
    "gzip padded with zeros": gzip.compress(CLEAN.encode()) + bytes(512),
    "zstd after a skippable frame": b"\x50\x2a\x4d\x18\x02\0\0\0ab" + compress_zstd(CLEAN.encode()),
    "compressed utf-16": gzip.compress(CLEAN.encode("utf-16")),
}


@pytest.mark.parametrize("split_bytes", [9, 1000])
@pytest.mark.parametrize("variant", VARIANTS)
def test_saved_variant_equals_clean_file(read_frame, variant, split_bytes):
    assert read_frame(VARIANTS[variant], columns=COLUMNS, split_bytes=split_bytes).rows() == ROWS


@pytest.mark.parametrize("columns", [(), ("n",)])
def test_padding_is_skipped_for_any_columns(read_frame, columns):
    assert read_frame(VARIANTS["empty rows"], columns=columns).height == 3


def test_excel_unicode_text_is_read_as_table(read_frame):
    assert read_frame(VARIANTS["utf-16"], suffix=".txt").rows() == ROWS


@pytest.mark.parametrize("split_bytes", [7, 1000])
def test_quote_inside_field_is_literal(read_frame, split_bytes):
    text = 'part,n\n5" pipe,1\nnut,2\n7" pipe,3\n'
    assert read_frame(text, split_bytes=split_bytes)["part"].to_list() == [
        '5" pipe',
        "nut",
        '7" pipe',
    ]


@pytest.mark.parametrize("split_bytes", [5, 1000])
def test_files_may_differ_in_column_order_and_types(read_frame, split_bytes):
    frame = read_frame("k,v\na,1\n", "", "V;k\n2,5;b\n", "k,v\n", split_bytes=split_bytes)
    assert frame.rows() == [("a", 1.0), ("b", 2.5)]


def test_error_names_file_with_other_columns(read_frame):
    with pytest.raises(MonoidalError, match=r"001\.csv: no column 'v'"):
        read_frame("k,v\na,1\n", "k\nb\n")
    with pytest.raises(MonoidalError, match=r"001\.csv has a column 'w'"):
        read_frame("k,v\na,1\n", "k,v,w\nb,1,2\n")


def test_header_without_rows_is_empty_table(read_frame):
    frame = read_frame("a,b")
    assert (frame.columns, frame.height) == (["a", "b"], 0)


@pytest.mark.parametrize("header", ["a, b\n\n", "# a,b\n", "a,b,\n"])
@pytest.mark.parametrize("first", ["x,1", "x,NA"])
def test_header_resembling_title_loses_no_row(read_frame, header, first):
    end = ",z\n" if header.endswith(",\n") else "\n"
    assert read_frame(f"{header}{first}{end}y,2{end}").height == 2


def test_columns_without_header_are_numbered(read_frame):
    assert read_frame("1;x\n2;y\n", header=False).to_dicts()[0] == {"column_1": 1, "column_2": "x"}


def test_quoted_empty_field_of_single_column_is_null(read_frame):
    assert read_frame('a\nx\n""\n\ny\n')["a"].to_list() == ["x", None, "y"]


def test_comma_in_single_column_does_not_move_header(read_frame):
    with pytest.raises(MonoidalError, match="line 3: 2 fields where 1"):
        read_frame("name\nAnn\nLee, Bo\nCy\n")
    assert read_frame("name\nAnn\nLee; Bo\nCy\n").height == 3


@pytest.mark.parametrize("split_bytes", [6, 1000])
@pytest.mark.parametrize(
    ("row", "message"),
    [
        (b"7,8", "line 5, column 'c': 2 fields where 3"),
        (b"7,8,9,10", "line 5: 4 fields where 3"),
        (b'7,"8"x,9', "line 5, column 'b': text follows a closing quote"),
        (b'7,"8,9', "line 5, column 'b': a quote is never closed"),
        (b"7,caf\xe9,9", "line 5, column 'b': .* `encoding`"),
        (b"seven,8,9", "line 5, column 'a': 'seven' is not of type int"),
    ],
)
def test_bad_row_is_reported_or_collected(
    read_frame, read_with_bad_rows, row, message, split_bytes
):
    data = b'a,b,c\n1,"x\ny",3\n\n' + row + b"\n"
    options = {"columns": ("a",), "types": {"a": "int"}, "split_bytes": split_bytes}
    with pytest.raises(MonoidalError, match=r"001\.csv, " + message):
        read_frame("a,b,c\n0,0,0\n", data, **options)
    rows, [bad_row] = read_with_bad_rows(data, "a,b,c\n0,0,0\n", **options)
    assert rows == [(1,), (0,)]
    assert (bad_row.line, bad_row.text) == (5, row.decode(errors="backslashreplace"))


def test_unclosed_quote_does_not_span_files(read_with_bad_rows):
    rows, bad_rows = read_with_bad_rows('a,b\nx,"y\n', 'a,b\nz"\nu,v\n')
    assert (rows, len(bad_rows)) == ([("u", "v")], 2)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a,b;c\n1,2;3\n", "`delimiter"),
        ("café,b\n1,2\n".encode("cp1252"), "`encoding`"),
        ("a,b\n1,2\n".encode("utf-16-le"), "`encoding`"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-12], r"000\.csv: .*[Tt]runcated"),
        ("", "empty"),
    ],
)
def test_error_names_cause_of_unreadable_file(read_frame, content, message):
    with pytest.raises(MonoidalError, match=message):
        read_frame(content)


def test_declared_encoding_is_applied(read_frame):
    assert read_frame(CLEAN.encode("cp1252"), encoding="cp1252").rows() == ROWS
    with pytest.raises(MonoidalError, match="is not cp1252 text"):
        read_frame(b"a\n\x81\n", encoding="cp1252")


def test_field_longer_than_parser_block_is_read(read_frame):
    long_field = "x\n" * (3 << 19)
    assert read_frame(f'a,b\n1,"{long_field}"\n2,y\n', split_bytes=1 << 30)["b"].to_list() == [
        long_field,
        "y",
    ]


def test_short_and_long_rows_do_not_cancel_out(read_frame):
    with pytest.raises(MonoidalError, match="line 3, column 'c': 2 fields"):
        read_frame("a,b,c\n0,0,0\n1,2\n3,4,5,6\n", columns=("a",))
    with pytest.raises(MonoidalError, match="line 3, column 'c': 2 fields"):
        read_frame("a,b,c\n0,0,\n1,\n3,4,5,6\n", columns=("a",))


def test_ambiguous_title_error_names_delimiter(read_frame):
    text = "tags\na|b\nc|d\n"
    with pytest.raises(MonoidalError, match=r"'tags' could be a title.*`delimiter"):
        read_frame(text, columns=("tags",))
    assert read_frame(text, delimiter=",")["tags"].to_list() == ["a|b", "c|d"]
