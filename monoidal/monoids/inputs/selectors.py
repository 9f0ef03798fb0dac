"""Selectors read a value from an item: the item itself, a field, an expression or a function."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import polars as pl

from monoidal._internal.errors import UnsuitableValueError
from monoidal._internal.jit import Array
from monoidal.monoids.inputs.items import Items
from monoidal.monoids.inputs.tuple_items import TupleItems
from monoidal.values.equality import BUILTIN_TYPES, to_builtin
from monoidal.values.expressions import Expression
from monoidal.values.expressions.scalar_evaluator import FieldGetter, RowEvaluator
from monoidal.values.fields import get_field

#: A field name or an expression.
type Column = str | pl.Expr | Expression
#: A column, a function of the item, or None for the item itself.
type Field = Column | Callable[[Any], Any] | None
#: A field that selects a number from an item of type `In`.
type NumericField[In] = Column | Callable[[In], Number | None]

_QUOTED_NAME = re.compile(r"""'([^']*)'|"([^"]*)\"""")
_SQL_OPERATOR = re.compile(
    r"""[-+*/%<>=!|()'"]|::|^case\s|\s(is|in|and|or|like|between)\s|^not\s""", re.IGNORECASE
)


class Number(Protocol):
    """An integer, float, decimal, fraction or duration, of Python or NumPy."""

    def __abs__(self) -> Any: ...
    def __mod__(self, other: Any, /) -> Any: ...
    def __lt__(self, other: Any, /) -> Any: ...
    def __le__(self, other: Any, /) -> Any: ...
    def __gt__(self, other: Any, /) -> Any: ...
    def __ge__(self, other: Any, /) -> Any: ...


class Selector:
    """`select_value` is the scalar path, and `select_values` is the vectorized path."""

    @property
    def runs_user_code(self) -> bool:
        return False

    @property
    def columns(self) -> frozenset[str] | None:
        """The fields that it reads, or None if it may read any."""
        return None

    def select_value(self, item: object) -> Any:
        raise NotImplementedError

    def compile_row_evaluator(self, get_row_field: FieldGetter) -> RowEvaluator:
        """Specialize `select_value` for `get_row_field`. It may raise `ScalarFallbackError`."""
        return self.select_value

    def select_values(self, items: Items) -> Items:
        raise NotImplementedError

    def is_true(self, value: object) -> bool:
        """Interpret a selected value as a condition."""
        value = to_builtin(value)
        if type(value) is bool or value is None:
            return bool(value)
        raise UnsuitableValueError(f"a condition must be true or false; got {value!r:.60}")


@dataclass(frozen=True)
class IdentitySelector(Selector):
    """Selects the item. If it is only passed to an aggregator, `inner_columns` are its fields."""

    inner_columns: frozenset[str] | None = None

    @property
    def columns(self) -> frozenset[str] | None:
        return self.inner_columns

    def select_value(self, item: object) -> Any:
        return item

    def select_values(self, items: Items) -> Items:
        return items


@dataclass(frozen=True)
class FieldSelector(Selector):
    name: str

    @property
    def columns(self) -> frozenset[str]:
        return frozenset([self.name])

    def select_value(self, item: object) -> Any:
        name = self.name
        return item.get(name) if type(item) is dict and "." not in name else get_field(item, name)

    def compile_row_evaluator(self, get_row_field: FieldGetter) -> RowEvaluator:
        return lambda row: get_row_field(row, self.name)

    def select_values(self, items: Items) -> Items:
        return items.get_field(self.name)


@dataclass(frozen=True)
class ExpressionSelector(Selector):
    expression: Expression
    fields: tuple[FieldSelector, ...]

    @property
    def columns(self) -> frozenset[str]:
        return self.expression.columns

    def select_value(self, item: object) -> Any:
        if type(item) is not dict:
            item = {field.name: get_field(item, field.name) for field in self.fields}
        return self.expression.evaluate_row(item)

    def compile_row_evaluator(self, get_row_field: FieldGetter) -> RowEvaluator:
        return self.expression.compile_row_evaluator(get_row_field)

    def select_values(self, items: Items) -> Items:
        columns = {field.name: items.select(field).column for field in self.fields}
        frame = pl.DataFrame(columns or None, height=len(items))
        return Items(self.expression.evaluate(frame, typed_nulls=items.is_columnar))


