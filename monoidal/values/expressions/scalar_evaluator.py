"""The scalar path of common expressions: closures that evaluate a row without calling Polars."""

import math
import operator
from collections.abc import Callable
from contextlib import suppress
from datetime import date, datetime
from functools import lru_cache, partial
from typing import Any, NoReturn

import polars as pl

from monoidal.values.equality import to_builtin
from monoidal.values.expressions import operations
from monoidal.values.expressions.date_trunc import get_truncation_unit, truncate_value
from monoidal.values.expressions.syntax_tree import Node
from monoidal.values.expressions.vectorized_evaluator import (
    INT64_RANGE,
    RING_OPERATORS,
    BinaryOperator,
    parse_iso_times,
)

type RowEvaluator = Callable[[Any], Any]
#: Maps a row and a field name to the field's value, as `dict.get` and `getattr` do.
type FieldGetter = Callable[[Any, str], Any]
type _UnaryFunction = Callable[[Any], Any]

_INT64_MIN = INT64_RANGE[0]
_INT64_MAX = INT64_RANGE[-1]
#: Integers of smaller magnitude convert to float exactly.
_FLOAT_EXACT_LIMIT = 2**53
_SUPPORTED_TYPES = frozenset({int, float, str, bool, date, type(None)})
_NUMBER_TYPES = frozenset({int, float, bool})
#: The key is "date" for a date, and `str(tzinfo)` for a datetime.
_TEMPORAL_DTYPES = {"date": pl.Date(), "None": pl.Datetime("us"), "UTC": pl.Datetime("us", "UTC")}
_COMPARATORS: dict[str, BinaryOperator] = {
    "Eq": operator.eq,
    "NotEq": operator.ne,
    "Lt": operator.lt,
    "LtEq": operator.le,
    "Gt": operator.gt,
    "GtEq": operator.ge,
}
#: The operations whose scalar path always returns True, False or None.
PREDICATES = {*_COMPARATORS, *operations.NULL_TESTS, "And", "Or", "Not", "IsIn", "IsBetween"}


class ScalarFallbackError(Exception):
    """The scalar path does not support this node or row. The vectorized path must handle it."""


def raise_fallback(row: object) -> NoReturn:
    """The `RowEvaluator` of an expression that has no scalar path."""
    raise ScalarFallbackError


def compile_scalar(node: Node, get: FieldGetter) -> RowEvaluator:
    """Compile `node` for rows that `get` reads, or raise `ScalarFallbackError`."""
    field = node.column_name
    if field is not None:
        return lambda row: to_builtin(get(row, field))
    if node.is_constant:
        return _compile_constant(node)
    if node.operation == "Alias":
        return compile_scalar(node.operands[0], get)
    if node.operation == "IsIn" and not node.nulls_equal:
        return _compile_is_in(node, get)
    if node.operation == "IsBetween":
        return _compile_between(node, get)
    if node.operation == "Ternary":
        return _compile_case(node, get)
    if unit := get_truncation_unit(node):
        return _compile_date_trunc(unit, compile_scalar(node.operands[0], get))
    if len(node.operands) == 1:
        function = _get_unary_function(node)
        operand = compile_scalar(node.operands[0], get)
        return lambda row: function(operand(row))
    if len(node.operands) == 2:
        return _compile_binary(node, get)
    raise ScalarFallbackError


def _compile_operands(node: Node, get: FieldGetter) -> list[RowEvaluator]:
    return [compile_scalar(operand, get) for operand in node.operands]


def _compile_constant(node: Node) -> RowEvaluator:
    constant = node.evaluate_constant()
    value = constant.to_list()[0]
    if type(value) not in _SUPPORTED_TYPES or (value is None and constant.dtype != pl.Null):
        raise ScalarFallbackError
    return lambda _: value


def _compile_binary(node: Node, get: FieldGetter) -> RowEvaluator:
    combine = _get_binary_operator(node)
    left, right = _compile_operands(node, get)
    # Operators check types themselves, so a field needs no call to `to_builtin`.
    left_field, right_field = (operand.column_name for operand in node.operands)
    if left_field and right_field:
        return lambda row: combine(get(row, left_field), get(row, right_field))
    if left_field and node.operands[1].is_constant:
        constant = right(None)
        return lambda row: combine(get(row, left_field), constant)
    return lambda row: combine(left(row), right(row))


def _compile_case(node: Node, get: FieldGetter) -> RowEvaluator:
    condition, then, otherwise = _compile_operands(node, get)

    def evaluate(row: object) -> object:
        if_true, if_false = _unify_types(then(row), otherwise(row))
        return if_true if _require_boolean(condition(row)) else if_false

    return evaluate


def _compile_date_trunc(unit: str, operand: RowEvaluator) -> RowEvaluator:
    def evaluate(row: object) -> object:
        value = operand(row)
        if type(value) is date or (
            type(value) is datetime and str(value.tzinfo) in _TEMPORAL_DTYPES
        ):
            with suppress(ValueError):
                return truncate_value(unit, value)
        return _propagate_null(value)

    return evaluate


