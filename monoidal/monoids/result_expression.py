"""An expression over the result of an aggregator, for `map_output`."""

from collections.abc import Sequence
from typing import Any

import polars as pl

from monoidal._internal.errors import make_unknown_name_error
from monoidal.values.columns.conversion import to_column, to_values
from monoidal.values.expressions import Expression
from monoidal.values.fields import get_root_name


class ResultExpression:
    """Its columns are `names`, the keys of a record, or `value` for any other result."""

    def __init__(self, source: str | pl.Expr, names: Sequence[str] | None) -> None:
        self.expression = Expression(source)
        self._is_record = names is not None
        column_names = names or ["value"]
        self._read_names = {get_root_name(name, column_names) for name in self.expression.columns}
        if unknown_names := self._read_names.difference(column_names):
            raise make_unknown_name_error("result", min(unknown_names), column_names)

    def __call__(self, result: Any) -> object:
        return self.expression.evaluate_row(result if self._is_record else {"value": result})

    def evaluate_column(self, results: pl.Series) -> pl.Series:
        if not self._is_record:
            frame = results.to_frame("value")
        elif results.dtype == pl.Struct:
            frame = results.struct.unnest()
        else:
            records = to_values(results)
            names = self._read_names
            columns = {name: to_column([record[name] for record in records]) for name in names}
            frame = pl.DataFrame(columns or None, height=len(records))
        # The type of a null result comes from the other keys of its partition.
        return self.expression.evaluate(frame, typed_nulls=False)
