"""Parsing of SQL expressions from untrusted text."""

import re

import polars as pl

from monoidal._internal.errors import MonoidalError
from monoidal.values.expressions import date_trunc
from monoidal.values.expressions.syntax_tree import Node

_MAX_CONDITIONS = 150  # Polars parses a chain of conditions in cubic time.
_MAX_OPERATORS = 500
# FROM starts a query only after a bracket or a comment, and so not in `extract(x from y)`.
_QUERY_KEYWORD = re.compile(r"(select|values|table|(\(|\*/|[\r\n])\s*from)\b", re.IGNORECASE)
# Polars takes these for the start of a clause, but only as the first word.
_LEADING_KEYWORD = re.compile(r"^\s*(end|group|limit|offset|order|view)\b(?!\s*\()", re.IGNORECASE)
# Polars takes `user` for SQL's CURRENT_USER, but it is a common column name. Group 1 skips quotes.
_BARE_USER = re.compile(r"""('[^']*'|"[^"]*"|`[^`]*`)|\buser\b(?!\s*\()""", re.IGNORECASE)
# Polars would read `geo.country` only from a struct column, and not from rows.
_NESTED_NAME = re.compile(
    r"""('[^']*'|"[^"]*"|`[^`]*`)|(?<![\w.])[^\W\d]\w*+(?:\.[^\W\d]\w*+)++(?!\s*\()"""
)


def parse_sql(text: str) -> Node:
    unquoted = re.sub("'[^']*'", "", text)
    if len(re.findall(r"\b(?:and|or|when)\b", unquoted, re.IGNORECASE)) > _MAX_CONDITIONS:
        raise MonoidalError(f"it has over {_MAX_CONDITIONS} conditions; list values with IN")
    if len(re.findall(r"[\w)\"]\s*[-+*/%|]", unquoted)) > _MAX_OPERATORS:
        raise MonoidalError(f"it has over {_MAX_OPERATORS} arithmetic operators")
    text = _NESTED_NAME.sub(lambda match: match[1] or f'"{match[0]}"', text)
    text = _BARE_USER.sub(lambda match: match[1] or f'"{match[0]}"', text)
    text = _LEADING_KEYWORD.sub(r'"\1"', text)
    text = date_trunc.mark_calls(text)
    _validate_single_expression(text)
    tree = date_trunc.restore_calls(Node.from_polars(pl.sql_expr(text)))
    return _convert_decimal_literals(tree)


def _validate_single_expression(text: str) -> None:
    # Polars opens the files of a subquery while parsing. So first parse the text with a suffix on
    # each query keyword, which remains valid only inside quotes and names. The brackets reject
    # `carrier AA`, which would otherwise parse as an alias.
    sanitized = _QUERY_KEYWORD.sub(r"\g<0>_", f"({text}\n)")
    try:
        pl.sql_expr(sanitized)
    except pl.exceptions.PolarsError:
        if _QUERY_KEYWORD.search(f"({text}"):
            raise MonoidalError("it contains a query, or is not valid SQL") from None
        pl.sql_expr(text)  # Raises Polars' more specific error, if it has one.
        raise MonoidalError("it is not one SQL expression; is an operator missing?") from None


def _convert_decimal_literals(node: Node) -> Node:
    """Polars parses 1.5 as a decimal, and would then round `n / 1.5` to six digits."""
    if node.decimal_scale is not None:
        value = node.evaluate_constant().item()
        if node.decimal_scale == 0:
            return Node.from_polars(pl.lit(int(value), pl.Int128))
        return Node.from_fraction(value)
    if not node.operands:
        return node
    return node.replace_operands([_convert_decimal_literals(operand) for operand in node.operands])
