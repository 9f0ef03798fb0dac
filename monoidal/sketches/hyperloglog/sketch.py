"""HyperLogLog: the number of distinct values, within a few percent, in a few kilobytes."""

import math
import struct
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from monoidal._internal.jit import Array
from monoidal._internal.validation import validate_integer
from monoidal.monoids.accumulator import make_state_mismatch_error, validate_state
from monoidal.sketches.base.sketch_base import NON_NULL_TYPES, Sketch, get_z_score
from monoidal.sketches.hyperloglog import serialization
from monoidal.sketches.hyperloglog.serialization import SLOT_BITS, SLOT_MASK
from monoidal.values.equality import to_builtin
from monoidal.values.hashing import hash_value

MIN_PRECISION = 4
MAX_PRECISION = 21
MAX_RANK = 63
#: Two distinct values share a coupon once in this many pairs: one slot, and one rank.
_PAIRS_PER_COLLISION = 3 << SLOT_BITS


class HyperLogLog(Sketch):
    """An estimate of the number of distinct values, in at most `2**precision` bytes.

    >>> sketch = HyperLogLog(precision=12)
    >>> for plane in ["N14228", "N24211", "N14228"]:
    ...     sketch.add(plane)
    >>> sketch.estimate()
    2

    Up to `2**precision / 4` values it stores a 32-bit coupon for each, and is exact unless two
    collide. Above that it stores `2**precision` one-byte registers.

    The constructor takes the `precision` of `ApproxDistinct`, and raises the same error.
    """

    __slots__ = ("coupons", "precision", "registers")

    def __init__(self, precision: int = 12) -> None:
        self.precision = validate_integer("precision", precision, MIN_PRECISION, MAX_PRECISION)
        self.coupons: set[int] = set()
        self.registers = bytearray()

    def add(self, value: object) -> None:
        if type(value) not in NON_NULL_TYPES and to_builtin(value) is None:
            return
        first_word, second_word = hash_value(value)
        rank = 65 - (second_word | 2).bit_length()  # Leading zeros, up to 62, plus one.
        registers = self.registers
        if registers:
            slot = first_word & (len(registers) - 1)
            if rank > registers[slot]:
                registers[slot] = rank
        else:
            self.coupons.add(rank << SLOT_BITS | first_word & SLOT_MASK)
            if 4 * len(self.coupons) >= 1 << self.precision:
                self._densify_if_large()

    def merge(self, other: HyperLogLog) -> Self:
        if type(other) is not HyperLogLog or other.precision != self.precision:
            raise make_state_mismatch_error(self, other)
        self.coupons |= other.coupons
        if other.registers:
            other_registers = np.frombuffer(other.registers, np.uint8)
            np.maximum(self._densify(), other_registers, out=self._densify())
        return self._densify_if_large()

    def __or__(self, other: HyperLogLog) -> HyperLogLog:
        return HyperLogLog(self.precision).merge(self).merge(other)

    def _densify(self) -> Array:
        self.registers = self.registers or bytearray(1 << self.precision)
        return np.frombuffer(self.registers, np.uint8)

    def _densify_if_large(self) -> Self:
        if self.coupons and (self.registers or 4 * len(self.coupons) >= 1 << self.precision):
            serialization.apply_coupons(self._densify(), self.coupons)
            self.coupons = set()
        return self

    def estimate(self) -> int:
        """Return the estimated number of distinct values."""
        if self.registers:
            return estimate_from_registers(self._densify())
        return int(estimate_from_coupons(len(self.coupons)))

    @property
    def error(self) -> float:
        """The standard error of the estimate, as a fraction of it."""
        if self.registers:
            # The usual 1.04 is a limit: with 16 registers the factor is 1.1.
            return (1.04 + 1 / len(self.registers)) / math.sqrt(len(self.registers))
        return math.sqrt(1 / (2 * _PAIRS_PER_COLLISION))

    def bounds(self, confidence: float = 0.95) -> tuple[int, int]:
        """Return a lower and an upper bound on the true count that hold with `confidence`."""
        # The estimate's error is close to normal in its logarithm.
        factor = math.exp(get_z_score(confidence) * self.error)
        estimate = self.estimate()
        coupon_count = len(self.coupons)
        # Collisions are rare and discrete, so a likely one must not be lost in rounding.
        may_collide = coupon_count * coupon_count / _PAIRS_PER_COLLISION > 1 - confidence
        upper_bound = math.ceil(estimate * factor) if may_collide else round(estimate * factor)
        return max(round(estimate / factor), coupon_count), upper_bound

    def to_datasketches(self) -> bytes:
        """Return an HLL_8 sketch for Apache DataSketches, which Spark, Hive and Druid read."""
        return serialization.serialize(self.precision, self.coupons, self.registers)

    __bytes__ = to_datasketches

    @classmethod
    def from_datasketches(cls, image: bytes) -> HyperLogLog:
        """Load an HLL_4, HLL_6 or HLL_8 sketch. Raise `MonoidalError` if `image` is invalid."""
        precision, coupons, registers = serialization.deserialize(bytes(memoryview(image)))
        sketch = cls(precision)
        sketch.coupons = coupons
        sketch.registers = registers
        return sketch._densify_if_large()

    def to_words(self) -> bytes:
        """Return the sorted coupons as 32-bit words, or the registers, which take more bytes."""
        return bytes(self.registers) or struct.pack(f"<{len(self.coupons)}I", *sorted(self.coupons))

    @classmethod
    def from_words(cls, precision: int, words: bytes) -> HyperLogLog:
        sketch = cls(precision)
        validate_state(len(words) <= 1 << precision and not len(words) % 4, "a HyperLogLog's words")
        if len(words) == 1 << precision:
            sketch.registers = bytearray(words)
            validate_state(sketch._densify().max() <= MAX_RANK, "registers below 64")
        else:
            sketch.coupons = set(struct.unpack(f"<{len(words) // 4}I", words))
            min_coupon = min(sketch.coupons, default=1 << SLOT_BITS)
            validate_state(min_coupon >> SLOT_BITS, "ranks above 0")
            validate_state(4 * len(sketch.coupons) == len(words), "distinct coupons")
        return sketch

    def __reduce__(self) -> tuple[Any, ...]:
        return HyperLogLog.from_words, (self.precision, self.to_words())

    def __repr__(self) -> str:
        return f"HyperLogLog(precision={self.precision}, estimate={self.estimate()})"


