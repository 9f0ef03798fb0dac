"""Digits that Float64 would lose: those of long decimals, and the trailing zero of `3.10`."""

import enum
import re
from decimal import Decimal
from typing import NamedTuple, cast

import polars as pl

from monoidal.values.column_uses import Use

MAX_DECIMAL_DIGITS = 38
#: Float64 preserves any number of up to 15 digits, and needs at most 17 to be printed.
_SAFE_FLOAT_DIGITS, _MAX_FLOAT_DIGITS = 15, 17
_MIN_LARGE_MAGNITUDE = 1e9
_FIXED_POINT = r"^[-+]?[0-9]*\.[0-9]+$"
_NO_SCALE = 1 << 30
_SAMPLE_SIZE = 256


def needs_every_digit(use: Use) -> bool:
    """Whether the values are only copied or matched, so that any rounding would be visible."""
    return bool(use & (Use.COPIED | Use.KEY)) and not use & (Use.NUMERIC | Use.COMPUTED)


class Rounding(enum.IntEnum):
    """What is lost if fixed-point numbers are parsed as Float64 and printed again."""

    NONE = 0
    #: A 16th or 17th digit, which a program that prints floats may have written as well.
    LAST_DIGIT = 1
    #: More digits, or those of a number from 10^9 up, where they are cents or microseconds.
    SIGNIFICANT = 2


def measure_rounding(text: pl.Series) -> Rounding:
    """Return the largest rounding among the numbers in `text`.

    >>> [measure_rounding(pl.Series([x])).name for x in ("0.1", "99999999999999.99")]
    ['NONE', 'SIGNIFICANT']
    """
    text = text.filter(text.str.len_bytes() > _SAFE_FLOAT_DIGITS + 1)
    if text.is_empty():
        return Rounding.NONE
    floats = text.cast(pl.Float64, strict=False)
    printed = floats.cast(pl.String)
    differs = text != printed
    text, floats, printed = (series.filter(differs) for series in (text, floats, printed))
    digits = _get_significant_digits(text)
    is_rounded = text.str.contains(_FIXED_POINT) & (digits != _get_significant_digits(printed))
    is_too_long = digits.str.len_bytes() > _MAX_FLOAT_DIGITS
    if (is_rounded & (is_too_long | (floats.abs() >= _MIN_LARGE_MAGNITUDE))).any():
        return Rounding.SIGNIFICANT
    return Rounding.LAST_DIGIT if is_rounded.any() else Rounding.NONE


def measure_number_rounding(text: str) -> Rounding:
    """Like `measure_rounding`, for one valid number."""
    if len(text) <= _SAFE_FLOAT_DIGITS + 1 or not re.match(_FIXED_POINT, text):
        return Rounding.NONE
    number = float(text)
    if Decimal(repr(number)) == Decimal(text):
        return Rounding.NONE
    is_too_long = len(text.replace(".", "").strip("+-0")) > _MAX_FLOAT_DIGITS
    is_significant = is_too_long or abs(number) >= _MIN_LARGE_MAGNITUDE
    return Rounding.SIGNIFICANT if is_significant else Rounding.LAST_DIGIT


def _get_significant_digits(text: pl.Series) -> pl.Series:
    return text.str.replace_all(r"[eE].*|[^0-9]", "").str.strip_chars("0")


class Precision(NamedTuple):
    """The Decimal type that a column of numbers needs. It is a commutative monoid."""

    integer_digits: int = 0
    scale: int = 0
    #: False if a value has an exponent or is not finite.
    is_fixed_point: bool = True

    @classmethod
    def from_text(cls, numbers: pl.Series) -> Precision:
        numbers = numbers.drop_nulls().str.strip_chars_start("+-0")
        if numbers.is_empty():
            return cls()
        lengths = numbers.str.len_bytes().cast(pl.Int64)
        integer_digits = numbers.str.find(".", literal=True).cast(pl.Int64).fill_null(lengths)
        scales = (lengths - integer_digits - 1).clip(0)
        is_fixed_point = not numbers.str.contains("[^0-9.]").any()
        return cls(cast(int, integer_digits.max()), cast(int, scales.max()), is_fixed_point)

    def plus(self, other: Precision) -> Precision:
        return Precision(
            max(self.integer_digits, other.integer_digits),
            max(self.scale, other.scale),
            self.is_fixed_point and other.is_fixed_point,
        )

    @property
    def fits_decimal(self) -> bool:
        return self.is_fixed_point and self.integer_digits + self.scale <= MAX_DECIMAL_DIGITS


class Padding(NamedTuple):
    """Trailing zeros of fractions. It is a commutative monoid.

    Numbers are printed either with a fixed scale (2.50, 19.99) or without trailing zeros
    (2.5, 19.99). A trailing zero beside a shorter fraction (3.10, 3.9) suggests version numbers.
    """

    min_scale: int = _NO_SCALE
    #: The scale and text of the longest fraction that ends with a zero.
    longest_padded: tuple[int, str] = (0, "")

    @classmethod
    def from_text(cls, text: pl.Series) -> Padding:
        # A sample usually shows the minimum possible scale, which saves measuring every value.
        min_scale = min(_get_scales(text.head(_SAMPLE_SIZE)), default=_NO_SCALE)
        if min_scale > 1 and len(text) > _SAMPLE_SIZE:
            min_scale = cast(int | None, _get_scales(text).min()) or _NO_SCALE
        padded = text.filter(text.str.ends_with("0")).unique()
        padded = padded.filter(padded.str.contains(_FIXED_POINT))
        if padded.is_empty():
            return cls(min_scale)
        scales = _get_scales(padded)
        max_scale = cast(int, scales.max())
        return cls(min_scale, (max_scale, str(padded.filter(scales == max_scale).max())))

    def plus(self, other: Padding) -> Padding:
        return Padding(
            min(self.min_scale, other.min_scale), max(self.longest_padded, other.longest_padded)
        )

    @property
    def has_fractions(self) -> bool:
        return self.min_scale != _NO_SCALE

    @property
    def version_example(self) -> str | None:
        scale, example = self.longest_padded
        return example if scale > self.min_scale else None


def _get_scales(text: pl.Series) -> pl.Series:
    """Return the number of characters after the point, for each value that has any."""
    scales = text.str.len_bytes() - text.str.find(".", literal=True) - 1
    return scales.filter(scales > 0)
