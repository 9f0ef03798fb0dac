from random import Random

import polars as pl
import pytest

from monoidal import pipelines as mp
from tests.support.pipelines import collect_outputs
from tests.support.sources import create_table
from tests.support.tables import make_random_frame, query_duckdb

TEXT = pl.String, ["", "a", "longer than twelve bytes"]
INTEGERS = pl.Int32, [0, 1, 2]


@pytest.mark.parametrize("representation", ["rows", "file"])
def test_cogroup_lists_sorted_rows_of_each_table(representation, tmp_path):
    random = Random(5)
    frames = {
        "a": make_random_frame(random, 60, k=INTEGERS, g=TEXT, v=(pl.Int64, range(5))),
        "b": make_random_frame(random, 20, g=TEXT, k=(pl.Float64, [1.0, 2.0, 2.5])),
        "c": make_random_frame(random, 0, k=INTEGERS, g=TEXT),
    }

    def build(p):
        tables = {
            name: create_table(p, name, frame, representation, tmp_path)
            for name, frame in frames.items()
        }
        return {"output": tables | mp.CoGroup(["k", "g"], partitions=4)}

    expected = {}
    for name, frame in frames.items():
        for row in query_duckdb("select * from t order by all nulls last", t=frame):
            empty_group = {"k": row["k"], "g": row["g"], "a": [], "b": [], "c": []}
            group = expected.setdefault((row["k"], row["g"]), empty_group)
            group[name].append(row)
    actual = collect_outputs(build, workers=2)["output"].rows
    assert len(actual) == len(expected)
    assert {(row["k"], row["g"]): row for row in actual} == expected
