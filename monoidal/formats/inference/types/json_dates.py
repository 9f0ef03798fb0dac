"""Which JSON strings may become dates. JSON has no date type, and a string should keep its text.

`Write` marks text that looks like a date by escaping a hyphen, which leaves the value equal.
"""

import json
import re

import polars as pl

from monoidal.formats.inference.types.value_parsers import DATE_PARSERS, strip_values
from monoidal.values.column_uses import Use

#: The parsers that apply to JSON strings, besides text and the user's `date_format`.
JSON_DATE_PARSERS = frozenset([*DATE_PARSERS, "mixed orders"])

_ESCAPED_HYPHEN = r"\u002d"
_ISO_DATE = "[0-9]{4}-[0-9]{2}-[0-9]{2}"
_FRACTION = r"\.(?:[0-9]{3}){0,2}(?:[1-9][0-9]{2}|0[1-9][0-9]|00[1-9])"
_DATETIME = f"{_ISO_DATE}T[0-9]{{2}}:[0-9]{{2}}:[0-9]{{2}}(?:{_FRACTION})?"
#: For each pattern that `Write` produces, the parsers whose values it writes back unchanged.
_ROUND_TRIP_PARSERS = {
    _ISO_DATE: {"date"},
    _DATETIME: {"datetime", "fine datetime"},
    f"{_DATETIME}Z": {"instant", "fine instant"},
}


def are_iso_dates(strings: pl.Series) -> bool:
    """Whether all `strings`, except null tokens, begin with an ISO 8601 date."""
    return _all_match(strings, f"^{_ISO_DATE}")


def escape_dates[T: (pl.Series, pl.Expr)](json_texts: T) -> T:
    """Escape the first hyphen of each JSON string that begins with a year."""
    return json_texts.str.replace('^("[0-9]{4})-', "${1}" + _ESCAPED_HYPHEN)


def has_escaped_dates(data: bytes, key: str) -> bool:
    """Whether JSON `data` has a value of `key` that `escape_dates` produced."""
    # The search for one byte is many times faster.
    if b"\\" not in data or _ESCAPED_HYPHEN.encode() not in data:
        return False
    encoded_key = re.escape(json.dumps(key.strip(), ensure_ascii=False)[1:-1])
    pattern = f'(?i)" *{encoded_key} *":"[0-9]{{4}}{re.escape(_ESCAPED_HYPHEN)}'
    return re.search(pattern.encode(), data) is not None


def is_only_copied(use: Use) -> bool:
    return Use.COPIED in use and not use & ~(Use.COPIED | Use.COUNTED)


def find_rejected_parsers(strings: pl.Series, use: Use) -> frozenset[str]:
    """Return the `JSON_DATE_PARSERS` that would change `strings` although `use` needs no dates."""
    is_function_argument = Use.COMPUTED in use and Use.OPAQUE not in use
    if is_function_argument or use & (Use.ORDERED | Use.NUMERIC):
        return frozenset()
    if Use.TEXT_KEY in use:
        return JSON_DATE_PARSERS
    if is_only_copied(use):
        for pattern, parser_names in _ROUND_TRIP_PARSERS.items():
            if _all_match(strings, f"^{pattern}$"):
                return JSON_DATE_PARSERS - parser_names
        return JSON_DATE_PARSERS
    # ISO 8601 is JSON's convention, and as keys its representations of one instant must be equal.
    if Use.KEY in use and not are_iso_dates(strings):
        return JSON_DATE_PARSERS
    return frozenset()


def _all_match(strings: pl.Series, pattern: str) -> bool:
    return strip_values(strings.filter(~strings.str.contains(pattern))).is_empty()
