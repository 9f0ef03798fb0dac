"""The public `Expression` class, which chooses between the scalar and the vectorized path."""

import hashlib
import operator
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from copy import deepcopy
from datetime import datetime
from functools import cache, cached_property, lru_cache, reduce
from typing import Any

import polars as pl

from monoidal._internal.errors import MonoidalError, UnsuitableValueError, make_unknown_name_error
from monoidal.values.column_uses import ColumnUses, Use
from monoidal.values.columns.conversion import to_column, to_values
from monoidal.values.columns.date_ranges import validate_finite_dates
from monoidal.values.columns.nested_columns import find_column
from monoidal.values.equality import NORMALIZED_TYPES, to_builtin
from monoidal.values.expressions import operations
from monoidal.values.expressions.expression_uses import find_computed_columns, get_expression_uses
from monoidal.values.expressions.predicates import compile_predicate
from monoidal.values.expressions.scalar_evaluator import (
    PREDICATES,
    FieldGetter,
    RowEvaluator,
    ScalarFallbackError,
    compile_scalar,
    raise_fallback,
)
from monoidal.values.expressions.sql_parser import parse_sql
from monoidal.values.expressions.syntax_tree import Node
from monoidal.values.expressions.vectorized_evaluator import (
    FrameEvaluator,
    cast_to_python_type,
    compile_vectorized,
)
from monoidal.values.fields import make_field_getter

_MAX_QUOTED_CHARACTERS = 120
_MAX_CACHED_ROWS = 1 << 14
_CONNECTIVES = {"And": operator.and_, "Or": operator.or_}


