"""Apache DataSketches' serialized format of a compact Theta sketch: theta and the hashes below."""

import struct

import numpy as np

from monoidal._internal.errors import MonoidalError
from monoidal._internal.jit import Array
from monoidal.values.hashing import SEED

#: The theta of a sketch that has discarded no hash.
MAX_THETA = (1 << 63) - 1
#: The size of DataSketches' largest sketch.
MAX_HASHES = 1 << 27

# Header words, version, family, two widths that only compression uses, flags, the seed's hash.
_PREAMBLE = struct.Struct("<6BH")
_UNCOMPRESSED, _COMPRESSED, _FAMILY = 3, 4, 3
_READ_ONLY, _EMPTY, _COMPACT, _ORDERED, _SINGLE = 2, 4, 8, 16, 32
_SEED_HASH = 0x93CC


def serialize(theta: int, hashes: Array) -> bytes:
    def pack_preamble(header_word_count: int, flags: int = 0, seed_hash: int = _SEED_HASH) -> bytes:
        flags |= _READ_ONLY | _COMPACT | _ORDERED
        return _PREAMBLE.pack(header_word_count, _UNCOMPRESSED, _FAMILY, 0, 0, flags, seed_hash)

    hash_bytes = hashes.astype("<i8").tobytes()
    if theta < MAX_THETA:
        return pack_preamble(3) + struct.pack("<2q", len(hashes), theta) + hash_bytes
    if len(hashes) > 1:
        return pack_preamble(2) + struct.pack("<q", len(hashes)) + hash_bytes
    if hash_bytes:
        return pack_preamble(1, _SINGLE) + hash_bytes
    return pack_preamble(1, _EMPTY, seed_hash=0)


def deserialize(image: bytes) -> tuple[int, Array]:
    """Return theta and the sorted hashes."""
    try:
        theta, hashes = _deserialize(image)
        bounded = np.concatenate([[0], hashes, [theta]])
        if not (bounded[:-1] < bounded[1:]).all():
            raise ValueError("its hashes are not distinct numbers between 0 and theta")
    except (struct.error, ValueError) as error:
        raise MonoidalError(f"invalid DataSketches compact Theta sketch: {error}") from None
    return theta, hashes


def _deserialize(image: bytes) -> tuple[int, Array]:
    preamble = _PREAMBLE.unpack_from(image)
    header_word_count, version, family, bits, count_bytes, flags, seed_hash = preamble
    header_word_count &= 63
    max_header_word_count = {_UNCOMPRESSED: 3, _COMPRESSED: 2}.get(version, 0)
    if family != _FAMILY or not 0 < header_word_count <= max_header_word_count:
        raise ValueError(
            f"it has family {family}, version {version} and {header_word_count} header words"
        )
    start = 8 * header_word_count
    if flags & _EMPTY:
        return MAX_THETA, np.frombuffer(_get_body(image, start, 0, 64), np.int64)
    if seed_hash != _SEED_HASH:
        raise ValueError(f"it was not made with the default seed, {SEED}")
    theta = MAX_THETA
    if header_word_count == max_header_word_count:
        (theta,) = struct.unpack_from("<q", image, start - 8)
    if version == _UNCOMPRESSED:
        count = struct.unpack_from("<I", image, 8)[0] if header_word_count > 1 else 1
        return theta, np.sort(np.frombuffer(_get_body(image, start, count, 64), "<i8"))
    if not (0 < bits < 64 and 0 < count_bytes <= 4):
        raise ValueError(f"it declares hashes of {bits} bits and a count of {count_bytes} bytes")
    count = int.from_bytes(image[start : start + count_bytes], "little")
    packed = np.frombuffer(_get_body(image, start + count_bytes, count, bits), np.uint8)
    deltas = np.zeros(count, np.int64)
    for digits in np.unpackbits(packed, count=count * bits).reshape(count, bits).T:
        deltas = deltas << 1 | digits
    return theta, deltas.cumsum()


def _get_body(image: bytes, start: int, count: int, bits: int) -> bytes:
    if count > MAX_HASHES:
        raise ValueError(f"it declares {count:,} hashes; the limit is {MAX_HASHES:,}")
    if len(image) != start + (count * bits + 7) // 8:
        raise ValueError(f"it declares {count:,} hashes in {len(image):,} bytes")
    return image[start:]
