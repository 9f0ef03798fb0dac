"""Proves that no row satisfies two conditions, without knowing the types of the columns.

A `Constraint` is implied by its condition, and consists of JSON values, so it can be stored.
"""

import hashlib
import re
from collections.abc import Sequence
from datetime import UTC, date, datetime, time
from decimal import Decimal
from functools import lru_cache
from itertools import product
from typing import Any, Literal, NamedTuple

import polars as pl

from monoidal._internal.errors import MonoidalError
from monoidal.values.expressions.syntax_tree import Node
from monoidal.values.expressions.vectorized_evaluator import compile_vectorized

type Constant = bool | int | float | str
type Operator = Literal["in", "not in", "<", "<=", ">", ">=", "is null"]


class Comparison(NamedTuple):
    """Every operator but `is null` implies that the subject is not null."""

    #: A column name, or the digest of an expression.
    subject: str
    operator: Operator
    constants: tuple[Constant, ...]


#: A disjunction of conjunctions.
type Constraint = tuple[tuple[Comparison, ...], ...]

UNCONSTRAINED: Constraint = ((),)
_MAX_CONJUNCTIONS = 256
_OPERATORS: dict[str, Operator] = {
    "Eq": "in", "NotEq": "not in", "Lt": "<", "LtEq": "<=", "Gt": ">", "GtEq": ">=",
}  # fmt: skip
_NEGATED: dict[Operator, Operator] = {
    "in": "not in", "not in": "in", "<": ">=", "<=": ">", ">": "<=", ">=": "<",
}  # fmt: skip
_MIRRORED: dict[Operator, Operator] = {"<": ">", "<=": ">=", ">": "<", ">=": "<="}
#: Text that a comparison with a temporal column may convert.
_TEMPORAL_TEXT = re.compile(r"\s*[-+]?\d+(-\s*\d+-|:)\s*\d")


def derive_constraint(condition: Node, scope: str = "") -> Constraint:
    """Return what holds where `condition` is true. Subjects are equal only within one `scope`."""
    return tuple(
        tuple(comparison._replace(subject=scope + comparison.subject) for comparison in conjunction)
        for conjunction in _derive(condition, True)
    )


def intersect_constraints(left: Constraint, right: Constraint) -> Constraint:
    """Return a constraint that holds where both do."""
    if len(left) * len(right) > _MAX_CONJUNCTIONS:
        return min(left, right, key=len)
    return tuple(first + second for first, second in product(left, right))


def are_disjoint(left: Constraint, right: Constraint) -> bool:
    """Return True only if no row satisfies both.

    >>> from monoidal.values.expressions import Expression
    >>> first, second, rest = (
    ...     derive_constraint(Expression(sql).tree) for sql in ("m = 1", "m = 2", "m > 1")
    ... )
    >>> are_disjoint(first, second), are_disjoint(first, rest), are_disjoint(second, rest)
    (True, True, False)
    """
    return all(
        any(a.subject == b.subject and _contradicts(a, b) for a, b in product(first, second))
        for first, second in product(left, right)
    )


def compute_node_digest(node: Node) -> str:
    return hashlib.sha256(node.to_polars().meta.serialize()).hexdigest()[:16]


def _derive(node: Node, expected: bool) -> Constraint:
    """Return what holds where `node` equals `expected`, and so is not null."""
    if node.cast_type_name == "Boolean":  # SQL's NOT casts its operand.
        return _derive(node.operands[0], expected)
    if node.operation == "Not":
        return _derive(node.operands[0], not expected)
    if node.operation in ("And", "Or"):
        left, right = (_derive(operand, expected) for operand in node.operands)
        if (node.operation == "And") == expected:
            return intersect_constraints(left, right)
        return left + right
    if node.operation in ("IsNull", "IsNotNull"):
        operator: Operator = "is null" if (node.operation == "IsNull") == expected else "not in"
        return ((Comparison(_get_subject(node.operands[0]), operator, ()),),)
    comparisons = _parse_comparisons(node)
    if not comparisons:
        return ((Comparison(_get_subject(node), "in", (expected,)),),)
    if expected:
        return (comparisons,)
    return tuple((item._replace(operator=_NEGATED[item.operator]),) for item in comparisons)


