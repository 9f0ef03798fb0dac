"""Adds a fixture for each aggregator that has none: `python -m tests.states.add_fixtures`.

A fixture is a state file of this release with its results. Never change or remove one.
"""

import datetime as dt
from decimal import Decimal
from pathlib import Path

import polars as pl

import monoidal as m
from monoidal import pipelines as mp
from monoidal.catalog.registry import REGISTRY
from monoidal.catalog.specs import parse_record, parse_spec
from monoidal.formats.state_files.state_file import VERSION
from monoidal.runners import pipeline
from tests.support.state_files import make_example_table
from tests.support.states import create_input

FIXTURE_DIRECTORY = Path(__file__).parent / "fixtures"


def iter_jobs():
    """Yield the name, input and transform of each fixture."""
    large_table = make_example_table(3000, string_count=5000)
    small_table = make_example_table(60)
    unbounded_states = {"to_set", "counts", "count_distinct", "most_common", "concat", "histogram"}
    unbounded_states |= {"median", "mode"}
    for name, aggregator_class in REGISTRY.items():
        stats = m.Record(**{name: parse_spec(aggregator_class.example)})
        table = small_table if name in unbounded_states else large_table
        yield name, table, mp.Aggregate(stats, "k")

    values = [1, 2.5, Decimal("0.10"), 10**50, None]
    rows = [{"mixed": value, "wide": 10**30, "pair": (value, "a"), "x": value} for value in values]
    rows += [{"mixed": 1, "wide": 1, "pair": None, "x": Decimal("0.1")}]
    stats = parse_record(["sum=sum(x)", "most=max(x)"])
    yield "odd-values", rows, mp.Aggregate(stats, ["mixed", "wide", "pair"])

    nested = m.ByKey("j", m.Record(n=m.Count(), x=m.Mean("x")))
    stats = m.Record(nested=nested, half=m.Sum().map_input("x / 2").where("b"))
    yield "composed-in-shards", small_table, mp.Aggregate(stats, "k")

    start = dt.datetime(2024, 11, 3, tzinfo=dt.UTC)
    times = pl.DataFrame({"at": [start + dt.timedelta(minutes=37 * n) for n in range(20)]})
    windows = {"time": "at", "window": "2h", "every": "1h", "tz": "America/New_York"}
    yield "overlapping-windows", times, mp.Aggregate(m.Count(), **windows)


def add_fixture(name, rows, aggregate):
    path = FIXTURE_DIRECTORY / f"v{VERSION}" / f"{name}.state"
    if path.exists():
        return
    with pipeline("direct") as p:
        source = create_input(p, rows)
        state_path = f"{path}/" if name.endswith("shards") else path
        _ = source | aggregate.states() | mp.WriteStates(state_path)
        # The results come from the raw rows, and not from the file.
        _ = source | aggregate | mp.Write(path.with_suffix(".jsonl"))
    print(f"added {path}")


if __name__ == "__main__":
    for job in iter_jobs():
        add_fixture(*job)
