"""Kernel compilation with Numba, and the LLVM intrinsics that Numba does not expose."""

import hashlib
from collections.abc import Callable, Sequence
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core.typing import Signature
from numba.extending import intrinsic

from monoidal._internal.kernel_cache import KernelCache

type Array = np.ndarray[Any, np.dtype[Any]]

#: The compiler options and the intrinsics in this file are part of every kernel.
_SOURCE_DIGEST = hashlib.sha256(__loader__.get_data(__file__)).digest()  # type: ignore[name-defined]


def jit_kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile `function` on first use, without the GIL, and cache the machine code on disk."""
    compiled = numba.njit(nogil=True, error_model="numpy")(function)
    compiled._cache = KernelCache(function, _SOURCE_DIGEST)
    return compiled  # type: ignore[no-any-return]


def jit_inline(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile `function` for inlining into kernels. It cannot be called from Python."""
    return numba.njit(error_model="numpy", forceinline=True, no_cpython_wrapper=True)(function)  # type: ignore[no-any-return]


def _make_intrinsic(signature: Signature, emit: Callable[..., ir.Value]) -> Callable[..., Any]:
    """Return a function for kernels whose LLVM code is `emit(builder, *arguments)`."""

    def generate_code(
        context: object, builder: ir.IRBuilder, _: object, arguments: Sequence[ir.Value]
    ) -> ir.Value:
        return emit(builder, *arguments)

    # Numba takes the arity from the parameters of the typing function.
    definition = signature, generate_code
    typing_functions = (
        lambda context, a: definition,
        lambda context, a, b: definition,
        lambda context, a, b, c: definition,
    )
    return intrinsic(typing_functions[len(signature.args) - 1])  # type: ignore[no-any-return]


def _emit_load(builder: ir.IRBuilder, address: ir.Value) -> ir.Value:
    return builder.load(builder.inttoptr(address, ir.IntType(64).as_pointer()), align=1)


def _make_multiply_high_emitter(extension_name: str) -> Callable[..., ir.Value]:
    def emit(builder: ir.IRBuilder, left: ir.Value, right: ir.Value) -> ir.Value:
        int128 = ir.IntType(128)
        extend = getattr(builder, extension_name)
        product = builder.mul(extend(left, int128), extend(right, int128))
        return builder.trunc(builder.lshr(product, int128(64)), ir.IntType(64))

    return emit


#: The 64-bit word at an address.
load_word = _make_intrinsic(types.uint64(types.uint64), _emit_load)
count_leading_zeros = _make_intrinsic(
    types.int64(types.uint64), lambda builder, word: builder.ctlz(word, ir.IntType(1)(0))
)
float_to_bits = _make_intrinsic(
    types.int64(types.float64), lambda builder, number: builder.bitcast(number, ir.IntType(64))
)
#: The upper 64 bits of a 128-bit product.
multiply_high = _make_intrinsic(
    types.uint64(types.uint64, types.uint64), _make_multiply_high_emitter("zext")
)
multiply_high_signed = _make_intrinsic(
    types.int64(types.int64, types.int64), _make_multiply_high_emitter("sext")
)
count_trailing_zeros = _make_intrinsic(
    types.int64(types.int64), lambda builder, word: builder.cttz(word, ir.IntType(1)(0))
)
#: `a * b + c`, rounded once.
fused_multiply_add = _make_intrinsic(
    types.float64(types.float64, types.float64, types.float64), ir.IRBuilder.fma
)
