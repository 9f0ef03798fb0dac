"""Grouping by the codes of pandas' categories, periods and intervals.

Periods and intervals, as `to_period` and `cut` return, are not valid keys themselves.
"""

import sys
from collections.abc import Iterable
from typing import Any

import numpy as np


class PandasKeyCodes:
    """The codes of those of the columns `names` of a pandas frame that have such a type."""

    def __init__(self, frame: Any, names: Iterable[str]) -> None:
        pandas = sys.modules["pandas"]
        coded_types = pandas.CategoricalDtype, pandas.PeriodDtype, pandas.IntervalDtype
        #: The sorted distinct values of each column.
        self._distinct_values: dict[str, Any] = {}
        #: The frame with codes instead of values.
        self.encoded_frame = frame.copy(deep=False)
        for name in names:
            if isinstance(frame.dtypes.get(name), coded_types):
                codes, values = _factorize_array(frame[name].array, pandas)
                self._distinct_values[name] = values
                # As an unsigned integer, the -1 of a null sorts last.
                unsigned_codes = codes.view(f"u{codes.itemsize}")
                self.encoded_frame[name] = pandas.Series(unsigned_codes, frame.index, copy=False)

    def decode_column(self, name: str, column: Any) -> Any:
        """Return the values for a result `column` that was grouped by the column `name`."""
        if name not in self._distinct_values:
            return column
        codes = column.to_numpy().view(f"i{column.dtype.itemsize}")
        return self._distinct_values[name].take(codes, allow_fill=True)


def _factorize_array(array: Any, pandas: Any) -> Any:
    """Return the codes of `array`, which are -1 for null, and the sorted values that they index."""
    if not isinstance(array, pandas.Categorical):
        return pandas.factorize(array, sort=True)
    all_codes = np.arange(len(array.categories))
    return array.codes, pandas.Categorical.from_codes(all_codes, dtype=array.dtype)
