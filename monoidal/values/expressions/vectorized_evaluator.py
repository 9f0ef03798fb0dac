"""The vectorized path of an expression, which calls Polars for one node at a time.

On an entire expression, Polars wraps integers, divides by a constant by multiplying with its
reciprocal (3 / 10 is then not 0.3), treats a one-row frame as a constant, and rejects a column of
the Null type.
"""

import operator
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, cast

import polars as pl

from monoidal._internal.errors import MonoidalError
from monoidal.values.expressions import operations
from monoidal.values.expressions.date_trunc import get_truncation_unit, truncate_column
from monoidal.values.expressions.syntax_tree import Node

type FrameEvaluator = Callable[[pl.DataFrame], pl.Series]
type BinaryOperator = Callable[[Any, Any], Any]

INT64_RANGE = range(-(2**63), 2**63)
RING_OPERATORS: dict[str, BinaryOperator] = {
    "Plus": operator.add,
    "Minus": operator.sub,
    "Multiply": operator.mul,
}
_TIME_FORMATS = ["%H:%M:%S%.f", "%H:%M"]
_OVERFLOW_MESSAGE = "integer arithmetic overflows 64 bits; cast to a float (DOUBLE) first"


def compile_vectorized(node: Node) -> FrameEvaluator:
    column_name = node.column_name
    if column_name is not None:
        return lambda frame: frame.get_column(column_name).alias("")
    if node.is_constant:
        return lambda frame: node.evaluate_constant().new_from_index(0, frame.height)
    if node.operation == "Ternary":
        return _compile_case(node)
    if node.operation in operations.BINARY_ARITHMETIC:
        return _compile_arithmetic(node)
    if unit := get_truncation_unit(node):
        evaluate_times = compile_vectorized(node.operands[0])
        return lambda frame: truncate_column(unit, evaluate_times(frame))

    call = _PolarsCall(node, [operand.is_constant for operand in node.operands])
    inputs = [compile_vectorized(operand) for operand in node.operands if not operand.is_constant]
    if node.operation == "Cast":
        return _compile_cast(node, call, inputs[0])

    def evaluate(frame: pl.DataFrame) -> pl.Series:
        columns = [evaluate_input(frame) for evaluate_input in inputs]
        if node.operation in operations.OVERFLOWING_FUNCTIONS:
            return _call_with_overflow_check(node.operation, call, columns)
        if node.operation in ("And", "Or", "Xor"):
            return call(_cast_logical_operands(columns))
        return call(columns)

    return evaluate


def cast_to_python_type(column: pl.Series) -> pl.Series:
    """Cast `column` to the type that behaves as its values do in Python."""
    dtype = widen_dtype(column.dtype)
    return column if dtype == column.dtype else column.cast(dtype)


def widen_dtype(dtype: pl.DataType) -> pl.DataType:
    """Return the type of `cast_to_python_type` for a column of `dtype`."""
    if dtype.is_float():
        return pl.Float64()
    if dtype.is_integer() and dtype not in (pl.UInt64, pl.Int128, pl.UInt128):
        return pl.Int64()
    if isinstance(dtype, pl.Categorical | pl.Enum):
        return pl.String()
    if isinstance(dtype, pl.List):
        return pl.List(widen_dtype(cast(pl.DataType, dtype.inner)))
    if isinstance(dtype, pl.Struct):
        return pl.Struct({name: widen_dtype(cast(pl.DataType, inner)) for name, inner in dtype})
    return dtype


def _cast_if_untyped(column: pl.Series, dtype: pl.DataType) -> pl.Series:
    return column.cast(dtype) if column.dtype == pl.Null else column


def _cast_logical_operands(columns: list[pl.Series]) -> list[pl.Series]:
    """Cast untyped nulls to Boolean, or to an integer type if the operation is bitwise."""
    dtype = next((column.dtype for column in columns if column.dtype.is_integer()), pl.Boolean())
    return [_cast_if_untyped(column, dtype) for column in columns]


