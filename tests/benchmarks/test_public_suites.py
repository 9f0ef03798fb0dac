"""The public benchmark suites at a small scale: Monoidal's answers equal DuckDB's."""

from decimal import Decimal
from functools import cache

import polars as pl
import pytest

from benchmarks.public.answers import assert_answers_match, read_answer
from benchmarks.public.executors import open_duckdb, open_monoidal
from benchmarks.public.measurement import list_tables
from benchmarks.public.report import SUITES

# At a smaller TPC-H scale factor, several queries select no rows.
SCALES = {"h2o": 0.002, "clickbench": 0.002, "tpch": 0.02, "tiny": 1}


@pytest.fixture(scope="module")
def get_table_paths(tmp_path_factory):
    @cache
    def write_tables(suite):
        directory = tmp_path_factory.mktemp(suite.name)
        suite.write_tables(directory, SCALES[suite.name])
        return list_tables(directory)

    return write_tables


def compute_answer(open_executor, table_paths, query, output_directory):
    output_directory.mkdir()
    with open_executor(table_paths) as execute:
        execute(query, output_directory)
    return read_answer(output_directory)


@pytest.mark.parametrize(
    ("suite", "query"),
    [
        pytest.param(suite, query, id=f"{suite.name}-{query.name}")
        for suite in SUITES
        for query in suite.queries
        if query.build_pipeline is not None
    ],
)
def test_pipeline_matches_duckdb(suite, query, get_table_paths, tmp_path):
    table_paths = get_table_paths(suite)
    expected = compute_answer(open_duckdb, table_paths, query, tmp_path / "expected")
    actual = compute_answer(open_monoidal, table_paths, query, tmp_path / "actual")
    assert not expected.drop_nulls().is_empty()
    assert_answers_match(actual, expected, is_ordered=bool(query.order))


@pytest.mark.parametrize(
    ("actual", "expected"),
    [
        pytest.param({"x": [1], "y": [1]}, {"x": [1]}, id="extra column"),
        pytest.param({"x": [1, 1]}, {"x": [1]}, id="extra row"),
        pytest.param({"x": [2, 1]}, {"x": [1, 2]}, id="order"),
        pytest.param({"x": [1, None]}, {"x": [1, 2]}, id="null"),
        pytest.param({"x": [1.000001]}, {"x": [1.0]}, id="float"),
        pytest.param({"x": [Decimal("1.02")]}, {"x": [1.0]}, id="rounded quotient"),
        pytest.param({"x": [Decimal("1.00")]}, {"x": [Decimal("1.0001")]}, id="decimal"),
    ],
)
def test_comparison_rejects_different_answer(actual, expected):
    with pytest.raises(AssertionError):
        assert_answers_match(pl.DataFrame(actual), pl.DataFrame(expected), is_ordered=True)
