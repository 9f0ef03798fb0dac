"""The commands `aggregate --save`, `merge` and `inspect`."""

import shutil

import polars as pl
import pytest

COUNT_BY_ZIP = ("--by", "zip", "-a", "n=count()")
MERGED_CSV = "zip,n\n10001,2\n10002,1\nSW1,1\n"


@pytest.fixture
def run_cleanly(run_command, working_directory):
    """Like `run_command`, and asserts that no temporary file remains."""

    def run(*arguments):
        result = run_command(*arguments)
        assert not list(working_directory.glob(".*"))
        return result

    return run


@pytest.fixture
def get_output(run_cleanly):
    """Returns the standard output of a successful command, followed by its standard error."""

    def run(*arguments):
        result = run_cleanly(*arguments)
        return result.assert_success() + result.stderr

    return run


@pytest.fixture(autouse=True)
def save_example_states(get_output, working_directory):
    """Creates `a.state` and `b.state` from CSV files, and merges them into `total`."""
    (working_directory / "a.csv").write_text("zip,id,at\n10001,1,2024-01-01\n10002,2,2024-01-02\n")
    (working_directory / "b.csv").write_text("zip,id,at\n10001,1,2024-01-02\nSW1,x,2024-01-03\n")
    for name in "ab":
        options = *COUNT_BY_ZIP, "--type", "zip=text", "--save", f"{name}.state"
        get_output("aggregate", f"{name}.csv", *options)
    assert get_output("merge", "*.state", "--save", "total") == MERGED_CSV


@pytest.mark.parametrize("path", ["a.csv", "b.csv"])
def test_save_does_not_change_output(get_output, path):
    command = "aggregate", path, *COUNT_BY_ZIP, "--type", "zip=text"
    assert get_output(*command, "--save", "new") == get_output(*command)


def test_merge_drops_keys_and_adds_subtotals(get_output):
    assert get_output("merge", "total", "--by", "") == "n\n4\n"
    assert get_output("merge", "total", "--rollup").endswith("SW1,0,1\n,1,4\n")


def test_merge_of_empty_state_prints_header(get_output):
    get_output("aggregate", "a.csv", *COUNT_BY_ZIP, "--where", "id < 0", "--save", "empty")
    assert get_output("merge", "empty") == "zip,n\n"


def test_inspect_prints_results_and_header(get_output):
    output = get_output("inspect", "total")
    assert output.startswith(MERGED_CSV)
    expected = ["version 2", "MurmurHash3", "zip: text", "n=Count()", "a.state at", "b.state at"]
    assert [text for text in expected if text not in output] == []
    assert '"aggregate": "count"' in get_output("inspect", "total", "--json")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("a.state a.state", "a.state: it holds the rows saved as a.state"),
        ("a.state copy", "copy: it holds the rows saved as a.state"),
        ("total b.state", "and so does total; merging would count them twice"),
        ("total --by zap", "total: no key 'zap'; did you mean 'zip'?"),
        ("a.csv", "a.csv: it is not a stored state"),
        ("table", "table: it is Parquet, but not a stored state"),
        ("total --save a.csv", "a.csv: it exists and is not a stored state"),
        ("total --save .", "a directory that contains other files"),
        ("total --save x.parquet -o x.parquet", "both name x.parquet"),
    ],
)
def test_merge_rejects_invalid_arguments(run_cleanly, arguments, message):
    shutil.copy("a.state", "copy")
    pl.DataFrame({"n": [1]}).write_parquet("table")
    assert message in run_cleanly("merge", *arguments.split()).assert_error()


def test_type_mismatch_names_the_type_flag(get_output, run_cleanly):
    get_output("aggregate", "a.csv", *COUNT_BY_ZIP, "--save", "numbers")
    assert "as with --type zip=text" in run_cleanly("merge", "numbers", "b.state").assert_error()