class _PolarsCall:
    """Applies one node to the columns of its operands, other than the inlined constants."""

    def __init__(self, node: Node, is_inlined: Sequence[bool]) -> None:
        self._node = node
        self._is_inlined = is_inlined
        self._get_expression = cache(self._build_expression)

    def __call__(self, columns: Sequence[pl.Series]) -> pl.Series:
        if len(columns[0]) == 1:
            return self([column.new_from_index(0, 2) for column in columns]).head(1)
        dtypes = tuple(column.dtype for column in columns)
        frame = pl.DataFrame([column.alias(str(index)) for index, column in enumerate(columns)])
        try:
            return frame.select(self._get_expression(dtypes)).to_series()
        except pl.exceptions.PolarsError:
            if pl.Null not in dtypes:
                raise
        # An operation that rejects the Null type returns null for a null of any other type.
        return pl.Series(dtype=pl.Null).extend_constant(None, frame.height)

    def _build_expression(self, dtypes: tuple[pl.DataType, ...]) -> pl.Expr:
        operands = []
        column_indices = iter(range(len(dtypes)))
        for operand, is_inlined in zip(self._node.operands, self._is_inlined, strict=True):
            if is_inlined:
                operands.append(coerce_constant(operand, self._node.operation, dtypes))
                continue
            column = pl.col(str(next(column_indices)))
            if self._node.operation == "AsStruct":
                column = column.alias(operand.to_polars().meta.output_name())
            operands.append(Node.from_polars(column))
        return self._node.replace_operands(operands).to_polars()


def coerce_constant(constant: Node, operation: str, column_dtypes: Sequence[pl.DataType]) -> Node:
    """Convert `constant` to the decimal, temporal or float type of the other operands."""
    dtype = column_dtypes[0]
    if constant.exact_value is not None and any(other.is_decimal() for other in column_dtypes):
        return Node.from_polars(pl.lit(constant.exact_value))
    if operation == "IsIn" and (elements := constant.get_list_elements()):
        values = pl.Series(elements)
        if dtype.is_temporal() and values.dtype == pl.String:
            values = parse_iso_times(values, dtype)
        elif dtype.is_float() and values.dtype.is_numeric():
            values = pl.Series([None if value is None else float(value) for value in elements])
        else:
            return constant
        return Node.from_polars(pl.lit(values.to_list(), pl.List(values.dtype)))
    if operation in operations.COMPARISONS | {"EqValidity", "IsBetween"} and dtype.is_temporal():
        value = constant.evaluate_constant()
        if value.dtype == pl.String:
            return Node.from_polars(pl.lit(parse_iso_times(value, dtype)).first())
    return constant


def parse_iso_times(strings: pl.Series, dtype: pl.DataType, strict: bool = True) -> pl.Series:
    """Parse ISO 8601 `strings` as `dtype`. Polars alone would infer a format from the first row."""
    if isinstance(dtype, pl.Datetime):
        local_formats = [f"%Y-%m-%dT{time_format}" for time_format in _TIME_FORMATS]
        offset_formats = [f"{local}%#z" for local in local_formats] if dtype.time_zone else []
        formats = [*local_formats, *offset_formats, "%Y-%m-%d"]
    else:
        formats = _TIME_FORMATS if dtype == pl.Time else ["%Y-%m-%d"]
    text = pl.first().str.replace(" ", "T", literal=True).str.replace("Z$", "+00:00")
    attempts = [text.str.strptime(cast(Any, dtype), format, strict=False) for format in formats]
    values = strings.to_frame().select(pl.coalesce(attempts)).to_series()
    if strict:
        invalid_strings = strings.filter(values.is_null()).drop_nulls()
        if len(invalid_strings):
            type_name = type(dtype).__name__.lower()
            raise MonoidalError(f"{invalid_strings[0]!r} is not an ISO 8601 {type_name}")
    return values


