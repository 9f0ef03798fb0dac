"""The argument `by`, in which text is either the name of a column or SQL."""

import re
from collections.abc import Callable, Iterable, Mapping

from monoidal._internal.errors import MonoidalError
from monoidal._internal.validation import to_name_list
from monoidal.monoids.inputs.selectors import Field, Selector, create_selector
from monoidal.values.expressions import Expression

#: Column names, or the definition of each key by its name.
type Keys = str | Iterable[str] | Mapping[str, Field]

_CALL = re.compile(r"\w+\(")
#: Text without any of these, such as `a-b` or `km/h`, is more often a name than SQL.
_SQL_SYNTAX = re.compile(r"""[\s("']|::""")


def create_key_selectors(
    by: Keys | None, has_column: Callable[[str], bool] | None = None
) -> dict[str, Selector]:
    """Text is a column if it is the key's own name, and otherwise as `parse_key_text` decides."""
    if not isinstance(by, Mapping):
        by = {name: name for name in to_name_list(() if by is None else by)}
    parsed = {name: parse_key_text(text, has_column) for name, text in get_key_texts(by).items()}
    return {name: create_selector(field) for name, field in {**by, **parsed}.items()}


def get_key_texts(by: Keys | None) -> dict[str, str]:
    """Return the definitions that may be SQL, by key name."""
    items = by.items() if isinstance(by, Mapping) else ()
    return {name: field for name, field in items if isinstance(field, str) and field != name}


def parse_key_text(text: str, has_column: Callable[[str], bool] | None = None) -> str | Expression:
    """Return `text` itself if it is a column's name, and otherwise its SQL expression.

    >>> [parse_key_text(text) for text in ("Departure delay", "a-b", "a - b")]
    ['Departure delay', 'a-b', Expression('a - b')]
    >>> parse_key_text("a-b", {"a", "b"}.__contains__)
    Expression('a-b')

    Args:
        text: A name or SQL.
        has_column: Tests for a column of the input, if they are known before it is read.
    """
    if text.isidentifier() or (has_column is not None and has_column(text)):
        return text
    try:
        expression = Expression(text)
    except MonoidalError:
        if has_column is not None and _CALL.match(text):
            raise
        return text
    if not expression.columns:  # Such as `2023 - 2024`.
        return text
    is_computable = has_column is not None and all(map(has_column, expression.columns))
    return expression if is_computable or _SQL_SYNTAX.search(text) else text
