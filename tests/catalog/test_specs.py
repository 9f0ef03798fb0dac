import pytest

import monoidal as m
from monoidal.catalog.specs import parse_record

ROWS = [{"a b": 1, "class": 2, "p,q": 3}, {"a b": 5, "class": 4, "p,q": None}]


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ("n=count(*)", {"n": 2}),
        (" n = COUNT( 'p,q' )", {"n": 1}),
        ("sum(a b)", {"sum(a b)": 6}),
        ('x=sum("a b" * class)', {"x": 22}),
        ("x=sum(class = 2)", {"x": 1}),
        ("variance(class, ddof=0)", {"variance(class, ddof=0)": 1.0}),
        ("x=max(class) where class in (1, 2)", {"x": 2}),
        ("x=count() filter (where class > 2)", {"x": 1}),
        ("x=concat(class, order_by='p,q', separator=', ')", {"x": "2, 4"}),
        ("x=count(1)", {"x": 2}),
        ("x=sum(class) / count() where class > 2", {"x": 4.0}),
        ("x=(count() where class in (2, 3)) / count()", {"x": 0.5}),
        ("x=coalesce(max(class) where class > 9, min(class)) where 'a,)' <> ''", {"x": 2}),
        ("x=max(class) || ' count() where'", {"x": "4 count() where"}),
        ("max(a b) - min(a b)", {"max(a b) - min(a b)": 4}),
        ("x=regression('a b', class).slope", {"x": 2.0}),
        ("x=quantile(class, [0.25, 0.999], columns=true) // 1", {"x_p25": 2.0, "x_p99_9": 3.0}),
        (
            "quantile(class, [0, 0.07, 1], columns=TRUE, exact=true) where class > 2",
            {"p0": 4.0, "p7": 4.0, "p100": 4.0},
        ),
        ("x=quantile(class, [0.5], columns=false)", {"x": [3.0]}),
    ],
)
def test_spec_gives_expected_result(spec, expected):
    assert parse_record([spec])(ROWS) == expected


@pytest.mark.parametrize(
    ("specs", "message"),
    [
        (["x=maen(a)"], "no aggregate 'maen'; did you mean 'mean'"),
        (["x=FIRST(a)"], r"no aggregate 'FIRST'; did you mean 'min_by\(x, t\)'"),
        (["x=sum(a) / size()"], r"no aggregate 'size'; did you mean 'count\(\)'"),
        (["x=sum(a) / first(a)"], "no aggregate 'first'; did you mean"),
        (["x=sum(a) / maen(a)"], "no aggregate 'maen'; did you mean 'mean'"),
        (["a=count()", "x=maen(a)"], "no aggregate 'maen'; did you mean 'mean'"),
        (["x=quantile_disc(a, 0.5)"], "no other computes the same value"),
        (["x=sum(distinct a)"], "only count takes DISTINCT"),
        (["x=percentile(a)"], r"did you mean 'quantile\(x, 0.95\)'"),
        (["x=stddev_pop(a, ddof=1)"], "no parameter 'ddof'"),
        (["x=sum(a) / b"], "'b' is neither inside an aggregate"),
        (["x=sum(a) /"], r"cannot parse 'sum\(a\) /'"),
        (["x=sum(a) b"], "is an operator missing"),
        (["x=sum(a - mean(a))"], "cannot evaluate"),
        (["x=count() where a > 1 / count()"], "end a condition with a bracket"),
        (["x=count() + (1 where a > 1)"], "must follow an aggregate"),
        (["n=count()", "x=sum(a) / n where a > 1"], "cannot apply to the earlier aggregate 'n'"),
        (["x=quantile(a, [0, 1], columns=true) - quantile(a, 1, columns=true)"], "different col"),
        (["x=mean"], "expected a call"),
        (["x=mean(a"], "not closed"),
        (["x=mean()"], "must set field"),
        (["x=bloom(a)"], "must set capacity"),
        (["x=mean(a, b)"], "too many"),
        (["x=approx_distinct(a, precison=4)"], "did you mean 'precision'"),
        (["x=approx_distinct(a, 99)"], "from 4 to 21"),
        (["x=bloom(a, capacity=9, error='x')"], "between 0 and 1"),
        (["x=approx_distinct(a, __import__('os').getpid())"], "expected a number"),
        (["x=count()", "x=sum(a)"], "two aggregates are named 'x'"),
    ],
)
def test_invalid_spec_is_rejected(specs, message):
    with pytest.raises(m.MonoidalError, match=message):
        parse_record(specs)


def test_spec_refers_to_earlier_aggregates():
    record = parse_record(["n=count()", "sum_1=n * 2", "x=(sum(class) where class > 2) / sum_1"])
    assert record(ROWS) == {"n": 2, "sum_1": 4, "x": 1.0}


def test_spec_reads_a_member_of_an_earlier_aggregate():
    assert parse_record(["fit=regression('a b', class)", "x=fit.slope * 2"])(ROWS)["x"] == 4.0


def test_quantile_columns_share_one_state():
    record = parse_record(["x=quantile(class, [0.5, 0.9, 0.99], columns=true)"])
    assert len(record.plan.accumulators) == 1


def test_comparison_with_an_earlier_aggregate_is_its_own_name():
    record = parse_record(["n=count()", "n>=sum(x)"])
    assert record([{"x": 5}]) == {"n": 1, "n>=sum(x)": False}


def test_parameter_that_is_set_twice_is_rejected():
    with pytest.raises(m.MonoidalError, match="sets q twice"):
        parse_record(["quantile(x, 0.5, q=0.9)"])
