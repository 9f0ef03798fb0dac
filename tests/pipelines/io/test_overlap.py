"""Conflicting paths of one pipeline are rejected while it is built."""

import apache_beam as beam
import polars as pl
import pytest

import monoidal as m
from monoidal import pipelines as mp
from tests.support.pipelines import make_beam_pipeline


@pytest.mark.parametrize("pattern", ["", "*.csv", "list", "link"])
@pytest.mark.parametrize("writes_first", [False, True])
def test_earlier_output_among_other_input_is_rejected(pattern, writes_first, tmp_path):
    directory = tmp_path / "data"
    directory.mkdir()
    (directory / "in.csv").write_text("n\n1\n")
    (tmp_path / "link").symlink_to(directory)
    output_path = directory / "out.csv"

    def run_job():
        paths = {"list": sorted(directory.glob("*.csv")), "link": tmp_path / "link"}
        with make_beam_pipeline() as p:
            if writes_first:
                p | beam.Create([{"n": 1}]) | mp.Write(output_path)
            table = p | mp.Read(paths.get(pattern, directory / pattern))
            table | "Copy" >> mp.Write(tmp_path / "copy.csv" if writes_first else output_path)

    run_job()
    with pytest.raises(m.MonoidalError, match=r"includes .*out\.csv, the earlier output"):
        run_job()
    assert output_path.read_text() == "n\n1\n"


def apply_sink(p, label, sink_name, path):
    table = p | f"{label} read" >> mp.Read(
        "in.csv", bad_rows=path if sink_name == "bad_rows" else None
    )
    if sink_name == "Write":
        table | label >> mp.Write(path)
    elif sink_name == "WriteStates":
        table | f"{label} count" >> mp.Aggregate(m.Count()).states() | label >> mp.WriteStates(path)


SINK_NAMES = ["Write", "WriteStates", "bad_rows"]


@pytest.mark.parametrize("first_sink", SINK_NAMES)
@pytest.mark.parametrize("second_sink", SINK_NAMES)
@pytest.mark.parametrize(
    ("first_path", "second_path"),
    [("out.csv", "out.csv"), ("out.csv", "link/out.csv"), ("out/", "./out/"), ("a.csv/", "a.csv")],
)
def test_two_sinks_with_one_path_are_rejected(
    first_sink, second_sink, first_path, second_path, working_directory
):
    (working_directory / "in.csv").write_text("n\n1\n")
    (working_directory / "link").symlink_to(working_directory)
    p = make_beam_pipeline()
    apply_sink(p, "First", first_sink, first_path)
    with pytest.raises(m.MonoidalError, match=f"`{first_sink}` and `{second_sink}` both name"):
        apply_sink(p, "Second", second_sink, second_path)


def test_two_reads_can_share_one_bad_rows_file(working_directory):
    for name in "ab":
        (working_directory / f"{name}.csv").write_text(f"n\n1\n{name}\n")
    first, second = (mp.Read(f"{name}.csv", types={"n": int}, bad_rows="bad.csv") for name in "ab")
    first.share_bad_rows_file(second)
    with make_beam_pipeline() as p:
        p | first
        p | second
    assert pl.read_csv("bad.csv")["text"].to_list() == ["a", "b"]
