import csv
import io
import random

import pytest

from monoidal._internal.errors import MonoidalError
from monoidal.formats.readers.text import blocks

SPLIT_SIZES = pytest.mark.parametrize("split_bytes", [5, 1 << 20])


@SPLIT_SIZES
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_stray_quotes_in_tsv_require_quote_option(read_frame, newline, split_bytes):
    text = 'n\tnote\n1\t"Open ended\n2\tplain\n3\t12"\n4\tlast\n'.replace("\n", newline)
    options = {"suffix": ".tsv", "split_bytes": split_bytes}
    with pytest.raises(MonoidalError, match=r"line 2: .*`quote=''`"):
        read_frame(text, **options)
    notes = read_frame(text, quote="", **options)["note"].to_list()
    assert notes == ['"Open ended', "plain", '12"', "last"]
    assert read_frame(text, quote='"', **options).height == 2


def test_tsv_field_may_have_line_breaks(read_frame):
    assert read_frame('n\tnote\n1\t"two\nlines"\n', suffix=".tsv").rows() == [(1, "two\nlines")]


@pytest.mark.parametrize("field", [r'"say \"hi\""', r'"12\""', r'"a\",b"'])
def test_backslash_before_quote_names_escape(read_frame, field):
    with pytest.raises(MonoidalError, match=r"line 3.*`escape="):
        read_frame(f"k,v\n0,x\n1,{field}\n2,y\n")


def encode_field(value, quote, escape):
    if not {quote, ",", "\n"}.intersection(value):
        return value
    if escape:
        value = value.replace(escape, 2 * escape)
    return quote + value.replace(quote, (escape or quote) + quote) + quote


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize(("quote", "escape"), [('"', "\\"), ("'", None), ("^", "]")])
def test_quote_and_escape_apply_across_splits(read_frame, monkeypatch, quote, escape, seed):
    rng = random.Random(seed)
    fragments = ["x", "é", ",", "\n", '"', quote, quote, escape or "\\", "a,b\n"]
    rows = [tuple("y" + "".join(rng.choices(fragments, k=4)) for _ in "ab") for _ in range(6)]
    header = (f"a{quote}", "b")
    lines = (",".join(encode_field(cell, quote, escape) for cell in row) for row in [header, *rows])
    text = "\n".join(lines) + "\n"
    monkeypatch.setattr(blocks, "_LOOK_BEHIND_BYTES", 2)
    frame = read_frame(text, quote=quote, escape=escape, split_bytes=rng.choice([7, 30, 1000]))
    assert (tuple(frame.columns), frame.rows()) == (header, rows)


def test_escape_agrees_with_csv_module(read_frame):
    rows = [("a", "b"), ('say "hi"', "C:\\dir\\"), ('\\"', "two\nlines")]
    text = io.StringIO()
    csv.writer(text, escapechar="\\", doublequote=False, quoting=csv.QUOTE_ALL).writerows(rows)
    assert read_frame(text.getvalue(), escape="\\").rows() == rows[1:]
