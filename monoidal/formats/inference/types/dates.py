"""Parsing dates and times in the common written formats."""

import functools
import re

import numpy as np
import polars as pl

from monoidal.formats.inference.types import value_kernels
from monoidal.values.columns.buffers import StringViews

#: The regular expression for each token of a `strftime` format.
_TOKEN_PATTERNS = {
    **dict.fromkeys(["%d", "%m", "%H", "%I"], "[0-9]{1,2}"),
    **dict.fromkeys(["%M", "%S"], "[0-5][0-9]"),
    "%Y": "[0-9]{4}",
    "%B": "[A-Za-z]{3,9}",
    "%p": "[AaPp][Mm]",
    "%#z": "(?:Z|[+-][0-9]{2}(?::?[0-9]{2})?)",
    ".": r"\.",
}
_UNAMBIGUOUS_DATE_FORMATS = [
    *("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d.%m.%Y"),
    *("%d %B %Y", "%d-%B-%Y", "%B %d, %Y", "%B %d %Y"),
]
#: By the prefix of the parser's name.
DATE_FORMATS = {
    "": _UNAMBIGUOUS_DATE_FORMATS,
    "day-first ": [*_UNAMBIGUOUS_DATE_FORMATS, "%d/%m/%Y", "%d-%m-%Y"],
    "month-first ": [*_UNAMBIGUOUS_DATE_FORMATS, "%m/%d/%Y", "%m-%d-%Y"],
}
# %.f is optional, but Polars parses a format without it much faster.
_24_HOUR_FORMATS = [
    separator + time for time in ("%H:%M:%S", "%H:%M:%S%.f", "%H:%M") for separator in "T "
]
LOCAL_TIME_FORMATS = ["", *_24_HOUR_FORMATS, " %I:%M:%S %p", " %I:%M %p"]
ZONED_TIME_FORMATS = [time + zone for time in _24_HOUR_FORMATS for zone in ("%#z", " %#z", " UTC")]


class MultiFormatParser:
    """Parses any of `date_formats` followed by any of `time_formats`, without losing a digit."""

    def __init__(
        self, date_formats: list[str], time_formats: list[str], dtype: pl.DataType
    ) -> None:
        self.dtype = dtype
        self._formats = [date + time for date in date_formats for time in time_formats]
        fraction_digits = 9 if getattr(dtype, "time_unit", None) == "ns" else 6
        self._token_patterns = _TOKEN_PATTERNS | {"%.f": rf"(?:\.[0-9]{{1,{fraction_digits}}}0*)?"}
        date_pattern = "|".join(map(self._to_pattern, date_formats))
        time_pattern = "|".join(map(self._to_pattern, time_formats))
        self.pattern = f"(?:{date_pattern})(?:{time_pattern})"

    def parse(self, text: pl.Series) -> pl.Series:
        """Parse values that match `pattern` or are null, with one pass for each format in use."""
        result = pl.repeat(None, len(text), dtype=self.dtype, eager=True)
        while text.count():
            format = self._find_format(text.drop_nulls()[0])
            is_match = text.str.contains(self._patterns_by_format[format])
            result = result.fill_null(parse_dates(text.set(~is_match, None), format, self.dtype))
            text = text.set(is_match, None)
        return result

    def _find_format(self, value: str) -> str:
        patterns = self._patterns_by_format
        return next(format for format, pattern in patterns.items() if re.match(pattern, value))

    @functools.cached_property
    def _patterns_by_format(self) -> dict[str, str]:
        return {format: f"^{self._to_pattern(format)}$" for format in self._formats}

    def _to_pattern(self, format: str) -> str:
        return re.sub(r"%[#.]?.|\.", lambda token: self._token_patterns[token[0]], format)


def parse_iso_times(text: pl.Series, dtype: pl.DataType) -> pl.Series:
    """Parse the usual ISO 8601 forms of `dtype` in one pass, and return null for all others."""
    form = value_kernels.DATE
    max_scale = 0
    if isinstance(dtype, pl.Datetime):
        form = value_kernels.ZONED_TIME if dtype.time_zone else value_kernels.LOCAL_TIME
        max_scale = 9 if dtype.time_unit == "ns" else 6
    strings = StringViews.from_column(text)
    values = np.zeros(len(text), np.int64)
    is_valid = text.is_not_null().to_numpy(writable=True)
    value_kernels.parse_iso_times(
        strings.views, strings.addresses, form, max_scale, values, is_valid
    )
    return pl.Series(values).set(pl.Series(~is_valid), None).cast(dtype)


def parse_dates(text: pl.Series, format: str, dtype: pl.DataType) -> pl.Series:
    """Parse `text` with a `strftime` format. Return null where it does not match."""
    parsed = _parse_with_polars(text, format, dtype)
    if not re.search("%[-_0]?y|%[Dx]", format) or "%C" in format:
        return parsed
    # POSIX and Python read the two-digit years 69 to 99 as 1969 to 1999. Polars starts at 70.
    is_zoned = getattr(dtype, "time_zone", None) is not None
    local_dates = text.str.to_date(format, strict=False, cache=False) if is_zoned else parsed
    is_69 = (local_dates.dt.year() == 2069).fill_null(False)
    return parsed.dt.offset_by("-100y").zip_with(is_69, parsed)


def _parse_with_polars(text: pl.Series, format: str, dtype: pl.DataType) -> pl.Series:
    if not isinstance(dtype, pl.Datetime):
        return text.str.to_date(format, strict=False, cache=False)
    parsed = text.str.to_datetime(format, time_unit=dtype.time_unit, strict=False, cache=False)
    if dtype.time_unit == "ns":  # Polars wraps around outside the range of 64-bit nanoseconds.
        micros = text.str.to_datetime(format, time_unit="us", strict=False, cache=False)
        parsed = parsed.set(parsed.to_physical() // 1000 != micros.to_physical(), None)
    return parsed.dt.replace_time_zone(dtype.time_zone)


def get_format_dtype(format: str) -> pl.DataType:
    """Return the dtype of the values that a `strftime` format describes."""
    if re.search("%[#:]*z|%[+s]", format):
        return pl.Datetime("us", "UTC")
    return pl.Datetime("us") if re.search("%[-_0]?[HIklTRXcr]", format) else pl.Date()
