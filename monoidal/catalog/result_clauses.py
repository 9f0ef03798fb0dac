"""The parser of SQL's HAVING, ORDER BY and LIMIT, for the results of an aggregation."""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace

from monoidal._internal.argument_lists import split_arguments
from monoidal._internal.errors import MonoidalError, make_unknown_name_error
from monoidal._internal.validation import validate_integer
from monoidal.catalog.aggregate_sql import AggregateSql
from monoidal.monoids import Aggregator, Record
from monoidal.monoids.execution.regrouping import ROLLED_UP
from monoidal.monoids.execution.windows import WINDOW_END, WINDOW_START
from monoidal.monoids.persistence.manifest import get_aggregates
from monoidal.values.fields import get_root_name

_IMPLICIT_KEYS = WINDOW_START, WINDOW_END, ROLLED_UP
_CALL = re.compile(r"\w+\(.*\)", re.DOTALL)
_DIRECTION = re.compile(r"(.+?)(?::|\s+)(asc|desc)(?:\s+nulls\s+last)?", re.IGNORECASE | re.DOTALL)


class ResultClauses:
    """Resolves the operands of the clauses, which are keys, names of aggregates, or calls.

    >>> from monoidal import Count
    >>> clauses = ResultClauses(Record(n=Count()), ["k"], having="count(*) > 1 and max(x) < 9")
    >>> clauses.aggregator
    Record(n=Count(), max_2=Max('x'))

    Args:
        aggregator: The aggregator of the results.
        keys: The names of the key columns.
        having: A condition on the results.
        order_by: Comma-separated names or SQL, each with an optional `:desc` or ` desc`.
        limit: The number of rows to keep.
        has_fixed_aggregates: Whether a call must be one of `aggregator`, as for stored states.

    Attributes:
        aggregator: The aggregator to run. It has more fields if the clauses have other calls.
        call_columns: For each call that `aggregator` already had, the SQL that copies its column.
        having: The condition, over columns.
        sort_columns: The SQL of each computed sort key, by column name.
        order: The sort columns, each with its direction.
        hidden_names: The columns that only the clauses need.

    Raises:
        MonoidalError: If a clause is invalid, or has an unknown name.
    """

    def __init__(
        self,
        aggregator: Aggregator,
        keys: Collection[str],
        having: str | None = None,
        order_by: Iterable[str] = (),
        limit: int | None = None,
        *,
        has_fixed_aggregates: bool = False,
    ) -> None:
        self.aggregator = aggregator
        self._has_fixed_aggregates = has_fixed_aggregates
        self._keys = keys
        self._names = [*keys, *(aggregator.names or ["value"])]
        self.hidden_names: list[str] = []
        self.call_columns: dict[str, str] = {}
        self.sort_columns: dict[str, str] = {}
        self.having = None if having is None else self._resolve_sql("having", having)
        items = [item for text in order_by for item in split_arguments(text) if item]
        self.order = list(map(self._resolve_sort_key, items))
        self.limit = None if limit is None else validate_integer("limit", limit, minimum=0)

    @property
    def is_empty(self) -> bool:
        return self.having is None and not self.order and self.limit is None

    def _resolve_sort_key(self, text: str) -> str:
        """Return an element of `Sort`'s `by`."""
        match = None if text in self._names else _DIRECTION.fullmatch(text)
        key, direction = (match[1].strip(), match[2]) if match else (text, "asc")
        if key not in self._names:
            sql = self._resolve_sql("order_by", key)
            key = self._make_unique_name("sort key")
            self.hidden_names.append(key)
            self.sort_columns[key] = sql
        return f"{key}:{direction}"

    def _resolve_sql(self, parameter: str, text: str) -> str:
        """Return `text` as SQL over columns, and add the columns of its calls."""
        try:
            parsed = AggregateSql.parse(text, [*self._names, *self.hidden_names])
            parsed = replace(parsed, sql=_quote_call_keys(parsed.sql, self._keys))
            names = {get_root_name(name, self._names) for name in parsed.compile().columns}
            if not names:
                raise MonoidalError(f"{text!r} has no key or aggregate")
            if unknown_names := names.difference(parsed.calls, self._names, _IMPLICIT_KEYS):
                raise make_unknown_name_error("key or aggregate", min(unknown_names), self._names)
            for name, columns in parsed.calls.items():
                if "" not in columns:
                    raise MonoidalError(f"a call in {text!r} has several columns; name one")
                self._add_call(name, columns[""])
        except MonoidalError as error:
            raise MonoidalError(f"`{parameter}`: {error}") from None
        return parsed.sql

    def _add_call(self, name: str, call: Aggregator) -> None:
        aggregates = get_aggregates(self.aggregator)
        self.hidden_names.append(name)
        if existing_name := _find_equal_aggregate(call, aggregates):
            self.call_columns[name] = _quote_name(existing_name)
        elif self._has_fixed_aggregates:
            raise MonoidalError(f"the states have no {call}; they have {', '.join(aggregates)}")
        else:
            self.aggregator = Record(**aggregates, **{name: call})

    def _make_unique_name(self, name: str) -> str:
        while name in self._names or name in self.hidden_names:
            name += "_"
        return name


def _find_equal_aggregate(call: Aggregator, aggregates: Mapping[str, Aggregator]) -> str | None:
    return next((name for name, item in aggregates.items() if str(item) == str(call)), None)


def _quote_call_keys(sql: str, keys: Iterable[str]) -> str:
    """Make each key that is named by its own call, such as `lower(name)`, a column of `sql`."""
    calls = sorted(filter(_CALL.fullmatch, keys), key=len, reverse=True)
    patterns = [rf"\b{re.escape(call)}" for call in calls]
    tokens = re.compile("|".join([*patterns, "'[^']*'", '"[^"]*"']))
    return tokens.sub(lambda token: _quote_name(token[0]) if token[0] in calls else token[0], sql)


def _quote_name(name: str) -> str:
    return '"{}"'.format(name.replace('"', '""'))
