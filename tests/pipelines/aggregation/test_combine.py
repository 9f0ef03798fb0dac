"""Aggregators and monoids passed directly to Beam's own combiners."""

import operator

import apache_beam as beam
import polars as pl
import pytest
from apache_beam.transforms import combiners, userstate

import monoidal as m
from monoidal import pipelines as mp
from monoidal.values.expressions import Expression
from tests.support.commands import run_python
from tests.support.pipelines import collect_elements, make_beam_pipeline

NUMBERS = list(range(1000))
ADDITION = m.Monoid(lambda: 0, operator.add, commutative=True)


def add_key():
    return beam.Map(lambda number: ("k", number))


def apply_combining_state(combiner):
    spec = userstate.CombiningValueStateSpec("state", combine_fn=combiner)

    class UpdateState(beam.DoFn):
        def process(self, pair, state=beam.DoFn.StateParam(spec)):  # noqa: B008
            for number in pair[1]:
                state.add(number)
            yield state.read()

    return add_key() | beam.GroupByKey() | beam.ParDo(UpdateState())


TRANSFORMS = {
    "CombinePerKey": lambda fn: add_key() | beam.CombinePerKey(fn) | beam.Values(),
    "fanout": lambda fn: add_key() | beam.CombinePerKey(fn).with_hot_key_fanout(3) | beam.Values(),
    "CombineGlobally": beam.CombineGlobally,
    "CombineValues": lambda fn: (
        add_key() | beam.GroupByKey() | beam.CombineValues(fn) | beam.Values()
    ),
    "aggregate_field": lambda fn: (
        beam.Map(lambda number: beam.Row(k="k", x=number))
        | beam.GroupBy("k").aggregate_field("x", fn, "result")
        | beam.Map(lambda row: row.result)
    ),
    "SingleInputTupleCombineFn": lambda fn: (
        beam.CombineGlobally(combiners.SingleInputTupleCombineFn(fn, max))
        | beam.Map(lambda results: results[0])
    ),
    "from_callable": lambda fn: beam.CombineGlobally(beam.CombineFn.from_callable(fn)),
    "state": apply_combining_state,
}


@pytest.mark.parametrize("make_transform", TRANSFORMS.values(), ids=TRANSFORMS)
@pytest.mark.parametrize(
    ("combiner", "expected"),
    [
        (m.Mean(), 499.5),
        (m.Record(n=m.Count(), top=m.TopK(k=1)), {"n": 1000, "top": [999]}),
        (ADDITION, 499_500),
    ],
    ids=["Mean", "Record", "Monoid"],
)
def test_beam_combiner_accepts_aggregator(make_transform, combiner, expected):
    assert collect_elements(lambda p: p | beam.Create(NUMBERS) | make_transform(combiner)) == [
        expected
    ]


def test_combine_globally_outputs_zero_for_empty_input():
    assert collect_elements(lambda p: p | beam.Create([]) | beam.CombineGlobally(m.Count())) == [0]


def test_combine_globally_counts_rows_of_batches():
    batches = beam.Create([{"x": number} for number in NUMBERS]) | mp.ToBatches(64)
    assert collect_elements(lambda p: p | batches | beam.CombineGlobally(m.Count())) == [1000]


def test_map_calls_aggregator_as_function():
    assert collect_elements(lambda p: p | beam.Create([[2, 1]]) | beam.Map(m.Concat())) == [[2, 1]]


@pytest.mark.parametrize("combiner", [m.Concat(), m.Monoid(str, operator.add, commutative=False)])
def test_order_dependent_combiner_is_rejected(combiner):
    with pytest.raises(m.MonoidalError, match="depends on the order"):
        beam.CombinePerKey(combiner)


def test_monoid_call_folds_in_order():
    assert m.Monoid(str, operator.add, commutative=False)(["a", None, "b"]) == "ab"


@pytest.mark.parametrize(
    "imports",
    [
        "import apache_beam as beam, monoidal; mean = monoidal.Mean()",
        "import sys, monoidal; mean = monoidal.Mean(); assert 'apache_beam' not in sys.modules\n"
        "import apache_beam as beam",
    ],
    ids=["beam_first", "monoidal_first"],
)
def test_combiner_hook_works_in_either_import_order(imports):
    script = f"""{imports}
with beam.Pipeline(runner="FnApiRunner") as p:
    p | beam.Create(range(1000)) | beam.CombineGlobally(mean) | beam.Map(print)
"""
    assert run_python("-c", script).assert_success() == "499.5\n"