class Expression:
    """A value computed from the columns of one row.

    >>> late = Expression("delay > 15 and carrier in ('AA', 'UA')")
    >>> late.evaluate(pl.DataFrame({"carrier": ["AA", "B6"], "delay": [20, 30]})).to_list()
    [True, False]
    >>> sorted(late.columns), late.evaluate_row({"carrier": "UA"})
    (['carrier', 'delay'], None)

    Args:
        source: SQL text or a Polars expression.

    Attributes:
        columns: The names of the columns that it reads.
        text: The SQL text, or a unique description of the Polars expression.

    Raises:
        MonoidalError: `source` is invalid, exceeds a size limit, or depends on other rows.
    """

    def __init__(self, source: str | pl.Expr) -> None:
        if isinstance(source, str):
            self.text = source
        elif isinstance(source, pl.Expr):
            # `str(source)` omits options and truncates lists.
            with _wrap_errors(str(source)):
                digest = hashlib.sha256(source.meta.serialize()).hexdigest()
            self.text = f"{source} #{digest[:16]}"
        else:
            raise UnsuitableValueError(f"expected SQL text or a Polars expression; got {source!r}")
        with _wrap_errors(self.text):
            tree = parse_sql(source) if isinstance(source, str) else Node.from_polars(source)
            tree.validate_depth()
            tree.validate_row_wise()
            self.__setstate__((self.text, tree))
            _ = self._evaluate_frame, self._evaluate_dict  # Compiling them reveals some errors.

    def __getstate__(self) -> tuple[str, Node]:
        # The tree is pickled too, so that `current_date` is the same date on every worker.
        return self.text, self._tree

    def __setstate__(self, state: tuple[str, Node]) -> None:
        self.text, self._tree = state
        self.columns = self._tree.column_names
        self._sorted_names = sorted(self.columns)
        self._evaluate_values_cached = lru_cache(_MAX_CACHED_ROWS)(self._evaluate_values)
        self._get_predicate = cache(self._compile_predicate)

    # Beam unpickles an expression many times, so these are computed only where it is evaluated.
    @cached_property
    def _evaluate_frame(self) -> FrameEvaluator:
        return compile_vectorized(self._tree)

    @cached_property
    def _evaluate_dict(self) -> RowEvaluator:
        return self.compile_row_evaluator(make_field_getter({}, self.columns))

    @cached_property
    def _computed_names(self) -> frozenset[str]:
        return find_computed_columns(self._tree)

    @cached_property
    def _unifies_types(self) -> bool:
        return self._tree.contains_operation(operations.TYPE_UNIFYING)

    @property
    def tree(self) -> Node:
        """The syntax tree, for analyses inside the library."""
        return self._tree

    @property
    def column_name(self) -> str | None:
        """The name of the column, if the expression is only a column reference."""
        node = self._tree.operands[0] if self._tree.operation == "Alias" else self._tree
        return node.column_name

    @property
    def is_condition(self) -> bool:
        """Whether the scalar path always returns True, False or None."""
        return self._tree.operation in PREDICATES

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Expression) and self.text == other.text

    def __hash__(self) -> int:
        return hash(self.text)

    def __repr__(self) -> str:
        return f"Expression({self.text!r})"

    def evaluate(self, frame: pl.DataFrame, typed_nulls: bool = True) -> pl.Series:
        """Evaluate the expression for every row.

        Args:
            frame: The input rows.
            typed_nulls: Whether a null has the type of its column. Pass False for a frame built
                from Python rows, where that type comes from the other rows.

        Returns:
            One value per row. If all are null, the column may have the Null type.

        Raises:
            MonoidalError: A column is absent or has an unsupported type, or a value is invalid.
        """
        columns = []
        for name in self._sorted_names:
            if (column := find_column(frame, name)) is None:
                raise make_unknown_name_error("column", name, frame.columns)
            columns.append(column)
        if not self.columns:
            return self._evaluate_columns([]).new_from_index(0, frame.height)
        nulls_affect_type = self._unifies_types and not typed_nulls
        has_mixed_types = any(
            column.dtype == pl.Object or (nulls_affect_type and column.has_nulls())
            for column in columns
        )
        if frame.height and has_mixed_types:
            return to_column(self._evaluate_by_row_type(columns))
        return self._evaluate_columns(columns)

    def evaluate_row(self, row: dict[str, Any]) -> Any:
        """Evaluate the expression for one row. An absent key is null."""
        try:
            return self._evaluate_dict(row)
        except ScalarFallbackError:
            values = tuple(map(row.get, self._sorted_names))
        # Equal values of these types are indistinguishable, so they can be cache keys.
        if NORMALIZED_TYPES.issuperset(map(type, values)):
            result = self._evaluate_values_cached(values)
            return deepcopy(result) if isinstance(result, list | dict) else result
        builtin_values = tuple(map(to_builtin, values))
        if list(map(type, builtin_values)) != list(map(type, values)):
            return self.evaluate_row(dict(zip(self._sorted_names, builtin_values, strict=True)))
        return self._evaluate_values(values)

    def compile_row_evaluator(self, get: FieldGetter) -> RowEvaluator:
        """Return the scalar path, which raises `ScalarFallbackError` if a row needs Polars."""
        try:
            return compile_scalar(self._tree, get)
        except ScalarFallbackError:
            return raise_fallback

    def get_column_uses(self, result_use: Use) -> ColumnUses:
        """Return how the columns are used if the expression's value is used as `result_use`."""
        return get_expression_uses(self._tree, result_use)

    def may_be_true(self, known: pl.DataFrame) -> pl.Series:
        """Return False for the rows in which the `known` columns alone rule out this condition.

        >>> Expression("year = 2024 and x > 0").may_be_true(pl.DataFrame({"year": [2023, 2024]}))[0]
        False
        """
        if self.columns <= set(known.columns):
            with suppress(MonoidalError):  # It is raised again when the full rows are filtered.
                result = self.evaluate(known)
                if result.dtype in (pl.Boolean, pl.Null):
                    return result.cast(pl.Boolean).fill_null(False)
        elif self._tree.operation in _CONNECTIVES:
            operands = map(self._make_subexpression, self._tree.operands)
            masks = [operand.may_be_true(known) for operand in operands]
            return reduce(_CONNECTIVES[self._tree.operation], masks)
        return pl.repeat(True, known.height, eager=True)

    def _make_subexpression(self, node: Node) -> Expression:
        subexpression = Expression.__new__(Expression)
        subexpression.__setstate__((self.text, node))
        return subexpression

    def _evaluate_values(self, values: tuple[object, ...]) -> object:
        columns = list(map(_make_single_value_column, values, self._sorted_names, strict=True))
        return to_values(self._evaluate_columns(columns))[0]

    def _evaluate_columns(self, columns: list[pl.Series]) -> pl.Series:
        """Run the vectorized path. Without `columns`, the result has one row."""
        with _wrap_errors(self.text):
            for column in columns:
                if column.name in self._computed_names:
                    validate_finite_dates(column)
            if columns and len(columns[0]) > 1:  # Polars would take one row for a constant.
                predicate = self._get_predicate(tuple(column.dtype for column in columns))
                if predicate is not None:
                    return pl.DataFrame(columns).select(predicate).to_series().alias("")
            frame = pl.DataFrame(list(map(cast_to_python_type, columns or [pl.Series([0])])))
            return self._evaluate_frame(frame)

    def _compile_predicate(self, dtypes: tuple[pl.DataType, ...]) -> pl.Expr | None:
        return compile_predicate(self._tree, dict(zip(self._sorted_names, dtypes, strict=True)))

    def _evaluate_by_row_type(self, columns: list[pl.Series]) -> list[object]:
        """Evaluate together the rows whose values have the same types, as native columns."""
        names = self._sorted_names
        rows = list(zip(*map(to_values, columns), strict=True))
        indices_by_types = defaultdict(list)
        for index, row in enumerate(rows):
            indices_by_types[tuple(map(type, row))].append(index)
        results: list[object] = [None] * len(rows)
        for indices in indices_by_types.values():
            group = [rows[index] for index in indices]
            group_columns = list(map(to_column, zip(*group, strict=True), names, strict=True))
            if any(column.dtype == pl.Object for column in group_columns):
                values = [self.evaluate_row(dict(zip(names, row, strict=True))) for row in group]
            else:
                values = to_values(self._evaluate_columns(group_columns))
            for index, value in zip(indices, values, strict=True):
                results[index] = value
        return results


@contextmanager
def _wrap_errors(text: str) -> Iterator[None]:
    """Raise any error of the block as a one-line `MonoidalError` that quotes `text`."""
    try:
        yield
    except (Exception, pl.exceptions.PanicException) as error:
        if isinstance(error, RecursionError):
            cause = "it is nested too deeply"
        else:
            cause = (str(error).strip() or type(error).__name__).splitlines()[0]
        if len(text) > _MAX_QUOTED_CHARACTERS:
            text = text[:_MAX_QUOTED_CHARACTERS] + "..."
        raise MonoidalError(f"cannot evaluate {text!r}: {cause}") from error


def _make_single_value_column(value: object, name: str) -> pl.Series:
    """Use native types for lists, dicts and aware datetimes too, as Polars' functions require."""
    column = to_column([value], name)
    if column.dtype == pl.Object and isinstance(value, list | dict | datetime):
        with suppress(TypeError, ValueError, OverflowError, pl.exceptions.PolarsError):
            native_column = pl.Series(name, [value])
            if native_column.to_list() == [value]:
                return native_column
    return column
