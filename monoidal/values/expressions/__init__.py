"""Row-wise expressions, written in SQL or with Polars."""

from monoidal.values.expressions.expression import Expression

__all__ = ["Expression"]