SPARSE_PAIRS = [("a", {"delay": 3}), ("b", {"other": 1}), ("b", None)]
CHECKED_TRANSFORMS = {
    "CombinePerKey": beam.CombinePerKey,
    "combine_fn": lambda fn: beam.CombinePerKey(mp.combine_fn(fn)),
    "fanout": lambda fn: beam.CombinePerKey(fn).with_hot_key_fanout(3),
    "CombineValues": lambda fn: beam.GroupByKey() | beam.CombineValues(fn),
    "aggregate_field": lambda fn: (
        beam.GroupBy(key=lambda pair: pair[0])
        .aggregate_field(lambda pair: 1, sum, "count")
        .aggregate_field(lambda pair: pair[1], fn, "result")
        | beam.Map(lambda row: (row.key, row.result))
    ),
    "nested_tuples": lambda fn: (
        beam.CombinePerKey(
            combiners.SingleInputTupleCombineFn(
                m.Count("other"), combiners.SingleInputTupleCombineFn(fn)
            )
        )
        | beam.MapTuple(lambda key, results: (key, results[1][0]))
    ),
    "windows": lambda fn: beam.WindowInto(beam.window.FixedWindows(9)) | beam.CombinePerKey(fn),
    "sessions": lambda fn: beam.WindowInto(beam.window.Sessions(9)) | mp.AggregateByKey(fn),
}


@pytest.mark.parametrize(
    "make_transform",
    [*CHECKED_TRANSFORMS.values(), lambda fn: beam.Values() | beam.CombineGlobally(fn)],
    ids=[*CHECKED_TRANSFORMS, "CombineGlobally"],
)
def test_misspelt_field_is_an_error(make_transform):
    with pytest.raises(m.MonoidalError, match=r"'dealy'.*delay"):
        collect_elements(lambda p: p | beam.Create(SPARSE_PAIRS) | make_transform(m.Mean("dealy")))


@pytest.mark.parametrize("make_transform", CHECKED_TRANSFORMS.values(), ids=CHECKED_TRANSFORMS)
def test_all_rows_of_one_key_may_lack_a_field(make_transform, caplog):
    results = collect_elements(
        lambda p: p | beam.Create(SPARSE_PAIRS) | make_transform(m.Mean("delay"))
    )
    assert dict(results) == {"a": 3, "b": None}
    assert "returned None" not in caplog.text


def test_field_check_passes_runtime_type_checks():
    combine = beam.Create(SPARSE_PAIRS) | beam.CombinePerKey(m.Mean("delay"))
    pipeline = make_beam_pipeline("--runtime_type_check")
    assert dict(collect_elements(lambda p: p | combine, pipeline=pipeline)) == {"a": 3, "b": None}


def test_each_part_of_a_tuple_combiner_is_checked_against_its_own_input():
    pairs = beam.Create([("a", ({"x": 1}, {"y": 2}))])
    combine = beam.CombinePerKey(combiners.TupleCombineFn(m.Sum("x"), m.Sum("x")))
    with pytest.raises(m.MonoidalError, match=r"'x'.*y"):
        collect_elements(lambda p: p | pairs | combine)


def test_field_that_first_occurs_in_a_late_row_is_accepted():
    pairs = [(index % 3, {"other": index}) for index in range(500)] + [(0, {"delay": 7})]
    combine = beam.Create(pairs, reshuffle=False) | beam.CombinePerKey(m.Sum("delay"))
    assert dict(collect_elements(lambda p: p | combine)) == {0: 7, 1: None, 2: None}


@pytest.mark.parametrize("runner", ["FnApiRunner", "BundleBasedDirectRunner"])
@pytest.mark.parametrize("name", ["CombinePerKey", "fanout", "CombineValues", "windows"])
def test_polars_expression_is_evaluated_in_batches(name, runner, monkeypatch):
    monkeypatch.delattr(Expression, "evaluate_row")
    pairs = [(index % 2, {"x": index + 0.25}) for index in range(1000)]
    transform = CHECKED_TRANSFORMS[name](m.Sum(pl.col("x").round()))
    results = collect_elements(
        lambda p: p | beam.Create(pairs, reshuffle=False) | transform,
        pipeline=beam.Pipeline(runner=runner),
    )
    assert dict(results) == {0: sum(range(0, 1000, 2)), 1: sum(range(1, 1000, 2))}


def test_combining_state_raises_for_the_invalid_element():
    fn = userstate.CombiningValueStateSpec("state", combine_fn=m.Sum()).combine_fn
    state = fn.add_input(fn.create_accumulator(), 1)
    with pytest.raises(m.MonoidalError, match="not a number"):
        fn.add_input(state, "text")
    assert fn.extract_output(state) == 1
