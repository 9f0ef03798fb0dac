"""Dask and multiprocessing, as docs/mapreduce.md and the example use them."""

import ast
import functools
import statistics
from pathlib import Path

import dask
import dask.bag
import dask.dataframe
import numpy as np
import polars as pl
import pytest

import monoidal as m
from tests.support.commands import run_python

DELAYS = m.ByKey("carrier", m.Record(flights=m.Count(), delay=m.Mean("dep_delay")))


@pytest.fixture(scope="module")
def flights():
    rng = np.random.default_rng(3)
    delays = rng.normal(size=3000) * 10.0 ** rng.integers(-20, 20, 3000)
    return pl.DataFrame({"carrier": rng.choice(["AA", "B6", "UA"], 3000), "dep_delay": delays})


@pytest.fixture(scope="module")
def expected(flights):
    return {
        carrier: {"flights": len(rows), "delay": statistics.mean(rows["dep_delay"])}
        for (carrier,), rows in flights.group_by("carrier")
    }


def build_state(items):
    return DELAYS.add_all(DELAYS.zero(), items)


def merge_states(states):
    return functools.reduce(DELAYS.merge, states, DELAYS.zero())


@pytest.mark.parametrize("partitions", [1, 20])
def test_dask_bag_matches_exact_mean(flights, expected, partitions):
    bag = dask.bag.from_sequence(flights.to_dicts(), npartitions=partitions)
    state = bag.reduction(build_state, merge_states).compute(scheduler="threads")
    assert DELAYS.result(state) == expected


def test_dask_dataframe_matches_exact_mean(flights, expected):
    frame = dask.dataframe.from_pandas(flights.to_pandas(), npartitions=5)
    states = list(map(dask.delayed(build_state), frame.to_delayed()))
    assert DELAYS.result(dask.delayed(merge_states)(states).compute()) == expected


def test_process_pool_example_matches_exact_mean(flights, expected, tmp_path):
    for index, chunk in enumerate(flights.iter_slices(700)):
        chunk.write_parquet(tmp_path / f"{index}.parquet")
    example = Path(__file__).parents[2] / "examples" / "process_pool.py"
    stdout = run_python(example, *tmp_path.iterdir()).assert_success()
    assert ast.literal_eval(stdout) == expected
