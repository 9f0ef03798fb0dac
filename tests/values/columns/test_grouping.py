import math

import numpy as np
import polars as pl
import pytest

from monoidal.values.columns import grouping_kernels
from monoidal.values.columns.conversion import to_column, to_values
from monoidal.values.columns.grouping import Groups, group_by_keys, group_rows

RANDOM = np.random.default_rng(0)
NUMBERS = pl.Series(RANDOM.integers(0, 9000, 30_000)).scatter([0, 77], None)


@pytest.mark.parametrize(
    "keys",
    [
        [NUMBERS],
        [NUMBERS * 2**40 - 2**52],
        [NUMBERS / 8],
        [NUMBERS.cast(pl.String)],
        ["the same long prefix " + NUMBERS.cast(pl.String) + " é"],
        [NUMBERS.cast(pl.String).cast(pl.Categorical)],
        [to_column([n and n << 60 for n in NUMBERS])],
        [NUMBERS.cast(pl.Decimal(20, 2))],
        [NUMBERS.cast(pl.Date)],
        [NUMBERS % 7, NUMBERS % 2 == 0, (NUMBERS // 5).cast(pl.String)],
        [to_column([None] * 5)],
    ],
)
def test_groups_match_python_equality(keys):
    rows = list(zip(*map(to_values, keys), strict=True))
    groups, group_keys = group_by_keys(keys, len(rows))
    distinct_rows = list(zip(*map(to_values, group_keys), strict=True))
    assert [distinct_rows[group_id] for group_id in groups.ids] == rows
    assert groups.count == len(distinct_rows) == len(set(rows))


def test_zeros_and_nans_are_two_groups():
    _, [group_keys] = group_by_keys([pl.Series([-0.0, 0.0, -math.nan, math.nan])], 4)
    assert repr(group_keys.to_list()) == "[0.0, nan]"


@pytest.mark.parametrize("values", [[1.0, np.int64(1), True], [True, 1.0, 1]])
def test_group_key_is_independent_of_row_order(values):
    _, [group_keys] = group_by_keys([to_column(values)], 3)
    assert repr(group_keys.to_list()) == "[1]"


def generate_key(random, row_count):
    """Return a column of a random type, range and cardinality, with nulls or without."""
    codes = pl.Series(random.integers(0, random.choice([1, 3, 40, 5000]), row_count))
    text = codes.cast(pl.String)
    padding = "x" * random.integers(0, 40)
    candidates = [
        codes.cast(pl.Int16) - 20,
        codes % 2 == 0,
        codes + (2**63 - 5000),
        (codes - 2500) * 2 ** int(random.integers(0, 52)),
        codes.cast(pl.UInt64) + 2**63,
        codes / 4,
        codes.cast(pl.Decimal(20, 2)),
        text,
        "id" + text.str.zfill(4),
        padding + text,
        text + padding,
        pl.Series([b"\0" * (code % 20) for code in codes]),
        to_column([code if code % 2 else str(code) for code in codes]),
    ]
    key = candidates[random.integers(len(candidates))]
    if key.dtype != pl.Object and random.random() < 0.2:
        return key.set(pl.Series(random.random(row_count) < 0.1), None)
    return key


def assert_groups_match_dict(keys, within=None):
    columns = [*map(to_values, keys), *([within.ids.tolist()] if within else [])]
    rows = list(zip(*columns, strict=True))
    first_row_by_key = {}
    expected = [first_row_by_key.setdefault(row, index) for index, row in enumerate(rows)]
    groups, first_rows = group_rows(keys, within)
    assert first_rows[groups.ids].tolist() == expected
    assert groups.count == len(first_row_by_key)
    if len(columns) > 1:
        assert first_rows.tolist() == list(first_row_by_key.values())


@pytest.mark.parametrize("seed", range(60))
def test_random_compound_keys_match_dict(seed):
    random = np.random.default_rng(seed)
    row_count = random.choice([1, 300, 6000])
    keys = [generate_key(random, row_count + 3)[3:] for _ in range(random.integers(1, 5))]
    within = Groups(random.integers(0, 3, row_count, np.int32), 3) if seed % 3 == 0 else None
    assert_groups_match_dict(keys, within)


@pytest.mark.parametrize("seed", range(20))
def test_hash_collisions_do_not_merge_groups(seed, monkeypatch):
    monkeypatch.setattr(grouping_kernels, "append_to_hashes", lambda hashes, _: hashes.fill(0))
    random = np.random.default_rng(seed)
    wide_key = pl.Series(random.choice([-(2**63), 0, 2**63 - 1], 80))
    assert_groups_match_dict([wide_key, *(generate_key(random, 80) for _ in range(1 + seed % 3))])


@pytest.mark.parametrize("length", range(1, 50))
def test_strings_that_differ_in_one_byte_are_distinct(length):
    strings = ["a" * index + "b" + "a" * (length - index - 1) for index in range(length)]
    assert_groups_match_dict([pl.Series(strings * 2)])
