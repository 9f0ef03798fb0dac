"""The tokenizer of delimited text, compared with Python's `csv` and with the validating path."""

import csv
import io
import random

import pytest

from monoidal.formats.inference.layout.dialects import Dialect
from monoidal.formats.readers.delimited import field_parser
from monoidal.formats.readers.text.blocks import Block
from monoidal.formats.readers.text.records import RecordChunk

DIALECT = Dialect(",", ("a", "b", "c"), b"")


def make_rows(rng, row_count):
    def make_field():
        return "".join(
            rng.choices(rng.choice(["aé", 'a,"', 'a"\r\n']), k=rng.choice([0, 3, 12, 70]))
        )

    return [[make_field(), "x" * rng.randrange(1, 15), make_field()] for _ in range(row_count)]


def format_rows(rows, **options):
    output = io.StringIO()
    csv.writer(output, **options).writerows(rows)
    return output.getvalue()


def tokenize(*texts, dialect=DIALECT, indices=(0, 1, 2)):
    chunk = RecordChunk([Block(None, text.encode(), dialect) for text in texts])
    return field_parser._try_tokenize(chunk, dialect, indices)


@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
@pytest.mark.parametrize(("quote", "indices"), [('"', (0, 1, 2)), ("a", (2,))])
def test_fields_match_python(quoting, line_end, quote, indices):
    rows = make_rows(random.Random(0), 1000)
    text = format_rows(rows, quoting=quoting, lineterminator=line_end, quotechar=quote)
    result = tokenize(text, dialect=DIALECT._replace(quote=quote), indices=indices)
    assert result.frame.rows() == [tuple(row[index] or None for index in indices) for row in rows]
    assert not result.is_regular


def test_quoted_empty_field_is_a_string_if_the_dialect_has_them():
    result = tokenize('"",,"x"\n', dialect=DIALECT._replace(has_empty_strings=True))
    assert result.frame.rows() == [("", None, "x")]
    assert result.is_regular


@pytest.mark.parametrize("offset", range(56, 66))
@pytest.mark.parametrize(
    "text",
    [",1\n1,2,3,4", ',5" pipe,3', ',"a"b,3', ',"a,3', ",2\r,3", ",2,3\n", ',"a" ,3', ",2,3,"],
)
def test_irregular_text_is_refused_at_any_offset_in_a_block(text, offset):
    assert tokenize("x" * offset + text + "\n") is None


def test_blank_line_in_a_single_column_is_refused():
    assert tokenize("1\r\n\r\n", dialect=Dialect(",", ("a",), b""), indices=(0,)) is None


def test_quote_may_not_join_files():
    assert tokenize('1,2,"x\n', 'y"\n') is None


@pytest.mark.parametrize("seed", range(12))
def test_damaged_file_is_read_as_without_the_tokenizer(read_with_bad_rows, monkeypatch, seed):
    rng = random.Random(seed)
    text = format_rows(make_rows(rng, 9))
    offset = rng.randrange(len(text))
    damage = rng.choice(['"', ",", "\n", "\r", '""', "\n,,\n", "\na,b,c\n"])
    text = "a,b,c\n" + "p,q,1\n" * 9 + text[:offset] + damage + text[offset:]
    rows, bad_rows = read_with_bad_rows(text, empty_rows="drop")
    monkeypatch.setattr(field_parser, "_MIN_TOKENIZED_BYTES", 0)
    actual_rows, actual_bad_rows = read_with_bad_rows(text, empty_rows="drop")
    assert actual_rows == rows
    assert [row[1:] for row in actual_bad_rows] == [row[1:] for row in bad_rows]
