"""Computed keys, arithmetic, `--having`, `--order-by` and `--limit`, compared with DuckDB."""

import re
import shlex
from pathlib import Path

import duckdb
import polars as pl
import pytest
from polars.testing import assert_frame_equal

FLIGHTS = Path(__file__).parents[2] / "examples" / "flights.csv"


def assert_matches_duckdb(output, sql):
    with duckdb.connect() as connection:
        connection.execute(f"create view flights as from read_csv('{FLIGHTS}', nullstr = 'NA')")
        cursor = connection.execute(sql)
        names = [column[0] for column in cursor.description]
        expected = pl.DataFrame(cursor.fetchall(), names, orient="row", infer_schema_length=None)
    actual = pl.read_csv(output.encode(), try_parse_dates=True)
    assert_frame_equal(actual, expected, check_dtypes=False, check_exact=False, rel_tol=1e-12)


@pytest.mark.parametrize(
    ("options", "sql"),
    [
        (
            "--by 'carrier,late=dep_delay > 15' -a 'n=count()' -a 'share=sum(arr_delay) / count()'"
            " --having 'n > 5' --order-by share:desc --limit 4",
            "select carrier, dep_delay > 15 late, count(*) n, sum(arr_delay) / count(*) as share"
            " from flights group by all having n > 5 order by share desc limit 4",
        ),
        (
            "--by tailnum -a 'COUNT(*)' --order-by 'COUNT(*) DESC NULLS LAST' --limit 7"
            " --workers 2",
            'select tailnum, count(*) "COUNT(*)" from flights group by 1'
            " order by 2 desc, 1 limit 7",
        ),
        (
            "--by dest -a 'n=count()' --having \"count(*) > 3 and min(carrier) = 'AA'\""
            " --order-by 'floor(avg(dep_delay) / 10):desc,count(distinct tailnum)' --partitions 3",
            "select dest, count(*) n from flights group by 1"
            " having count(*) > 3 and min(carrier) = 'AA'"
            " order by floor(avg(dep_delay) / 10) desc, count(distinct tailnum), 1",
        ),
        (
            "--by 'lower(dest)' -a 'n=count()' --order-by 'length(lower(dest)),n'"
            " --having \"lower(dest) > 'l' and min(lower(dest)) != 'lower(dest)'\"",
            'select lower(dest) "lower(dest)", count(*) n from flights group by 1'
            " having lower(dest) > 'l' order by n, 1",
        ),
        (
            "--by 'substr(dest, 1, 1),month' -a 'n=count()' --limit 5",
            'select substr(dest, 1, 1) "substr(dest, 1, 1)", month, count(*) n from flights'
            " group by all order by all limit 5",
        ),
        (
            "--by carrier --rollup -a 'n=count()' --having 'rolled_up = 1 or n < 60'"
            " --order-by carrier:desc",
            "select carrier, grouping(carrier) rolled_up, count(*) n from flights"
            " group by rollup (carrier) having rolled_up = 1 or n < 60 order by 1 desc",
        ),
    ],
)
def test_query_matches_duckdb(options, sql, run_command):
    output = run_command("aggregate", FLIGHTS, *shlex.split(options)).assert_success()
    assert_matches_duckdb(output, sql)


def test_saved_states_keep_all_keys_and_merge_their_arithmetic(run_command, working_directory):
    options = "--by 'carrier,letter=left(dest, 1)' -a 'n=count()' -a 'mean=sum(dep_delay) / n'"
    for month in 1, 2:
        arguments = *shlex.split(options), "--where", f"month = {month}"
        command = f"aggregate --save {month}.state --having n>5 --limit 1"
        assert run_command(command, FLIGHTS, *arguments).assert_success().count("\n") == 2
    command = "merge 1.state 2.state --by letter --order-by mean:desc --limit 3 --having"
    assert_matches_duckdb(
        run_command(command, "count(*) > 10").assert_success(),
        "select left(dest, 1) letter, count(*) n, sum(dep_delay) / count(*) mean from flights"
        " group by 1 having n > 10 order by mean desc limit 3",
    )
    error = run_command(command, "max(dep_delay) > 10").assert_error()
    assert "--having: the states have no Max('dep_delay'); they have n, mean" in error


@pytest.mark.parametrize(
    "options",
    ["--limit 0", "--having n<0 --order-by n", "--where month>2 --order-by max(month) --limit 2"],
)
def test_empty_result_has_a_header(options, run_command):
    output = run_command(f"aggregate --by carrier -a n=count() {options}", FLIGHTS).assert_success()
    assert output == "carrier,n\n"


def test_clauses_read_members_of_a_result(run_command, working_directory):
    Path("a.csv").write_text("k,x,y\na,0,0\na,1,1\nb,0,0\nb,1,2\nc,0,0\nc,1,-1\nd,0,0\n")
    options = "-a fit=regression(y,x) -a s=fit.slope --having fit.slope>0 --order-by fit.slope:desc"
    output = run_command(f"aggregate a.csv --by k {options}").assert_success()
    assert pl.read_csv(output.encode()).select("k", "s").rows() == [("b", 2.0), ("a", 1.0)]


def test_column_names_that_look_like_sql_remain_columns(run_command, working_directory):
    Path("a.csv").write_text("a - b,max(a),a=b,a,b\nx,1,p,5,2\ny,2,q,5,2\n")
    arguments = "--by", "a - b,max(a),a=b,d=a - b", "--order-by", "max(a):desc,a - b"
    output = run_command("aggregate a.csv -a n=count()", *arguments).assert_success()
    assert output == "a - b,max(a),a=b,d,n\ny,2,q,3,1\nx,1,p,3,1\n"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--having 'totl > 1'", "--having: no key or aggregate 'totl'; did you mean 'total'?"),
        ("--having 'dep_delay > 1'", "--having: no key or aggregate 'dep_delay'"),
        ("--having 'maen(month) > 1'", "--having: no aggregate 'maen'; did you mean 'mean'?"),
        ("--having total", "a condition must be true or false"),
        ("--order-by 2", "--order-by: '2' has no key or aggregate"),
        ("--order-by total:down", "--order-by: cannot parse 'total:down'"),
        ("--limit -1", "must be an integer"),
        ("--by 'day=cast(departure as dat)'", "cannot evaluate 'cast(departure as dat)'"),
        ("--having 'max(month) > 1' --save a.state", "--having: the states have no Max('month')"),
    ],
)
def test_invalid_clause_is_rejected(options, message, run_command, working_directory):
    result = run_command("aggregate -a total=count()", FLIGHTS, *shlex.split(options))
    assert message in result.assert_error()


@pytest.mark.parametrize("workers", [1, 2])
def test_limit_shuffles_only_candidates(workers, run_command, working_directory):
    keys = pl.int_range(50_000, eager=True)
    table = pl.DataFrame({"k": keys, "x": keys * 7919 % 10_007})
    table.write_parquet("a.parquet")
    options = f"--by k -a x=sum(x) --order-by x:desc --limit 7 --stats --workers {workers}"
    _, output, stats = run_command(f"aggregate a.parquet {options}")
    assert output == table.sort("x", "k", descending=[True, False]).head(7).write_csv()
    shuffled_rows = re.search(r"SelectResults: 50,000 rows in, ([\d,]+) rows shuffled", stats)[1]
    assert int(shuffled_rows.replace(",", "")) <= 7 * 64


@pytest.mark.parametrize("command", ["select --columns", "aggregate -a n=count() --by"])
def test_comparison_without_a_name_is_rejected(command, run_command):
    assert "must be NAME=SQL" in run_command(command, "month>=2", FLIGHTS).assert_error()
