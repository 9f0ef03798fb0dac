from pathlib import Path

import duckdb
import polars as pl
import pytest

FLIGHTS = Path(__file__).parents[2] / "examples" / "flights.csv"
FILES = {
    "a.csv": "id,name\n2,bo\n1,al\n1,al\n,nobody\n",
    "b.csv": "name,id\nal,1\ncy,3\nnobody,\n",
    "capitals.csv": "ID;name\n2;al\n2;bo\n",
    "orders.jsonl": '{"who": 1, "name": "tea"}\n{"who": 4}\n',
    "none.jsonl": "",
    "zips.csv": "id,town\n01,Agawam\n2,Boston\n",
}


@pytest.fixture(autouse=True)
def input_files(working_directory):
    for name, text in FILES.items():
        (working_directory / name).write_text(text)


@pytest.fixture
def get_output(run_command):
    """Run a command. Return its stdout split at whitespace (None on failure), and its stderr."""

    def get_output(*arguments, **options):
        result = run_command(*arguments, **options)
        return None if result.exit_code else result.stdout.split(), result.stderr

    return get_output


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("select a.csv --columns name --distinct", "name bo al nobody"),
        ("select a.csv --where id>5", "id,name"),
        ("union a.csv b.csv", "id,name 1,al 2,bo 3,cy ,nobody"),
        ("difference zips.csv none.jsonl", "id,town 01,Agawam 2,Boston"),
        ("intersect a.csv b.csv --all", "id,name 1,al ,nobody"),
        ("difference a.csv b.csv --all", "id,name 1,al 2,bo"),
        ("join a.csv capitals.csv", "id,name 2,bo"),
        ("join a.csv a.csv --on Id --how anti", "Id,name ,nobody"),
        (
            "join b.csv orders.jsonl --on id=who --how right --suffix 2",
            "name,id,who,name2 al,1,1,tea ,,4,",
        ),
        ("join a.csv zips.csv --type id=text --type town=text", '"id",name,town "2",bo,Boston'),
    ],
)
def test_relational_command_prints_expected_rows(get_output, command, expected):
    assert get_output(command) == (expected.split(), "")


def test_select_agrees_with_duckdb_in_order(get_output):
    where, gain = "dep_delay > 5 and origin in ('JFK', 'EWR')", "coalesce(dep_delay - arr_delay, 0)"
    columns = f"dest, gain={gain},route=concat(origin, ',', dest),near=dest='BOS'"
    get_output("select -o out.parquet", FLIGHTS, "--where", where, "--columns", columns)
    query = f"select dest, {gain} gain, origin || ',' || dest route, dest = 'BOS' as near"
    expected = duckdb.sql(
        f"{query} from read_csv('{FLIGHTS}', nullstr='NA') where {where}"
    ).fetchall()
    assert pl.read_parquet("out.parquet").rows() == expected != []


def test_stats_name_selected_join_strategy(get_output):
    rows, stats = get_output("join a.csv b.csv --on id --stats")
    assert "Join (broadcast): 7 rows in, 2 rows out" in stats
    for name in "ab":
        get_output(f"select {name}.csv --partition-by id --partitions 2 -o {name}/")
    merged, stats = get_output("join a b --on id --stats")
    assert "Join (merge): 7 rows in, 2 rows out\n" in stats
    assert merged == rows


def test_bad_rows_of_both_tables_are_written(get_output):
    Path("c.csv").write_text("id\n1\nx\n")
    rows, stderr = get_output("union c.csv - --type id=int --bad-rows bad.csv", stdin=b"id\ny\n2\n")
    assert (rows, stderr) == (["id", "1", "2"], "monoidal: wrote 2 bad rows to bad.csv\n")
    assert pl.read_csv("bad.csv")["text"].to_list() == ["x", "y"]


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("join a.csv zips.csv", "as with --type id=text"),
        ("join a.csv b.csv --on nmae", "the left table has no column 'nmae'"),
        ("join a.csv b.csv --on ,", "names no column"),
        ("join a.csv b.csv --type zip=text", "no column 'zip'"),
        ("join a.csv b.csv --strategy merge", "--partition-by"),
        ("join - -", "only once"),
        ("union a.csv zips.csv", "must have the same columns"),
        ("select a.csv --columns nmae", "no column 'nmae'"),
        ("select a.csv --columns n=", "NAME=SQL"),
        ("select a.csv --partition-by id", "-o DIR/"),
        ("select a.csv --partition-by di -o out/", "no column 'di'"),
    ],
)
def test_invalid_arguments_give_one_error_line(get_output, command, cause):
    stdout, error = get_output(command)
    assert stdout is None
    assert cause in error
    assert error.count("\n") == 1
