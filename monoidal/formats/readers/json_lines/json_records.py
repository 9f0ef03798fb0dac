"""Decoding lines of JSON Lines to dicts of Python values, without altering any value."""

import contextlib
import json
import math
import re
from collections import Counter
from collections.abc import Callable, Iterable
from decimal import Decimal
from typing import Any

import msgspec
import polars as pl

from monoidal.formats.inference.types.digits import (
    Rounding,
    measure_number_rounding,
    measure_rounding,
)
from monoidal.formats.readers.text.records import NOT_UTF8

type Record = dict[str, Any]

_MAX_DEPTH = 100
_TOO_DEEP = f"values are nested beyond the limit of {_MAX_DEPTH} levels"
# Numbers that may underflow a float, and an escaped colon.
_NEEDS_VALIDATION = r"[0-9][eE]-[0-9]{3,}\s*[,}\]]|0{200}|\\u003[aA]"
# For each rounding, the numbers that are long enough to have it. They also match inside strings.
_LONG_NUMBERS = {
    Rounding.LAST_DIGIT: "[0-9.]{17}",
    Rounding.SIGNIFICANT: r"[1-9][0-9.]{18}|[1-9][0-9]{17}|[0-9]{10}\.",
}
_FAST_DECODER = msgspec.json.Decoder(dict)
_SURROGATE = re.compile(rb"\\u[dD][89a-fA-F]")


class InvalidLineError(Exception):
    """A line must be rejected. `column` is the key that causes it, if any."""

    def __init__(self, reason: str, column: str | None = None) -> None:
        super().__init__(reason)
        self.reason = reason
        self.column = column


class InvalidValue(Exception):
    """Replaces a value that cannot be decoded. It rejects the line only if its key is selected."""


class PartlyInvalidRecord(dict[str, Any]):
    """A record with an `InvalidValue` among its values."""


def _make_decoder(on_invalid: Callable[[InvalidValue], object]) -> Callable[[str], object]:
    """Python's default decoder keeps the last value of a repeated key, and reads 1e999 as inf."""

    def parse_float(text: str) -> object:
        value = float(text)
        underflows = not value and text.lower().partition("e")[0].strip("-0.")
        if underflows or math.isinf(value):
            return on_invalid(InvalidValue(f"{text[:40]} is beyond the range of a float"))
        return value

    def build_object(pairs: list[tuple[str, object]]) -> Record:
        values = dict(pairs)
        if len(values) < len(pairs):
            for key in Counter(key for key, _ in pairs) - Counter(values.keys()):
                values[key] = on_invalid(InvalidValue("the key appears twice"))
        return values

    return json.JSONDecoder(object_pairs_hook=build_object, parse_float=parse_float).decode


def _raise_invalid_value(invalid_value: InvalidValue) -> None:
    raise invalid_value


_decode_strictly = _make_decoder(_raise_invalid_value)
_decode_leniently = _make_decoder(lambda invalid_value: invalid_value)


def _decode_text(line: str) -> object:
    try:
        return _decode_strictly(line)
    except InvalidValue:
        record = _decode_leniently(line)
    if not isinstance(record, dict):
        return record
    return PartlyInvalidRecord(
        {key: _find_invalid_value(value) or value for key, value in record.items()}
    )


def _find_invalid_value(value: object) -> InvalidValue | None:
    if isinstance(value, dict | list):
        members = value.values() if isinstance(value, dict) else value
        return next(filter(None, map(_find_invalid_value, members)), None)
    return value if isinstance(value, InvalidValue) else None


def decode_record(line: bytes) -> Record:
    """Decode one line, or raise `InvalidLineError`."""
    try:
        record = _decode_text(line.decode())
        if b"\\u" in line and _SURROGATE.search(line):
            json.dumps(record, ensure_ascii=False, default=str).encode()
    except UnicodeDecodeError:
        raise InvalidLineError(NOT_UTF8) from None
    except UnicodeEncodeError:
        raise InvalidLineError("a string holds half of a surrogate pair") from None
    except json.JSONDecodeError as error:
        reason = f"not JSON at character {error.colno}; each line must hold one complete object"
        raise InvalidLineError(reason) from None
    except RecursionError:
        raise InvalidLineError(_TOO_DEEP) from None
    except ValueError:
        raise InvalidLineError("a number has too many digits") from None
    if not isinstance(record, dict):
        raise InvalidLineError("not a JSON object; each line must hold one")
    _validate_depth(record, line)
    return record


def decode_with_decimals(line: bytes, min_rounding: Rounding) -> Record:
    """Like `decode_record`, with decimals for the numbers that lose `min_rounding` or more."""

    def parse_number(text: str) -> float | Decimal:
        return Decimal(text) if measure_number_rounding(text) >= min_rounding else float(text)

    record = decode_record(line)
    exact = json.loads(line, parse_float=parse_number)
    record.update((key, exact[key]) for key in record if not isinstance(record[key], InvalidValue))
    return record


def try_decode_records(lines: list[bytes]) -> list[Record] | None:
    """Decode `lines` several times faster than `decode_record`, or return None if it may differ."""
    try:
        records = list(map(_FAST_DECODER.decode, lines))
        for record, line in zip(records, lines, strict=True):
            _validate_depth(record, line)
    except msgspec.DecodeError, UnicodeError, RecursionError, InvalidLineError:
        return None
    text = b"".join(lines)
    if pl.Series([text]).cast(pl.String).str.contains(_NEEDS_VALIDATION).item():
        return None
    # A repeated key is dropped, and its colon with it.
    return records if msgspec.json.encode(records).count(b":") == text.count(b":") else None


def decode_valid_records(lines: Iterable[bytes]) -> list[Record]:
    """Decode `lines`, skipping the invalid ones."""
    records = []
    for line in lines:
        with contextlib.suppress(InvalidLineError):
            records.append(decode_record(line))
    return records


def has_rounded_number(text: pl.Series, min_rounding: Rounding) -> bool:
    """Whether JSON `text` may hold a number that Float64 would round by `min_rounding` or more."""
    text = text.filter(text.str.contains(_LONG_NUMBERS[min_rounding]))
    numbers = text.str.extract_all(r"[0-9]+\.[0-9]+(?:[eE][-+]?[0-9]+)?")
    return measure_rounding(numbers.explode(empty_as_null=False)) >= min_rounding


def _validate_depth(record: Record, line: bytes) -> None:
    if len(line) <= 2 * _MAX_DEPTH or line.count(b"[") + line.count(b"{") <= _MAX_DEPTH:
        return
    containers: list[Record | list[object]] = [record]
    for _ in range(_MAX_DEPTH):
        containers = [
            value
            for container in containers
            for value in (container.values() if isinstance(container, dict) else container)
            if isinstance(value, dict | list)
        ]
    if containers:
        raise InvalidLineError(_TOO_DEEP)
