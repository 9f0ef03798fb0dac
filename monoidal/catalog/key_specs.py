"""The parser of key lists, such as `carrier,day=cast(t as date)`."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator

from monoidal._internal.argument_lists import is_unnamed_comparison
from monoidal._internal.errors import MonoidalError
from monoidal.formats.column_names import make_column_test
from monoidal.monoids.inputs.key_text import parse_key_text
from monoidal.values.expressions import Expression

_CALL = re.compile(r"\s*\w+\(")
_QUOTED_TEXT = re.compile(r"""'[^']*'|"[^"]*"|`[^`]*`""")


def parse_keys(
    specs: Iterable[str], column_names: Collection[str] = ()
) -> dict[str, str | Expression]:
    """Return the column name or the expression of each key, by the key's name.

    >>> parse_keys(["carrier, region=substr(origin, 1, 1)", "airport=dest"])
    {'carrier': 'carrier', 'region': Expression('substr(origin, 1, 1)'), 'airport': 'dest'}

    Args:
        specs: Comma-separated lists of column names, of `NAME=SQL`, and of calls such as
            `lower(name)`, which are their own names.
        column_names: Names that are columns even if they look like one of the others.

    Raises:
        MonoidalError: If a computed key has no name or invalid SQL, or a name has two definitions.
    """
    keys: dict[str, str | Expression] = {}
    for spec in specs:
        for name, field in _iter_keys(spec, column_names):
            if keys.setdefault(name, field) != field:
                raise MonoidalError(f"`by` has two different keys named {name!r}")
    return keys


def validate_column_keys(specs: Iterable[str], column_names: Collection[str]) -> None:
    """Raise an error if `specs`, as for `parse_keys`, have a computed key."""
    for name, field in parse_keys(specs, column_names).items():
        if field != name:
            raise MonoidalError(
                f"`by` takes only columns in this command, and {name!r} is computed;"
                " add it first with monoidal select and `columns='*,NAME=SQL'`"
            )


def _iter_keys(spec: str, column_names: Collection[str]) -> Iterator[tuple[str, str | Expression]]:
    has_column = make_column_test(column_names)
    parts = iter(spec.split(","))
    for part in parts:
        is_call = bool(_CALL.match(part))
        if has_column(part) or not (is_call or "=" in part):
            if part.strip():
                yield part.strip(), part.strip()
        elif is_call:
            text = _read_sql(part, parts)
            yield text, parse_key_text(text, has_column if column_names else None)
        elif is_unnamed_comparison(part):
            raise _make_unnamed_key_error(_read_sql(part, parts))
        else:
            name, _, sql = part.partition("=")
            sql = _read_sql(sql, parts)
            if not name.strip() or not sql:
                raise MonoidalError(
                    f"a computed key of `by` must be NAME=SQL; got {part.strip()!r}"
                )
            expression = Expression(sql)
            if not expression.columns and _reads_columns(name.strip(), has_column):
                raise _make_unnamed_key_error(f"{name}={sql}")  # Such as `id % 2 = 0`.
            column_name = expression.column_name or ""
            # As text, `Aggregate` could take any other name for SQL.
            yield name.strip(), column_name if column_name.isidentifier() else expression


def _reads_columns(text: str, has_column: Callable[[str], bool]) -> bool:
    return has_column(text) or isinstance(parse_key_text(text, has_column), Expression)


def _make_unnamed_key_error(sql: str) -> MonoidalError:
    return MonoidalError(f"a computed key of `by` must be NAME=SQL, such as key={sql}")


def _read_sql(first_part: str, parts: Iterator[str]) -> str:
    sql = first_part
    while _is_incomplete(sql) and (next_part := next(parts, None)) is not None:
        sql += f",{next_part}"
    return sql.strip()


def _is_incomplete(sql: str) -> bool:
    """Return whether `sql` ends inside quotes or brackets, where a comma separates no keys."""
    unquoted = _QUOTED_TEXT.sub("", sql)
    depth = sum(map(unquoted.count, "([")) - sum(map(unquoted.count, ")]"))
    return depth > 0 or any(quote in unquoted for quote in "'\"`")
