"""The JSON tokenizer, compared with Python's `json`."""

import json
import random

import pytest

from monoidal.formats.read_options import ReadOptions
from monoidal.formats.readers.json_lines import tokenizer
from monoidal.formats.readers.json_lines.tokenizer import try_tokenize

CHARACTERS = 'ab {}[]:,"\\/\n\t\x00\x7f\x80é\u07ff\u0800語\uffff😀\U0010ffff'


def make_text(rng):
    return "".join(rng.choices(CHARACTERS if rng.random() < 0.5 else "aé", k=rng.randrange(45)))


def make_value(rng, depth=0):
    generators = [
        lambda: rng.choice([None, True, False, 0, -10, 1e-7, -2.5e30, float("nan"), -float("inf")]),
        lambda: make_text(rng),
        lambda: [make_value(rng, depth + 1) for _ in range(rng.randrange(3))],
        lambda: {make_text(rng): make_value(rng, depth + 1) for _ in range(rng.randrange(3))},
    ]
    return rng.choice(generators[: 4 if depth < 3 else 2])()


def make_line(rng):
    members = [
        ("text", make_text(rng)),
        ("int", rng.randrange(-(2**63), 2**63)),
        ("float", rng.choice([1, 0.0, rng.uniform(-9, 9), 1e-300, float("inf")])),
        ("bool", rng.choice([True, False, None])),
        (f"other {rng.randrange(99)}", make_value(rng)),
    ]
    record = dict(rng.sample(members, rng.randrange(len(members) + 1)))
    separators = rng.choice([(",", ":"), (" ,\t", " : ")])
    is_ascii = rng.random() < 0.5
    return json.dumps(record, ensure_ascii=is_ascii, separators=separators).encode()


@pytest.mark.parametrize("line_end", [b"\n", b"\r\n", b" \n\n"])
def test_values_match_python(line_end, monkeypatch):
    monkeypatch.setattr(tokenizer, "_HEAD_BYTES", 1)
    rng = random.Random(line_end)
    lines = [make_line(rng) for _ in range(2000)]
    names = ("text", "int", "float", "bool")
    frame = try_tokenize(line_end.join([*lines, b""]), ReadOptions(columns=names))
    expected = [{name: json.loads(line).get(name) for name in names} for line in lines]
    assert frame.to_dicts() == expected


def is_valid_record(line):
    try:
        # Encoding a lone surrogate fails.
        json.dumps(json.loads(line.decode(), object_pairs_hook=list), ensure_ascii=False).encode()
    except ValueError:
        return False
    return line.lstrip().startswith(b"{")


@pytest.mark.parametrize("seed", range(3))
def test_damaged_line_is_accepted_only_if_python_accepts_it(seed):
    rng = random.Random(seed)
    options = ReadOptions(columns=("absent",))
    lines = []
    for _ in range(1500):
        line = make_line(rng)
        offset = rng.randrange(len(line))
        replacement = bytes(rng.choices(b'{}[]":,\\ \t\x0c01.eE+-udDn', k=rng.randrange(3)))
        lines.append(line[:offset] + replacement + line[offset + rng.randrange(2) :])
    accepted = [line for line in lines if try_tokenize(line + b"\n", options) is not None]
    assert accepted == list(filter(is_valid_record, lines))


@pytest.mark.parametrize(
    "text",
    [
        '{"a":\n1}',
        '{"a":1}{"a":2}',
        '{"a":1}\n{"a":"1"}',
        '{"a":1}\n{"A":1}',
        '{"a":1}\n{"\\u0061":1}',
        '{"a":1,"a":1}',
        '{"a":[]}',
        '{"a":9223372036854775808}',
        '{"a":0.5}\n{"a":9007199254740993}',
        '{"a":0.5}\n{"a":-0}',
        '{"a":1e999}',
        '{"a":1e-999}',
        '{"a":0.12345678901234567891}',
    ],
)
@pytest.mark.parametrize("columns", [None, ("a",)])
def test_values_that_a_column_would_alter_are_left_to_python(text, columns):
    assert try_tokenize(f"{text}\n".encode(), ReadOptions(columns=columns)) is None


def test_excess_keys_are_left_to_python(monkeypatch):
    monkeypatch.setattr(tokenizer, "_MAX_KEYS", 3)
    options = ReadOptions(columns=("a",))
    assert try_tokenize(b'{"a":1,"b":2}\n', options).rows() == [(1,)]
    assert try_tokenize(b'{"a":1,"b":2,"c":3}\n', options) is None
