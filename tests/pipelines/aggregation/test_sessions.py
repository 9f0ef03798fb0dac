import random

import apache_beam as beam
import pytest

import monoidal as m
from monoidal import pipelines as mp
from monoidal.pipelines.aggregation import session_windows
from monoidal.pipelines.aggregation.sessions import combine_per_key
from tests.support.pipelines import collect_elements, collect_outputs


def attach_window(pair, window=beam.DoFn.WindowParam, time=beam.DoFn.TimestampParam):
    return *pair, window.start.micros, window.end.micros, time.micros


@pytest.mark.parametrize("workers", [1, 3])
def test_sessions_match_beams_combine_per_key(workers):
    rng = random.Random(1)
    events = [("adjacent", 0), ("adjacent", 5)]
    events += [(str(rng.randrange(3)), rng.randrange(400)) for _ in range(200)]

    def build(p):
        pairs = (
            p
            | beam.Create(events)
            | beam.Map(lambda event: beam.window.TimestampedValue(event, event[1]))
            | beam.WindowInto(beam.window.Sessions(5))
        )
        count = beam.combiners.CountCombineFn()
        return {
            "actual": combine_per_key(pairs, count) | "actual" >> beam.Map(attach_window),
            "expected": pairs | beam.CombinePerKey(count) | "expected" >> beam.Map(attach_window),
        }

    outputs = collect_outputs(build, workers)
    assert sorted(outputs["actual"].elements) == sorted(outputs["expected"].elements)
    assert len(outputs["actual"].elements) > 50


def aggregate_in_sessions(events, transform, workers=1):
    """Return the results of `transform` with their windows and timestamps."""

    def build(p):
        return (
            p
            | beam.Create(events)
            | beam.Map(lambda event: beam.window.TimestampedValue(event, event[1]))
            | beam.WindowInto(beam.window.Sessions(5))
            | transform
            | beam.Map(attach_window)
        )

    return sorted(collect_elements(build, workers))


@pytest.mark.parametrize("workers", [1, 3])
def test_partial_sessions_merge_into_beams_sessions(workers, monkeypatch):
    monkeypatch.setattr(session_windows, "ROWS_PER_BATCH", 16)
    rng = random.Random(2)
    events = [(rng.randrange(3), rng.randrange(400)) for _ in range(200)]
    actual = aggregate_in_sessions(events, mp.AggregateByKey(m.Sum()), workers)
    assert actual == aggregate_in_sessions(events, beam.CombinePerKey(sum))


def test_merged_sessions_of_any_length_merge_again():
    events = [("a", 0), ("a", 4), ("a", 8), ("b", 2), ("c", 12), ("d", 17)]

    def sum_twice(create_sum):
        erase_key = beam.MapTuple(lambda _, total: ("all", total))
        return "By key" >> create_sum() | erase_key | "In total" >> create_sum()

    actual = aggregate_in_sessions(events, sum_twice(lambda: mp.AggregateByKey(m.Sum())))
    assert actual == aggregate_in_sessions(events, sum_twice(lambda: beam.CombinePerKey(sum)))
    assert [total for _, total, *_ in actual] == [17, 26]


def test_field_that_no_row_has_is_an_error_in_sessions():
    to_rows = beam.MapTuple(lambda key, time: {"key": key, "time": time})
    with pytest.raises(m.MonoidalError, match="'tiem'"):
        aggregate_in_sessions([("a", 0)], to_rows | mp.Aggregate(m.Sum("tiem"), by="key"))