def _compile_cast(node: Node, call: _PolarsCall, operand: FrameEvaluator) -> FrameEvaluator:
    """Compile a cast, including that of text to a date or time, which Polars lacks."""
    target = node.replace_operands([Node.from_polars(pl.lit(None))]).evaluate_constant().dtype

    def evaluate(frame: pl.DataFrame) -> pl.Series:
        values = operand(frame)
        if values.dtype == pl.String and target in (pl.Date, pl.Datetime, pl.Time):
            return parse_iso_times(values, target, node.is_strict_cast)
        return call([values])

    return evaluate


def _compile_case(node: Node) -> FrameEvaluator:
    """Evaluate each branch only on the rows that take it, so that it cannot fail on the others."""
    condition, *branches = node.operands
    call = _PolarsCall(node, [False, *(branch.is_constant for branch in branches)])
    evaluate_condition = compile_vectorized(condition)
    branch_evaluators = [
        (branch, compile_vectorized(branch), is_true_branch)
        for branch, is_true_branch in zip(branches, (True, False), strict=True)
        if not branch.is_constant
    ]

    def evaluate(frame: pl.DataFrame) -> pl.Series:
        is_true = _cast_if_untyped(evaluate_condition(frame), pl.Boolean()).fill_null(False)
        columns = [is_true]
        for branch, evaluate_branch, is_true_branch in branch_evaluators:
            if branch.column_name is not None or _is_float_arithmetic(branch, frame):
                columns.append(evaluate_branch(frame))  # It cannot fail, and is cheap.
                continue
            mask = is_true if is_true_branch else ~is_true
            indices = pl.select(pl.when(mask).then(mask.cum_sum().cast(pl.Int64) - 1)).to_series()
            columns.append(evaluate_branch(frame.filter(mask)).gather(indices))
        return call(columns)

    return evaluate


def _is_float_arithmetic(node: Node, frame: pl.DataFrame) -> bool:
    if node.column_name is not None:
        return frame.schema[node.column_name] == pl.Float64
    if node.operation in operations.FLOAT_DIVISIONS or node.operation in RING_OPERATORS:
        operands = (operand for operand in node.operands if not operand.is_constant)
        return bool(node.column_names) and all(
            _is_float_arithmetic(item, frame) for item in operands
        )
    return False


def _compile_arithmetic(node: Node) -> FrameEvaluator:
    operation = node.operation
    left_node, right_node = node.operands
    evaluate_left, evaluate_right = map(compile_vectorized, node.operands)
    call = _PolarsCall(node, [False, False])
    call_with_constant = _PolarsCall(node, [left_node.is_constant, right_node.is_constant])

    def evaluate_with_constant(frame: pl.DataFrame) -> pl.Series:
        """Apply `+`, `-` or `*`. For common types, the constant is not repeated for each row."""
        constant_node = left_node if left_node.is_constant else right_node
        constant = constant_node.evaluate_constant()
        column = evaluate_right(frame) if left_node.is_constant else evaluate_left(frame)
        is_integer = constant.dtype in (pl.Int32, pl.Int64)
        if column.dtype.is_decimal() and (is_integer or constant_node.exact_value is not None):
            return call_with_constant([column])
        is_number = is_integer or constant.dtype == pl.Float64
        # Polars drops the addition of a constant zero, which would keep the sign of -0.0.
        if column.dtype == pl.Float64 and is_number and constant.item():
            return call_with_constant([column])
        if not (column.dtype == pl.Int64 and is_integer):  # `_apply_checked` broadcasts it.
            constant = constant.new_from_index(0, frame.height)
        left, right = (constant, column) if left_node.is_constant else (column, constant)
        return apply_operation(left, right)

    def apply_operation(raw_left: pl.Series, raw_right: pl.Series) -> pl.Series:
        left = _coerce_operand(raw_left, left_node, raw_right.dtype)
        right = _coerce_operand(raw_right, right_node, raw_left.dtype)
        if pl.Null in (left.dtype, right.dtype):
            return left if left.dtype == pl.Null else right
        are_numeric = left.dtype.is_numeric() and right.dtype.is_numeric()
        if operation in operations.FLOAT_DIVISIONS and are_numeric:
            return _divide(left.cast(pl.Float64), right.cast(pl.Float64))
        if not (left.dtype.is_integer() and right.dtype.is_integer()):
            return call([left, right])
        if operation in RING_OPERATORS:
            return _apply_checked(RING_OPERATORS[operation], left, right)
        if operation == "Generic":
            _validate_power(left, right)
        elif left.dtype == right.dtype == pl.Int64 and not (right == -1).any():
            return _narrow_to_int64(call([left, right]))  # No other divisor can overflow.
        elif operation == "IntDiv" and ((left == INT64_RANGE[0]) & (right == -1)).any():
            raise MonoidalError(_OVERFLOW_MESSAGE)
        return _narrow_to_int64(call([left.cast(pl.Int128), right.cast(pl.Int128)]))

    if operation in RING_OPERATORS and left_node.is_constant != right_node.is_constant:
        return evaluate_with_constant
    return lambda frame: apply_operation(evaluate_left(frame), evaluate_right(frame))


