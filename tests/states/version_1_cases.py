"""The aggregators and rows of `fixtures/v1/dumps.json` and `fixtures/v1/uncounted.state`.

A release of format version 1 wrote both files. Never change them, or these definitions.
"""

import math
from datetime import timedelta
from decimal import Decimal

import monoidal as m

#: Each case has an aggregator, the values of its field `x`, and whether version 1 has their counts.
CASES = {
    "count": (m.Count("x"), [1, None, 2.5], True),
    "float sum": (m.Sum("x"), [0.1, 1e100, 2.0], True),
    "integer variance": (m.Variance("x"), [1, 2**70, 3], True),
    "duration sum": (m.Sum("x"), [timedelta(1), timedelta(2)], True),
    "single NaN": (m.Sum("x"), [math.nan], True),
    "single decimal": (m.Sum("x"), [Decimal("1.50")], True),
    "sum with NaN": (m.Sum("x"), [math.nan, 1.0, 2.0], False),
    "mean with infinity": (m.Mean("x"), [math.inf, 1.0], False),
    "mixed sum": (m.Sum("x"), [2.5, 1, 2], False),
    "decimal sum": (m.Sum("x"), [Decimal("1.25"), Decimal("2.5")], False),
    "counts of text": (m.Counts("x"), ["a", "a", "b"], True),
    "counts of floats": (m.Counts("x"), [2.0, 2.0, 2.5, math.nan, math.nan], True),
    "counts of distinct integers": (m.Counts("x"), [1, 2], True),
    "counts of equal numbers": (m.Counts("x"), [1, 1.0, 2], False),
    "histogram": (m.Histogram("x", edges=[2, 5]), [3, 4, 7], True),
    "sample": (m.Sample("x", 2), [1, 1.0, 2.5], False),
    "count-min": (m.CountMin("x", error=0.1), ["a", "a", "b"], True),
    "count by key": (m.ByKey("x", m.Record(n=m.Count(), m=m.Count("x"))), ["a", "a", None], True),
    "sum by key": (m.ByKey("x", m.Sum("x")), [2.5, 2.5, None], False),
    "variance by key": (m.ByKey("x", m.Variance("x")), [2.5, 2.5], False),
}

STATE_AGGREGATOR = m.Record(
    floats=m.Sum("f"), decimals=m.Sum("d"), counts=m.Counts("i"), nested=m.ByKey("i", m.Mean("f"))
)
#: Grouped by `k`.
STATE_ROWS = [
    {"k": "single", "i": 1, "f": math.nan, "d": Decimal("0.10")},
    {"k": "finite", "i": 1, "f": 0.1, "d": Decimal("1.25")},
    {"k": "finite", "i": 1, "f": 0.2, "d": Decimal("2.50")},
    {"k": "infinite", "i": 2, "f": math.inf, "d": None},
    {"k": "infinite", "i": 3, "f": 1.5, "d": None},
]


def to_rows(values):
    return [{"x": value} for value in values]
