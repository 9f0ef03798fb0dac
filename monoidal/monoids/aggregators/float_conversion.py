"""Conversion of numbers of any type to the nearest float."""

from decimal import Decimal
from fractions import Fraction

import numpy as np
import polars as pl

from monoidal._internal.jit import Array
from monoidal.monoids.exact_sum.rounding import round_to_float
from monoidal.monoids.exact_sum.sum_state import make_not_a_number_error
from monoidal.monoids.inputs.items import Items
from monoidal.values.columns.buffers import make_readonly, to_readonly_array
from monoidal.values.equality import normalize_value


def to_float(value: object) -> float:
    """Return the float nearest to a number of any type."""
    number = normalize_value(value)
    if isinstance(number, float | Decimal):
        return float(number)
    if isinstance(number, int | Fraction):
        return round_to_float(Fraction(number))
    raise make_not_a_number_error(value)


def to_float_array(items: Items) -> Array:
    """Vectorize `to_float` over `items`, which have no nulls."""
    column = items.column
    if column.dtype.is_decimal():
        column = column.cast(pl.String)  # Polars' own cast does not give the nearest float.
    elif not (column.dtype.is_numeric() or column.dtype == pl.Boolean):
        return make_readonly(np.array(list(map(to_float, items.values)), np.float64))
    return to_readonly_array(column.cast(pl.Float64))
