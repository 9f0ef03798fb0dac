from itertools import pairwise

import numpy as np
import polars as pl
import pytest

from monoidal.pipelines.temporal.time_columns import MICROSECONDS, NULL_TIME
from monoidal.pipelines.temporal.time_ranges import (
    UNBOUNDED_LOOKBACK,
    TimeRanges,
    select_keyed_times,
)

ROW_COUNT = 2000


def make_rows(hot_fraction=0.9):
    random = np.random.default_rng(0)
    keys = np.where(random.random(ROW_COUNT) < hot_fraction, 25, random.integers(0, 50, ROW_COUNT))
    times = np.where(random.random(ROW_COUNT) < 0.02, NULL_TIME, random.integers(0, 999, ROW_COUNT))
    return pl.DataFrame({"id": range(ROW_COUNT), "k": keys, MICROSECONDS: times})


def locate_rows(frame, keys, lookback, range_count=16):
    ranges = TimeRanges.from_sample(select_keyed_times(frame, keys), range_count, lookback, 4)
    return ranges.locate(frame, keys)


@pytest.mark.parametrize("keys", [[], ["k"]])
@pytest.mark.parametrize("hot_fraction", [0, 0.9])
def test_ranges_are_consecutive_and_balanced(keys, hot_fraction):
    frames = [frame for _, frame in locate_rows(make_rows(hot_fraction), keys, 10).partition()]
    tuples = [frame.select(*keys, MICROSECONDS).rows() for frame in frames]
    assert all(max(left) < min(right) for left, right in pairwise(tuples))
    assert sum(map(len, frames)) == ROW_COUNT
    assert max(map(len, frames)) < 2 * ROW_COUNT / 16


@pytest.mark.parametrize("lookback", [1, 100, 400, UNBOUNDED_LOOKBACK])
def test_long_lookback_splits_a_key_with_few_copies(lookback):
    rows = locate_rows(make_rows(), [], lookback, range_count=200)
    assert len(rows.partition()) >= 4
    assert sum(len(frame) for _, frame in rows.copy_forward(lookback)) < 2 * ROW_COUNT


@pytest.mark.parametrize("lookback", [0, 30, 200])
def test_copies_and_summaries_have_each_earlier_row_of_the_key_once(lookback):
    frame = make_rows()
    rows = locate_rows(frame, ["k"], lookback)

    def summarize(summary, rows):
        return rows if summary is None else pl.concat([summary, rows])

    copies = dict(rows.copy_forward(lookback))
    summaries = dict(rows.summarize_forward(lookback, summarize))
    assert summaries
    for range_id, own_rows in rows.partition():
        key, time = min(own_rows.select("k", MICROSECONDS).rows())
        earlier = frame.filter(pl.col("k") == key, pl.col(MICROSECONDS) < time)
        is_recent = pl.col(MICROSECONDS) >= time - lookback
        assert sorted(copies.get(range_id, frame[:0])["id"]) == list(
            earlier.filter(is_recent)["id"]
        )
        summarized_ids = sorted(summaries.get(range_id, frame[:0])["id"])
        assert summarized_ids == list(earlier.filter(~is_recent)["id"])