def estimate_from_coupons[T: (int, Array)](count: T) -> T:
    """Add the expected number of collisions to a coupon count, or to an array of them."""
    estimate: T = count + (count * count + _PAIRS_PER_COLLISION) // (2 * _PAIRS_PER_COLLISION)
    return estimate


def estimate_from_registers(registers: Array) -> int:
    return estimate_from_histogram(np.bincount(registers).tolist(), len(registers))


def estimate_from_histogram(histogram: Sequence[int], size: int) -> int:
    """Apply Ertl's improved estimator (2017), which needs no tables and no switch of method.

    It uses only operations whose rounding IEEE 754 defines, so every machine gets the same bits.
    `histogram` counts the `size` registers by rank. A kernel also compiles this function.
    """
    if histogram[0] == size:
        return 0
    weight = 0.0
    for rank in range(len(histogram) - 1, 0, -1):
        weight = (weight + histogram[rank]) / 2
    term = sigma = float(histogram[0] / size)
    power = 1.0
    while term > 1e-20:
        term *= term
        sigma += term * power
        power *= 2
    # The bias in 1 / size falls to half of the usual 1.079 as the registers get emptier.
    correction = 1 + (1.079 - 0.579 * math.sqrt(histogram[0] / size)) / size
    return round(0.7213475204444817 * size * size / (weight + size * sigma) / correction)
