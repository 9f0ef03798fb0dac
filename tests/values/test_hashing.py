import datetime as dt
import struct
from decimal import Decimal
from fractions import Fraction
from uuid import UUID
from zoneinfo import ZoneInfo

import mmh3
import numpy as np
import pandas as pd
import pytest

from monoidal._internal.errors import MonoidalError
from monoidal.values.columns.column_hashing import compute_partition_ids
from monoidal.values.columns.conversion import to_column
from monoidal.values.hashing import hash_value, to_hash_input

HASH_INPUTS = [
    ("é", "c3a9"),
    ("", ""),
    (b"\x00\xff", "00ff"),
    (-2, "feffffffffffffff"),
    (0.5, "000000000000e03f"),
    (float("nan"), "000000000000f87f"),
    (2**63, "ff6909000000000000008000"),
    (Decimal("0.1"), "ff7108540269010169010a"),
    (None, "ff6e00"),
    (dt.date(1970, 1, 2), "ff640000000000000060d71d14000000"),
    (dt.datetime(1970, 1, 1, 0, 0, 1), "ff7700000000000040420f0000000000"),
    (dt.datetime(1970, 1, 1, 0, 0, 1, tzinfo=dt.UTC), "ff7a00000000000040420f0000000000"),
    (pd.Timestamp(1002), "ff770200000000000100000000000000"),
    (dt.time(0, 0, 1), "ff6800000000000040420f0000000000"),
    (dt.timedelta(microseconds=-1), "ff70000000000000ffffffffffffffff"),
    (UUID(int=1), "ff7510" + "00" * 15 + "01"),
    (("a",), "ff54" + mmh3.hash_bytes(b"a", 9001).hex()),
]


@pytest.mark.parametrize(("value", "expected_hex"), HASH_INPUTS)
def test_hash_input_matches_documented_bytes(value, expected_hex):
    assert to_hash_input(value).hex() == expected_hex
    expected_digest = mmh3.hash_bytes(bytes.fromhex(expected_hex), 9001)
    assert hash_value(value) == struct.unpack("<2Q", expected_digest)


@pytest.mark.parametrize(
    "equal_values",
    [
        [1, 1.0, True, np.int8(1), np.float32(1), Decimal("1.00"), Fraction(1)],
        [0, 0.0, -0.0, Decimal("-0")],
        [float("nan"), -float("nan"), np.float32("nan"), Decimal("NaN")],
        [0.25, Decimal("0.250"), Fraction(1, 4)],
        [2**70, 2.0**70, Decimal(2**70)],
        [(1, "a"), (1.0, np.str_("a")), [True, "a"]],
        [
            dt.datetime(2024, 1, 1, 12, tzinfo=dt.UTC),
            dt.datetime(2024, 1, 1, 13, tzinfo=ZoneInfo("CET")),
        ],
        [
            dt.datetime(2024, 1, 1),
            pd.Timestamp("2024-01-01"),
            np.datetime64("2024-01-01T00:00:00", "ns"),
        ],
    ],
)
def test_equal_values_have_equal_hashes_and_partitions(equal_values):
    assert len({hash_value(value) for value in equal_values}) == 1
    columns = [to_column([value]) for value in equal_values]
    assert len({compute_partition_ids([column], 1 << 20)[0] for column in columns}) == 1


def test_hash_value_rejects_unsupported_type():
    with pytest.raises(MonoidalError, match="cannot be hashed"):
        hash_value(object())
