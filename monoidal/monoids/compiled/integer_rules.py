"""A Numba pipeline that follows NumPy in the two cases where Numba's integers surprise.

Numba leaves a shift by 64 bits or more undefined, and scalar and SIMD instructions differ in it.
It also reads a uint64 as signed if the other operand is, so that `hash % 1000` is wrong.
"""

import operator
from collections.abc import Iterator
from typing import Any

from numba import types
from numba.core import imputils, ir, ir_utils
from numba.core.compiler import CompilerBase, DefaultPassBuilder
from numba.core.compiler_machinery import FunctionPass, PassManager, register_pass
from numba.core.untyped_passes import InlineClosureLikes
from numba.extending import intrinsic

from monoidal._internal.jit import jit_inline


@jit_inline
def _shift_left(value: int, bit_count: int) -> int:
    return value << bit_count if 0 <= bit_count < 64 else value << 63 << 1


@jit_inline
def _shift_right(value: int, bit_count: int) -> int:
    return value >> bit_count if 0 <= bit_count < 64 else value >> 63 >> 1


def _define_match_sign(_: object, operand_type: Any, other_type: Any) -> tuple[Any, Any]:
    becomes_unsigned = other_type == types.uint64 and isinstance(operand_type, types.Integer)
    result_type = types.uint64 if becomes_unsigned else operand_type

    def generate_code(context: Any, builder: Any, _: object, arguments: Any) -> Any:
        result = context.cast(builder, arguments[0], operand_type, result_type)
        return imputils.impl_ret_borrowed(context, builder, result_type, result)

    return result_type(operand_type, other_type), generate_code


#: `_match_sign(operand, other)` returns `operand`, as a uint64 if `other` is one.
_match_sign = intrinsic(_define_match_sign)

_SHIFTS = {operator.lshift: _shift_left, operator.rshift: _shift_right}
_ARITHMETIC_OPERATORS = {
    operator.add,
    operator.sub,
    operator.mul,
    operator.floordiv,
    operator.mod,
    operator.and_,
    operator.or_,
    operator.xor,
}


def _rewrite_assignment(assignment: ir.Assign, scope: ir.Scope) -> Iterator[ir.Assign]:
    """Rewrite the binary operation that is assigned. Yield the statements that must precede it."""
    operation = assignment.value
    location = operation.loc

    def assign(value: Any) -> ir.Assign:
        return ir.Assign(value, scope.redefine("$integer_rule", location), location)

    function = operation.fn if operation.op == "binop" else operation.immutable_fn
    operands = [operation.lhs, operation.rhs]
    if function in _SHIFTS:
        callee = assign(ir.Global("shift", _SHIFTS[function], location))
        yield callee
        assignment.value = ir.Expr.call(callee.target, operands, (), location)
    elif function in _ARITHMETIC_OPERATORS:
        callee = assign(ir.Global("match_sign", _match_sign, location))
        left = assign(ir.Expr.call(callee.target, operands, (), location))
        right = assign(ir.Expr.call(callee.target, operands[::-1], (), location))
        yield from (callee, left, right)
        operation.lhs = left.target
        operation.rhs = right.target


def _rewrite_block(block: ir.Block) -> Iterator[ir.Stmt]:
    for statement in block.body:
        value = statement.value if isinstance(statement, ir.Assign) else None
        if isinstance(value, ir.Expr) and value.op in ("binop", "inplace_binop"):
            yield from _rewrite_assignment(statement, block.scope)
        yield statement


class _ApplyIntegerRules(FunctionPass):  # type: ignore[misc]
    _name = "monoidal_integer_rules"

    def __init__(self) -> None:  # It is abstract in the base class.
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        for block in state.func_ir.blocks.values():
            block.body = list(_rewrite_block(block))
        state.func_ir._definitions = ir_utils.build_definitions(state.func_ir.blocks)
        return True


register_pass(mutates_CFG=False, analysis_only=False)(_ApplyIntegerRules)


class IntegerRuleCompiler(CompilerBase):  # type: ignore[misc]
    def define_pipelines(self) -> list[PassManager]:
        pipeline = DefaultPassBuilder.define_nopython_pipeline(self.state)
        pipeline.add_pass_after(_ApplyIntegerRules, InlineClosureLikes)
        pipeline.finalize()
        return [pipeline]