def _compile_between(node: Node, get: FieldGetter) -> RowEvaluator:
    operand, low, high = _compile_operands(node, get)
    includes_low, includes_high = node.inclusive_bounds
    is_above = _BINARY_OPERATORS["GtEq" if includes_low else "Gt"]
    is_below = _BINARY_OPERATORS["LtEq" if includes_high else "Lt"]
    conjoin = _BINARY_OPERATORS["And"]
    return lambda row: conjoin(is_above(operand(row), low(row)), is_below(operand(row), high(row)))


def _compile_is_in(node: Node, get: FieldGetter) -> RowEvaluator:
    operand = compile_scalar(node.operands[0], get)
    elements = node.operands[1].get_list_elements()
    if not elements:
        raise ScalarFallbackError
    sets_by_type = _build_lookup_sets([element for element in elements if element is not None])

    def evaluate(row: object) -> bool | None:
        value = operand(row)
        if value is None:
            return None
        lookup_set = sets_by_type.get(type(value))
        if lookup_set is None:
            raise ScalarFallbackError
        return value in lookup_set

    return evaluate


def _build_lookup_sets(elements: list[Any]) -> dict[type, set[Any]]:
    """Return `elements` as a set for each type of value that the scalar path can look up."""
    element_types = set(map(type, elements))
    if element_types == {str}:
        return {str: set(elements)}
    if not elements or element_types & {str, bool}:
        return {}
    try:
        floats = set(map(float, elements))
    except TypeError:
        raise ScalarFallbackError from None
    sets_by_type: dict[type, set[Any]] = {}
    if not any(map(math.isnan, floats)):
        sets_by_type[float] = floats
    if element_types == {int}:
        sets_by_type[int] = set(elements)
    return sets_by_type


def _get_unary_function(node: Node) -> _UnaryFunction:
    if node.cast_type_name in _CAST_TYPES:
        return partial(_cast_to_own_type, _CAST_TYPES[node.cast_type_name])
    if node.operation not in _UNARY_FUNCTIONS:
        raise ScalarFallbackError
    return _UNARY_FUNCTIONS[node.operation]


def _get_binary_operator(node: Node) -> BinaryOperator:
    right = node.operands[1]
    if node.operation in _COMPARATORS and right.is_constant:
        return _make_constant_comparison(node.operation, right.evaluate_constant().item())
    if node.operation not in _BINARY_OPERATORS:
        raise ScalarFallbackError
    return _BINARY_OPERATORS[node.operation]


def _propagate_null(value: object) -> Any:
    """Return None for a null `value`, and fall back for any other."""
    if value is not None:
        raise ScalarFallbackError


def _require_boolean(value: object) -> bool | None:
    if value is True or value is False or value is None:
        return value
    raise ScalarFallbackError


def _cast_to_own_type(target_type: type, value: object) -> object:
    is_unchanged = type(value) is target_type and (target_type is not int or value in INT64_RANGE)
    return value if is_unchanged else _propagate_null(value)


def _compute_abs(number: Any) -> object:
    is_supported = type(number) is float or (type(number) is int and abs(number) <= _INT64_MAX)
    return abs(number) if is_supported else _propagate_null(number)


def _coalesce(left: object, right: object) -> object:
    left, right = _unify_types(left, right)
    return right if left is None else left


def _unify_types(left: Any, right: Any) -> tuple[object, object]:
    if {type(left), type(right)} == {int, float}:
        integer = left if type(left) is int else right
        if abs(integer) <= _INT64_MAX:
            return float(left), float(right)
    common_type = type(right if left is None else left)
    if common_type in _SUPPORTED_TYPES and (right is None or type(right) is common_type):
        return left, right
    raise ScalarFallbackError


def _divide(left: float, right: float) -> float:
    return float(left) / right if right else left * math.copysign(math.inf, right)


@lru_cache
def _parse_time(text: str, dtype_key: str) -> object:
    value = parse_iso_times(pl.Series([text]), _TEMPORAL_DTYPES[dtype_key], strict=False).item()
    if value is None:
        raise ScalarFallbackError
    return value


def _make_ascii_function(convert: Callable[[str], str]) -> _UnaryFunction:
    """Support only ASCII, because Python and Polars may follow different versions of Unicode."""
    return lambda text: (
        convert(text) if type(text) is str and text.isascii() else _propagate_null(text)
    )


def _make_time_field_getter(name: str, *supported_types: type) -> _UnaryFunction:
    get = operator.attrgetter(name)
    return lambda value: get(value) if type(value) in supported_types else _propagate_null(value)


def _make_string_test(test: Callable[[str, str], bool]) -> BinaryOperator:
    def apply(text: object, substring: object) -> object:
        if type(substring) is not str:
            raise ScalarFallbackError
        return test(text, substring) if type(text) is str else _propagate_null(text)

    return apply


def _make_connective(dominant: bool) -> BinaryOperator:
    """Return three-valued AND if the `dominant` value is False, and OR if it is True."""
    neutral = not dominant

    def apply(left: object, right: object) -> object:
        if left is neutral and (right is neutral or right is dominant):
            return right
        return dominant if dominant in (_require_boolean(left), _require_boolean(right)) else None

    return apply


