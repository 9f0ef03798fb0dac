import random

import duckdb
import pandas as pd
import polars as pl
import pytest

from monoidal.catalog.aliases import _SUGGESTIONS, ALIASES
from monoidal.catalog.plugins import CATALOG
from monoidal.catalog.specs import parse_spec
from monoidal.monoids.registered_aggregator import AggregatorFactory

generator = random.Random(1)
SAMPLES = pl.DataFrame(
    {
        "x": [None if index % 7 == 0 else generator.expovariate(1) for index in range(60)],
        "y": [None if index % 5 == 0 else generator.random() for index in range(60)],
        "i": [None if index % 9 == 0 else generator.randrange(6) for index in range(60)],
    }
)
SQL_CALLS = [
    "avg(x)", "stddev_samp(x)", "stddev_pop(x)", "var_samp(x)", "var_pop(x)", "covar_samp(x, y)",
    "covar_pop(x, y)", "corr(x, y)", "approx_count_distinct(i > 2)", "quantile_cont(x, 0.3)",
    "arg_min(i, y)", "argmin(i, y)", "arg_max(i, y)", "argmax(i, y)", "bool_or(i > 4)",
    "bool_and(i > 4)", "count(*)", "count(1)", "count(distinct i)", "count(distinct(i % 2))",
    'count(distinct "i") filter (where x > 1)', "sum(x * y) / sum(y)", "exp(avg(ln(x)))",
    "round(100.0 * count(*) filter (where i = 1) / count(*), 2)",
    "case when min(i) = 0 then max(x) - min(x) end",
]  # fmt: skip
PANDAS_METHODS = ["std", "var", "skew", "kurt", "nunique"]
EQUIVALENT_CALLS = {
    "average(x)": "avg(x)",
    "stdev(x)": "stddev_samp(x)",
    "cov(x, y)": "covar_samp(x, y)",
    "every(i >= 0)": "bool_and(i >= 0)",
    "approx_quantile(x, 0.3)": "quantile_cont(x, 0.3)",
    "approx_percentile(x, 0.3)": "quantile_cont(x, 0.3)",
}


@pytest.mark.parametrize(
    ("spec", "sql"), [*zip(SQL_CALLS, SQL_CALLS, strict=True), *EQUIVALENT_CALLS.items()]
)
def test_sql_name_matches_duckdb(spec, sql):
    [(expected,)] = duckdb.sql(f"select {sql} from SAMPLES").fetchall()
    assert parse_spec(spec)(SAMPLES) == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize("method", PANDAS_METHODS)
def test_pandas_name_matches_pandas(method):
    expected = pd.Series(SAMPLES["i"].to_list()).agg(method)
    assert parse_spec(f"{method}(i)")(SAMPLES) == pytest.approx(expected, rel=1e-12)


def test_every_alias_is_compared_with_an_oracle():
    tested_names = {call.partition("(")[0] for call in [*SQL_CALLS, *EQUIVALENT_CALLS]}
    assert ALIASES.keys() <= tested_names.union(PANDAS_METHODS)


@pytest.mark.parametrize(
    ("spec", "description"),
    [
        ("AVG(x)", "Mean('x')"),
        ("COUNT(DISTINCT x)", "CountDistinct('x')"),
        ("count(distinct_id)", "Count('distinct_id')"),
        ("Std(x, ddof=0)", "Stddev('x', ddof=0)"),
        ('count("1")', "Count('1')"),
    ],
)
def test_alias_has_the_description_of_its_aggregator(spec, description):
    assert repr(parse_spec(spec)) == description


@pytest.mark.parametrize("spec", sorted(set(_SUGGESTIONS.values())))
def test_suggested_spec_is_valid(spec):
    assert parse_spec(spec).storable


def test_plugin_takes_precedence_over_alias(monkeypatch):
    factory = AggregatorFactory("avg", lambda field: parse_spec(f"max({field})"))
    monkeypatch.setitem(CATALOG.maps[1], "avg", factory)
    assert parse_spec("avg(i)")(SAMPLES) == 5
