from collections import Counter

import numpy as np
import polars as pl
import pytest

import monoidal as m
from monoidal.monoids.aggregators.sorted_counts import count_sorted_values, merge_sorted_counts
from monoidal.monoids.inputs.items import Items
from monoidal.values.columns.conversion import normalize_column
from monoidal.values.columns.grouping import Groups
from monoidal.values.equality import normalize_value

ROW_COUNT = 18_000


def make_values(dtype):
    integers = np.random.default_rng(0).integers(0, 200_000, ROW_COUNT)
    if dtype.is_float():
        floats = (integers - 100_000) / 4
        floats[::300] = np.resize([0.0, -0.0, np.nan, -np.nan, np.inf], len(floats[::300]))
        return pl.Series(floats).cast(dtype)
    return pl.Series(integers * 1000 if dtype == pl.Time else integers).cast(dtype)


@pytest.mark.parametrize("group_count", [1, 9])
@pytest.mark.parametrize(
    "dtype",
    [pl.Float64, pl.Float32, pl.Int32, pl.Date, pl.Time, pl.Datetime("ms", "Asia/Tokyo")],
    ids=str,
)
def test_counts_equal_counter(dtype, group_count):
    values = make_values(dtype)
    group_ids = np.arange(ROW_COUNT, dtype=np.int32) % 7 % group_count
    parts = [
        count_sorted_values(values[rows], Groups(group_ids[rows], group_count))
        for rows in (slice(500, 9000), slice(9000, None))
    ]
    parts += m.Counts().plan.update_groups(
        Items(values[:500]), Groups(group_ids[:500], group_count)
    )
    merge_ids = np.tile(np.arange(group_count, dtype=np.int32), 3)
    merged = merge_sorted_counts(pl.concat(parts, rechunk=True), Groups(merge_ids, group_count))
    assert merged.dtype.inner.fields[0].dtype == normalize_column(values).dtype
    for group_id, state in enumerate(m.Counts().plan.to_states([merged])):
        expected = Counter(map(normalize_value, values.filter(group_ids == group_id).to_list()))
        assert dict(state.items()) == expected
    assert merged.list.len().sum() == sum(map(len, m.Counts().plan.to_states([merged])))


def test_repeated_values_are_left_to_hashing():
    values = pl.Series(np.arange(ROW_COUNT) % 97)
    assert count_sorted_values(values, Groups.create_single(ROW_COUNT)) is None
