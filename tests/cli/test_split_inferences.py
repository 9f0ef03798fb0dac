"""Inputs that are read separately give the result of one job, or an error that names the option."""

import pathlib

import pytest

import monoidal as m
from monoidal import pipelines as mp
from monoidal.runners import pipeline
from tests.support.state_files import read_header

JOB = ["--by", "k", "-a", "n=count()"]
CODES, NAMES = "US,1\nNA,NA\n", "N14,1\nNA,NA\n"
#: The rows of two inputs, and the options that the error must name.
CONFLICTS = [
    (CODES, NAMES, ["--null NA", "--type k=text"]),
    (NAMES, "NA,1\n", ["--null NA", "--type k=text"]),
    (NAMES, "N15,1\nNA,2\n", ["--null NA", "--type k=text"]),
    ("N14,1\nNULL,2\n", "N15,1\nN16,NULL\n", ["--null NULL", "--type k=text"]),
    ("N14,NA\nNA,NA\n", "N15,1\nNA,2\n", ["--null NA", "--type k=text"]),
    ("3.1,1\n", "3.10,1\n", ["--type k=text", "--type k=float"]),
    ("3.10,1\n3.11,1\n", "3.9,1\n", ["--type k=text", "--type k=float"]),
]
AGREEMENTS = [
    (CODES, "NA,1\nUK,2\n"),
    (NAMES, "N15,1\nNA,NA\n"),
    ("N14,1\nNA,2\n", "N15,1\nNA,2\n"),
    ("2.50,1\n", "2.50,1\n19.99,1\n"),
    ("2.5,1\n", "19.99,1\n"),
]


@pytest.fixture
def get_output(run_command, working_directory):
    """Run a command. Return its stdout, or raise its error line as a `MonoidalError`."""

    def get_output(*arguments, stdin=""):
        result = run_command(*arguments, stdin=stdin.encode())
        if result.exit_code:
            raise m.MonoidalError(result.assert_error())
        return result.stdout

    return get_output


def write_inputs(first, second):
    pathlib.Path("a.csv").write_text("k,v\n" + first)
    pathlib.Path("b.csv").write_text("k,v\n" + second)


def merge_states(get_output, options):
    for name in "ab":
        get_output("aggregate", f"{name}.csv", *options, "--save", f"{name}.state")
    return get_output("merge", "a.state", "b.state")


def reduce_splits(get_output, options):
    splits = [pathlib.Path(f"{name}.csv").read_text() for name in "ab"]
    mapped = "".join(get_output("stream", "map", *options, stdin=split) for split in splits)
    lines = sorted(mapped.splitlines(keepends=True))
    return get_output("stream", "reduce", *options, stdin="".join(lines))


@pytest.mark.parametrize("combine_inputs", [merge_states, reduce_splits])
@pytest.mark.parametrize(("first", "second", "remedies"), CONFLICTS)
def test_conflict_names_options_that_resolve_it(
    get_output, combine_inputs, first, second, remedies
):
    write_inputs(first, second)
    with pytest.raises(m.MonoidalError, match=f"column 'k'.*{' or '.join(remedies)}"):
        combine_inputs(get_output, JOB)
    options = [*JOB, *remedies[0].split()]
    expected = get_output("aggregate", "a.csv", "b.csv", *options)
    assert combine_inputs(get_output, options) == expected


@pytest.mark.parametrize("combine_inputs", [merge_states, reduce_splits])
@pytest.mark.parametrize(("first", "second"), AGREEMENTS)
def test_agreeing_inputs_equal_one_job(get_output, combine_inputs, first, second):
    write_inputs(first, second)
    assert combine_inputs(get_output, JOB) == get_output("aggregate", "a.csv", "b.csv", *JOB)


@pytest.mark.parametrize(
    ("first", "second"),
    [(CODES, "UK,1\nUS,2\nother,3\n"), (NAMES, "N15,1\nUS,2\n"), (NAMES, "N15,unknown\n")],
)
def test_state_without_marker_merges_as_one_job(get_output, first, second):
    write_inputs(first, second)
    assert merge_states(get_output, JOB) == get_output("aggregate", "a.csv", "b.csv", *JOB)


@pytest.mark.parametrize(("first", "second"), [(CODES, "N14,1\nN15,2\n"), (NAMES, "US,1\nUK,2\n")])
def test_state_without_marker_counts_towards_codes(get_output, first, second):
    write_inputs(first, second)
    with pytest.raises(m.MonoidalError, match=r"most values .* --null NA or --type k=text"):
        merge_states(get_output, JOB)


def test_merged_state_keeps_inferences(get_output):
    write_inputs(CODES, "UK,1\n")
    merge_states(get_output, JOB)
    assert list(read_header("b.state")["inferences"].values()) == [{"k": {"code_margin": 1}}]
    get_output("merge", "a.state", "b.state", "--save", "total.state")
    write_inputs(NAMES, "")
    get_output("aggregate", "a.csv", *JOB, "--save", "new.state")
    with pytest.raises(m.MonoidalError, match=r"code in total\.state and .* in new\.state"):
        get_output("merge", "total.state", "new.state")


@pytest.mark.parametrize("saves_states", [False, True])
def test_new_states_are_validated_before_output(get_output, saves_states):
    write_inputs(CODES, NAMES)
    get_output("aggregate", "a.csv", *JOB, "--save", "a.state")
    with pytest.raises(Exception, match="`null='NA'`"), pipeline("direct") as p:
        new_states = p | mp.Read("b.csv") | mp.Aggregate(m.Record(n=m.Count()), "k").states()
        states = p | mp.ReadStates("a.state"), new_states
        if saves_states:
            states | mp.WriteStates("output.csv")
        else:
            states | mp.Rollup() | mp.Write("output.csv")
    assert not pathlib.Path("output.csv").exists()


def test_several_reducers_require_a_type_for_text_with_markers(get_output, monkeypatch):
    monkeypatch.setenv("mapreduce_job_reduces", "2")
    with pytest.raises(m.MonoidalError, match="--type k=TYPE"):
        get_output("stream", "map", *JOB, stdin="k,v\n" + CODES)


@pytest.mark.parametrize("reducer_count", ["1", "2"])
def test_mappers_need_the_mark_of_a_strict_file(get_output, monkeypatch, reducer_count):
    monkeypatch.setenv("mapreduce_job_reduces", reducer_count)
    pathlib.Path("a.csv").write_text('"k",v\n"1.50",1\n')
    pathlib.Path("b.csv").write_text('"1.5",2\n"",3\n,4\n')
    with pytest.raises(m.MonoidalError, match=r"strict quoting.*--columns with the quotes"):
        reduce_splits(get_output, [*JOB, "--columns", "k,v"])
    actual = reduce_splits(get_output, [*JOB, "--columns", '"k",v', "--output-format", "csv"])
    assert actual == '"k",n\n"",1\n"1.5",1\n"1.50",1\n,1\n'
