"""Splitting of comma-separated SQL expressions, which may contain quotes and brackets."""

import re
from collections.abc import Iterator

_TOKEN = re.compile(r"""'[^']*'|"[^"]*"|[][(),]""")
_COMPARISON = re.compile(r"[^=]*(?:[<>!]=|==)")


def split_arguments(text: str) -> list[str]:
    """Split `text` at the commas outside quotes and brackets, and strip each argument.

    >>> split_arguments("a, round(b, 2), ','")
    ['a', 'round(b, 2)', "','"]
    """
    arguments = []
    start = 0
    for token, depth in _iter_tokens(text, 0):
        if token[0] == "," and depth == 0:
            arguments.append(text[start : token.start()].strip())
            start = token.end()
    return [*arguments, text[start:].strip()]


def is_unnamed_comparison(text: str) -> bool:
    """Return whether the first `=` of `text` is part of an operator, and so follows no name.

    >>> is_unnamed_comparison("x >= 2"), is_unnamed_comparison("large=x >= 2")
    (True, False)
    """
    return bool(_COMPARISON.match(text))


def find_closing_bracket(text: str, start: int) -> int | None:
    """Return the index of the bracket that closes one opened before `start`, or None."""
    return next((token.start() for token, depth in _iter_tokens(text, start) if depth < 0), None)


def _iter_tokens(text: str, start: int) -> Iterator[tuple[re.Match[str], int]]:
    """Yield each quoted string, bracket and comma, with the bracket depth after it."""
    depth = 0
    for token in _TOKEN.finditer(text, start):
        if token[0] in "([":
            depth += 1
        elif token[0] in ")]":
            depth -= 1
        yield token, depth
