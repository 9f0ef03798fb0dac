"""Validates JSON Lines and finds the values of selected keys, in one pass.

The `_skip_` functions take the address of a token, and return the address after it or `INVALID`.
The text ends with a line feed, which no token or whitespace includes, so none of them passes it.
"""

# Numba compiles `in` on a tuple to a loop.
# ruff: noqa: SIM109

import numpy as np

from monoidal._internal.byte_intrinsics import (
    VECTOR_BYTES,
    load_byte,
    match_equal,
    match_less,
)
from monoidal._internal.jit import Array, count_trailing_zeros, jit_inline, jit_kernel
from monoidal.formats.readers.text.span_kernels import NULL_OFFSET

INVALID = -1
#: The flags for the kinds of values in a column.
STRING, ESCAPED_STRING, INTEGER, FLOAT, BOOLEAN, CONTAINER = (1 << bit for bit in range(6))
#: The columns of the key table. Row 0 stands for the start of a record, and is not a key.
KEY_START, KEY_STOP, KEY_OUTPUT, KEY_SUCCESSOR = range(4)

_QUOTE, _BACKSLASH, _COLON, _COMMA, _OPEN_BRACE, _CLOSE_BRACE, _OPEN_BRACKET = b'"\\:,{}['
_MINUS, _PLUS, _POINT, _ZERO, _SPACE, _TAB, _CARRIAGE_RETURN, _NEWLINE = b"-+.0 \t\r\n"
_LETTER_A, _LETTER_E, _LETTER_F, _LETTER_N, _LETTER_T, _LETTER_U = b"aefntu"
_LOWERCASE_BIT = 0x20
#: The distance in ASCII from an opening brace or bracket to the closing one.
_CLOSING_DISTANCE = 2
#: Python's `json` writes and reads the last two.
_TRUE, _FALSE, _NULL, _NAN, _INFINITY = (
    int.from_bytes(word, "little") for word in (b"true", b"false", b"null", b"NaN", b"Infinity")
)
#: The character that each one-letter escape stands for, and otherwise zero.
_ESCAPES = np.zeros(256, np.int64)
_ESCAPES[list(b'"\\/bfnrt')] = list(b'"\\/\b\f\n\r\t')
_HIGH_SURROGATE, _LOW_SURROGATE, _SURROGATE_END = 0xD800, 0xDC00, 0xE000
_UNICODE_ESCAPE_BYTES = 6


@jit_inline
def _skip_whitespace(address: int) -> int:
    byte = load_byte(address)
    while byte <= _SPACE and (byte == _SPACE or byte == _TAB or byte == _CARRIAGE_RETURN):
        address += 1
        byte = load_byte(address)
    return address


@jit_inline
def _skip_digits(address: int) -> int:
    start = address
    while _ZERO <= load_byte(address) <= _ZERO + 9:
        address += 1
    return address if address > start else INVALID


@jit_inline
def _skip_word(address: int, word: int) -> int:
    """`word` has the expected bytes in little-endian order."""
    while word:
        if load_byte(address) != word & 0xFF:
            return INVALID
        address += 1
        word >>= 8
    return address


@jit_inline
def _skip_integer(address: int) -> int:
    address += load_byte(address) == _MINUS
    return address + 1 if load_byte(address) == _ZERO else _skip_digits(address)


@jit_inline
def _skip_number(address: int) -> int:
    end: int = _skip_integer(address)
    if end == INVALID:
        end = _skip_word(address + (load_byte(address) == _MINUS), _INFINITY)
        return _skip_word(address, _NAN) if end == INVALID else end  # type: ignore[no-any-return]
    if load_byte(end) == _POINT:
        end = _skip_digits(end + 1)
    if end != INVALID and load_byte(end) | _LOWERCASE_BIT == _LETTER_E:
        sign = load_byte(end + 1)
        end = _skip_digits(end + 1 + (sign == _PLUS or sign == _MINUS))
    return end


@jit_inline
def _read_code_unit(address: int) -> int:
    """Return the value of the Unicode escape at `address`, or `INVALID`."""
    if load_byte(address) != _BACKSLASH or load_byte(address + 1) != _LETTER_U:
        return INVALID
    value = 0
    for offset in range(2, _UNICODE_ESCAPE_BYTES):
        byte = load_byte(address + offset)
        if _ZERO <= byte <= _ZERO + 9:
            value = 16 * value + byte - _ZERO
        elif _LETTER_A <= byte | _LOWERCASE_BIT <= _LETTER_F:
            value = 16 * value + (byte | _LOWERCASE_BIT) - _LETTER_A + 10
        else:
            return INVALID
    return value


