"""The exact aggregators, whose states are lists, structs and maps in the shuffle."""

import math

from jobs import read_table, register_job

import monoidal as m
from monoidal import pipelines as mp


def get_bucket_bit(number):
    return 1 << number % 63


def build_compiled_aggregator():
    """Workers compile a lambda, a closure and a function that it calls."""
    offset = 3
    monoid = m.Monoid(
        lambda: (-math.inf, 0),
        lambda a, b: (max(a[0], b[0]), a[1] ^ b[1]),
        commutative=True,
        dtype=("float32", "int64"),
    )
    aggregator = m.Aggregator(
        monoid, lambda pair: (pair[0], get_bucket_bit(pair[1] + offset)), present=repr
    )
    return aggregator.map_input(("v", "second"))


def build_record():
    return m.Record(
        compiled=build_compiled_aggregator(),
        bits=m.BitXor("second"),
        first=m.MinBy("user", by="second"),
        last=m.MaxBy(by="second"),
        top=m.TopK("v", 3),
        bottom=m.BottomK("user", 3, by="second"),
        common=m.MostCommon("second", 3),
        seconds=m.Histogram("second", width=500),
        signs=m.Histogram("v", edges=[-1, 0, 1]),
        some=m.Exists("second = 7"),
        every=m.ForAll("second > 7"),
        covariance=m.Covariance("v", "second"),
        correlation=m.Correlation("v", "second"),
        weighted=m.WeightedMean("v", "second"),
        sample=m.Sample("second", 3, seed=1),
        rows=m.Sample(k=2),
        by_id=m.Sample("user", 3, by="v"),
        users=m.CountDistinct("user"),
        early=m.Record(keys=m.ToSet("k"), users=m.Concat("user", order_by="second")).where(
            "second < 20"
        ),
    )


@register_job
def catalogue_by_few_keys(p, input_directory):
    events = read_table(p, input_directory / "events.parquet")
    return events | mp.Aggregate(build_record(), by=["k"])


@register_job
def catalogue_by_many_keys(p, input_directory):
    return read_table(p, input_directory / "events.csv") | mp.Aggregate(build_record(), by=["uid"])
