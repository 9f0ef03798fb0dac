"""The same rows are not merged twice, and different rows are."""

import shutil

import apache_beam as beam
import polars as pl
import pytest

import monoidal as m
from monoidal import pipelines as mp
from monoidal.monoids.persistence import saves
from monoidal.monoids.persistence.double_counting import merge_saves
from monoidal.pipelines.aggregation.rollup import get_manifests
from monoidal.runners import pipeline
from tests.support.state_files import read_header

DAY_1 = "month,k\n1,a\n2,b\n"
DAY_2 = "month,k\n3,a\n4,b\n"
LARGE = "month,k\n" + "".join(f"{index},a\n" for index in range(20_000))
COUNT = "--by k -a n=count()"


def build_save(paths, *steps, p=None):
    """Return the save of a count of `paths` after `steps`, without running it."""
    table = (p or pipeline("direct")) | mp.Read(paths)
    for index, step in enumerate(steps):
        table |= f"Step {index}" >> (mp.Select(step) if isinstance(step, str) else step)
    return get_save(table)


def get_save(table):
    (manifest,) = get_manifests(table | mp.Aggregate(m.Count()).states())
    (save,) = saves.deserialize_saves(saves.serialize_saves(manifest.saves, "day.state"))
    return save


def assert_merge_outcome(first, second, cause):
    """Both orders are rejected with `cause`, or accepted if that is None."""
    for left, right in (first, second), (second, first):
        states = [{left: "left"}, {right: "right"}]
        if cause is None:
            assert len(merge_saves(states, [], assume_disjoint=False)) == 2
        else:
            with pytest.raises(m.MonoidalError, match=f"^right: .*{cause}"):
                merge_saves(states, [], assume_disjoint=False)


@pytest.mark.parametrize(
    ("first", "second", "cause"),
    [
        pytest.param(("a.csv", DAY_1), ("a.csv", DAY_1), "would count", id="retry"),
        pytest.param(("a.csv", DAY_1), ("b.csv", DAY_1), None, id="equal days"),
        pytest.param(("01-01/a.csv", DAY_1), ("01-02/a.csv", DAY_1), None, id="date directories"),
        pytest.param(("d=1/a.csv", LARGE), ("d=2/a.csv", LARGE), None, id="partitions"),
        pytest.param(("new/a.csv", DAY_1), ("old/a.csv", DAY_1), "that file", id="moved"),
        pytest.param(("a.csv", LARGE), ("b.csv", LARGE), "its copy [ab].csv", id="copied"),
        pytest.param(("a.csv", DAY_1), ("a.csv", DAY_2), None, id="overwritten"),
        pytest.param(("a.csv", DAY_1), ("a.csv", DAY_1 + "5,c\n"), "same lines", id="appended"),
        pytest.param(("a.csv", LARGE[:40]), ("a.csv", LARGE), "same lines", id="grown"),
        pytest.param(("a.csv", "month,k\n"), ("a.csv", "month,k\n"), None, id="empty twice"),
        pytest.param(("a.csv", "month,k\n"), ("a.csv", DAY_1), None, id="empty, then rows"),
    ],
)
def test_files_are_compared_by_name_and_contents(write_file, first, second, cause):
    write_file(*first)
    first_save = build_save(first[0])
    write_file(*second)
    assert_merge_outcome(first_save, build_save(second[0]), cause)


def test_id_is_independent_of_the_spelling_of_paths_and_filters(write_file, working_directory):
    write_file("days/a.csv", DAY_1)
    write_file("days/b.csv", DAY_2)
    (working_directory / "link").symlink_to("days")
    spellings = ["days", "./days/*.csv", "link", ["days/b.csv", working_directory / "days/a.csv"]]
    ids = {build_save(paths, "month=1").id for paths in spellings}
    assert ids == {build_save("days", "month = 1").id} != {build_save("days", "month = 2").id}


def test_overlapping_sets_of_files_are_rejected(write_file):
    for day in 1, 2, 3:
        write_file(f"day{day}.csv", f"month,k\n{day},a\n")
    first = build_save("day[12].csv")
    assert_merge_outcome(first, build_save("day[23].csv"), "rows of day2.csv, and left holds")
    assert_merge_outcome(first, build_save("day3.csv"), None)


@pytest.mark.parametrize(
    ("first", "second", "cause"),
    [
        (["month = 1"], ["month = 2"], None),
        (["k = 'a'", "month < 2"], ["k = 'a' and month >= 2"], None),
        (["month = 1"], [], r"\(where month = 1\)"),
        (["month = 1"], ["k = 'b'"], "assume_disjoint=True"),
        ([mp.Select(bool)], [mp.Select(bool)], "<function>"),
        ([mp.ToRows(), beam.Map(dict)], [], "that file"),
        ([mp.ToRows(), "month = 1"], [mp.ToRows(), "month = 2"], None),
        (["month = 1", mp.Project("k")], ["month = 2"], None),
        ([mp.Project(month="month + 1"), "month = 2"], ["month = 1"], "that file"),
    ],
)
def test_filters_of_one_file_must_be_disjoint(write_file, first, second, cause):
    write_file("a.csv", DAY_1)
    assert_merge_outcome(build_save("a.csv", *first), build_save("a.csv", *second), cause)


