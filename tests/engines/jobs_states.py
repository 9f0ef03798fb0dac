"""Time windows, subtotals and stored states."""

import polars as pl
from jobs import build_statistics, read_table, register_job

import monoidal as m
from monoidal import pipelines as mp
from monoidal import runners

COMMANDS = {
    "merge": ["merge", "day*.state", "--by", "k", "--rollup", "--save", "merged.state"],
    "save-shards": [
        *("aggregate", "times.parquet", "--by", "k", "--time", "at", "--window", "1d"),
        *("--tz", "America/New_York", "-a", "total=sum(v)", "--save", "shards.state/"),
        *("--incremental", "cache-{runner}"),
    ],
    # Each reads what the command above saved last: on the engine, if both are run.
    "read-merged": ["merge", "merged.state"],
    "read-shards": ["merge", "shards.state", "--by", "k"],
}


def write_inputs(directory):
    start = pl.datetime(2024, 11, 1, time_zone="UTC")
    events = pl.read_parquet(directory / "events.parquet").head(12_000)
    events = events.with_columns(at=start + pl.duration(minutes="second"), odd=pl.col("uid") % 2)
    events.write_parquet(directory / "times.parquet", row_group_size=1_000)
    with runners.pipeline("direct") as p:
        rows = read_table(p, directory / "times.parquet")
        conditions = {"day1.state": "second < 2000", "day2.state/": "second >= 2000"}
        conditions |= {"merged.state": "true", "shards.state/": "true"}
        for index, (name, condition) in enumerate(conditions.items()):
            selected_rows = rows | f"Rows {index}" >> mp.Select(condition)
            aggregate = mp.Aggregate(build_statistics(), ["k", "odd"])
            states = selected_rows | f"States {index}" >> aggregate.states()
            shard_bytes = 100_000 if index else 1 << 28
            _ = states | mp.WriteStates(f"{directory}/{name}", shard_bytes=shard_bytes)


@register_job
def overlapping_windows_with_subtotals(p, input_directory):
    windows = {"time": "at", "window": "1d", "every": "6h", "tz": "America/New_York"}
    aggregate = mp.Aggregate(build_statistics(), "odd", rollup=True, **windows)
    return read_table(p, input_directory / "times.parquet") | aggregate


@register_job
def stored_and_new_states(p, input_directory):
    events = read_table(p, input_directory / "few.parquet")
    changes = (
        events | "Insertions" >> mp.Project("*", op="1"),
        events | mp.Select("second % 2 = 0") | "Deletions" >> mp.Project("*", op="-1"),
    )
    names = ["n", "total", "variance", "mean"]
    invertible = m.Record(**{name: build_statistics().fields[name] for name in names})
    new_states = changes | mp.Union(all=True) | mp.Aggregate(invertible, "k", sign="op").states()
    read = mp.ReadStates(input_directory / "day*.state", subtract=input_directory / "day1.state")
    return (p | read, new_states) | mp.Rollup("k", only=names)
