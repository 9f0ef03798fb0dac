"""Aggregation under Beam's windows, triggers and late data."""

import apache_beam as beam
import pytest
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.direct.direct_runner import BundleBasedDirectRunner
from apache_beam.testing.test_stream import TestStream as Stream
from apache_beam.transforms import trigger
from apache_beam.transforms.window import (
    FixedWindows,
    GlobalWindows,
    Sessions,
    SlidingWindows,
    TimestampedValue,
)

import monoidal as m
from monoidal import pipelines as mp
from tests.support.pipelines import collect_elements


def prepend_window(row, window=beam.DoFn.WindowParam):
    return int(window.start), int(window.end), *row.values()


def make_event(time, key="a"):
    return TimestampedValue({"k": key, "t": time}, time)


@pytest.mark.parametrize("workers", [1, 3])
@pytest.mark.parametrize("batched", [False, True])
@pytest.mark.parametrize(
    ("windows", "events", "by", "expected"),
    [
        (FixedWindows(10), [(1,), (25,)], [], [(0, 10, {1}), (20, 30, {25})]),
        (SlidingWindows(10, 5), [(1,), (6,)], [], [(-5, 5, {1}), (0, 10, {1, 6}), (5, 15, {6})]),
        (
            FixedWindows(10),
            [(1,), (2, "b"), (3,)],
            ["k"],
            [(0, 10, "a", {1, 3}), (0, 10, "b", {2})],
        ),
        (
            Sessions(10),
            [(0,), (8, "b"), (16,)],
            ["k"],
            [(0, 10, "a", {0}), (8, 18, "b", {8}), (16, 26, "a", {16})],
        ),
        (Sessions(10), [(0,), (8, "b"), (16,)], [], [(0, 26, {0, 8, 16})]),
    ],
)
def test_rows_are_aggregated_per_window(windows, events, by, expected, batched, workers):
    def build(p):
        rows = (
            p
            | beam.Create(events)
            | beam.Map(lambda event: make_event(*event))
            | beam.WindowInto(windows)
        )
        results = (rows | mp.ToBatches() if batched else rows) | mp.Aggregate(m.ToSet("t"), by)
        return results | mp.ToRows() | beam.Map(prepend_window)

    assert sorted(collect_elements(build, workers)) == expected


def collect_stream(stream, windowing, transform, workers):
    options = PipelineOptions([], streaming=True, direct_num_workers=workers)
    pipeline = beam.Pipeline(BundleBasedDirectRunner(), options)
    source = stream.advance_watermark_to_infinity()
    return collect_elements(lambda p: p | source | windowing | transform, pipeline=pipeline)


@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.parametrize(
    ("mode", "expected"),
    [
        (trigger.AccumulationMode.ACCUMULATING, [3, 10]),
        (trigger.AccumulationMode.DISCARDING, [3, 7]),
    ],
)
def test_count_trigger_counts_rows(mode, expected, workers):
    stream = Stream()
    for time in (1, 2, 3, 4):
        stream.add_elements([make_event(time)])
    every_two_rows = trigger.Repeatedly(trigger.AfterCount(2))
    windowing = beam.WindowInto(GlobalWindows(), trigger=every_two_rows, accumulation_mode=mode)
    rows = collect_stream(stream, windowing, mp.Aggregate(m.Sum("t"), by="k"), workers)
    assert [row["value"] for row in rows if row["value"]][:2] == expected


@pytest.mark.parametrize("lateness", [0, 100])
def test_default_trigger_fires_like_group_by_key(lateness):
    def make_stream():
        early = (
            Stream()
            .add_elements([make_event(1), make_event(2), make_event(11, "b")])
            .advance_watermark_to(12)
        )
        return early.add_elements([make_event(3), make_event(13, "b")])

    def make_windowing():
        return beam.WindowInto(FixedWindows(10), allowed_lateness=lateness)

    aggregate = mp.Aggregate(m.Sum("t"), by="k") | beam.Map(lambda row: (row["k"], row["value"]))
    group_and_sum = (
        beam.Map(lambda row: (row["k"], row["t"]))
        | beam.GroupByKey()
        | beam.MapTuple(lambda k, v: (k, sum(v)))
    )
    results = sorted(collect_stream(make_stream(), make_windowing(), aggregate, 1))
    assert results == sorted(
        pair
        for pair in collect_stream(make_stream(), make_windowing(), group_and_sum, 1)
        if pair[1]
    )
    assert results == [("a", 3)] * (2 if lateness else 1) + [("b", 24)]


def make_late_stream():
    on_time = (
        Stream()
        .add_elements([make_event(1, "a"), make_event(2, "b"), make_event(3, "c")])
        .advance_watermark_to(12)
    )
    return on_time.add_elements([make_event(4, "a")])


def make_accumulating_windows():
    mode = trigger.AccumulationMode.ACCUMULATING
    return beam.WindowInto(FixedWindows(10), allowed_lateness=100, accumulation_mode=mode)


def to_pair(row):
    return row["k"], row["t"]


@pytest.mark.parametrize(
    "make_transform",
    [
        lambda: beam.Map(to_pair) | beam.CombinePerKey(sum),
        lambda: beam.Map(to_pair) | mp.AggregateByKey(m.Sum(), partitions=1),
        lambda: mp.Aggregate(m.Record(t=m.Sum("t")), by="k", partitions=1) | beam.Map(to_pair),
    ],
    ids=["CombinePerKey", "AggregateByKey", "Aggregate"],
)
def test_late_element_in_accumulating_mode_fires_only_its_key(make_transform):
    results = collect_stream(make_late_stream(), make_accumulating_windows(), make_transform(), 1)
    assert sorted(results) == [("a", 1), ("a", 5), ("b", 2), ("c", 3)]


def test_late_element_in_accumulating_mode_counts_once_in_a_subtotal():
    rollup = mp.Aggregate(m.Sum("t"), by="k", rollup=True)
    rows = collect_stream(make_late_stream(), make_accumulating_windows(), rollup, 1)
    assert sorted(row["value"] for row in rows if row["rolled_up"]) == [6, 10]


@pytest.mark.parametrize(
    "make_combiner",
    [beam.CombinePerKey, mp.AggregateByKey],
    ids=["CombinePerKey", "AggregateByKey"],
)
@pytest.mark.parametrize(("aggregator", "late_result"), [(m.Sum("t"), 5), (m.Count(), 2)])
def test_unbounded_input_has_no_field_check(make_combiner, aggregator, late_result):
    combine = beam.WithKeys(lambda row: row["k"]) | make_combiner(aggregator)
    results = collect_stream(make_late_stream(), make_accumulating_windows(), combine, 1)
    assert ("a", late_result) in results


def test_states_reject_late_data_in_accumulating_mode():
    states = mp.Aggregate(m.Sum("t"), by="k").states()
    with pytest.raises(m.MonoidalError, match="allowed_lateness in accumulating mode"):
        collect_stream(make_late_stream(), make_accumulating_windows(), states, 1)
