"""Apache DataSketches' serialized format (an image) of a HyperLogLog.

A coupon is a rank above 26 bits of slot. An image has a list of coupons, a hash table of them, or
registers of 4, 6 or 8 bits.
"""

import struct
from collections.abc import Collection

import numpy as np

from monoidal._internal.errors import MonoidalError
from monoidal._internal.jit import Array

SLOT_BITS = 26
SLOT_MASK = (1 << SLOT_BITS) - 1

# Header words, version, family, precision, log of the table's size, flags, a count, mode and width.
_PREAMBLE = struct.Struct("<8B")
# A running estimate, sums of 2**-register below 32 and above, registers at the minimum, exceptions.
_DENSE_HEADER = struct.Struct("<3d2I")
_VERSION, _FAMILY = 1, 7
_EMPTY, _COMPACT, _OUT_OF_ORDER, _STALE_SUMS = 4, 8, 16, 32
_LIST, _SET, _REGISTERS = range(3)
_FOUR_BITS, _EIGHT_BITS = 0, 2
_HEADER_WORDS = {_LIST: 2, _SET: 3, _REGISTERS: 10}


def apply_coupons(registers: Array, coupons: Collection[int]) -> None:
    words = np.fromiter(coupons, np.uint32, len(coupons))
    np.maximum.at(registers, words & (len(registers) - 1), (words >> SLOT_BITS).astype(np.uint8))


def serialize(precision: int, coupons: Collection[int], registers: bytearray) -> bytes:
    def pack_preamble(mode: int, table_bits: int, flags: int, count: int) -> bytes:
        fixed = _HEADER_WORDS[mode], _VERSION, _FAMILY, precision
        return _PREAMBLE.pack(*fixed, table_bits, flags, count, _EIGHT_BITS << 2 | mode)

    count = len(coupons)
    coupon_bytes = struct.pack(f"<{count}I", *sorted(coupons))
    if not registers and count < 8:
        return pack_preamble(_LIST, 3, _COMPACT | (0 if count else _EMPTY), count) + coupon_bytes
    table_bits = max(5, ((4 * count - 1) // 3).bit_length())  # At most three quarters full.
    if not registers and table_bits <= precision - 3:
        header = pack_preamble(_SET, table_bits, _COMPACT, 0) + struct.pack("<I", count)
        return header + coupon_bytes
    dense = np.frombuffer(bytearray(registers or 1 << precision), np.uint8)
    apply_coupons(dense, coupons)
    histogram = np.bincount(dense, minlength=64)
    weights = histogram * 0.5 ** np.arange(64)
    sums = _DENSE_HEADER.pack(0, weights[:32].sum(), weights[32:].sum(), histogram[0], 0)
    # "Out of order" makes readers estimate from the registers and not from the running value.
    return pack_preamble(_REGISTERS, 0, _OUT_OF_ORDER, 0) + sums + dense.tobytes()


def deserialize(image: bytes) -> tuple[int, set[int], bytearray]:
    """Return the precision, the coupons and the registers. One of the last two is empty."""
    try:
        return _deserialize(image)
    except (struct.error, ValueError) as error:
        raise MonoidalError(f"invalid DataSketches HLL sketch: {error}") from None


def _deserialize(image: bytes) -> tuple[int, set[int], bytearray]:
    header_word_count, version, family, precision, table_bits, flags, count, mode_byte = (
        _PREAMBLE.unpack_from(image)
    )
    mode = mode_byte & 3
    width = mode_byte >> 2 & 3
    is_known_format = version == _VERSION and family == _FAMILY and width <= _EIGHT_BITS
    if not is_known_format or header_word_count != _HEADER_WORDS.get(mode):
        raise ValueError(f"it has family {family}, version {version} and mode {mode_byte}")
    if not 4 <= precision <= 21 or table_bits > SLOT_BITS:
        raise ValueError(f"it has precision {precision} and a table of 2**{table_bits}")

    def read_coupons(start: int, count: int) -> Array:
        table = np.frombuffer(image, "<u4", count if flags & _COMPACT else 1 << table_bits, start)
        entries: Array = table[table >> SLOT_BITS > 0]
        if len(entries) != count:
            raise ValueError(f"its header declares {count} entries")
        return entries

    start = 4 * header_word_count
    if mode != _REGISTERS:
        if mode == _SET:
            (count,) = struct.unpack_from("<I", image, _PREAMBLE.size)
        coupons = read_coupons(start, count).tolist() if count else []
        return precision, set(coupons), bytearray()
    size = 1 << precision
    _, low_sum, high_sum, _, exception_count = _DENSE_HEADER.unpack_from(image, _PREAMBLE.size)
    bits = (4, 6, 8)[width]
    packed = np.frombuffer(image, np.uint8, size * bits // 8, start)
    fields = np.unpackbits(packed, bitorder="little").reshape(size, bits)
    registers = np.packbits(fields, axis=1, bitorder="little").ravel().astype(np.int64)
    if width == _FOUR_BITS:
        # Registers are stored relative to their minimum; larger ones are listed as exceptions.
        registers += count
        if exception_count:
            exceptions = read_coupons(start + size // 2, exception_count)
            registers[exceptions & (size - 1)] = exceptions >> SLOT_BITS
    if registers.max() > 63:
        raise ValueError("a register is above 63")
    # An image has no checksum, but these sums serve as one.
    sums_match = abs(np.ldexp(1.0, -registers).sum() - low_sum - high_sum) < 1e-6
    if not sums_match and not flags & _STALE_SUMS:
        raise ValueError("its registers do not match the sums in its header")
    return precision, set(), bytearray(registers.astype(np.uint8))
