"""Conditions that no value can make fail. They may be skipped, or run as one Polars expression."""

from collections.abc import Mapping

import polars as pl

from monoidal.values.columns.collection_types import iter_nested_types
from monoidal.values.expressions import operations
from monoidal.values.expressions.syntax_tree import Node
from monoidal.values.expressions.vectorized_evaluator import (
    cast_to_python_type,
    coerce_constant,
    compile_vectorized,
    widen_dtype,
)

type Dtypes = Mapping[str, pl.DataType]

_TESTS = operations.NULL_TESTS | operations.ORDER_TESTS | operations.EQUALITY_TESTS
_CONNECTIVES = frozenset({"And", "Or", "Not"})
_LENGTHS = frozenset({"str.LenChars", "str.LenBytes"})
_STRING_TESTS = frozenset({"str.StartsWith", "str.EndsWith", "str.Contains", "str.ContainsLiteral"})
#: These cannot fail for a string, if they accept their other arguments.
_STRING_FUNCTIONS = _LENGTHS | _STRING_TESTS | {"str.Lowercase", "str.Uppercase", "str.Slice"}
#: This many digits fit in a decimal at any scale up to 20.
_MAX_RESCALABLE_PRECISION = 18
_FLOAT_OPERATIONS = frozenset({"Plus", "Minus", "Multiply", "Negate", "Abs"})


def is_infallible(condition: Node, dtypes: Dtypes) -> bool:
    """Return whether `condition` is true, false or null for every row, and never an error.

    A column that `dtypes` lacks is assumed to have a suitable type.

    >>> positive = Node.from_polars(pl.col("a") * 2 > 0)
    >>> is_infallible(positive, {"a": pl.Float64()}), is_infallible(positive, {"a": pl.Int64()})
    (True, False)
    """
    if not condition.column_names or not _accepts_all_values(condition, dtypes):
        return False
    # One row of nulls reveals the errors of types and of constants.
    schema = {name: dtypes.get(name, pl.Null()) for name in condition.column_names}
    row = pl.DataFrame(list(map(cast_to_python_type, pl.DataFrame(schema=schema).clear(1))))
    try:
        return compile_vectorized(condition)(row).dtype == pl.Boolean
    except Exception, pl.exceptions.PanicException:  # The evaluation of real rows reports it.
        return False


def compile_predicate(
    condition: Node, dtypes: Dtypes, new_names: Mapping[str, str] | None = None
) -> pl.Expr | None:
    """Return one Polars expression that equals `condition`, or None if there may be none.

    Args:
        condition: The syntax tree.
        dtypes: The type of each column.
        new_names: The names by which the result refers to the columns, where they differ.
    """
    if (
        any(dtypes.get(name, pl.Null) == pl.Null for name in condition.column_names)
        or condition.contains_operation(operations.ARITHMETIC)
        or not is_infallible(condition, dtypes)
    ):
        return None
    return _rewrite_node(condition, dtypes, new_names or {}).to_polars()


def _accepts_all_values(node: Node, dtypes: Dtypes) -> bool:
    if node.column_name is not None:
        dtype = dtypes.get(node.column_name, pl.Null())
        return dtype != pl.Object and not dtype.is_nested()
    if not node.column_names:
        return True
    return _is_total_function(node, dtypes) and all(
        _accepts_all_values(operand, dtypes) for operand in node.operands
    )


def _is_total_function(node: Node, dtypes: Dtypes) -> bool:
    first_operand, *other_operands = node.operands
    if node.operation in _STRING_FUNCTIONS:
        return all(operand.is_constant for operand in other_operands)
    column_dtypes = [dtypes.get(name, pl.Null()) for name in node.column_names]
    if node.operation in operations.FLOAT_DIVISIONS:
        return all(dtype.is_numeric() for dtype in column_dtypes)
    if node.operation == "Rem":
        return all(widen_dtype(dtype) == pl.Int64 for dtype in column_dtypes)
    if node.operation in _FLOAT_OPERATIONS:
        return all(dtype.is_float() for dtype in column_dtypes)
    if node.cast_type_name == "Int64":
        return first_operand.operation in _LENGTHS
    if node.cast_type_name == "Boolean":
        if first_operand.column_name is not None:
            return dtypes.get(first_operand.column_name) == pl.Boolean
        return first_operand.operation not in _STRING_FUNCTIONS - _STRING_TESTS
    if node.operation in ("IsBetween", "IsIn"):
        return all(operand.is_constant for operand in other_operands) and not _may_overflow(
            node, dtypes
        )
    return node.operation in _TESTS | _CONNECTIVES


def _may_overflow(node: Node, dtypes: Dtypes) -> bool:
    """Unlike a comparison, `IsBetween` and `IsIn` cast the column to the type of the constants."""
    column, *constants = node.operands
    dtype = dtypes.get(column.column_name or "")
    if isinstance(dtype, pl.Decimal):
        return node.operation == "IsBetween" and dtype.precision > _MAX_RESCALABLE_PRECISION
    return dtype == pl.Date and any(
        pl.Datetime in iter_nested_types(constant.evaluate_constant().dtype)
        for constant in constants
    )


def _rewrite_node(node: Node, dtypes: Dtypes, new_names: Mapping[str, str]) -> Node:
    """Make explicit the conversions that the vectorized evaluator applies between the nodes."""
    if (name := node.column_name) is not None:
        column = Node.from_column(new_names.get(name, name))
        dtype = widen_dtype(dtypes[name])
        return column if dtype == dtypes[name] else Node.from_polars(column.to_polars().cast(dtype))
    if node.is_constant:
        return node
    if narrow_comparison := _rewrite_integer_comparison(node, dtypes, new_names):
        return narrow_comparison
    # No function of the supported ones returns a type to which a constant would be converted.
    operand_dtypes = [
        pl.Null() if operand.column_name is None else widen_dtype(dtypes[operand.column_name])
        for operand in node.operands
        if not operand.is_constant
    ]
    operands = [
        coerce_constant(operand, node.operation, operand_dtypes)
        if operand.is_constant
        else _rewrite_node(operand, dtypes, new_names)
        for operand in node.operands
    ]
    return node.replace_operands(operands)


def _rewrite_integer_comparison(
    node: Node, dtypes: Dtypes, new_names: Mapping[str, str]
) -> Node | None:
    """Compare in the column's own type if it holds the constant, instead of widening each row."""
    if node.operation not in operations.COMPARISONS:
        return None
    column, constant = node.operands
    name = column.column_name
    if name is None or not dtypes[name].is_integer() or not constant.is_constant:
        return None
    value = constant.evaluate_constant()
    if not value.dtype.is_integer() or value.cast(dtypes[name], strict=False).has_nulls():
        return None
    literal = Node.from_polars(pl.lit(value.item(), dtypes[name]))
    return node.replace_operands([Node.from_column(new_names.get(name, name)), literal])