@jit_inline
def _read_escape(address: int) -> tuple[int, int]:
    """Return the code point of an escape or a surrogate pair, and its end or `INVALID`."""
    character = _ESCAPES[load_byte(address + 1)]
    if character:
        return character, address + 2
    unit = _read_code_unit(address)
    end = address + _UNICODE_ESCAPE_BYTES
    if unit == INVALID or _LOW_SURROGATE <= unit < _SURROGATE_END:
        return 0, INVALID
    if not _HIGH_SURROGATE <= unit < _LOW_SURROGATE:
        return unit, end
    low_unit = _read_code_unit(end)
    if not _LOW_SURROGATE <= low_unit < _SURROGATE_END:
        return 0, INVALID
    code_point = 0x10000 + ((unit - _HIGH_SURROGATE) << 10) + low_unit - _LOW_SURROGATE
    return code_point, end + _UNICODE_ESCAPE_BYTES


@jit_inline
def _skip_plain_text(address: int, data_end: int) -> int:
    """Return the address of the next quote, backslash or control character."""
    while address + VECTOR_BYTES <= data_end:
        mask = match_equal(address, _QUOTE) | match_equal(address, _BACKSLASH)
        mask |= match_less(address, _SPACE)
        if mask:
            return address + count_trailing_zeros(mask)  # type: ignore[no-any-return]
        address += VECTOR_BYTES
    byte = load_byte(address)
    while byte >= _SPACE and byte != _QUOTE and byte != _BACKSLASH:
        address += 1
        byte = load_byte(address)
    return address


@jit_kernel
def _skip_escaped_string(address: int, data_end: int) -> int:
    """Skip the rest of a string from its first special character. It is not inlined."""
    while load_byte(address) == _BACKSLASH:
        _, address = _read_escape(address)
        if address == INVALID:
            return INVALID
        if load_byte(address) != _BACKSLASH:
            address = _skip_plain_text(address, data_end)
    return address + 1 if load_byte(address) == _QUOTE else INVALID


@jit_inline
def _skip_string(address: int, data_end: int) -> int:
    if load_byte(address) != _QUOTE:
        return INVALID
    address = _skip_plain_text(address + 1, data_end)
    return address + 1 if load_byte(address) == _QUOTE else _skip_escaped_string(address, data_end)  # type: ignore[no-any-return]


@jit_inline
def _skip_colon(key_end: int) -> int:
    if key_end == INVALID:
        return INVALID
    address = _skip_whitespace(key_end)
    return _skip_whitespace(address + 1) if load_byte(address) == _COLON else INVALID


@jit_inline
def _skip_scalar(address: int, data_end: int) -> int:
    byte = load_byte(address)
    end: int
    if byte == _QUOTE:
        end = _skip_string(address, data_end)
    elif byte >= _LETTER_A:
        word = _NULL if byte == _LETTER_N else _TRUE if byte == _LETTER_T else _FALSE
        end = _skip_word(address, word)
    else:
        end = _skip_number(address)
    return end  # type: ignore[no-any-return]


@jit_inline
def _opens_container(byte: int) -> bool:
    return byte == _OPEN_BRACE or byte == _OPEN_BRACKET


@jit_kernel
def _skip_container(address: int, data_end: int, stack: Array) -> int:
    """`stack` receives the closing character of each open container."""
    depth = 0
    while True:
        byte = load_byte(address)
        is_first_member = _opens_container(byte)
        if is_first_member:
            stack[depth] = byte + _CLOSING_DISTANCE
            depth += 1
            address += 1
        else:
            address = _skip_scalar(address, data_end)
            if address == INVALID:
                return INVALID
        address = _skip_whitespace(address)
        while load_byte(address) == stack[depth - 1]:
            depth -= 1
            if depth == 0:
                return address + 1  # type: ignore[no-any-return]
            is_first_member = False
            address = _skip_whitespace(address + 1)
        if not is_first_member:
            if load_byte(address) != _COMMA:
                return INVALID
            address = _skip_whitespace(address + 1)
        if stack[depth - 1] == _CLOSE_BRACE:
            address = _skip_colon(_skip_string(address, data_end))
            if address == INVALID:
                return INVALID


@jit_inline
def _classify_value(start: int, stop: int, data_end: int) -> int:
    """Return the flag of a valid value, or zero if it is null."""
    byte = load_byte(start)
    if byte == _QUOTE:
        return STRING if _skip_plain_text(start + 1, data_end) == stop - 1 else ESCAPED_STRING
    if _opens_container(byte):
        return CONTAINER
    if byte >= _LETTER_A:
        return 0 if byte == _LETTER_N else BOOLEAN
    return INTEGER if _skip_integer(start) == stop else FLOAT


@jit_inline
def _are_equal(address: int, length: int, other_address: int, other_length: int) -> bool:
    if length != other_length:
        return False
    offset = 0
    while offset < length and load_byte(address + offset) == load_byte(other_address + offset):
        offset += 1
    return offset == length


