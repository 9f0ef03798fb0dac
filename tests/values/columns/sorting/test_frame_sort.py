import dataclasses
import math
import random
from bisect import bisect_left, bisect_right
from datetime import date, datetime
from decimal import Decimal
from itertools import accumulate, groupby, pairwise

import numpy as np
import polars as pl
import pytest

from monoidal.values.columns.conversion import to_column
from monoidal.values.columns.grouping import Groups
from monoidal.values.columns.sorting.frame_sort import (
    argsort_frame,
    search_sorted_frame,
    select_group_heads,
    sort_frame,
)
from monoidal.values.columns.sorting.sort_keys import make_sort_keys

#: Column types, each with values in ascending order.
SORTED_VALUES = {
    "int": (pl.Int64, [-(2**63), -1, 0, 1, 2**40, 2**40 + 1, 2**63 - 1]),
    "small": (pl.Int8, [-128, 0, 127]),
    "unsigned": (pl.UInt64, [0, 2**63, 2**64 - 1]),
    "wide": (pl.Int128, [-(2**100), 0, 2**64]),
    "float": (pl.Float64, [-math.inf, -1.5, -5e-324, 0.0, 1.0, 1 + 2**-52, math.inf, math.nan]),
    "single": (pl.Float32, [-1.5, 0.25, math.nan]),
    "text": (pl.String, ["", "B", "a", "a" * 20, "a" * 20 + "b", "é", "😀"]),
    "category": (pl.Enum(["z", "a"]), ["a", "z"]),
    "bytes": (pl.Binary, [b"", b"\0", b"\xff"]),
    "bool": (pl.Boolean, [False, True]),
    "date": (pl.Date, [date(1, 1, 1), date(2024, 2, 29)]),
    "datetime": (pl.Datetime("ms"), [datetime(1900, 1, 1), datetime(2024, 2, 29)]),
    "decimal": (pl.Decimal(38, 2), [Decimal("-0.01"), Decimal("0.10"), Decimal(10**30)]),
    "list": (pl.List(pl.Int64), [[], [1], [1, 2], [2]]),
    "object": (pl.Object, [1, 2.5, math.nan, "a", (1, 2)]),
    "null": (pl.Null, []),
}


def make_random_frame(seed, row_count):
    """Return a frame, its sort directions, and each row's expected order as a tuple of integers."""
    rng = random.Random(seed)
    names = rng.sample(sorted(SORTED_VALUES), 4)
    directions = [rng.random() < 0.5 for _ in names]
    columns, ranks = [], []
    for name, descending in zip(names, directions, strict=True):
        dtype, values = SORTED_VALUES[name]
        null_index = len(values)
        has_nulls = seed % 2 or not values
        indices = [rng.randrange(len(values) + has_nulls) for _ in range(row_count)]
        columns.append(pl.Series(name, [[*values, None][index] for index in indices], dtype))
        ranks.append([-index if descending and index != null_index else index for index in indices])
    return pl.DataFrame(columns), directions, list(zip(*ranks, strict=True))


@pytest.mark.parametrize("seed", range(40))
def test_argsort_matches_stable_sort(seed):
    frame, descending, keys = make_random_frame(seed, [2, 50, 3000][seed % 3])
    expected = sorted(range(len(keys)), key=keys.__getitem__)
    assert argsort_frame(frame, frame.columns, descending).tolist() == expected


@pytest.mark.parametrize("k", [1, 7, None])
@pytest.mark.parametrize("seed", range(24))
def test_group_heads_match_stable_sort_of_each_group(seed, k):
    frame, descending, keys = make_random_frame(seed, [0, 50, 3000][seed % 3])
    group_count = [1, 2, 40, 3][seed // 6]
    group_ids = np.random.default_rng(seed).integers(0, group_count, frame.height, np.int32)
    offsets, rows = select_group_heads(
        frame, make_sort_keys(frame.columns, descending), Groups(group_ids, group_count), k
    )
    actual = [rows[start:end].tolist() for start, end in pairwise(offsets)]
    expected = [
        sorted(np.flatnonzero(group_ids == group_id).tolist(), key=keys.__getitem__)[:k]
        for group_id in range(group_count)
    ]
    assert actual == expected


@pytest.mark.parametrize("seed", range(20))
def test_search_matches_bisect(seed):
    frame, descending, keys = make_random_frame(seed, 200)
    bounds = sort_frame(frame.head(seed * 3), None, descending)
    bound_keys = sorted(keys[: seed * 3])
    lows, highs = search_sorted_frame(bounds, frame, frame.columns, descending)
    assert lows.tolist() == [bisect_left(bound_keys, key) for key in keys]
    assert highs.tolist() == [bisect_right(bound_keys, key) for key in keys]


@pytest.mark.parametrize("values", [[0.0, -0.0, 1.0], [0, 0.0, -0.0, 1, 1.0, True]])
def test_equal_values_sort_by_representation(values):
    assert repr(sort_frame(to_column(values[::-1], "a").to_frame())["a"].to_list()) == repr(values)


def test_later_column_takes_precedence_over_representation():
    frame = pl.DataFrame({"a": [0.0, -0.0], "b": [2, 1]})
    assert sort_frame(frame)["b"].to_list() == [1, 2]


def test_unorderable_objects_sort_by_repr():
    point = dataclasses.make_dataclass("Point", ["x"])
    values = [9, 10, (1, point(1)), (1, point(2)), point(1), point(2)]
    assert sort_frame(to_column(values[::-1], "a").to_frame())["a"].to_list() == values


@pytest.mark.parametrize("descending", [False, True])
def test_high_cardinality_strings_with_long_common_prefixes_sort_correctly(descending):
    rng = random.Random(1)
    fragments = ["", "\0", "é", "a" * 7, "a" * 8, "a" * 50]
    strings = [
        "https://example/" + "".join(rng.choices(fragments, k=9)) + str(rng.randrange(99))
        for _ in range(9000)
    ]
    strings += [text[: rng.randrange(30)] for text in strings[:200]]
    frame = pl.DataFrame({"text": [*strings, None, None]}).sample(fraction=1, shuffle=True, seed=1)
    expected = [*sorted(strings, reverse=descending), None, None]
    sorted_frame = sort_frame(frame, None, descending)
    assert sorted_frame["text"].to_list() == expected
    lows, highs = search_sorted_frame(sorted_frame, sorted_frame, ["text"], [descending])
    run_lengths = [len(list(run)) for _, run in groupby(expected)]
    expected_ranges = list(pairwise([0, *accumulate(run_lengths)]))
    assert sorted(set(zip(lows, highs, strict=True))) == expected_ranges


def test_tuples_of_strings_and_integers_sort_as_in_python():
    values = [("b", 1), ("a", 10), ("a", 9), ("B", 2**70)]
    assert sort_frame(to_column(values, "t").to_frame())["t"].to_list() == sorted(values)
