"""SQL that contains calls of aggregators, such as `sum(x) / count() filter (where y > 0)`."""

import re
from collections.abc import Collection
from dataclasses import dataclass

from monoidal._internal.argument_lists import find_closing_bracket, split_arguments
from monoidal._internal.errors import MonoidalError
from monoidal.catalog.aliases import is_foreign_aggregate, make_unknown_aggregate_error
from monoidal.catalog.calls import ColumnAggregators, is_aggregate, parse_call
from monoidal.catalog.plugins import CATALOG
from monoidal.values.expressions import Expression

_TOKEN = re.compile(
    r"""'[^']*'|"[^"]*"|(?P<where>\bwhere\b)|\b(?P<function>\w+)\s*\(|[][(),]""", re.IGNORECASE
)
_FILTER = re.compile(r"\s*filter\s*\(\s*where\b", re.IGNORECASE)
_CALL = re.compile(r"\b(\w+)\s*\(")


@dataclass(frozen=True)
class AggregateSql:
    """`source` as row-wise SQL, in which a column stands for each call."""

    source: str
    sql: str
    #: By the name of the column in `sql`.
    calls: dict[str, ColumnAggregators]
    #: The parts of `sql` to which a `where` applies.
    conditional_sql: list[str]

    @classmethod
    def parse(cls, source: str, reserved_names: Collection[str] = ()) -> AggregateSql:
        """Parse the calls, and give their columns names that are not in `reserved_names`.

        >>> AggregateSql.parse("sum(x) / count()").sql
        'sum_1 / count_2'
        """
        parser = _Parser(source, reserved_names)
        sql = parser.replace_calls()
        return cls(source, sql.strip(), parser.calls, parser.conditional_sql)

    def compile(self) -> Expression:
        """Parse `sql`. Errors quote `source`."""
        try:
            return Expression(self.sql)
        except MonoidalError as error:
            cause = str(error).removeprefix(f"cannot evaluate {self.sql!r}: ")
        for name in _CALL.findall(self.sql):
            is_unknown = f"unsupported function {name.lower()!r}" in cause.lower()
            if is_unknown or is_foreign_aggregate(name):
                raise make_unknown_aggregate_error(name, CATALOG)
        raise MonoidalError(f"cannot parse {self.source!r}: {cause}")


class _Parser:
    """A `where` extends to the end of its argument, and applies to all calls in that argument."""

    def __init__(self, source: str, reserved_names: Collection[str]) -> None:
        self._source = source
        self._reserved_names = reserved_names
        self._position = 0
        self.calls: dict[str, ColumnAggregators] = {}
        self.conditional_sql: list[str] = []

    def replace_calls(self) -> str:
        fragments: list[str] = []
        # For each open bracket, the index of the first fragment of its current argument.
        argument_starts = [0]
        while token := _TOKEN.search(self._source, self._position):
            fragments.append(self._source[self._position : token.start()])
            self._position = token.end()
            if token["where"]:
                scope = fragments[argument_starts[-1] :]
                self.conditional_sql.append("".join(scope))
                names = [fragment for fragment in scope if fragment in self.calls]
                self._apply_condition(self._read_argument(), names)
            elif token["function"] and is_aggregate(token["function"]):
                name = self._read_call(token["function"])
                # Without quotes, an unknown member would be null instead of an error.
                has_member = self._source.startswith(".", self._position)
                fragments += ['"', name, '"'] if has_member else [name]
            else:
                fragments.append(token[0])
                if token[0][-1] in "([":
                    argument_starts.append(len(fragments))
                elif token[0] == ",":
                    argument_starts[-1] = len(fragments)
                elif token[0] in ")]" and len(argument_starts) > 1:
                    argument_starts.pop()
        return "".join(fragments) + self._source[self._position :]

    def _read_call(self, function: str) -> str:
        """Read the arguments and the filter of a call, and return the name of its column."""
        aggregators = parse_call(function, self._read_to_closing_bracket())
        name = f"{function.lower()}_{len(self.calls) + 1}"
        while name in self._reserved_names or name in self._source:
            name += "_"
        self.calls[name] = aggregators
        if match := _FILTER.match(self._source, self._position):
            self._position = match.end()
            self._apply_condition(self._read_to_closing_bracket(), [name])
        return name

    def _read_to_closing_bracket(self) -> str:
        end = find_closing_bracket(self._source, self._position)
        if end is None:
            raise MonoidalError(f"cannot parse {self._source!r}: a bracket is not closed")
        text = self._source[self._position : end]
        self._position = end + 1
        return text

    def _read_argument(self) -> str:
        end = find_closing_bracket(self._source, self._position)
        text = split_arguments(self._source[self._position : end])[0]
        self._position = self._source.index(text, self._position) + len(text)
        return text

    def _apply_condition(self, condition: str, names: list[str]) -> None:
        if not names:
            raise MonoidalError(f"cannot parse {self._source!r}: 'where' must follow an aggregate")
        condition = condition.strip()
        try:
            for name in names:
                aggregators = self.calls[name].items()
                self.calls[name] = {key: item.where(condition) for key, item in aggregators}
        except MonoidalError:
            if not any(map(is_aggregate, _CALL.findall(condition))):
                raise
            raise MonoidalError(
                f"cannot parse {self._source!r}: the condition {condition!r} has an aggregate;"
                " end a condition with a bracket, as in '(count() where x > 5) / count()'"
            ) from None
