"""Files that are easy to misread: each gives the expected rows or an error with the cause."""

import sys
from pathlib import Path

import polars as pl
import pytest


@pytest.fixture
def run_on_file(run_command, working_directory):
    """Write `text` to `name` and run a command. Return its output lines, or its error."""

    def run_on_file(command, text="", name="t.csv"):
        if text:
            Path(name).write_text(text)
        result = run_command(command)
        return result.stderr if result.exit_code else result.stdout.splitlines()

    return run_on_file


MAX_TIMESTAMP = "9999-12-31 23:59:59.9999999"
PRECISE_TIMESTAMP = "2024-01-02 03:04:05.1234567"


@pytest.mark.parametrize(
    ("text", "command", "expected"),
    [
        (
            f"t\n{MAX_TIMESTAMP}\n{PRECISE_TIMESTAMP}\n",
            "select t.csv",
            ["t", MAX_TIMESTAMP, PRECISE_TIMESTAMP],
        ),
        (
            "t\n02/01/24 03:04:05.1234567\n",
            "select t.csv --date-format %d/%m/%y%t%T%.f",
            ["t", "02/01/24 03:04:05.1234567"],
        ),
        ("x\n9\n#DIV/0!\n100\n", "aggregate t.csv -a x=max(x)", ["x", "100"]),
        ("k,x\n1,NA\n", "aggregate t.csv -a n=count(x) -a x=mean(x)", ["n,x", "0,"]),
        ("k,x\nNA,1\n", "aggregate t.csv --by k -a n=count(x)", ["k,n", "NA,1"]),
        ("Sales\n\n2023,2024,2025\n1,2,3\n", "select t.csv", ["2023,2024,2025", "1,2,3"]),
        ("Staff\r\nwho;room\r\nann;b2\r\n", "select t.csv", ["who,room", "ann,b2"]),
        ("a,a\n1,2\n", "select t.csv", ["a,a_2", "1,2"]),
        ("a,a\n1,2\n", "aggregate t.csv -a n=count()", ["n", "1"]),
        ("#a,#b\n", "components t.csv --comment none", ["vertex,component", "#a,#a", "#b,#a"]),
        ("id,caller,callee\n7,a,b\n", "components t.csv", ["vertex,component", "a,a", "b,a"]),
        ('k\tv\n"a\t1\nb"\t2\n', "aggregate t.csv -a n=count() --quote none", ["n", "2"]),
        ("Staff\nwho,town\nann,Oslo\n", "select t.csv", ["who,town", "ann,Oslo"]),
        (
            "tags\nred;tan\nblue;pink\n",
            "select t.csv --delimiter ,",
            ["tags", '"red;tan"', '"blue;pink"'],
        ),
        ("n;k\n1.234.567.890;1\n", "select t.csv --columns n", ["n", "1234567890.0"]),
        ("from,to\nann,NA\n", "components t.csv", ["vertex,component", "NA,NA", "ann,NA"]),
    ],
)
def test_unusual_file_gives_expected_rows(run_on_file, text, command, expected):
    assert run_on_file(command, text) == expected


@pytest.mark.parametrize(
    ("text", "command", "cause"),
    [
        ("tags\nred;tan\nblue;pink\ngrey;teal\n", "select t.csv", "title or the header"),
        ("name,note,\nann,hi,absent\nbob,yo,3\ncy,x,4\n", "select t.csv", "line 1 or line 2"),
        ("# id,score\nann,absent\nbob,3\ncy,4\n", "select t.csv", "line 1 or line 2"),
        ("k,x\n1,NA\n", "aggregate t.csv -a n=count(x)", "--type x=float"),
        ("ip;n\n10.100.100.100;1\n", "select t.csv --distinct", "or an address"),
        ("from,to\n1,2\n2,NA\n", "components t.csv", "the vertex 'NA'"),
        ("x\n1\n", f"aggregate t.csv -a sum({'+'.join('x' * 300)})", "over 160 levels deep"),
        ("x\n1\n", f"aggregate t.csv -a sum({'+'.join('x' * 3000)})", "over 500 arithmetic"),
        ("a,b\n" + "1,2\n" * 200 + "x\n" * 300_000, "select t.csv", "line 202"),
    ],
    ids=range(9),
)
def test_ambiguous_file_error_names_cause(run_on_file, text, command, cause):
    assert cause in run_on_file(command, text)


def test_null_in_single_column_round_trips(run_on_file):
    run_on_file("select t.csv --columns k -o k.csv", "k,v\n,1\nx,2\n")
    assert run_on_file("aggregate k.csv -a rows=count() -a n=count(k)") == ["rows,n", "2,1"]


@pytest.mark.parametrize("output", ["in/all.csv", "in/all/", "in/"])
def test_earlier_output_among_inputs_is_rejected(run_on_file, output):
    Path("in").mkdir()
    command = f"select in -o {output}"
    assert run_on_file(command, "k\n1\n", "in/t.csv") == []
    assert "would count twice" in run_on_file(command)
    assert run_on_file(f"select in/t.csv -o {output}") == []


def test_shard_directory_can_replace_itself(run_on_file):
    run_on_file("select t.csv -o all/", "k\n1\n2\n")
    run_on_file("select all --where k>1 -o all/")
    assert run_on_file("select all") == ["k", "2"]


def test_txt_file_is_read_as_table_when_column_is_named(run_on_file):
    assert run_on_file("sort t.txt --by k", "k\tv\n2\tb\n1\ta\n", "t.txt") == ["k,v", "1,a", "2,b"]


def test_null_option_applies_to_parquet(run_on_file):
    pl.DataFrame({"x": [-999, 1], "s": ["-999", "a"], "l": [[-999], []]}).write_parquet("t.parquet")
    assert run_on_file("select t.parquet --null -999") == ["x,s,l", ",,[-999]", "1,a,[]"]


def test_rejecting_every_row_gives_only_header(run_on_file):
    command = "select t.jsonl --type b=int --bad-rows bad.csv"
    assert run_on_file(command, '{"a":[1],"b":"x"}\n', "t.jsonl") == ["a,b"]


@pytest.mark.parametrize(("stream", "path"), [("stdin", "-"), ("stdout", "t.csv")])
def test_closed_stream_error_names_stream(run_on_file, monkeypatch, stream, path):
    with monkeypatch.context() as patch:
        patch.setattr(sys, stream, None)
        assert "is closed" in run_on_file(f"select {path}", "k\n1\n")
