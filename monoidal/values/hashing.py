"""The hash of a value: MurmurHash3 x64 128 with seed 9001, as in Apache DataSketches."""

import struct
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from itertools import chain
from uuid import UUID

from mmh3 import mmh3_x64_128_digest, mmh3_x64_128_utupledigest

from monoidal._internal.errors import UnsuitableValueError
from monoidal.values.encoding import (
    encode,
    encode_integer,
    simplify_number,
    to_tagged_nanoseconds,
)
from monoidal.values.keys import FrozenDict, freeze_key

SEED = 9001
HASH_NAME = f"murmur3_x64_128/{SEED}"
#: UTF-8 never contains this byte, so an input that starts with it cannot collide with a string.
ESCAPE_BYTE = b"\xff"
DICT_PREFIX = ESCAPE_BYTE + b"R"


def hash_value(value: object) -> tuple[int, int]:
    """Return the hash as two unsigned 64-bit words. Equal values have equal hashes.

    >>> hash_value(1) == hash_value(1.0) == hash_value(True)
    True
    """
    data = value.encode() if type(value) is str and value.isascii() else to_hash_input(value)
    return mmh3_x64_128_utupledigest(data, SEED)


def hash_bytes(value: object) -> bytes:
    """Return the words of `hash_value` as little-endian bytes."""
    return mmh3_x64_128_digest(to_hash_input(value), SEED)


def to_hash_input(value: object) -> bytes:
    """Return the bytes that are hashed for `value`, as specified in docs/values.md."""
    if type(value) is str:
        return value.encode("utf-8", "surrogatepass")
    if type(value) is int:
        if -(2**63) <= value < 2**63:
            return value.to_bytes(8, "little", signed=True)
        return ESCAPE_BYTE + encode(value)
    if type(value) is float and value % 1 > 0:  # Finite and not an integer.
        return struct.pack("<d", value)
    value = freeze_key(value)
    if isinstance(value, bool | float | Decimal | Fraction):
        value = simplify_number(value)
    if isinstance(value, str | int):
        return to_hash_input(value)
    if isinstance(value, bytes):
        return value
    if isinstance(value, float):
        return struct.pack("<d", value)
    if isinstance(value, date | time | timedelta):
        tag, total_nanoseconds = to_tagged_nanoseconds(value)
        microseconds, nanoseconds = divmod(total_nanoseconds, 1000)
        header = ESCAPE_BYTE + tag + nanoseconds.to_bytes(6, "little")
        return header + encode_integer(microseconds, min_length=8)
    if isinstance(value, tuple):
        return ESCAPE_BYTE + b"T" + b"".join(map(hash_bytes, value))
    if isinstance(value, FrozenDict):
        return DICT_PREFIX + b"".join(map(hash_bytes, chain.from_iterable(value.items())))
    if isinstance(value, Enum):
        return ESCAPE_BYTE + b"E" + hash_bytes((type(value).__qualname__, value.value))
    if value is None or isinstance(value, Fraction | UUID):
        return ESCAPE_BYTE + encode(value)
    raise UnsuitableValueError(
        f"{value!r:.60} cannot be hashed; use numbers, text, bytes, times or tuples of them"
    )
