"""The bytes of one state: a format version, the aggregator's description, and a checksum."""

import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from monoidal._internal.errors import MonoidalError, UnsuitableValueError
from monoidal.monoids.accumulator import make_state_mismatch_error
from monoidal.values.encoding import decode, encode

MAGIC = b"MND"
VERSION = 2

_DECODE_ERRORS = (
    ArithmeticError,
    AttributeError,
    LookupError,
    RecursionError,
    TypeError,
    ValueError,
)


def dumps(description: str, data: object) -> bytes:
    try:
        body = MAGIC + bytes([VERSION]) + encode((description, data))
    except UnsuitableValueError as error:
        raise UnsuitableValueError(f"{description}: {error}; set codec= on its Monoid") from None
    return body + zlib.crc32(body).to_bytes(4, "little")


def loads[S](
    description: str,
    data: bytes,
    deserialize: Callable[[Any], S],
    upgrade: Callable[[S], S] | None = None,
) -> S:
    """`upgrade` converts a deserialized state of version 1."""
    body = bytes(data[:-4])
    checksum = int.from_bytes(data[-4:], "little")
    if not body.startswith(MAGIC) or len(body) == len(MAGIC):
        raise MonoidalError("these bytes are not a stored state")
    version = body[len(MAGIC)]
    if not 1 <= version <= VERSION:
        raise make_state_mismatch_error(f"format version {VERSION}", f"version {version}")
    if zlib.crc32(body) != checksum:
        raise MonoidalError("damaged state: checksum mismatch")
    with wrap_decode_errors():
        stored_description, state_data = decode(body[len(MAGIC) + 1 :])
        if stored_description != description:
            raise make_state_mismatch_error(description, stored_description)
        state = deserialize(state_data)
        return upgrade(state) if upgrade and version == 1 else state


@contextmanager
def wrap_decode_errors() -> Iterator[None]:
    """Report any error from decoding stored data as a damaged state."""
    try:
        yield
    except MonoidalError:
        raise
    except _DECODE_ERRORS as error:
        raise MonoidalError(f"damaged state: {error}") from None