def _parse_comparisons(node: Node) -> tuple[Comparison, ...]:
    """Return the conjunction that equals `node`, or () if it is no comparison with constants."""
    operands = node.operands
    operators: list[Operator]
    if node.operation in _OPERATORS:
        operators = [_OPERATORS[node.operation]]
        if not operands[0].column_names:
            operands = operands[::-1]
            operators = [_MIRRORED.get(operators[0], operators[0])]
    elif node.operation == "IsBetween":
        includes_lower, includes_upper = node.inclusive_bounds
        operators = [">=" if includes_lower else ">", "<=" if includes_upper else "<"]
    elif node.operation == "IsIn" and not node.nulls_equal:
        operators = ["in"]
    else:
        return ()
    subject = _get_subject(operands[0])
    constants = [_get_constants(operand, node.operation == "IsIn") for operand in operands[1:]]
    if not all(constants):
        return ()
    pairs = zip(operators, constants, strict=True)
    return tuple(Comparison(subject, operator, values) for operator, values in pairs)


def _get_subject(node: Node) -> str:
    return node.column_name or f"#{compute_node_digest(node)}"


def _get_constants(node: Node, is_list: bool) -> tuple[Constant, ...]:
    """Return the value or the list elements of `node`, or () if any is unsupported."""
    if node.column_names:
        return ()
    try:
        values = node.get_list_elements() if is_list else _evaluate(node)
    except MonoidalError, pl.exceptions.PolarsError:  # The job reports it, if a row reaches it.
        return ()
    constants = tuple(filter(lambda value: value is not None, map(_to_constant, values or ())))
    return constants if len(constants) == len(values or ()) else ()  # type: ignore[return-value]


def _evaluate(node: Node) -> list[Any]:
    return compile_vectorized(node)(pl.DataFrame({"row": [0]})).to_list()


def _to_constant(value: object) -> Constant | None:
    if isinstance(value, int | str):
        return value
    if isinstance(value, float | Decimal):
        # A larger float equals several integers. The test is also false for NaN.
        return float(value) if abs(float(value)) < 2**53 else None
    if type(value) is date:  # Unlike text, it is midnight in UTC for a column of any time zone.
        return datetime.combine(value, time(), UTC).isoformat()
    return value.isoformat() if isinstance(value, date | time) else None


def _contradicts(left: Comparison, right: Comparison) -> bool:
    """The comparisons must exclude each other whether or not the constants are converted."""
    if "is null" in (left.operator, right.operator):
        return left.operator != right.operator
    converted_left, converted_right = (
        list(map(_convert_constant, comparison.constants)) for comparison in (left, right)
    )
    types = {_get_comparable_type(value) for value in (*converted_left, *converted_right)}
    constants = *left.constants, *right.constants
    if str in types:  # The subject is text, so nothing is converted.
        is_comparable = all(isinstance(constant, str) for constant in constants)
    else:
        is_comparable = (
            len(types) == 1
            and type(None) not in types
            and _excludes(left.operator, converted_left, right.operator, converted_right)
        )
    return is_comparable and _excludes(
        left.operator, left.constants, right.operator, right.constants
    )


@lru_cache(1 << 14)
def _convert_constant(constant: Constant) -> object:
    """Return `constant` as a float or temporal column compares it, or None if that is unknown."""
    if not isinstance(constant, str):
        return float(constant)
    match = _TEMPORAL_TEXT.match(constant)
    if match is None:
        return constant
    try:
        return (time if match[1] == ":" else datetime).fromisoformat(constant)
    except ValueError:
        return None


def _get_comparable_type(value: object) -> object:
    is_aware = isinstance(value, datetime | time) and value.tzinfo is not None
    return (type(value), "aware") if is_aware else type(value)


def _excludes(
    left_operator: Operator, left: Sequence[Any], right_operator: Operator, right: Sequence[Any]
) -> bool:
    match left_operator, right_operator:
        case "in", "in":
            return set(left).isdisjoint(right)
        case "in", "not in":
            return set(left).issubset(right)
        case "in", "<":
            return bool(min(left) >= right[0])
        case "in", "<=":
            return bool(min(left) > right[0])
        case "in", ">":
            return bool(max(left) <= right[0])
        case "in", ">=":
            return bool(max(left) < right[0])
        case "<=", ">=":
            return bool(left[0] < right[0])
        case "<" | "<=", ">" | ">=":
            return bool(left[0] <= right[0])
        case (_, "in") | (">" | ">=", "<" | "<="):
            return _excludes(right_operator, right, left_operator, left)
    return False
