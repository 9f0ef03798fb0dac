"""Projection: selected and computed columns."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import apache_beam as beam
import polars as pl
from apache_beam.utils.windowed_value import WindowedValue

from monoidal._internal.errors import MonoidalError
from monoidal._internal.validation import to_name_list
from monoidal.formats.column_names import normalize_name
from monoidal.monoids.bound_accumulator import InputTransform
from monoidal.monoids.execution.field_uses import get_selector_uses
from monoidal.monoids.inputs.items import Items
from monoidal.monoids.inputs.selectors import (
    CallableSelector,
    ExpressionSelector,
    FieldSelector,
    IdentitySelector,
    Selector,
    describe_selectors,
)
from monoidal.pipelines.batch import Batch
from monoidal.pipelines.pushdown.lineage import Lineage
from monoidal.pipelines.pushdown.outline import TableOutline
from monoidal.pipelines.pushdown.projection import RequiredColumns
from monoidal.pipelines.pushdown.row_steps import RowStep
from monoidal.pipelines.pushdown.type_propagation import SourceTypes
from monoidal.pipelines.relational.row_wise import RowExpression, RowWiseDoFn
from monoidal.pipelines.schemas.field_types import FieldType
from monoidal.pipelines.schemas.result_types import get_selector_type
from monoidal.pipelines.schemas.table_schema import TableSchema
from monoidal.pipelines.schemas.table_transform import TableTransform
from monoidal.values.column_uses import ColumnUses, Use
from monoidal.values.expressions.scalar_evaluator import FieldGetter, RowEvaluator
from monoidal.values.fields import get_field, get_field_names, split_field_path

type _ColumnArgument = str | pl.Expr | Iterable[str] | Mapping[str, RowExpression]

_WILDCARD = "*"


class Project(TableTransform):
    """Keep the named columns and compute others. Rows are output as dicts.

    >>> with beam.Pipeline(runner="FnApiRunner") as p:
    ...     rows = p | beam.Create([{"item": "tea", "price": 3, "sold": 2}])
    ...     _ = rows | Project("item", revenue="price * sold") | beam.Map(print)
    {'item': 'tea', 'revenue': 6}

    Args:
        *columns: Column names, lists of names, aliased Polars expressions, or dicts like
            `computed`. `"*"` stands for all input columns.
        **computed: SQL text, a Polars expression or a function of the row, by output name. A
            computed column replaces an input column of the same name.

    Raises:
        MonoidalError: If there is no column, or a computed column is invalid, unnamed or named
            twice. The job fails if no row has a field that is read.
    """

    def __init__(self, /, *columns: _ColumnArgument, **computed: RowExpression) -> None:
        super().__init__()
        #: In output order. The selector of the wildcard is None.
        self._selectors: dict[str, Selector | None] = {}
        for argument in (*columns, computed):
            self._add_columns(argument)
        if not self._selectors:
            raise MonoidalError("Project needs at least one column")

    def __repr__(self) -> str:
        return f"Project({', '.join(map(repr, self._selectors))})"

    def _add_columns(self, argument: _ColumnArgument) -> None:
        if isinstance(argument, str):
            selector = None if argument == _WILDCARD else FieldSelector(argument)
            self._selectors.setdefault(argument, selector)
        elif isinstance(argument, pl.Expr):
            self._add_computed_column(argument.meta.output_name(), argument)
        elif isinstance(argument, Mapping):
            for name, expression in zip(to_name_list(argument), argument.values(), strict=True):
                self._add_computed_column(name, expression)
        elif isinstance(argument, Iterable):
            for member in argument:
                self._add_columns(member)
        else:
            raise MonoidalError(
                f"a computed column needs a name, as in Project(n={argument!r:.40})"
            )

    def _add_computed_column(self, name: str, expression: RowExpression) -> None:
        if name == _WILDCARD:
            raise MonoidalError(f"{_WILDCARD!r} stands for all columns, so it cannot name one")
        if self._get_selector(name) != FieldSelector(name):
            raise MonoidalError(f"two computed columns are named {name!r}")
        self._selectors[name] = InputTransform.from_source(expression, is_filter=False).selector

    def _get_selector(self, name: str) -> Selector | None:
        return self._selectors.get(name, FieldSelector(name))

    def get_row_step(self) -> RowStep:
        return RowStep("Project", self._selectors, _ComputeColumns(self._selectors).transform_frame)

    def needed_columns(self, downstream: RequiredColumns) -> RequiredColumns:
        wildcard_columns = None if downstream is None else downstream.difference(self._selectors)
        if any(split_field_path(name, self._selectors) for name in wildcard_columns or ()):
            wildcard_columns = None  # The name is a field of a named column, or an input column.
        required_columns: frozenset[str] = frozenset()
        for selector in self._selectors.values():
            columns = wildcard_columns if selector is None else selector.columns
            if columns is None:
                return None
            required_columns |= columns
        return required_columns

    def get_input_uses(self, downstream: ColumnUses, table: beam.PCollection) -> list[ColumnUses]:
        uses = ColumnUses()
        for name, selector in self._selectors.items():
            if selector is not None:
                uses |= get_selector_uses(selector, downstream.get_use(name))
        if _WILDCARD in self._selectors:
            wildcard_columns = downstream.by_name.keys() - self._selectors.keys()
            by_name = {name: downstream.by_name[name] for name in wildcard_columns}
            uses |= ColumnUses(by_name, downstream.common)
        return [uses]

    def get_group_keys(self, downstream: frozenset[str]) -> frozenset[str]:
        keys = downstream
        for name, selector in self._selectors.items():
            if selector is None or selector == FieldSelector(name):
                continue
            if selector.columns is None:
                return frozenset()
            keys -= {name, *selector.columns}
        return keys

    def trace_lineage(self, table: Lineage) -> Lineage:
        return table.add_step(describe_selectors(self._selectors))

    def derive_schema(self, table: TableSchema) -> TableSchema:
        computed: dict[str, Callable[[], FieldType]] = {
            name: partial(get_selector_type, selector or IdentitySelector(), table)
            for name, selector in self._selectors.items()
        }
        is_complete = table.is_complete or _WILDCARD not in computed
        getters = _expand_wildcard(computed, table.getters)
        return TableSchema.from_getters(getters, is_complete=is_complete)

    def derive_outline(self, table: TableOutline) -> TableOutline:
        def get_match_use(name: str) -> Use:
            column = _get_source_column(self._get_selector(name))
            return Use.NONE if column is None else table.get_match_use(column)

        # A function may return a different type in each batch.
        has_function = any(
            isinstance(selector, CallableSelector) for selector in self._selectors.values()
        )
        if table.columns is None or has_function:
            return replace(table, columns=None, read=None, get_match_use=get_match_use)
        columns = tuple(_expand_wildcard(self._selectors, dict.fromkeys(table.columns)))
        return replace(table, columns=columns, read=None, get_match_use=get_match_use)

    def trace_source_types(self, table: SourceTypes) -> SourceTypes:
        source_types = dict(table) if _WILDCARD in self._selectors else {}
        for name, selector in self._selectors.items():
            source_types.pop(normalize_name(name), None)
            source = _get_source_column(selector)
            if source is not None and normalize_name(source) in table:
                source_types[normalize_name(name)] = table[normalize_name(source)]
        return source_types

    def expand(self, table: beam.PCollection) -> beam.PCollection:
        output_type = Batch if table.element_type is Batch else Any
        return _ComputeColumns(self._selectors).apply(table, output_type)


class _ComputeColumns(RowWiseDoFn):
    def __init__(self, selectors: Mapping[str, Selector | None]) -> None:
        super().__init__(filter(None, selectors.values()))
        self._selectors = selectors

    def transform_frame(self, frame: pl.DataFrame, rows: Items) -> pl.DataFrame:
        computed = {
            name: None if selector is None else rows.select(selector).column
            for name, selector in self._selectors.items()
        }
        columns = _expand_wildcard(computed, frame.to_dict())
        return pl.DataFrame(columns or None, height=frame.height)

    def transform_rows(
        self, rows: Items, templates: list[WindowedValue]
    ) -> tuple[int, Iterable[WindowedValue]]:
        outputs: list[dict[str, object]] = [{} for _ in templates]
        for name, selector in self._selectors.items():
            column = rows if selector is None else rows.select(selector)
            for output, value in zip(outputs, column.values, strict=True):
                output[name] = value
        if _WILDCARD in self._selectors:
            outputs = [_expand_wildcard(output, _to_dict(output[_WILDCARD])) for output in outputs]
        return len(outputs), map(WindowedValue.with_value, templates, outputs, strict=True)

    def compile_row_evaluator(self, get_row_field: FieldGetter, /) -> RowEvaluator:
        evaluators: list[tuple[str, RowEvaluator | None]] = []
        for name, selector in self._selectors.items():
            if selector == FieldSelector(name):
                evaluators.append((name, None))  # Copying the field directly saves a call.
            else:
                source = selector or IdentitySelector()
                evaluators.append((name, source.compile_row_evaluator(get_row_field)))
        has_wildcard = _WILDCARD in self._selectors

        def project_row(row: object) -> tuple[dict[str, object]]:
            output = {}
            for name, evaluate in evaluators:
                output[name] = evaluate(row) if evaluate else get_row_field(row, name)
            return (_expand_wildcard(output, _to_dict(row)) if has_wildcard else output,)

        return project_row


def _get_source_column(selector: Selector | None) -> str | None:
    """Return the input column that `selector` outputs unchanged, if there is one."""
    if isinstance(selector, ExpressionSelector):
        return selector.expression.column_name
    return selector.name if isinstance(selector, FieldSelector) else None


def _expand_wildcard[T](columns: Mapping[str, T], input_columns: Mapping[str, T]) -> dict[str, T]:
    """Return `columns` with `input_columns` at the wildcard's position. Named columns win."""
    expanded: dict[str, T] = {}
    for name, column in columns.items():
        if name != _WILDCARD:
            expanded[name] = column
        elif expanded:
            # The earlier columns keep both their positions and their values.
            expanded = {**expanded, **input_columns, **expanded}
        else:
            expanded = dict(input_columns)
    return expanded


def _to_dict(row: object) -> dict[str, object]:
    if type(row) is dict:
        return row
    return {name: get_field(row, name) for name in get_field_names(row)}
