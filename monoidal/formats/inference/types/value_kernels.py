"""Kernels for the commonest numbers and times in text. Regular expressions handle all others."""

import numpy as np

from monoidal._internal.byte_intrinsics import load_byte
from monoidal._internal.jit import Array, jit_inline, jit_kernel
from monoidal.values.columns.hash_kernels import INLINE_BYTES, LOW_32_BITS, get_string_address

#: For fewer values, loading a kernel takes longer than it saves.
MIN_KERNEL_VALUES = 4096
#: The classes of numbers. `type_candidates.py` defines them by patterns.
OTHER, INTEGER, SHORT_FRACTION, FRACTION_OR_THOUSANDS, LONG_FRACTION = range(5)
#: The forms that `parse_iso_times` can be asked to accept.
DATE, LOCAL_TIME, ZONED_TIME = range(3)

_MINUS, _PLUS, _POINT, _COLON, _SPACE, _LETTER_T, _LETTER_Z, _ZERO = b"-+.: TZ0"
#: It stays negative if any valid fields are added to it.
_INVALID = -(1 << 30)
_DATE_LENGTH, _DATETIME_LENGTH, _OFFSET_LENGTH = map(
    len, ["2000-01-01", "2000-01-01 00:00:00", "+00:00"]
)
#: Within the range of 64-bit nanoseconds.
_MIN_YEAR, _MAX_YEAR = 1700, 2200
#: The days from 1970 to the start of each month of those years, and to the end of the last.
_MONTH_STARTS = (
    np.arange(f"{_MIN_YEAR}-01", f"{_MAX_YEAR + 1}-02", dtype="datetime64[M]")
    .astype("datetime64[D]")
    .astype(np.int64)
)


@jit_inline
def _get_bounds(views: Array, addresses: Array, row: int) -> tuple[int, int]:
    """Return the addresses of the start and the end of a string; see `StringViews`."""
    length = np.int64(views[2 * row] & LOW_32_BITS)
    if length > INLINE_BYTES:
        start = np.int64(get_string_address(views[2 * row + 1], addresses))
    else:
        start = np.int64(views.ctypes.data) + 16 * row + 4
    return start, start + length  # type: ignore[return-value]


@jit_inline
def _count_digits(address: int, end: int, max_digit: int) -> int:
    """Return the number of consecutive digits that are at most `max_digit`."""
    count = 0
    while address + count < end and _ZERO <= load_byte(address + count) <= _ZERO + max_digit:
        count += 1
    return count


@jit_inline
def _classify_number(address: int, end: int) -> int:
    address += address < end and load_byte(address) == _MINUS
    integer_digits = _count_digits(address, end, 9)
    if not 1 <= integer_digits <= 15:
        return OTHER
    is_zero = load_byte(address) == _ZERO
    if is_zero and integer_digits > 1:
        return OTHER
    point = address + integer_digits
    if point == end:
        return INTEGER
    scale = _count_digits(point + 1, end, 9)
    if load_byte(point) != _POINT or not scale or point + 1 + scale != end:
        return OTHER
    if is_zero:
        leading_zeros = min(_count_digits(point + 1, end, 0), 20)
        return SHORT_FRACTION if scale - leading_zeros <= 17 else OTHER
    if integer_digits <= 3 and scale == 3:
        return FRACTION_OR_THOUSANDS
    if integer_digits <= 9 and integer_digits + scale <= 17:
        return SHORT_FRACTION
    return LONG_FRACTION if integer_digits > 3 and scale <= 99 else OTHER


@jit_kernel
def classify_numbers(views: Array, addresses: Array, classes: Array) -> None:
    for row in range(len(classes)):
        start, end = _get_bounds(views, addresses, row)
        classes[row] = _classify_number(start, end)


