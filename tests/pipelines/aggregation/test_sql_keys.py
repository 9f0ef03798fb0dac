import apache_beam as beam
import polars as pl
import pytest

import monoidal as m
from monoidal import pipelines as mp
from tests.support.pipelines import collect_outputs

ROWS = [
    {"a": 7, "b": 2, "a-b": "x", "Departure delay": 1, "b - a": "y", "t": "2024-01-01", "sign": 1}
]
BY = {"name": "a-b", "delay": "Departure delay", "sum": "a + b", "quoted": '"b - a"'}
EXPECTED = {"name": "x", "delay": 1, "sum": 9, "quoted": "y", "value": 1}
OPTIONS = {"plain": {}, "sessions": {"time": "t", "gap": "1d"}, "signs": {"sign": "sign"}}


@pytest.fixture(scope="module")
def outputs(tmp_path_factory):
    path = tmp_path_factory.mktemp("sql_keys") / "rows.csv"
    pl.DataFrame(ROWS).write_csv(path)
    by_with_header = {"column": "B - A", "sql": "a%b"}

    def build(p):
        results = {"rows": p | beam.Create(ROWS) | "Rows" >> mp.Aggregate(m.Count(), BY)}
        for name, options in OPTIONS.items():
            aggregate = mp.Aggregate(m.Count(), BY | by_with_header, **options)
            table = p | f"Read {name}" >> mp.Read(path) | f"Aggregate {name}" >> aggregate
            results[name] = table | f"Convert {name}" >> mp.ToRows()
        return results

    return collect_outputs(build)


def test_rows_take_names_and_sql(outputs):
    assert outputs["rows"].elements == [EXPECTED]


@pytest.mark.parametrize("name", OPTIONS)
def test_header_decides_between_name_and_sql(name, outputs):
    (row,) = outputs[name].elements
    assert row.items() >= (EXPECTED | {"column": "y", "sql": 1}).items()


def test_frame_takes_names_and_sql():
    assert m.aggregate_frame(pl.DataFrame(ROWS), m.Count(), BY).to_dicts() == [EXPECTED]


def test_list_of_names_has_no_sql():
    assert m.aggregate_frame(pl.DataFrame(ROWS), m.Count(), ["b - a"]).rows() == [("y", 1)]
