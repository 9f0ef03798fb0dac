"""A typed view of a Polars expression. No other module knows Polars' serialized format."""

from collections.abc import Iterator, Sequence
from decimal import Decimal
from functools import cached_property
from typing import Any

import msgpack
import polars as pl

from monoidal._internal.errors import MonoidalError
from monoidal.values.expressions import operations

#: A decoded MessagePack node. Polars' JSON format cannot represent NaN or infinity.
type _Serialized = Any

_OPERAND_FIELDS = {
    "BinaryExpr": ("left", "right"),
    "Ternary": ("predicate", "truthy", "falsy"),
    "Cast": ("expr",),
    "Eval": ("expr",),
    "RenameAlias": ("expr",),
}
#: Pickling a deeper tree would overflow the stack.
_MAX_DEPTH = 160
_ELEMENTWISE_FLAGS = 0b1100_0000  # Row-separable and length-preserving.


class _FractionalLiteral(dict[str, _Serialized]):
    """A serialized float literal that also has the exact value of its SQL text."""

    exact_value: Decimal


class Node:
    """An immutable node of an expression tree.

    >>> node = Node.from_polars(pl.col("a") > 1)
    >>> node.operation, node.column_names, node.operands[1].evaluate_constant().item()
    ('Gt', frozenset({'a'}), 1)
    """

    def __init__(self, serialized: _Serialized) -> None:
        self._serialized = serialized
        self._variant = _get_variant(serialized)

    def __reduce__(self) -> tuple[type[Node], tuple[_Serialized]]:
        return Node, (self._serialized,)

    @classmethod
    def from_polars(cls, expression: pl.Expr) -> Node:
        try:
            return cls(msgpack.unpackb(expression.meta.serialize()))
        except msgpack.StackError as error:
            raise RecursionError from error

    @classmethod
    def from_column(cls, name: str) -> Node:
        """Return a reference to one column, even if `pl.col` would take `name` for a pattern."""
        return cls({"Column": name})

    @classmethod
    def from_fraction(cls, value: Decimal) -> Node:
        """Return a float literal whose `exact_value` is `value`."""
        literal = _FractionalLiteral(cls.from_polars(pl.lit(float(value)))._serialized)
        literal.exact_value = value
        return cls(literal)

    def to_polars(self) -> pl.Expr:
        return pl.Expr.deserialize(msgpack.packb(self._serialized))

    @cached_property
    def operation(self) -> str:
        """Polars' name of the operator, function or node type; see the module `operations`."""
        match self._serialized:
            case {"BinaryExpr": {"op": str(name)}}:
                return name
            case {"Function": {"function": function}}:
                return _get_function_name(function)
        return self._variant

    @cached_property
    def operands(self) -> list[Node]:
        if self._variant in ("Function", "AnonymousFunction"):
            return list(map(Node, self._fields["input"]))
        if self._variant == "Alias":
            return [Node(self._fields[0])]
        return [Node(self._fields[name]) for name in _OPERAND_FIELDS.get(self._variant, ())]

    def replace_operands(self, operands: Sequence[Node]) -> Node:
        serialized = [operand._serialized for operand in operands]
        if self._variant == "Alias":
            return Node({"Alias": [*serialized, self._fields[1]]})
        if self._variant in _OPERAND_FIELDS:
            new_fields = dict(zip(_OPERAND_FIELDS[self._variant], serialized, strict=True))
        else:
            new_fields = {"input": serialized}
        return Node({self._variant: self._fields | new_fields})

    @property
    def column_name(self) -> str | None:
        """The name of the column, if this node is a column reference."""
        return self._fields if self._variant == "Column" else None

    @cached_property
    def column_names(self) -> frozenset[str]:
        """The names of all columns in the subtree."""
        if self.column_name is not None:
            return frozenset([self.column_name])
        return frozenset().union(*[operand.column_names for operand in self.operands])

    @cached_property
    def is_constant(self) -> bool:
        """Whether the subtree has no columns and no arithmetic, so that Polars can evaluate it."""
        if self.column_names:  # This is cached for each subtree.
            return False
        return not self.contains_operation(operations.ARITHMETIC | {"Column"})

    def contains_operation(self, names: frozenset[str]) -> bool:
        return not names.isdisjoint(_iter_identifiers(self._serialized))

    def evaluate_constant(self) -> pl.Series:
        return self._constant.clone()

    @cached_property
    def _constant(self) -> pl.Series:
        return pl.select(self.to_polars()).to_series()

    def get_list_elements(self) -> list[Any] | None:
        """Return the elements of a non-null list literal, such as the operand of `IN`, or None."""
        if self._variant != "Literal":
            return None
        constant = self.evaluate_constant()
        if not isinstance(constant.dtype, pl.List) or constant[0] is None:
            return None
        return list(constant[0].to_list())

    @property
    def decimal_scale(self) -> int | None:
        """The scale, if this node is a decimal literal."""
        match self._serialized:
            case {"Literal": {"Scalar": {"Decimal": [_, _, int(scale)]}}}:
                return scale
        return None

    @property
    def exact_value(self) -> Decimal | None:
        """The exact value, if this node was created by `from_fraction`."""
        return getattr(self._serialized, "exact_value", None)

    @property
    def cast_type_name(self) -> str | None:
        """The target type, such as `Int64`, if this node is a cast to a type without parameters."""
        match self._serialized:
            case {"Cast": {"dtype": {"Literal": str(name)}}}:
                return name
        return None

    @property
    def is_strict_cast(self) -> bool:
        return self._variant == "Cast" and self._fields["options"] == "Strict"

    @property
    def nulls_equal(self) -> bool:
        """Whether this `IsIn` node matches null with null."""
        return bool(self._predicate_options["nulls_equal"])

    @property
    def inclusive_bounds(self) -> tuple[bool, bool]:
        """Whether this `IsBetween` node includes its lower bound, and its upper bound."""
        closed = self._predicate_options["closed"]
        return closed in ("Both", "Left"), closed in ("Both", "Right")

    def validate_depth(self) -> None:
        level = [self]
        for _ in range(_MAX_DEPTH):
            level = [operand for node in level for operand in node.operands]
        if level:
            raise MonoidalError(f"it is nested or chained over {_MAX_DEPTH} levels deep")

    def validate_row_wise(self) -> None:
        """Raise `MonoidalError` unless each row's value depends only on that row."""
        if self._variant == "Column":
            return
        if self._variant == "Eval" and self._eval_body.contains_operation(operations.ARITHMETIC):
            raise MonoidalError("arithmetic inside eval() cannot be checked for overflow")
        if not self._is_row_wise():
            raise MonoidalError(
                "its value must depend only on one row's named columns, with no aggregate, window, "
                "shift, selector, random number or inferred date format"
            )
        for operand in self.operands:
            if not operand.is_constant:
                operand.validate_row_wise()

    @property
    def _fields(self) -> _Serialized:
        return self._serialized[self._variant]

    @property
    def _predicate_options(self) -> _Serialized:
        (predicate,) = self._fields["function"].values()
        return predicate[self.operation]

    @property
    def _eval_body(self) -> Node:
        return Node(self._fields["evaluation"])

    def _is_row_wise(self) -> bool:
        """Check this node and its constants. For some nodes Polars would need a schema to tell."""
        match self._serialized:
            case {"AnonymousFunction": {"options": {"flags": flags}}}:
                is_elementwise = _ELEMENTWISE_FLAGS & flags == _ELEMENTWISE_FLAGS
            case {"Eval": {"variant": variant}}:
                reads_columns = self._eval_body.contains_operation(frozenset({"Column"}))
                is_elementwise = _get_variant(variant) != "Cumulative" and not reads_columns
            case {"Function": {"function": {"Sql": _}}}:
                is_elementwise = True
            case _ if self.operands:
                placeholder = Node.from_column("any")
                operands = [node if node.is_constant else placeholder for node in self.operands]
                return self.replace_operands(operands)._preserves_rows()
            case _:
                return self._variant == "Literal" and self._preserves_rows()
        return is_elementwise and self._are_constants_row_wise()

    def _are_constants_row_wise(self) -> bool:
        return all(operand._is_row_wise() for operand in self.operands if operand.is_constant)

    def _preserves_rows(self) -> bool:
        meta = self.to_polars().meta
        identifiers = set(_iter_identifiers(self._serialized))
        if "Selector" in identifiers:
            return False
        if "Sql" in identifiers:
            return self._are_constants_row_wise()
        return meta.is_row_separable() and (meta.is_length_preserving() or meta.is_scalar())


