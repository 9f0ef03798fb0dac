import runpy
from pathlib import Path

import duckdb

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_best_sellers_example_matches_duckdb(tmp_path, monkeypatch):
    input_path = EXAMPLES / "sales.csv"
    output_path = tmp_path / "best.csv"
    monkeypatch.setattr("sys.argv", ["best_sellers.py", str(input_path), str(output_path)])
    runpy.run_path(str(EXAMPLES / "best_sellers.py"), run_name="__main__")
    expected = duckdb.sql(f"""
        select store, day, item, sum(quantity * price) revenue from '{input_path}' group by 1, 2, 3
        qualify row_number() over (partition by store, day order by revenue desc, item) = 1
        order by all
    """).fetchall()
    assert duckdb.read_csv(output_path).fetchall() == expected
    assert len(expected) == 4
