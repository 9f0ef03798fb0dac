"""LLVM's prefetch intrinsic, with which a kernel overlaps the cache misses of many rows."""

from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing import Signature
from numba.extending import intrinsic

_INT32 = ir.IntType(32)
#: A read, of data to keep in every cache level, from the data cache.
_OPTIONS = _INT32(0), _INT32(3), _INT32(1)


def _emit_prefetch(
    context: object, builder: ir.IRBuilder, signature: Signature, arguments: Sequence[ir.Value]
) -> None:
    function_type = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _INT32, _INT32, _INT32])
    function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
    builder.call(function, [builder.inttoptr(arguments[0], cgutils.voidptr_t), *_OPTIONS])


#: Starts to load the cache line at an address. An invalid address is ignored.
prefetch: Callable[[Any], None] = intrinsic(
    lambda context, address: (types.void(types.uint64), _emit_prefetch)
)