def _get_variant(serialized: _Serialized) -> str:
    """Return the variant name of a serialized Rust enum: a string, or a map with one key."""
    return serialized if isinstance(serialized, str) else str(next(iter(serialized)))


def _get_function_name(function: _Serialized) -> str:
    match function:
        case {"Sql": {"Binary": str(name)}}:
            return "Multiply" if name == "Mul" else name
        case {"Sql": member} | {"Boolean": member} | {"Pow": member}:
            return _get_variant(member)
        case {"ListExpr": "Sum"} | {"ArrayExpr": "Sum"}:
            return "Sum"
        case {"StringExpr": {"Contains": {"literal": True}}}:
            return "str.ContainsLiteral"
        case {"StringExpr": member}:
            return f"str.{_get_variant(member)}"
        case {"TemporalExpr": member}:
            return f"dt.{_get_variant(member)}"
    return _get_variant(function)


def _iter_identifiers(serialized: _Serialized) -> Iterator[str]:
    """Yield all variant, field and function names in a subtree, but no column name or literal."""
    pending = [serialized]
    while pending:
        item = pending.pop()
        if isinstance(item, str):
            yield item
        elif isinstance(item, list):
            pending += item
        elif isinstance(item, dict):
            yield from item
            pending += [value for key, value in item.items() if key not in ("Column", "Literal")]
