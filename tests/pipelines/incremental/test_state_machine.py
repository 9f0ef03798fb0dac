"""Random sequences of changes, kills and damage never change the result of the next run."""

import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule

import monoidal as m
from monoidal.pipelines.incremental import merge_tree
from tests.support.incremental import assert_equals_full_run, list_cache_files, run_until_killed

#: A random last row may look like a total.
READ = {"totals": "keep"}
QUERIES = [
    {
        "aggregator": m.Record(n=m.Count(), total=m.Sum("x"), top=m.Max("x")),
        "by": "k",
        "read": READ,
    },
    {"aggregator": m.Record(keys=m.ToSet("k"), low=m.Min("x")), "read": READ},
]
#: "a" makes the keys of all files text, "0.3" makes all numbers floats.
ROWS = st.lists(
    st.tuples(st.sampled_from(["1", "2", "+2", "", "a"]), st.sampled_from(["1", "4", "6", "0.3"])),
    min_size=1,
    max_size=3,
)
MAX_DAYS = 12
DAYS = st.integers(0, MAX_DAYS - 1)


class IncrementalJob(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.directory = Path(tempfile.mkdtemp())
        self.cache_directory = self.directory / "cache"
        self.query = QUERIES[0]
        self.monkeypatch = pytest.MonkeyPatch()
        self.monkeypatch.setattr(merge_tree, "MAX_CHILDREN", 3)

    def list_files(self):
        return sorted(self.directory.glob("*.csv"))

    @initialize(days=st.lists(ROWS, min_size=4, max_size=MAX_DAYS))
    def create_input(self, days):
        for day, rows in enumerate(days):
            self.add_or_replace_file(day, rows)
        self.rerun()

    @rule(day=DAYS, rows=ROWS)
    def add_or_replace_file(self, day, rows):
        lines = "".join(f"{key},{value}\n" for key, value in rows)
        (self.directory / f"{day:02}.csv").write_text(f"k,x\n{lines}")

    @rule(index=DAYS)
    def rewrite_file_with_equal_size(self, index):
        path = select_cyclically(self.list_files(), index)
        path.write_text(path.read_text().translate(str.maketrans("146", "461")))

    @precondition(lambda self: len(self.list_files()) > 1)
    @rule(index=DAYS)
    def delete_file(self, index):
        select_cyclically(self.list_files(), index).unlink()

    @rule(query=st.sampled_from(QUERIES))
    def change_query(self, query):
        self.query = query

    @rule(index=st.integers(0, 20), is_removed=st.booleans())
    def damage_cache(self, index, is_removed):
        if paths := list_cache_files(self.cache_directory):
            path = select_cyclically(paths, index)
            if is_removed:
                path.unlink()
            else:
                path.write_bytes(path.read_bytes()[::-1])

    @rule(operation_index=st.integers(0, 12))
    def kill_run(self, operation_index):
        arguments = self.directory, self.cache_directory
        run_until_killed(*arguments, operation_index=operation_index, **self.query)

    @rule()
    def rerun(self):
        arguments = self.directory, self.cache_directory
        counters = assert_equals_full_run(*arguments, **self.query)
        file_count = len(self.list_files())
        assert counters["files_read"] + counters["files_reused"] == file_count
        assert len(list(self.cache_directory.glob("*/*.states"))) < 2 * file_count

    def teardown(self):
        try:
            if self.list_files():
                self.rerun()
        finally:
            self.monkeypatch.undo()
            shutil.rmtree(self.directory)


def select_cyclically(paths, index):
    return paths[index % len(paths)]


TestIncrementalJob = IncrementalJob.TestCase
# Shrinking would run thousands of pipelines.
TestIncrementalJob.settings = settings(
    max_examples=8, stateful_step_count=14, phases=[Phase.generate]
)