@dataclass(frozen=True)
class TupleSelector(Selector):
    """Selects the tuple of the values of `elements`, which may be null."""

    elements: tuple[Selector, ...]

    @classmethod
    def from_columns(cls, columns: tuple[Column, ...]) -> TupleSelector:
        if not columns or not all(isinstance(c, str | pl.Expr | Expression) for c in columns):
            raise UnsuitableValueError(
                f"expected a tuple of field names or Polars expressions; got {columns!r:.60}"
            )
        return cls(tuple(map(create_selector, columns)))

    @property
    def columns(self) -> frozenset[str]:
        return frozenset().union(*(element.columns or () for element in self.elements))

    def select_value(self, item: object) -> Any:
        return tuple([to_builtin(element.select_value(item)) for element in self.elements])

    def select_values(self, items: Items) -> Items:
        return TupleItems([items.select(element) for element in self.elements])


@dataclass(frozen=True)
class CallableSelector(Selector):
    function: Callable[[Any], Any]

    @property
    def runs_user_code(self) -> bool:
        return True

    def is_true(self, value: object) -> bool:
        return bool(to_builtin(value))

    def select_value(self, item: object) -> Any:
        return None if item is None else self.function(item)

    def compile_row_evaluator(self, get_row_field: FieldGetter) -> RowEvaluator:
        return self.function

    def select_values(self, items: Items) -> Items:
        # With `map`, a StopIteration from the function would silently truncate the items.
        return Items([self.select_value(item) for item in items.values])


@dataclass(frozen=True)
class DerivedSelector(Selector):
    """Applies a function to the values that `source` selects. Nulls stay null."""

    source: Selector

    def derive_value(self, value: Any) -> Any:
        raise NotImplementedError

    def derive_column(self, column: pl.Series) -> pl.Series | None:
        """Vectorize `derive_value`, or return None to run it for each value."""
        raise NotImplementedError

    @property
    def runs_user_code(self) -> bool:
        return self.source.runs_user_code

    @property
    def columns(self) -> frozenset[str] | None:
        return self.source.columns

    def select_value(self, item: object) -> Any:
        return self._derive_unless_null(self.source.select_value(item))

    def select_values(self, items: Items) -> Items:
        values = items.select(self.source)
        column = None if values.column.dtype == pl.Object else self.derive_column(values.column)
        if column is None:
            return Items(list(map(self._derive_unless_null, values.values)))
        return Items(column)

    def _derive_unless_null(self, value: object) -> object:
        try:
            if value is None or (type(value) not in BUILTIN_TYPES and to_builtin(value) is None):
                return None
            return self.derive_value(value)
        except UnsuitableValueError as error:
            name = repr(self.source.name) if isinstance(self.source, FieldSelector) else "item"
            raise UnsuitableValueError(f"{name}: {error}") from None


def propagate_nulls(column: pl.Series, derived: Array | pl.Series) -> pl.Series:
    """Return `derived` with nulls in the rows where `column` is null."""
    values = pl.Series(derived)
    return values.scatter(column.is_null().arg_true(), None) if column.null_count() else values


def create_selector(field: Field) -> Selector:
    if field is None:
        return IdentitySelector()
    if isinstance(field, str):
        return FieldSelector(field)
    if isinstance(field, pl.Expr):
        return create_selector(Expression(field))
    if isinstance(field, Expression):
        return ExpressionSelector(field, tuple(map(FieldSelector, sorted(field.columns))))
    if callable(field):
        return CallableSelector(field)
    raise UnsuitableValueError(
        f"expected a field name, a Polars expression or a function; got {field!r:.60}"
    )


def parse_field(text: str) -> str | Expression:
    """Return `text` as a SQL expression if it has an operator, and otherwise as a field name."""
    if match := _QUOTED_NAME.fullmatch(text):
        return match[1] or match[2] or ""
    return Expression(text) if _SQL_OPERATOR.search(text) else text


def describe_parameter(parameter: object) -> str:
    """Format an argument for an aggregator's description, identically in every process."""
    if isinstance(parameter, pl.Expr):
        parameter = Expression(parameter)
    if type(parameter) is tuple:
        parameter = tuple(Expression(p) if isinstance(p, pl.Expr) else p for p in parameter)
    if is_function(parameter):
        return str(getattr(parameter, "__name__", type(parameter).__name__))
    return repr(parameter)


def describe_selectors(selectors: Mapping[str, Selector | None]) -> str:
    """Describe those of `selectors` that compute a column, identically in every process."""
    return ", ".join(
        f"{name}={describe_selector(selector)}"
        for name, selector in sorted(selectors.items())
        if selector is not None and selector != FieldSelector(name)
    )


def describe_selector(selector: Selector) -> str:
    match selector:
        case FieldSelector(name):
            return name
        case ExpressionSelector(expression):
            return expression.text
    return "<function>"


def is_function(parameter: object) -> bool:
    """Return whether `parameter` is a callable other than an aggregator."""
    return callable(parameter) and not hasattr(parameter, "monoid")
