"""LLVM intrinsics for kernels that scan text by address, with portable SIMD comparisons.

Addresses and masks are signed 64-bit integers, since Numba converts a mix of signed and unsigned
ones to floats. No access is bounds-checked.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

#: The number of bytes that `match_equal` and `match_less` read.
VECTOR_BYTES = 32

type _Address = int | np.int64
type _Definition = tuple[Any, Callable[..., Any]]


def _to_pointer(builder: ir.IRBuilder, address: ir.Value, pointee: ir.Type) -> ir.Value:
    return builder.inttoptr(address, pointee.as_pointer())


def _define_comparison(operator: str) -> _Definition:
    def emit(context: object, builder: ir.IRBuilder, _: object, arguments: Any) -> ir.Value:
        address, byte = arguments
        vector_type = ir.VectorType(ir.IntType(8), VECTOR_BYTES)
        vector = builder.load(_to_pointer(builder, address, vector_type), align=1)
        lane = builder.trunc(byte, ir.IntType(8))
        first_lane = builder.insert_element(vector_type(None), lane, ir.IntType(32)(0))
        zero_indices = ir.VectorType(ir.IntType(32), VECTOR_BYTES)(None)
        lanes = builder.shuffle_vector(first_lane, first_lane, zero_indices)
        matches = builder.icmp_unsigned(operator, vector, lanes)
        return builder.zext(builder.bitcast(matches, ir.IntType(VECTOR_BYTES)), ir.IntType(64))

    return types.int64(types.int64, types.int64), emit


def _define_match_equal(context: object, address: object, byte: object) -> _Definition:
    return _define_comparison("==")


def _define_match_less(context: object, address: object, byte: object) -> _Definition:
    return _define_comparison("<")


def _define_load_byte(context: object, address: object) -> _Definition:
    def emit(context: object, builder: ir.IRBuilder, _: object, arguments: Any) -> ir.Value:
        byte = builder.load(_to_pointer(builder, arguments[0], ir.IntType(8)))
        return builder.zext(byte, ir.IntType(64))

    return types.int64(types.int64), emit


def _define_copy_bytes(context: object, target: object, source: object, n: object) -> _Definition:
    def emit(context: object, builder: ir.IRBuilder, _: object, arguments: Any) -> None:
        target, source = (_to_pointer(builder, value, ir.IntType(8)) for value in arguments[:2])
        cgutils.raw_memcpy(builder, target, source, arguments[2], 1)

    return types.none(types.int64, types.int64, types.int64), emit


def _define_count_bits(context: object, mask: object) -> _Definition:
    def emit(context: object, builder: ir.IRBuilder, _: object, arguments: Any) -> ir.Value:
        return builder.ctpop(arguments[0])

    return types.int64(types.int64), emit


#: `(address, byte)`: a mask whose bit `i` tells how the byte at `address + i` compares with `byte`.
match_equal: Callable[[_Address, int], int] = intrinsic(_define_match_equal)
match_less: Callable[[_Address, int], int] = intrinsic(_define_match_less)
load_byte: Callable[[_Address], int] = intrinsic(_define_load_byte)
#: `(target, source, byte_count)`, like `memcpy`.
copy_bytes: Callable[[_Address, _Address, int], None] = intrinsic(_define_copy_bytes)
count_bits: Callable[[int], int] = intrinsic(_define_count_bits)
