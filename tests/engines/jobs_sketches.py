"""The sketches. Most results are written as their bytes, so every bit is compared."""

import polars as pl
from jobs import read_table, register_job

import monoidal as m
from monoidal import pipelines as mp

COMMANDS = {
    "sketches": [
        *("aggregate", "events.csv", "-a", "users=theta(user, 6)"),
        *("-a", "keys=heavy_hitters(k, 50)", "-a", "tails=quantile(v, [0.01, 0.99])"),
    ],
}


def build_sketches():
    """Small enough that frequent keys become dense, while rare keys stay sparse."""
    return m.Record(
        users=m.ApproxDistinct("user", precision=8),
        quartiles=m.Quantile("v", [0.25, 0.5, 0.75]),
        sample=m.Theta("user", precision=6),
        seen=m.Bloom("user", capacity=500),
        counts=m.CountMin("second", error=0.05, confidence=0.9),
        signature=m.MinHash("user", num_perm=32),
        # It is exact with capacity for every value; otherwise its result may vary by engine.
        minutes=m.HeavyHitters(capacity=84).map_input(pl.col("second") // 60),
    )


@register_job
def sketches_by_key(p, input_directory):
    events = read_table(p, input_directory / "events.parquet")
    return events | mp.Aggregate(build_sketches(), by=["k"])


@register_job
def sketches_of_rare_keys(p, input_directory):
    rows = read_table(p, input_directory / "few.parquet") | mp.ToRows()
    return rows | mp.Aggregate(build_sketches(), by=["uid"])