def _make_comparison(compare: BinaryOperator) -> BinaryOperator:
    def apply(left: Any, right: Any) -> object:
        left_type, right_type = type(left), type(right)
        if left_type is int:
            if not _INT64_MIN <= left <= _INT64_MAX:
                raise ScalarFallbackError
            if right_type is float:
                left, left_type = float(left), float
        if right_type is int:
            if not _INT64_MIN <= right <= _INT64_MAX:
                raise ScalarFallbackError
            if left_type is float:
                right, right_type = float(right), float
        if left is None or right is None:
            return None
        if left_type is not right_type or left_type not in _SUPPORTED_TYPES:
            raise ScalarFallbackError
        if left != left or right != right:  # NaN equals itself and is greater than every number.
            return compare(left != left, right != right)
        return compare(left, right)

    return apply


def _make_constant_comparison(operation: str, constant: Any) -> BinaryOperator:
    """Specialize a comparison for its right operand, which then needs no check per row."""
    compare = _COMPARATORS[operation]
    compare_any_types = _BINARY_OPERATORS[operation]

    def compare_with_text(value: Any, text: str) -> object:
        value_type = type(value)
        if value_type is str:
            return compare(value, text)
        if value_type is date:
            return compare(value, _parse_time(text, "date"))
        if value_type is datetime and (zone := str(value.tzinfo)) in _TEMPORAL_DTYPES:
            return compare(value, _parse_time(text, zone))
        return _propagate_null(value)

    def compare_with_number(value: object, number: float) -> object:
        if (type(value) is int or type(value) is float) and (
            -_FLOAT_EXACT_LIMIT < value < _FLOAT_EXACT_LIMIT
        ):
            return compare(value, number)
        return compare_any_types(value, number)

    if type(constant) in (int, float) and abs(constant) < _FLOAT_EXACT_LIMIT:
        return compare_with_number
    return compare_with_text if type(constant) is str else compare_any_types


def _make_arithmetic(combine: BinaryOperator) -> BinaryOperator:
    def apply(left: Any, right: Any) -> object:
        left_type, right_type = type(left), type(right)
        if left_type is right_type and (
            left_type is float or (left_type is int and 0 <= left | right < 2**30)
        ):
            return combine(left, right)  # This cannot overflow.
        if left_type not in _NUMBER_TYPES or right_type not in _NUMBER_TYPES:
            if left is None or right is None:
                return None
            if left_type is str and right_type is str and combine is operator.add:
                return left + right
            raise ScalarFallbackError
        if left_type is not float and not _INT64_MIN <= left <= _INT64_MAX:
            raise ScalarFallbackError
        if right_type is not float and not _INT64_MIN <= right <= _INT64_MAX:
            raise ScalarFallbackError
        result = combine(left, right)
        if type(result) is int and not _INT64_MIN <= result <= _INT64_MAX:
            raise ScalarFallbackError
        return result

    return apply


def _make_integer_division(combine: BinaryOperator) -> BinaryOperator:
    """Support no negative operand, for which SQL and Python round differently."""

    def apply(left: Any, right: Any) -> object:
        if type(left) is type(right) is int and 0 <= left <= _INT64_MAX and 0 < right <= _INT64_MAX:
            return combine(left, right)
        return _propagate_null(left)

    return apply


_CAST_TYPES = {"Boolean": bool, "Int64": int, "Float64": float, "String": str}
_UNARY_FUNCTIONS: dict[str, _UnaryFunction] = {
    "IsNull": lambda value: value is None,
    "IsNotNull": lambda value: value is not None,
    "Not": lambda value: None if _require_boolean(value) is None else not value,
    "Abs": _compute_abs,
    "str.LenChars": lambda text: len(text) if type(text) is str else _propagate_null(text),
    "str.Uppercase": _make_ascii_function(str.upper),
    "str.Lowercase": _make_ascii_function(str.lower),
    "dt.Year": _make_time_field_getter("year", date, datetime),
    "dt.Month": _make_time_field_getter("month", date, datetime),
    "dt.Day": _make_time_field_getter("day", date, datetime),
    "dt.Hour": _make_time_field_getter("hour", datetime),
    "dt.Minute": _make_time_field_getter("minute", datetime),
}
_BINARY_OPERATORS: dict[str, BinaryOperator] = {
    "Coalesce": _coalesce,
    "Rem": _make_integer_division(operator.mod),
    "IntDiv": _make_integer_division(operator.floordiv),
    "And": _make_connective(dominant=False),
    "Or": _make_connective(dominant=True),
    # LIKE parses to one of these three, unless it needs a regular expression.
    "str.StartsWith": _make_string_test(str.startswith),
    "str.EndsWith": _make_string_test(str.endswith),
    "str.ContainsLiteral": _make_string_test(operator.contains),
    **{name: _make_comparison(compare) for name, compare in _COMPARATORS.items()},
    **{name: _make_arithmetic(combine) for name, combine in RING_OPERATORS.items()},
    **dict.fromkeys(operations.FLOAT_DIVISIONS, _make_arithmetic(_divide)),
}
