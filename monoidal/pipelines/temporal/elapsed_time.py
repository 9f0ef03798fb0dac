"""Lengths of elapsed time, which do not depend on the calendar."""

import re

from monoidal._internal.errors import MonoidalError
from monoidal.values.columns.time_zones import MICROSECONDS_PER_DAY, MICROSECONDS_PER_UNIT

_MICROSECONDS_PER_UNIT = {"us": 1, "ms": 1000, **MICROSECONDS_PER_UNIT}
_LENGTH = re.compile(rf"([0-9]{{1,18}}) ?({'|'.join(_MICROSECONDS_PER_UNIT)})")
_MAX_MICROSECONDS = 36_600 * MICROSECONDS_PER_DAY


def parse_elapsed_time(parameter: str, text: object) -> int:
    """Return the microseconds in `text`, the value of `parameter`. A day is 24 hours.

    >>> parse_elapsed_time("tolerance", "250ms")
    250000
    """
    match = _LENGTH.fullmatch(text) if isinstance(text, str) else None
    if match is None:
        raise MonoidalError(
            f"`{parameter}` must be a fixed length: an integer and us, ms, s, m, h, d or w,"
            f" such as 30m; got {text!r:.60}"
        )
    microseconds = int(match[1]) * _MICROSECONDS_PER_UNIT[match[2]]
    if microseconds > _MAX_MICROSECONDS:
        raise MonoidalError(f"`{parameter}` must be at most 100 years; got {text!r}")
    return microseconds