@jit_kernel
def _intern_key(base: int, start: int, stop: int, keys: Array, key_slots: Array) -> int:
    """Return the row of a key in `keys`, adding it if it is new, or `INVALID` if they are full.

    `key_slots` is an open-addressing table of those rows. `keys[0, KEY_OUTPUT]` is their count.
    """
    slot = 0
    for offset in range(start, stop):
        slot = (slot * 31 + load_byte(base + offset)) & 0xFFFFFFFF
    slot = (slot * 0x61C88647 >> 16) % len(key_slots)
    while key_slots[slot]:
        key = key_slots[slot]
        key_start = keys[key, KEY_START]
        if _are_equal(
            base + start, stop - start, base + key_start, keys[key, KEY_STOP] - key_start
        ):
            return key  # type: ignore[no-any-return]
        slot = (slot + 1) % len(key_slots)
    key = keys[0, KEY_OUTPUT] + 1
    if key == len(keys):
        return INVALID
    keys[0, KEY_OUTPUT] = key_slots[slot] = key
    keys[key, KEY_START] = start
    keys[key, KEY_STOP] = stop
    keys[key, KEY_OUTPUT] = INVALID
    return key  # type: ignore[no-any-return]


@jit_kernel
def tokenize_lines(data: Array, keys: Array, key_slots: Array, spans: Array, kinds: Array) -> int:
    """Return the number of records, or `INVALID` unless each non-empty line is a valid object.

    Each top-level key is added to `keys`. If it has an output, its values are written to that item
    of `spans`, which must be null, and their flags to `kinds`. Such a key may not be repeated.
    Strings are written without their quotes.
    """
    base = np.int64(data.ctypes.data)
    data_end = base + len(data)
    stack = np.empty(len(data), np.uint8)
    last_rows = np.full(len(kinds), -1)
    address = base
    row = 0
    while address < data_end:
        address += load_byte(address) == _CARRIAGE_RETURN
        if load_byte(address) == _NEWLINE:
            address += 1
            continue
        address = _skip_whitespace(address)
        if load_byte(address) != _OPEN_BRACE:
            return INVALID
        address = _skip_whitespace(address + 1)
        previous_key = 0
        has_member = load_byte(address) != _CLOSE_BRACE
        while has_member:
            key_end = _skip_string(address, data_end)
            start = _skip_colon(key_end)
            if start == INVALID:
                return INVALID
            # Keys usually have the same order in each record.
            key = keys[previous_key, KEY_SUCCESSOR]
            key_start, key_stop = keys[key, KEY_START], keys[key, KEY_STOP]
            if not _are_equal(address, key_end - address, base + key_start, key_stop - key_start):
                key = _intern_key(base, address - base, key_end - base, keys, key_slots)
                if key == INVALID:
                    return INVALID
                keys[previous_key, KEY_SUCCESSOR] = key
            previous_key = key

            if _opens_container(load_byte(start)):
                stop = _skip_container(start, data_end, stack)
            else:
                stop = _skip_scalar(start, data_end)
            if stop == INVALID:
                return INVALID
            output = keys[key, KEY_OUTPUT]
            if output != INVALID:
                if last_rows[output] == row:
                    return INVALID
                last_rows[output] = row
                kind = _classify_value(start, stop, data_end)
                if kind:
                    kinds[output] |= kind
                    quote_bytes = 1 if kind & (STRING | ESCAPED_STRING) else 0
                    spans[output, row, 0] = start - base + quote_bytes
                    spans[output, row, 1] = stop - base - quote_bytes

            address = _skip_whitespace(stop)
            has_member = load_byte(address) == _COMMA
            if has_member:
                address = _skip_whitespace(address + 1)
        if load_byte(address) != _CLOSE_BRACE:
            return INVALID
        address = _skip_whitespace(address + 1)
        if load_byte(address) != _NEWLINE:
            return INVALID
        address += 1
        row += 1
    return row


@jit_kernel
def unescape_strings(data: Array, spans: Array, output: Array) -> None:
    """Decode the valid strings at `spans` into `output`, and make `spans` refer to that."""
    base = np.int64(data.ctypes.data)
    size = 0
    for row in range(len(spans)):
        if spans[row, 0] == NULL_OFFSET:
            continue
        address, end = base + spans[row, 0], base + spans[row, 1]
        spans[row, 0] = size
        while address < end:
            byte = load_byte(address)
            if byte != _BACKSLASH:
                output[size] = byte
                size += 1
                address += 1
                continue
            code_point, address = _read_escape(address)
            # UTF-8: a lead byte, and then six bits in each continuation byte.
            continuations = (code_point >= 0x80) + (code_point >= 0x800) + (code_point >= 0x10000)
            lead_bits = (0xFF80 >> continuations) & 0xFF if continuations else 0
            output[size] = lead_bits | code_point >> 6 * continuations
            for index in range(1, continuations + 1):
                output[size + index] = 0x80 | (code_point >> 6 * (continuations - index)) & 0x3F
            size += 1 + continuations
        spans[row, 1] = size
