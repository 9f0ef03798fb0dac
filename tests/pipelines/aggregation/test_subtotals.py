"""The `rollup` option of `Aggregate`."""

import apache_beam as beam
import duckdb
import pytest

import monoidal as m
from monoidal import pipelines as mp
from tests.support.pipelines import collect_case, collect_elements
from tests.support.state_files import make_example_table
from tests.support.states import create_input
from tests.support.tables import sort_rows

STATS = m.Record(n=m.Count(), total=m.Sum("x"), distinct=m.ApproxDistinct("s"))
TABLE = make_example_table(600, "integers")


def compute_with_duckdb():
    query = """
        select k, j, bit_count(grouping(k, j)), count(*), sum(x), count(distinct s)
        from example group by rollup (k, j)
    """
    return sort_rows(duckdb.from_arrow(TABLE.to_arrow()).query("example", query).fetchall())


def test_subtotals_of_batches_match_duckdb():
    aggregate = mp.Aggregate(STATS, ["k", "j"], rollup=True)
    batches = collect_elements(lambda p: create_input(p, TABLE) | aggregate, workers=2)
    assert (
        sort_rows(row for batch in batches for row in batch.frame.rows()) == compute_with_duckdb()
    )


@pytest.mark.parametrize("windows", [beam.window.GlobalWindows(), beam.window.Sessions(10)])
def test_subtotals_of_rows_match_duckdb(windows):
    aggregate = mp.Aggregate(STATS, ["k", "j"], rollup=True)
    rows = collect_case(TABLE.to_dicts(), beam.WindowInto(windows), aggregate).elements
    assert sort_rows(tuple(row.values()) for row in rows) == compute_with_duckdb()


def test_subtotals_are_computed_per_beam_window():
    output = collect_case(
        [1, 2, 25],
        beam.Map(lambda time: beam.window.TimestampedValue({"k": time % 2}, time)),
        beam.WindowInto(beam.window.FixedWindows(10)),
        mp.Aggregate(m.Count(), "k", rollup=True),
    )
    assert sorted(row["value"] for row in output.rows if row["rolled_up"]) == [1, 2]
