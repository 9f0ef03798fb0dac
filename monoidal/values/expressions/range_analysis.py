"""Whether a condition can be true in a block of rows, of which only the bounds are known.

The bounds are compared by the vectorized evaluator, which converts constants as it does for rows.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl

from monoidal._internal.jit import Array
from monoidal.values.expressions import operations
from monoidal.values.expressions.predicates import Dtypes
from monoidal.values.expressions.syntax_tree import Node
from monoidal.values.expressions.vectorized_evaluator import (
    cast_to_python_type,
    coerce_constant,
    compile_vectorized,
    widen_dtype,
)

#: The result of these changes only where the first operand equals one of the others.
_PIECEWISE_CONSTANT_TESTS = operations.COMPARISONS | {"IsBetween", "IsIn", "str.StartsWith"}


@dataclass(frozen=True)
class ValueRanges:
    """The bounds of one column in each block. They need not be tight, and exclude NaN."""

    #: Null where unknown.
    minimums: pl.Series
    maximums: pl.Series
    may_have_nulls: Array
    may_have_values: Array


#: For each block or for all: whether some row may give true, and whether some may give false.
type _Outcomes = tuple[Array | np.bool_, Array | np.bool_]
type RangeTest = Callable[[Mapping[str, ValueRanges]], _Outcomes]
#: Maps the minimums and the maximums to whether a constant lies between them.
type _OverlapTest = Callable[[pl.Series, pl.Series], pl.Series]


def compile_range_test(node: Node, dtypes: Dtypes) -> RangeTest:
    """Compile an infallible condition, for the ranges of the columns in `dtypes`."""
    if node.column_names.isdisjoint(dtypes):
        return _get_unknown_outcomes
    if node.cast_type_name == "Boolean":  # SQL's NOT casts its operand.
        return compile_range_test(node.operands[0], dtypes)
    if node.column_name is not None and dtypes[node.column_name] == pl.Boolean:
        return compile_range_test(Node.from_polars(node.to_polars().eq(True)), dtypes)
    if node.operation in ("And", "Or", "Not"):
        return _compile_connective(node, dtypes)
    variables = [operand for operand in node.operands if operand.column_names]
    name = variables[0].column_name if len(variables) == 1 else None
    if name is None:
        return _get_unknown_outcomes
    if node.operation == "IsNull":
        return lambda ranges: (ranges[name].may_have_nulls, ranges[name].may_have_values)
    if node.operation == "IsNotNull":
        return lambda ranges: (ranges[name].may_have_values, ranges[name].may_have_nulls)
    is_column_first = node.operands[0] is variables[0]
    if (
        node.operation in _PIECEWISE_CONSTANT_TESTS
        and (is_column_first or node.operation in operations.COMPARISONS)
        and not (node.operation == "IsIn" and node.nulls_equal)
    ):
        return _compile_value_test(node, name, widen_dtype(dtypes[name]))
    return _get_unknown_outcomes


def _get_unknown_outcomes(_: Mapping[str, ValueRanges]) -> _Outcomes:
    return np.True_, np.True_


def _compile_connective(node: Node, dtypes: Dtypes) -> RangeTest:
    tests = [compile_range_test(operand, dtypes) for operand in node.operands]

    def test_ranges(ranges: Mapping[str, ValueRanges]) -> _Outcomes:
        left_true, left_false = tests[0](ranges)
        if node.operation == "Not":
            return left_false, left_true
        right_true, right_false = tests[1](ranges)
        if node.operation == "And":
            return left_true & right_true, left_false | right_false
        return left_true | right_true, left_false & right_false

    return test_ranges


def _compile_value_test(node: Node, name: str, dtype: pl.DataType) -> RangeTest:
    """A range gives the results of its bounds, and others only if it contains a constant."""
    evaluate = _compile_column_function(node, name)
    test_overlap = _compile_overlap_test(node, name, dtype)
    nan_result = evaluate(pl.Series([math.nan])).item() if dtype.is_float() else None

    def test_ranges(ranges: Mapping[str, ValueRanges]) -> _Outcomes:
        column = ranges[name]
        minimums = cast_to_python_type(column.minimums)
        maximums = cast_to_python_type(column.maximums)
        has_constant = (minimums != maximums) & test_overlap(minimums, maximums)
        has_any_result = has_constant.fill_null(True).to_numpy()
        results = evaluate(pl.concat([minimums, maximums]))

        def may_return(expected: bool) -> Array:
            # An unknown bound gives null, and so may one that cannot be converted.
            at_bounds = results.ne_missing(not expected).to_numpy().reshape(2, -1).any(axis=0)
            is_possible = at_bounds | has_any_result | (nan_result is expected)
            return np.asarray(is_possible & column.may_have_values)

        return may_return(True), may_return(False)

    return test_ranges


def _compile_overlap_test(node: Node, name: str, dtype: pl.DataType) -> _OverlapTest:
    constants = [operand for operand in node.operands if operand.column_name is None]
    if node.operation in operations.ORDER_COMPARISONS:  # Monotonic, so the bounds decide.
        return lambda minimums, _: pl.repeat(False, len(minimums), eager=True)
    if node.operation == "IsIn":
        return _compile_list_overlap_test(constants[0], dtype)

    def compile_comparison(template: pl.Expr, constant: Node) -> Callable[[pl.Series], pl.Series]:
        comparison = Node.from_polars(template).replace_operands([Node.from_column(name), constant])
        return _compile_column_function(comparison, name)

    is_at_most = compile_comparison(pl.col("value") <= 0, constants[-1])
    is_at_least = compile_comparison(pl.col("value") >= 0, constants[0])
    return lambda minimums, maximums: is_at_most(minimums) & is_at_least(maximums)


def _compile_list_overlap_test(constant: Node, dtype: pl.DataType) -> _OverlapTest:
    elements = pl.Series()
    if constant.get_list_elements():
        elements = coerce_constant(constant, "IsIn", [dtype]).evaluate_constant().item()
    if elements.dtype != dtype and not (elements.dtype.is_integer() and dtype.is_integer()):
        return lambda minimums, _: pl.repeat(True, len(minimums), eager=True)
    elements = elements.cast(dtype, strict=False).drop_nulls().sort()
    return lambda minimums, maximums: (
        elements.search_sorted(minimums, "left") < elements.search_sorted(maximums, "right")
    )


def _compile_column_function(node: Node, name: str) -> Callable[[pl.Series], pl.Series]:
    evaluate = compile_vectorized(node)
    return lambda values: evaluate(values.to_frame(name)).cast(pl.Boolean)
