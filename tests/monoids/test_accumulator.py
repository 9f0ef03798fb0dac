"""`Aggregator` uses the vectorized path and the codec of an accumulator."""

import subprocess
import sys
from dataclasses import dataclass

import numpy as np
import polars as pl
import pytest

import monoidal as m
from monoidal.monoids.accumulator import Accumulator


@dataclass(frozen=True)
class TotalLength(Accumulator[int]):
    def zero(self):
        return 0

    def add(self, state, value):
        return state + len(value)

    def merge(self, state, other):
        return state + other

    def update_groups(self, inputs, groups):
        lengths = inputs[0].column.str.len_chars()
        return pl.Series(np.bincount(groups.ids, lengths, groups.count).astype(np.int64))


def forbid_scalar_path(monkeypatch, accumulator_class):
    monkeypatch.setattr(accumulator_class, "add", lambda *_: pytest.fail("the scalar path ran"))


def test_aggregator_uses_vectorized_path_of_accumulator(monkeypatch):
    assert m.Aggregator(TotalLength())(["ab", None, "c"]) == 3
    forbid_scalar_path(monkeypatch, TotalLength)
    assert m.Aggregator(TotalLength())(pl.Series(["ab", None, "c"] * 2000)) == 6000


def test_prepare_returns_a_state_of_the_accumulator():
    assert m.Aggregator(TotalLength(), prepare=lambda text: 10)(pl.Series(["ab", "c"])) == 20


@pytest.mark.parametrize(("builtin", "expected"), [(m.Sum(), 9), (m.Min(), 1), (m.Max(), 5)])
def test_aggregator_uses_vectorized_path_of_builtin_monoid(monkeypatch, builtin, expected):
    aggregator = m.Aggregator(builtin.monoid, present=builtin.result)
    assert aggregator([3, None, 5, 1]) == expected
    forbid_scalar_path(monkeypatch, type(builtin.monoid))
    # A small column takes the scalar path.
    assert aggregator(pl.Series([3, 5, 1, *[None] * 8000])) == expected


@pytest.mark.parametrize("repeats", [1, 600])
@pytest.mark.parametrize(
    "builtin", [m.Count(), m.Sum(), m.Max(), m.Variance(), m.Counts(), m.ApproxDistinct()], ids=str
)
def test_aggregator_of_builtin_monoid_merges_states(builtin, repeats):
    states = [builtin.add_all(builtin.zero(), values) for values in ([1, 2], [2, 7, 9])]
    aggregator = m.Aggregator(builtin.monoid, present=builtin.result)
    assert aggregator(states * repeats) == builtin([1, 2, 2, 7, 9] * repeats)


def test_cells_do_not_depend_on_imported_modules():
    script = """
import pkgutil, monoidal as m
from monoidal.monoids.state_codecs import encode_states
from monoidal.values.columns.conversion import to_object_column

def encode_cell(aggregator):
    states = to_object_column([aggregator.prepare(1.5)])
    return encode_states(aggregator.plan.accumulators[0], states).item()

aggregators = m.Sum(), m.ApproxDistinct(), m.Quantile()
print([*map(encode_cell, aggregators)])
for package in m.monoids, m.sketches:
    for module in pkgutil.walk_packages(package.__path__, package.__name__ + "."):
        if not module.name.endswith(".signature"):  # It imports SciPy, which is slow.
            __import__(module.name)
print([*map(encode_cell, aggregators)])
"""
    before, after = subprocess.check_output([sys.executable, "-c", script]).splitlines()
    assert before == after