def test_only_the_selected_partitions_are_recorded(write_file):
    for day in 1, 2, 3:
        write_file(f"table/day={day}/part.csv", DAY_1)
    ((source,),) = build_save("table", "day = 2").tables
    assert [file.name for file in source.files] == ["day=2/part.csv"]


@pytest.mark.parametrize("is_lookup_first", [False, True])
def test_days_may_be_joined_with_the_same_table(write_file, is_lookup_first):
    def build_joined_save(path):
        p = pipeline("direct")
        tables = [p | mp.Read(path), p | mp.Read("names.csv")]
        return get_save(tables[:: -1 if is_lookup_first else 1] | mp.Join("k"))

    write_file("a.csv", DAY_1)
    write_file("b.csv", DAY_2)
    write_file("names.csv", "k,name\na,first\n")
    first = build_joined_save("a.csv")
    assert_merge_outcome(first, build_joined_save("b.csv"), None)
    assert_merge_outcome(first, build_joined_save("a.csv"), "that file")
    if not is_lookup_first:
        write_file("names.csv", "k,name\na,renamed\n")
        assert_merge_outcome(first, build_joined_save("a.csv"), "that file")


@pytest.mark.parametrize("concat", [beam.Flatten(), mp.Union(all=True)])
def test_concatenated_tables_include_each_file(write_file, concat):
    write_file("a.csv", DAY_1)
    write_file("b.csv", DAY_2)
    p = pipeline("direct")
    both = get_save((p | mp.Read("a.csv"), p | mp.Read("b.csv")) | concat)
    assert_merge_outcome(both, build_save("b.csv"), "rows of b.csv")


def test_rows_that_are_not_read_from_files_are_not_compared():
    first, second = (get_save(pipeline("direct") | beam.Create([{"k": 1}])) for _ in range(2))
    assert_merge_outcome(first, second, None)


def test_old_saves_are_compacted(write_file, monkeypatch):
    days = []
    for day in range(3):
        write_file(f"{day}.csv", DAY_1)
        days.append(build_save(f"{day}.csv"))
    monkeypatch.setattr(saves, "MAX_DETAILED_FILES", 1)
    monkeypatch.setattr(saves, "MAX_RECORDED_FILES", 2)
    oldest, older, newest = saves.deserialize_saves(saves.serialize_saves(days, "total"))
    assert (oldest.tables, older.tables[0][0].files[0].name, newest) == ((), "", days[2])
    assert_merge_outcome(oldest, days[0], "would count")
    assert_merge_outcome(older, build_save("1.csv", "month = 1"), "may count")


def test_commands_reject_a_retry_and_show_filters(run_line, write_file):
    write_file("a.csv", DAY_1)
    for name, where in ("january", "month = 1"), ("retry", "month = 1"), ("b", "k = 'b'"):
        run_line(f'aggregate a.csv {COUNT} --where "{where}" --save {name}').assert_success()
    assert "  files     a.csv\n  where     month = 1\n" in run_line("inspect january").stderr
    assert run_line("merge january b").assert_error() == (
        "monoidal: b: it holds rows of a.csv (where k = 'b'), and january holds rows of that file"
        " (where month = 1); merging may count rows twice; if no row is in both, set"
        " --assume-disjoint\n"
    )
    output = run_line("merge january b --assume-disjoint --save total").assert_success()
    assert output == "k,n\na,1\nb,1\n"
    assert run_line("merge total").assert_success() == output
    error = run_line("merge total retry --assume-disjoint").assert_error()
    assert "retry: it holds the rows saved as retry" in error


def test_standard_input_is_identified_by_its_contents(run_line):
    for name, text in ("first", DAY_1), ("retry", DAY_1), ("second", DAY_2):
        run_line(f"aggregate - {COUNT} --save {name}", stdin=text.encode()).assert_success()
    ids = [read_header(name)["saves"][0]["id"] for name in ("first", "retry", "second")]
    assert ids[0] == ids[1] != ids[2]
    assert run_line("merge first second").assert_success() == "k,n\na,2\nb,2\n"


def test_parquet_files_with_a_common_start_are_different_days(working_directory):
    days = []
    for day in 1, 2:
        frame = pl.DataFrame({"k": ["a\n" * 300], "day": [day]})
        frame.write_parquet("today.parquet", compression="uncompressed")
        days.append(build_save("today.parquet"))
    assert_merge_outcome(*days, None)
    shutil.copy("today.parquet", "other.parquet")
    assert_merge_outcome(days[1], build_save(["other.parquet", "today.parquet"]), "that file")
