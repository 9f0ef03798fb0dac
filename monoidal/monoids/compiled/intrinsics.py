"""Kernel operations that treat a number and a tuple of numbers alike.

*Columns* are one array for numbers, or a tuple of arrays for tuples.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.errors import TypingError
from numba.extending import intrinsic

#: Begins the message of the `TypingError` for a result that does not fit the state.
RESULT_MISMATCH = "it returns"


def _list_elements(value_type: Any) -> list[Any]:
    return list(value_type) if isinstance(value_type, types.BaseTuple) else [value_type]


def _unpack(builder: ir.IRBuilder, value_type: Any, value: ir.Value) -> list[ir.Value]:
    if isinstance(value_type, types.BaseTuple):
        return list(cgutils.unpack_tuple(builder, value, len(value_type)))
    return [value]


def _pack(context: Any, builder: ir.IRBuilder, value_type: Any, elements: list[Any]) -> ir.Value:
    if isinstance(value_type, types.BaseTuple):
        return context.make_tuple(builder, value_type, elements)
    return elements[0]


def _get_row_type(columns_type: Any) -> Any:
    if isinstance(columns_type, types.BaseTuple):
        return types.Tuple([array_type.dtype for array_type in columns_type])
    return columns_type.dtype


def _emit_row_pointers(
    context: Any, builder: ir.IRBuilder, columns_type: Any, columns: ir.Value, row: ir.Value
) -> list[tuple[Any, ir.Value]]:
    """Return the element type and the address of `row` in each contiguous array."""
    arrays = zip(_list_elements(columns_type), _unpack(builder, columns_type, columns), strict=True)
    pointers = []
    for array_type, array in arrays:
        data = context.make_array(array_type)(context, builder, array).data
        pointers.append((array_type.dtype, builder.gep(data, [row], inbounds=True)))
    return pointers


def _define_read_row(_: object, columns_type: Any, row_type: Any) -> tuple[Any, Any]:
    def generate_code(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> Any:
        pointers = _emit_row_pointers(context, builder, columns_type, *arguments)
        elements = [context.unpack_value(builder, dtype, pointer) for dtype, pointer in pointers]
        return _pack(context, builder, signature.return_type, elements)

    return _get_row_type(columns_type)(columns_type, types.intp), generate_code


def _define_write_row(_: object, columns_type: Any, row_type: Any, value: Any) -> tuple[Any, Any]:
    def generate_code(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> Any:
        pointers = _emit_row_pointers(context, builder, columns_type, *arguments[:2])
        elements = _unpack(builder, signature.args[2], arguments[2])
        for (dtype, pointer), element in zip(pointers, elements, strict=True):
            context.pack_value(builder, dtype, element, pointer)
        return context.get_dummy_value()

    return types.none(columns_type, types.intp, _get_row_type(columns_type)), generate_code


#: `read_row(columns, row)` returns a number or a tuple. `row` is not checked.
read_row: Callable[[Any, Any], Any] = intrinsic(_define_read_row)
#: `write_row(columns, row, value)` inverts `read_row`.
write_row: Callable[[Any, Any, Any], None] = intrinsic(_define_write_row)


def _can_cast(value_type: Any, state_type: Any) -> bool:
    """Refuse a float for an integer: truncation would hide a mistake, and NaN has no result."""
    sources = _list_elements(value_type)
    targets = _list_elements(state_type)
    if isinstance(value_type, types.BaseTuple) != isinstance(state_type, types.BaseTuple):
        return False
    return len(sources) == len(targets) and all(
        isinstance(source, types.Integer | types.Boolean)
        or (isinstance(source, types.Float) and isinstance(target, types.Float))
        for source, target in zip(sources, targets, strict=True)
    )


def _emit_cast(context: Any, builder: ir.IRBuilder, value: Any, source: Any, target: Any) -> Any:
    if not isinstance(target, types.Float):
        return context.cast(builder, value, source, target)
    number = context.cast(builder, value, source, types.float64)  # As Python's `float` rounds.
    number = context.cast(builder, number, types.float64, target)
    number = builder.fadd(number, number.type(0.0))
    is_nan = builder.fcmp_unordered("uno", number, number)
    return builder.select(is_nan, number.type(math.nan), number)


def _define_conversion(
    source_type: Any, target_type: Any, emit: Callable[..., ir.Value]
) -> tuple[Any, Any]:
    """`emit(context, builder, value, source, target)` converts one element."""

    def generate_code(context: Any, builder: ir.IRBuilder, _: object, arguments: Any) -> ir.Value:
        parts = zip(
            _unpack(builder, source_type, arguments[0]),
            _list_elements(source_type),
            _list_elements(target_type),
            strict=True,
        )
        elements = [emit(context, builder, *part) for part in parts]
        return _pack(context, builder, target_type, elements)

    return target_type(source_type), generate_code


def _get_wide_type(value_type: Any) -> Any:
    if isinstance(value_type, types.BaseTuple):
        return types.Tuple(list(map(_get_wide_type, value_type)))
    is_narrow = isinstance(value_type, types.Integer) and value_type.bitwidth < 64
    return types.int64 if is_narrow else value_type


def _define_widen_integers(_: object, value_type: Any) -> tuple[Any, Any]:
    wide_type = _get_wide_type(value_type)
    return _define_conversion(value_type, wide_type, lambda context, *rest: context.cast(*rest))


#: Converts narrow integers to int64. Numba would promote unsigned ones to uint64, whose `min` with
#: a constant is a float.
widen_integers: Callable[[Any], Any] = intrinsic(_define_widen_integers)


@cache
def make_cast(state_type: Any) -> Callable[[Any], Any]:
    """Return a function for kernels that converts a value to `state_type`.

    Integers wrap. -0.0 becomes 0.0 and all NaNs become one, since which of them an operation
    returns depends on the order of its operands.
    """

    def define_cast(_: object, value_type: Any) -> tuple[Any, Any]:
        if not _can_cast(value_type, state_type):
            raise TypingError(f"{RESULT_MISMATCH} {describe_type(value_type)}")
        return _define_conversion(value_type, state_type, _emit_cast)

    # A kernel's fingerprint identifies an intrinsic by its name.
    define_cast.__name__ = f"cast to {describe_type(state_type)}"
    return intrinsic(define_cast)  # type: ignore[no-any-return]


def describe_type(value_type: Any) -> str:
    if isinstance(value_type, types.BaseTuple):
        elements = ", ".join(map(describe_type, value_type))
        return f"({elements},)" if len(value_type) == 1 else f"({elements})"
    return str(types.unliteral(value_type))
