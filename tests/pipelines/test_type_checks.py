"""Every transform gives the same result under each of Beam's type-check options."""

import apache_beam as beam
import pytest

import monoidal as m
from monoidal import patterns
from monoidal import pipelines as mp
from tests.support.pipelines import collect_rows, make_beam_pipeline

ROWS = [{"k": "ab"[x % 2], "x": x, "second": x, "line": f"w{x % 3} v u"} for x in range(8)]
STATS = m.Record(n=m.Count(), total=m.Sum("x"))
WINDOWS = {"time": "second", "epoch": "s", "window": "4s", "every": "2s"}


def join_with_itself(strategy):
    return lambda table: (table, table) | mp.Join("x", "full", strategy=strategy)


def aggregate_sessions(table):
    stamped = table | beam.Map(lambda element: beam.window.TimestampedValue(element, 1))
    return stamped | beam.WindowInto(beam.window.Sessions(5)) | mp.Aggregate(STATS, "k")


def sum_values(key, values):
    yield {"k": key, "total": sum(values)}


TRANSFORMS = {
    "ToBatches": lambda table: table | mp.ToBatches(),
    "Aggregate": lambda table: table | mp.Aggregate(STATS),
    "windows": lambda table: table | mp.Aggregate(STATS, "k", rollup=True, **WINDOWS),
    "sessions": aggregate_sessions,
    "gap": lambda table: table | mp.Aggregate(STATS, "k", time="second", epoch="s", gap="3s"),
    "asof": lambda table: (table, table) | mp.Join("k", asof="second", epoch="s"),
    "Rollup": lambda table: table | mp.Aggregate(STATS, "k").states() | mp.Rollup(),
    "AggregateByKey": lambda table: table | beam.WithKeys("k") | mp.AggregateByKey(STATS),
    "CombineGlobally": lambda table: table | beam.CombineGlobally(STATS),
    "Distinct": lambda table: table | mp.Distinct(),
    "Union": lambda table: (table, table) | mp.Union(all=True),
    "Intersect": lambda table: (table, table) | mp.Intersect(),
    "CoGroup": lambda table: (table, table) | mp.CoGroup("x"),
    **{name: join_with_itself(name) for name in ("shuffle", "broadcast", "bloom", "skew")},
    "Sort": lambda table: table | patterns.Sort("x"),
    "SecondarySort": lambda table: table | patterns.SecondarySort("k", "x", lambda _, rows: rows),
    "Top": lambda table: table | patterns.Top(2, "x"),
    "WordCount": lambda table: table | patterns.WordCount(),
    "InvertedIndex": lambda table: table | patterns.InvertedIndex("x"),
    "Cooccurrence": lambda table: table | patterns.Cooccurrence(),
    "RelativeFrequency": lambda table: table | patterns.RelativeFrequency(method="pairs"),
    "NearDuplicates": lambda table: table | patterns.NearDuplicates("x", "line"),
    "MapReduce": lambda table: (
        table | patterns.MapReduce(lambda row: [(row["k"], row["x"])], sum_values)
    ),
}
OPTIONS = [
    ["--runtime_type_check"],
    ["--performance_runtime_type_check", "--type_check_additional=all"],
]


def run_pipeline(build, flags):
    return sorted(map(repr, collect_rows(build, pipeline=make_beam_pipeline(*flags))))


@pytest.mark.parametrize("apply_transform", TRANSFORMS.values(), ids=TRANSFORMS)
def test_transform_gives_the_same_result(apply_transform):
    def build(p):
        return p | beam.Create(ROWS) | "Transform" >> beam.ptransform_fn(apply_transform)()

    expected = run_pipeline(build, [])
    assert expected
    assert [run_pipeline(build, flags) for flags in OPTIONS] == [expected] * len(OPTIONS)


@pytest.mark.parametrize("flags", OPTIONS, ids=["runtime", "performance"])
def test_outputs_are_written_and_read_back(flags, tmp_path):
    with make_beam_pipeline(*flags, direct_num_workers=2) as p:
        rows = p | beam.Create(ROWS)
        rows | "File" >> mp.Write(tmp_path / "out.csv")
        rows | "Shards" >> mp.Write(f"{tmp_path}/shards/", partition_by="x", partitions=2)
        states = rows | mp.Aggregate(STATS, "k").states()
        states | "State file" >> mp.WriteStates(tmp_path / "a.state")
        states | "State shards" >> mp.WriteStates(f"{tmp_path}/b.state/")

    def merge_join(p):
        left, right = (p | name >> mp.Read(tmp_path / "shards") for name in ("Left", "Right"))
        return (left, right) | mp.Join("x", "semi", strategy="merge")

    def merge_states(name):
        return lambda p: p | mp.ReadStates(tmp_path / name) | mp.Rollup([])

    expected = sorted(map(repr, ROWS))
    two_workers = [*flags, "--direct_num_workers=2"]
    assert run_pipeline(lambda p: p | mp.Read(tmp_path / "out.csv"), two_workers) == expected
    assert run_pipeline(merge_join, flags) == expected
    assert run_pipeline(merge_states("a.state"), flags) == ["{'n': 8, 'total': 28}"]
    assert run_pipeline(merge_states("b.state"), flags) == ["{'n': 8, 'total': 28}"]


def iter_subclasses(base):
    for subclass in base.__subclasses__():
        yield subclass
        yield from iter_subclasses(subclass)


@pytest.mark.parametrize(
    "transform_class",
    [
        transform_class
        for transform_class in dict.fromkeys(iter_subclasses(beam.PTransform))
        if transform_class.__module__.startswith("monoidal.") and "expand" in vars(transform_class)
    ],
    ids=lambda transform_class: transform_class.__name__,
)
def test_expand_annotations_cause_no_beam_warning(transform_class, caplog):
    beam.typehints.decorators.IOTypeHints.from_callable(
        object.__new__(transform_class).expand
    ).strip_pcoll()
    assert caplog.text == ""
