import json
import random
from datetime import date

import polars as pl
import pytest

from monoidal._internal.errors import MonoidalError
from monoidal.formats.readers.json_lines import json_syntax, tokenizer


def format_records(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


@pytest.mark.parametrize("split_bytes", [12, 1000])
@pytest.mark.parametrize(
    ("values", "dtype", "expected"),
    [
        ([1, None, 2], pl.Int64, None),
        ([1, 2, 2.5], pl.Float64, [1.0, 2.0, 2.5]),
        ([1, 2**70], pl.Int128, None),
        ([2**53 + 1, 1, 0.5], pl.Object, None),
        (["1", "007", "", "NA"], pl.String, None),
        ([1, "NA"], pl.Int64, [1, None]),
        ([1, 2.5, "1", True], pl.Object, None),
        ([[1, "a"], {"b": None}, 3], pl.Object, None),
        ([True, None], pl.Boolean, None),
        ([None, None], pl.Null, None),
        (["2024-01-02", None], pl.Date, [date(2024, 1, 2), None]),
    ],
)
def test_values_keep_json_types(read_frame, values, dtype, expected, split_bytes):
    text = format_records(*({"v": value} for value in values))
    column = read_frame(text, suffix=".jsonl", split_bytes=split_bytes)["v"]
    assert (column.dtype, repr(column.to_list())) == (dtype, repr(expected or values))


@pytest.mark.parametrize("split_bytes", [3000, 1 << 20])
@pytest.mark.parametrize("columns", [None, ("a", "late")])
def test_keys_may_be_absent_or_first_occur_late(read_frame, columns, split_bytes):
    text = format_records(*[{"a": 1}] * 1000, {"late": "x"}, {"a": 0.5})
    frame = read_frame(text, suffix=".jsonl", columns=columns, split_bytes=split_bytes)
    assert frame.columns == ["a", "late"]
    assert frame.rows() == [*[(1.0, None)] * 1000, (None, "x"), (0.5, None)]


def test_selected_key_matches_late_case_variants(read_frame):
    text = format_records(*[{"delay": 1}] * 1000, {"Delay ": 2}, {"DELAY": 9, "delay": 3})
    assert read_frame(text, suffix=".jsonl", columns=("delay",))["delay"].sum() == 1005


def test_key_absent_from_all_records_is_an_error(read_frame):
    with pytest.raises(MonoidalError, match="no column 'dely'; did you mean 'delay'"):
        read_frame(format_records({"delay": 1}), suffix=".jsonl", columns=("dely",))


def test_rows_are_counted_without_columns(read_frame):
    text = '\ufeff{"a":1}\r\n\r\n{}\r\n{"": 2}'
    assert read_frame(text, suffix="", columns=()).shape == (3, 0)


def test_types_and_null_options_apply(read_frame):
    text = format_records({"a": "12", "b": 1, "c": -9}, {"a": 3, "b": 2.5, "c": 0.5})
    frame = read_frame(text, suffix=".jsonl", types={"a": "int", "b": "text"}, null=("-9",))
    assert frame.rows() == [(12, "1", None), (3, "2.5", 0.5)]


@pytest.mark.parametrize("split_bytes", [9, 1 << 20])
@pytest.mark.parametrize(
    ("line", "message"),
    [
        (b"null", "not a JSON object"),
        (b'{"a":', "not JSON"),
        (b'{"a":1}{"a":2}', "not JSON"),
        (b'{"a":1,"a":2}', "column 'a': the key appears twice"),
        (b'{"a":"\xe9"}', "`encoding`"),
        (b'{"a":"\\ud800"}', "surrogate"),
        (b'{"a":[{"b":1,"b":2}]}', "column 'a': the key appears twice"),
        (b'{"a":1e999}', "column 'a': 1e999 is beyond the range of a float"),
        (b'{"a":[-2e308]}', "column 'a': -2e308 is beyond"),
        (b'{"a":1e-999}', "column 'a': 1e-999 is beyond"),
        (b'{"a":' + b"[" * 101 + b"]" * 101 + b"}", "limit of 100 levels"),
    ],
)
def test_bad_line_is_reported_or_collected(
    read_frame, read_with_bad_rows, line, message, split_bytes
):
    data = b'{"a":1}\n\n' + line + b'\n{"a":2}\n'
    with pytest.raises(MonoidalError, match=rf"000\.jsonl, line 3.*{message}"):
        read_frame(data, suffix=".jsonl", split_bytes=split_bytes)
    rows, [bad_row] = read_with_bad_rows(data, suffix=".jsonl", split_bytes=split_bytes)
    assert (rows, bad_row.line) == ([(1,), (2,)], 3)


@pytest.mark.parametrize("line", ['{"a": 1, "a": 2, "b": 1, "b": 2}', '{"A": 1, "A": 2}'])
def test_repeated_key_is_an_error(read_frame, line):
    with pytest.raises(MonoidalError, match="appears twice"):
        read_frame(line, suffix=".jsonl", columns=("a",))


def test_excessive_nesting_is_an_error(read_frame):
    with pytest.raises(MonoidalError, match="limit of 100 levels"):
        read_frame('{"a":' + "[" * 500_000 + "}", suffix=".jsonl")


def test_excessive_nesting_in_unselected_key_is_ignored(read_frame):
    text = '{"a":1}\n' * 600 + '{"a":1,"b":' + "[" * 200_000 + "]" * 200_000 + "}\n"
    assert (
        read_frame(text, text, suffix=".jsonl", columns=("a",), split_bytes=500_000).height == 1202
    )


def test_invalid_value_in_unselected_key_is_ignored(read_frame):
    text = '{"a": 0.0e-999, "b": 1e999, "c": 1, "c": 2}\n{"a": 5e-324}'
    assert read_frame(text, suffix=".jsonl", columns=("a",)).rows() == [(0.0,), (5e-324,)]


UNUSUAL_MEMBERS = [
    *('"x": -0', '"x": -0.0', '"x": 2e308', '"x": 1e-999', '"x": 9007199254740993', '"x": "NA"'),
    *('"X ": 4.5', '"x": null, "X": 1', '"X": 1, "x": null', '"x": 1, "x": 2', '"in": {"x": 1}'),
    *('"é": "\\udc00"', '"\\u00e9": "a"', '"\\u00c9": "b"', '"É": 1', '"é": true', '"late": 1'),
    *('"x": [1e-999]', '"x": {"a": 1, "a": 2}', '"x": 1, "x": "\\u003a"', '"x": [NaN, -0, 1E2]'),
    *(f'"x": {[2**63, -(2**63) - 1, 2**64, 3 * 10**19, 10**30]}', f'"x": {"[" * 101}{"]" * 101}'),
]


@pytest.mark.parametrize("member", UNUSUAL_MEMBERS)
@pytest.mark.parametrize("columns", [None, ("x", "é"), ("X", "É")])
def test_fast_parsers_agree_with_python_decoder(read_with_bad_rows, monkeypatch, member, columns):
    rng = random.Random(member)
    ordinary_lines = ['{"x": 0.5, "é": "e"}\n', '{"x": 0.0}\n', '{"é": null, "x": 2}\n']
    text = "".join(
        [
            ordinary_lines[0],
            *rng.choices(ordinary_lines, k=20),
            f"{{{member}}}\n",
            ordinary_lines[0],
        ]
    )
    monkeypatch.setattr(tokenizer, "_HEAD_BYTES", 1)
    monkeypatch.setattr(json_syntax, "_LINES_PER_BATCH", 7)

    def read_rows_and_errors(**options):
        rows, bad_rows = read_with_bad_rows(text, suffix=".jsonl", columns=columns, **options)
        return repr(rows), [row[1:] for row in bad_rows]

    actual = [read_rows_and_errors(), read_rows_and_errors(split_bytes=len(text) // 2 + 1)]
    monkeypatch.setattr(json_syntax, "try_tokenize", lambda *_: None)
    actual.append(read_rows_and_errors())
    monkeypatch.setattr(json_syntax, "try_decode_records", lambda _: None)
    monkeypatch.setattr(json_syntax, "_LINES_PER_BATCH", 99)
    assert actual == [read_rows_and_errors()] * 3


@pytest.mark.parametrize("split_bytes", [12, 1000])
def test_first_variant_of_key_names_column(read_frame, split_bytes):
    files = format_records({"Delay": 1}), format_records({"delay ": 2}, {"Delay": 3, "DELAY": 4})
    frame = read_frame(*files, suffix=".jsonl", split_bytes=split_bytes)
    assert frame.to_dict(as_series=False) == {"Delay": [1, 2, 3], "DELAY": [None, None, 4]}
    frame = read_frame(
        format_records({"x": 1, "X": 2}, {"X": 3}), suffix=".jsonl", split_bytes=split_bytes
    )
    assert frame.rows() == [(1, 2), (None, 3)]
