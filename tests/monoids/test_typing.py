"""A type checker infers the types in a user's program, and reports misuse."""

import subprocess
import sys
from pathlib import Path

import monoidal

# `--strict` reports an unused ignore comment, so each of those lines must have exactly that error.
PROGRAM = """
from datetime import timedelta
from decimal import Decimal
from typing import Any, assert_type

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa

import monoidal as m

rows = [{"x": 1.5, "city": "Oslo"}]


def get_x(row: dict[str, float]) -> float:
    return row["x"]


def is_odd(number: int) -> bool:
    return number % 2 == 1


def get_length(text: str) -> int:
    return len(text)


assert_type(m.Count()([1]), int)
assert_type(m.Mean("x").where("x > 1")([]), float | None)
assert_type(m.Max(get_length)(["a"]), int | None)
assert_type(m.ByKey("k", m.ApproxDistinct("u"))([]), dict[Any, int])
assert_type(m.Count().map_output(str)([]), str)
assert_type(m.Bloom(capacity=1)([]), m.BloomFilter)
assert_type(m.ApproxDistinct().zero(), m.HyperLogLog)
greatest = m.Monoid(zero=lambda: 0, plus=max, commutative=True)
assert_type(m.Aggregator(greatest, prepare=get_length)(["a"]), int)
assert_type(m.aggregate_by_key([("a", 1)], m.Mean()), dict[str, float | None])

assert_type(m.Mean()([1, 2.5, None]), float | None)
m.Mean()([Decimal(1)])
m.Sum()([timedelta(1)])
m.Mean()(np.arange(3.0))
m.Mean()(pl.Series([1.5]))
m.Mean().where(lambda x: x > 0)([1.5])
m.Mean("x")(rows)
m.Mean(lambda row: row["x"])(rows)
m.Mean(pl.col("x") * 2)(pl.DataFrame(rows))
m.Mean(get_x)(pl.DataFrame(rows))
m.Mean(get_x)(pl.LazyFrame(rows))
m.Mean("x")(pa.Table.from_pylist(rows))
m.Mean("x")(pd.DataFrame(rows))
m.Mean()(["a"])  # type: ignore[list-item]
m.Sum()(["a"])  # type: ignore[list-item]
m.Variance()(["a"])  # type: ignore[list-item]
m.Stddev(ddof=0)(["a"])  # type: ignore[list-item]
m.Mean(get_x)([1.5])  # type: ignore[list-item]

assert_type(m.Quantile()([1.5]), float | None)
assert_type(m.Quantile("x", 0.9)(rows), float | None)
assert_type(m.Quantile(q=[0.1, 0.9])([1.5]), list[float] | None)
assert_type(m.Quantile("x", (0.1, 0.9))(rows), list[float] | None)
m.Quantile()(["a"])  # type: ignore[list-item]

total: m.Monoid[int] = m.Monoid(int, lambda a, b: a + b, commutative=True)
letters: m.Aggregator[str, int, int] = m.Aggregator(total, prepare=len)
assert_type(letters.where(str.isupper), m.Aggregator[str, int, int])
assert_type(letters.map_output(is_odd), m.Aggregator[str, int, bool])
assert_type(m.Aggregator(total).map_input(is_odd), m.Aggregator[int, int, int])
assert_type(letters.map_input("city"), m.Aggregator[Any, int, int])
letters.where(is_odd)  # type: ignore[arg-type]
letters.map_input(is_odd)  # type: ignore[arg-type]
letters.map_output(get_x)  # type: ignore[arg-type]

by_initial = m.ByKey(lambda word: word[0], letters)
assert_type(by_initial, m.ByKey[str, int, int])
assert_type(by_initial(["fig"]), dict[Any, int])
by_initial([1])  # type: ignore[list-item]

summary = m.Record(mean=m.Mean(), deviation=m.Stddev())
assert_type(summary([1.5]), dict[str, Any])
summary(["a"])  # type: ignore[list-item]
m.Record(n=m.Count(), mean=m.Mean("x"), median=m.Quantile("x"))(rows)
"""


def test_mypy_accepts_valid_uses_and_rejects_misuse(tmp_path, pytestconfig):
    program_path = tmp_path / "program.py"
    program_path.write_text(PROGRAM)
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent"]
    command += [f"--cache-dir={pytestconfig.cache.mkdir('mypy')}", program_path]
    project_directory = Path(monoidal.__file__).parent.parent
    result = subprocess.run(command, cwd=project_directory, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