def _coerce_operand(column: pl.Series, node: Node, other_dtype: pl.DataType) -> pl.Series:
    if node.exact_value is not None and other_dtype.is_decimal():
        return pl.Series([node.exact_value]).new_from_index(0, len(column))
    return column.cast(pl.Int64) if column.dtype == pl.Boolean else cast_to_python_type(column)


def _divide(left: pl.Series, right: pl.Series) -> pl.Series:
    if len(right) == 1:
        return _divide(left.new_from_index(0, 2), right.new_from_index(0, 2)).head(1)
    return left / right


def _apply_checked(combine: BinaryOperator, left: pl.Series, right: pl.Series) -> pl.Series:
    """Apply integer `+`, `-` or `*`, in 128 bits only if the columns' bounds allow an overflow."""
    if left.dtype == right.dtype == pl.Int64:
        result_bounds = [
            combine(left_bound or 0, right_bound or 0)
            for left_bound in (left.min(), left.max())
            for right_bound in (right.min(), right.max())
        ]
        if all(bound in INT64_RANGE for bound in result_bounds):
            return cast(pl.Series, combine(left, right))
    is_valid = left.is_not_null() & right.is_not_null()
    for operand in (left, right):
        if operand.dtype != pl.Int64:
            _narrow_to_int64(operand.filter(is_valid))
    result = combine(left.cast(pl.Int128, strict=False), right.cast(pl.Int128, strict=False))
    return _narrow_to_int64(result)


def _validate_power(base: pl.Series, exponent: pl.Series) -> None:
    if ((exponent < 0) & base.is_not_null()).any():
        raise MonoidalError("a negative integer power needs a float base; cast the base first")
    if (base.cast(pl.Float64).pow(exponent.cast(pl.Float64)).abs() > 2.0**64).any():
        raise MonoidalError(_OVERFLOW_MESSAGE)


def _call_with_overflow_check(
    operation: str, call: _PolarsCall, columns: list[pl.Series]
) -> pl.Series:
    if operation == "Negate" and columns[0].dtype.is_integer():  # Polars cannot negate Int128.
        zeros = pl.Series([0]).new_from_index(0, len(columns[0]))
        return _apply_checked(operator.sub, zeros, columns[0])
    result = call([_widen_to_int128(column) for column in columns])
    return _narrow_to_int64(result) if result.dtype.is_integer() else result


def _widen_to_int128(column: pl.Series) -> pl.Series:
    """Widen integers, or lists of them, after checking that they fit in 64 bits."""
    dtype = column.dtype
    if dtype.is_integer():
        return _narrow_to_int64(column).cast(pl.Int128)
    if isinstance(dtype, pl.List | pl.Array) and dtype.inner.is_integer():
        _narrow_to_int64(column.explode(empty_as_null=False))
        if isinstance(dtype, pl.Array):
            return column.cast(pl.Array(pl.Int128, dtype.size))
        return column.cast(pl.List(pl.Int128))
    return column


def _narrow_to_int64(column: pl.Series) -> pl.Series:
    try:
        return column.cast(pl.Int64)
    except pl.exceptions.InvalidOperationError:
        raise MonoidalError(_OVERFLOW_MESSAGE) from None
