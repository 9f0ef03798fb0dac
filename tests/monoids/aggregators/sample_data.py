"""Random columns of each type, and a strategy for rows with unusual values."""

import datetime as dt

import numpy as np
import polars as pl
from hypothesis import strategies as st

ROW_COUNT = 3000


def make_random_integers(bound, seed):
    return pl.Series(np.random.default_rng(seed).integers(-bound, bound, ROW_COUNT))


def make_random_strings(prefix, seed):
    rng = np.random.default_rng(seed)
    suffixes = ["".join(rng.choice([*"ab\0é"], size)) for size in rng.integers(0, 9, ROW_COUNT)]
    return pl.Series([prefix + suffix for suffix in suffixes])


COLUMNS = {
    "integers": make_random_integers(2**62, 10).scatter([0, 1], [-(2**63), 2**63 - 1]),
    "ties": make_random_integers(3, 11).cast(pl.Int8),
    "floats": (make_random_integers(50, 12) / 7).scatter([0, 1, 2], [np.nan, np.inf, -np.inf]),
    "decimals": (make_random_integers(500, 13) / 4).cast(pl.Decimal(20, 2)),
    "dates": make_random_integers(400, 14).cast(pl.Date),
    "timestamps": make_random_integers(10**15, 15).cast(pl.Datetime("us")),
    "booleans": make_random_integers(3, 16) > 0,
    "strings": make_random_strings("", 17),
    "short_prefix": make_random_strings("https://ex", 18),
    "long_prefix": make_random_strings("x" * 39, 19),
}

_FLOATS = st.sampled_from([0.0, -0.0, 1.0, float("nan"), None])
_TIME_ZONES = dt.timezone(dt.timedelta(hours=2)), dt.UTC
UNUSUAL_ROWS = st.fixed_dictionaries(
    {
        "x": _FLOATS,
        "mixed": _FLOATS | st.integers(0, 1),
        "list": st.lists(_FLOATS, max_size=2),
        "at": st.sampled_from([dt.datetime(2024, 1, 1, 2, tzinfo=zone) for zone in _TIME_ZONES]),
    }
)