@jit_inline
def _read_two_digits(address: int, limit: int) -> int:
    """Return the number at `address`, or `_INVALID` unless it is less than `limit`."""
    tens, ones = load_byte(address) - _ZERO, load_byte(address + 1) - _ZERO
    is_valid = (tens >= 0) & (ones >= 0) & (ones <= 9) & (10 * tens + ones < limit)
    return 10 * tens + ones if is_valid else _INVALID


@jit_inline
def _read_minutes(address: int) -> int:
    """Return the minutes in `HH:MM`, or a negative number."""
    minutes = 60 * _read_two_digits(address, 24) + _read_two_digits(address + 3, 60)
    return minutes if load_byte(address + 2) == _COLON else _INVALID


@jit_inline
def _read_date(address: int) -> int:
    """Return the days since 1970 of `YYYY-MM-DD`, or `_INVALID`."""
    year = 100 * _read_two_digits(address, 100) + _read_two_digits(address + 2, 100)
    month = _read_two_digits(address + 5, 13)
    day = _read_two_digits(address + 8, 32)
    has_hyphens = load_byte(address + 4) == _MINUS and load_byte(address + 7) == _MINUS
    if not (has_hyphens and _MIN_YEAR <= year <= _MAX_YEAR and month >= 1 and day >= 1):
        return _INVALID
    month_index = 12 * (year - _MIN_YEAR) + month - 1
    days = _MONTH_STARTS[month_index] + day - 1
    return days if days < _MONTH_STARTS[month_index + 1] else _INVALID


@jit_inline
def _read_offset(address: int, end: int) -> int:
    """Return the minutes in `Z`, `+HH:MM` or `-HH:MM`, or `_INVALID`."""
    if end - address == 1 and load_byte(address) == _LETTER_Z:
        return 0
    if end - address != _OFFSET_LENGTH:
        return _INVALID
    minutes: int = _read_minutes(address + 1)
    if minutes >= 0 and load_byte(address) == _PLUS:
        return minutes
    return -minutes if minutes >= 0 and load_byte(address) == _MINUS else _INVALID


@jit_inline
def _read_time(address: int, end: int, form: int, max_scale: int) -> tuple[int, bool]:
    """Return the value, in days or in units of `10 ** -max_scale` seconds, and its validity."""
    if end - address < _DATE_LENGTH:
        return 0, False
    days = _read_date(address)
    if days == _INVALID:
        return 0, False
    if end - address == _DATE_LENGTH:
        return days if form == DATE else days * 86_400 * 10**max_scale, form != ZONED_TIME
    if form == DATE or end - address < _DATETIME_LENGTH:
        return 0, False
    separator = load_byte(address + _DATE_LENGTH)
    seconds = 60 * _read_minutes(address + 11) + _read_two_digits(address + 17, 60)
    has_separators = separator in (_SPACE, _LETTER_T) and load_byte(address + 16) == _COLON
    if seconds < 0 or not has_separators:
        return 0, False
    address += _DATETIME_LENGTH
    fraction = 0
    if address < end and load_byte(address) == _POINT:
        scale = _count_digits(address + 1, end, 9)
        if not 1 <= scale <= max_scale:
            return 0, False
        for index in range(max_scale):
            digit = load_byte(address + 1 + index) - _ZERO if index < scale else 0
            fraction = 10 * fraction + digit
        address += 1 + scale
    offset = _read_offset(address, end) if form == ZONED_TIME else 0
    if offset == _INVALID or (form == LOCAL_TIME and address != end):
        return 0, False
    return (days * 86_400 + seconds - 60 * offset) * 10**max_scale + fraction, True


@jit_kernel
def parse_iso_times(
    views: Array, addresses: Array, form: int, max_scale: int, values: Array, is_valid: Array
) -> None:
    """Parse the rows for which `is_valid` is set, and clear it for those of another form."""
    for row in range(len(values)):
        if is_valid[row]:
            start, end = _get_bounds(views, addresses, row)
            values[row], is_valid[row] = _read_time(start, end, form, max_scale)
