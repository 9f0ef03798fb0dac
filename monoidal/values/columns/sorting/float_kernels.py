"""The order-preserving mapping between float64 values and int64 keys.

A key is the bits of the float's magnitude, negated if the float is negative. Both zeros have the
key 0, and all NaNs have one key above infinity. Quantile sketches store these keys.
"""

import numpy as np

from monoidal._internal.jit import Array, jit_inline, jit_kernel

INFINITY_KEY = 0x7FF << 52
NAN_KEY = 0xFFF << 51
_MAGNITUDE_MASK = (1 << 63) - 1


@jit_inline
def float_bits_to_key(bits: int) -> int:
    magnitude = bits & _MAGNITUDE_MASK
    if magnitude > INFINITY_KEY:
        return NAN_KEY
    return -magnitude if bits < 0 else magnitude


@jit_inline
def key_to_float_bits(key: int) -> int:
    return -key | ~_MAGNITUDE_MASK if key < 0 else key


@jit_kernel
def encode_floats(bits: Array) -> Array:
    """Return the key of each float. `bits` is the int64 view of the floats."""
    keys = np.empty(len(bits), np.int64)
    for row in range(len(bits)):
        keys[row] = float_bits_to_key(bits[row])
    return keys


@jit_kernel
def decode_floats(keys: Array) -> Array:
    """Return the float of each key."""
    bits = np.empty(len(keys), np.int64)
    for row in range(len(keys)):
        bits[row] = key_to_float_bits(keys[row])
    return bits.view(np.float64)
