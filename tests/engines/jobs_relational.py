"""The relational operators, and each of the join's strategies."""

import apache_beam as beam
import polars as pl
from jobs import read_table, register_job

import monoidal as m
from monoidal import pipelines as mp
from monoidal.runners import pipeline

COMMANDS = {
    "select": ["select", "events.csv", "--where", "v > 0", "--columns", "k,n=uid%7", "--distinct"],
    "join": ["join", "few.parquet", "users.csv", "--on", "uid", "--how", "left"],
    "difference": ["difference", "events.parquet", "few.parquet", "--all"],
}


def write_inputs(directory):
    """`users` has float keys, including duplicates, a null and unmatched keys."""
    users = pl.DataFrame(
        {"uid": [*range(0, 16_000, 7), *range(0, 700, 7), 0.5, None]}, strict=False
    )
    users.with_row_index("n").write_csv(directory / "users.csv")
    with pipeline("direct") as p:
        for name in "events.parquet", "users.csv":
            shards = f"{directory}/{name.partition('.')[0]}-by-uid/"
            write = mp.Write(shards, partition_by="uid", partitions=4)
            _ = read_table(p, directory / name) | name >> write


def read_tables(p, input_directory, left="events.parquet", right="users.csv"):
    return tuple(read_table(p, input_directory / name) for name in (left, right))


def join_tables(p, input_directory, how, strategy):
    return read_tables(p, input_directory) | mp.Join("uid", how, strategy=strategy, partitions=8)


@register_job
def shuffle_join(p, input_directory):
    return join_tables(p, input_directory, "full", "shuffle")


@register_job
def broadcast_join(p, input_directory):
    return join_tables(p, input_directory, "full", "broadcast")


@register_job
def bloom_join(p, input_directory):
    return join_tables(p, input_directory, "left", "bloom")


@register_job
def skew_join(p, input_directory):
    events, users = read_tables(p, input_directory)
    skewed_events = events | mp.Project("*", uid="case when second % 2 = 0 then 7 else uid end")
    return (skewed_events, users) | mp.Join("uid", "full", strategy="skew", partitions=8)


@register_job
def adaptive_join(p, input_directory):
    return join_tables(p, input_directory, "full", "adaptive")


@register_job
def merge_join(p, input_directory):
    shards = read_tables(p, input_directory, "events-by-uid", "users-by-uid")
    return shards | mp.Join("uid", "full", strategy="merge")


@register_job
def set_operators(p, input_directory):
    events, few = read_tables(p, input_directory, right="few.parquet")
    left = events | mp.Select("second < 2500") | "Left" >> mp.Project("k", n="uid % 50")
    right = few | "Right" >> mp.Project("k", n=pl.col("uid") % 100 / 2)
    operators = mp.Union(), mp.Intersect(all=True), mp.Difference()
    return [(left, right) | operator for operator in operators] | "All" >> mp.Union(all=True)


@register_job
def cogroup_of_rows_in_windows(p, input_directory):
    def add_timestamp(row):
        return beam.window.TimestampedValue({"k": row["k"], "uid": row["uid"]}, row["second"])

    rows = read_table(p, input_directory / "few.parquet") | mp.ToRows() | beam.Map(add_timestamp)
    rows |= beam.WindowInto(beam.window.FixedWindows(1_000))
    subset = rows | mp.Select(lambda row: row["uid"] % 3 == 0)
    return {"all": rows, "some": subset} | mp.CoGroup("k", partitions=4)


@register_job
def rolling_windows(p, input_directory):
    """Frequent keys span several ranges, which receive rows and states, and split sessions."""
    stats = m.Record(total=m.Sum("v"), top=m.Max("v"))
    options = {"time": "second", "window": ["1m", "all"], "epoch": "s", "partitions": 16}
    few, events = read_tables(p, input_directory, "few.parquet", "events.parquet")
    features = (few, events) | mp.Rolling(stats, "k", **options)
    sessions = (
        events
        | mp.Aggregate(m.Sum("v"), "k", time="second", gap="2s", epoch="s", partitions=16)
        | mp.Project("k", "window_end", "value", second=pl.col("window_start").dt.epoch("s"))
    )
    return (features, sessions) | mp.Join("k", "left", asof="second", epoch="s", partitions=16)
