import apache_beam as beam
import polars as pl
import pytest
from apache_beam.testing.test_stream import TestStream as Stream
from apache_beam.transforms.window import FixedWindows, Sessions, SlidingWindows, TimestampedValue

from monoidal import Count, MonoidalError
from monoidal import pipelines as mp
from monoidal.pipelines.rows import MAX_BUFFERED_ROWS
from monoidal.runners import pipeline
from tests.support.pipelines import collect_elements, collect_outputs

FACTS = [{"k": key, "t": time} for time, key in enumerate(["a", "b", "c", None, "a", "b", "z"])]
DIMENSION = [
    {"k": "a", "name": "A"},
    {"k": "b", "name": "B"},
    {"k": "b", "name": "Bee"},
    {"k": None, "name": "null"},
]
WINDOWS = {"fixed": FixedWindows(3), "sliding": SlidingWindows(4, 2), "sessions": Sessions(5)}
JOIN_TYPES = ["inner", "left", "semi", "anti"]


def join_by_brute_force(fact, how):
    matches = [fact | row for row in DIMENSION if row["k"] == fact["k"] and fact["k"] is not None]
    if how in ("semi", "anti"):
        return [fact] if bool(matches) == (how == "semi") else []
    return matches or ([fact | {"name": None}] if how == "left" else [])


def describe_row(row, window=beam.DoFn.WindowParam, timestamp=beam.DoFn.TimestampParam):
    return sorted(row.items(), key=str), str(window), timestamp.micros


def create_facts(p):
    return p | "Facts" >> beam.Create(FACTS) | beam.Map(lambda row: TimestampedValue(row, row["t"]))


@pytest.fixture(scope="module", params=WINDOWS)
def outputs(request):
    def build(p):
        facts = create_facts(p) | beam.WindowInto(WINDOWS[request.param])
        batches = facts | beam.Map(lambda row: mp.Batch(pl.DataFrame([row]))).with_output_types(
            mp.Batch
        )
        dimension = p | "Dimension" >> beam.Create(DIMENSION)
        tables = {how: (facts, dimension) | how >> mp.Join("k", how) for how in JOIN_TYPES}
        tables["swapped"] = (dimension, facts) | "Swapped" >> mp.Join(how="right")
        tables["batches"] = (batches, dimension) | "Batches" >> mp.Join("k", "left") | mp.ToRows()
        for how in JOIN_TYPES:
            tables[f"expected {how}"] = facts | f"Expect {how}" >> beam.FlatMap(
                join_by_brute_force, how
            )
        return {
            name: table | f"Describe {name}" >> beam.Map(describe_row)
            for name, table in tables.items()
        }

    return collect_outputs(build, workers=2)


@pytest.mark.parametrize("name", [*JOIN_TYPES, "swapped", "batches"])
def test_outputs_keep_the_windows_and_timestamps_of_their_facts(outputs, name):
    expected = outputs[f"expected {name if name in JOIN_TYPES else 'left'}"].elements
    assert expected
    assert sorted(outputs[name].elements, key=str) == sorted(expected, key=str)


def test_facts_of_several_buffers_are_joined_once_for_each_window():
    def build(p):
        numbers = p | beam.Create([0]) | beam.FlatMap(lambda _: range(MAX_BUFFERED_ROWS + 5))
        facts = numbers | beam.Map(lambda t: TimestampedValue({"k": "a", "t": t}, t))
        windowed = facts | beam.WindowInto(SlidingWindows(10_000, 5_000))
        joined = (windowed, p | "Dimension" >> beam.Create(DIMENSION)) | mp.Join("k")
        return joined | mp.Aggregate(Count())

    counts = sorted(row["value"] for row in collect_elements(build))
    assert counts == [MAX_BUFFERED_ROWS + 5 - 5_000, 5_000, MAX_BUFFERED_ROWS + 5]


def test_unbounded_facts_are_joined_by_their_own_fields():
    facts = [{"k": "a", "t": 1}, {"k": "a", "name": "own"}, {"t": 3}]
    stream = Stream().add_elements(facts[:1]).advance_watermark_to(10).add_elements(facts[1:])

    def build(p):
        unbounded = p | stream.advance_watermark_to_infinity()
        return (unbounded, p | beam.Create(DIMENSION)) | mp.Join("k", "left")

    options = beam.options.pipeline_options.PipelineOptions(["--streaming"])
    assert sorted(
        collect_elements(build, pipeline=beam.Pipeline("BundleBasedDirectRunner", options)), key=str
    ) == [
        {"k": "a", "name": "own", "name_right": "A"},
        {"k": "a", "t": 1, "name": "A"},
        {"t": 3, "k": None, "name": None},
    ]


def test_misspelled_key_of_facts_fails():
    def build(p):
        facts = create_facts(p) | beam.WindowInto(FixedWindows(3))
        return (facts, p | beam.Create(DIMENSION)) | mp.Join({"kk": "k"})

    with pytest.raises(MonoidalError, match="the left table has no column 'kk'"):
        collect_elements(build)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"how": "full"}, "rows of the right table alone, and that table is not windowed"),
        ({"how": "right"}, "rows of the right table alone"),
        ({"strategy": "shuffle"}, "an unwindowed table is broadcast"),
        ({"asof": "t"}, "must have the same windows"),
    ],
)
def test_unsupported_options_are_rejected(options, message):
    p = pipeline("direct")
    tables = create_facts(p) | beam.WindowInto(FixedWindows(3)), p | beam.Create(DIMENSION)
    assert mp.Join("k").strategy_for(tables) == "broadcast"
    with pytest.raises(MonoidalError, match=message):
        _ = tables | mp.Join("k", **options)
