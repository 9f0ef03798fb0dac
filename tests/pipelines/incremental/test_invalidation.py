"""Nothing stale is used, and a change recomputes only what it affects."""

import os
import sys
from datetime import date
from types import ModuleType

import fastavro
import polars as pl
import pytest

import monoidal as m
from monoidal import pipelines as mp
from monoidal.formats.read_options import ReadOptions
from monoidal.pipelines.incremental import cached_states, evaluation, input_groups
from monoidal.pipelines.incremental.fingerprints import compute_fingerprint
from monoidal.storage import LocalStorage, file_versions
from monoidal.values.expressions import Expression
from monoidal.values.expressions.syntax_tree import Node
from tests.support.commands import run_python
from tests.support.incremental import list_cache_files, run_aggregation
from tests.support.state_files import make_example_record

COUNTS = m.Record(n=m.Count("x"), values=m.ToSet("x"))


@pytest.mark.parametrize(
    ("changes", "expected_read_count"),
    [
        ({"rollup": True}, 0),
        ({"partitions": 3, "workers": 2}, 0),
        ({"by": "x"}, 2),
        ({"steps": [mp.Select("x > 1")]}, 2),
        ({"steps": [mp.Project("k", x="x + 1")]}, 2),
        ({"read": {"null": "2"}}, 2),
        ({"read": {"types": {"x": "text"}}}, 2),
    ],
)
def test_changed_query(write_files, check_run, cache_directory, changes, expected_read_count):
    write_files({"a.csv": "k,x\na,1\n", "b.csv": "k,x\nb,2\n"})
    check_run(COUNTS, by="k")
    assert check_run(COUNTS, **{"by": "k"} | changes)["files_read"] == expected_read_count
    assert len(list_cache_files(cache_directory)) == 3


def test_changed_aggregator_keeps_the_scans(write_files, check_run):
    write_files({"a.csv": "x\n1\n", "b.csv": "x\n2\n"})
    check_run(m.Max("x"))
    counters = check_run(m.Min("x"))
    assert (counters["files_scanned"], counters["files_read"]) == (0, 2)


def test_changed_version(write_files, check_run, cache_directory, monkeypatch):
    write_files({"a.csv": "x\n1\n"})
    check_run(COUNTS)
    monkeypatch.setattr(cached_states, "get_code_version", lambda: "next")
    counters = check_run(COUNTS)
    assert (counters["files_scanned"], counters["files_read"]) == (1, 1)
    assert len(list_cache_files(cache_directory)) == 2


def test_changed_function_of_the_same_name(write_files, check_run):
    write_files({"a.csv": "x\n3\n"})
    check_run(m.Sum(lambda row: row["x"] + 1, name="total"))
    assert check_run(m.Sum(lambda row: row["x"] + 2, name="total"))["files_read"] == 1


#: Each defines `root`, whose result depends on the constant `$`.
USER_MODULES = {
    "class attribute": "class Rates: fee = $\nroot = lambda x: x * Rates.fee",
    "instance attribute": "class Rates: pass\nr = Rates()\nr.fee = $\nroot = lambda x: x * r.fee",
    "inherited attribute": "class Base: fee = $\nclass Fees(Base): pass\nroot = Fees()",
    "property": "class Fees:\n @property\n def fee(self): return $\nroot = Fees()",
    "static method": "class Fees:\n @staticmethod\n def get(): return $\nroot = lambda: Fees.get()",
    "special method": "class Fees:\n def __getitem__(self, x): return $\nroot = Fees()",
    "keyword default": "def root(x, *, fee=$): return x * fee",
    "cached function": "import functools\nroot = functools.cache(lambda x: x * $)",
    "compiled function": "import numba\nf = numba.njit(lambda x: x * $)\nroot = lambda x: f(x)",
    "function in a dict": "rules = {'a': lambda x: x * $}\nroot = lambda x: rules['a'](x)",
    "array in a dict": "import numpy\nd = {0: numpy.ones(5000)}\nd[0][2500] = $\nroot = lambda: d",
    "data frame": "import pandas\nd = pandas.DataFrame({'a': [0] * 99 + [$] + [0] * 99})\n"
    "root = lambda: pandas.isna(d)",
    "pattern": "import re\nregex = re.compile('a' * 300 + '$')\nroot = lambda x: regex.match(x)",
    "enum": "import enum\nclass Fee(enum.Enum): LOW = $\nroot = lambda: Fee.LOW.value",
    "local import": "FEE = $\ndef root():\n import user_module\n return user_module.FEE",
    "lock and logger": "import logging, threading\nlock = threading.Lock()\n"
    "log = logging.getLogger('a')\nroot = lambda: (lock, log, $)",
}


@pytest.mark.parametrize("source", USER_MODULES.values(), ids=USER_MODULES)
def test_fingerprint_has_every_constant_that_user_code_reads(source, monkeypatch):
    def fingerprint_module(constant):
        module = ModuleType("user_module")
        monkeypatch.setitem(sys.modules, module.__name__, module)
        exec(source.replace("$", constant), vars(module))
        return compute_fingerprint(module.root)

    assert fingerprint_module("2") == fingerprint_module("2") != fingerprint_module("3")


def test_fingerprint_has_the_value_of_current_date():
    today = Expression("current_date")
    yesterday = Expression("current_date")
    yesterday.__setstate__((today.text, Node.from_polars(pl.lit(date(2020, 1, 1)))))
    assert compute_fingerprint(m.Max(today).plan) != compute_fingerprint(m.Max(yesterday).plan)


def test_fingerprints_are_equal_in_another_process():
    script = (
        "from monoidal.pipelines.incremental.fingerprints import compute_fingerprint\n"
        "from tests.support.state_files import make_example_record\n"
        "print(compute_fingerprint(make_example_record().plan, {'a', 'b', 'c', 'd'}))"
    )
    expected = compute_fingerprint(make_example_record().plan, {"d", "c", "b", "a"})
    assert run_python("-c", script).assert_success() == f"{expected}\n"


@pytest.mark.parametrize(
    ("old_rows", "new_rows"),
    [
        pytest.param("1,1\n", "2.5,1\n", id="float"),
        pytest.param("1,1\n+1,1\n", "a,1\n", id="text"),
        pytest.param("0.1,1\n", "99999999999999.99,1\n", id="decimal"),
        pytest.param("99999999999999.99,1\n", "0.125,1\n", id="scale"),
        pytest.param("some words,1\nNULL,1\n", "more words,NULL\nyet more,2\n", id="marker"),
        pytest.param("US,NA\nNA,1\n", "France,1\nItaly,2\n", id="code"),
    ],
)
def test_new_file_changes_how_old_ones_are_read(
    write_files, input_directory, check_run, old_rows, new_rows
):
    write_files({"a.csv": f"x,unread\n{old_rows}"})
    check_run(COUNTS)
    write_files({"b.csv": f"x,unread\n{new_rows}"})
    assert check_run(COUNTS)["files_read"] == 2
    (input_directory / "b.csv").unlink()
    assert check_run(COUNTS)["files_read"] == 1


@pytest.mark.parametrize("format", ["parquet", "ipc"])
def test_file_widens_a_stored_type(input_directory, check_run, format):
    for name, dtype, expected_read_count in (
        ("a", pl.Int32, 1),
        ("b", pl.Int32, 1),
        ("c", pl.Float64, 3),
        ("d", pl.Int8, 1),
    ):
        frame = pl.DataFrame({"x": [1]}, {"x": dtype})
        getattr(frame, f"write_{format}")(input_directory / f"{name}.{format}")
        assert check_run(COUNTS, suffix=".parquet")["files_read"] == expected_read_count


def test_avro_default_applies_to_old_files(input_directory, check_run):
    def write_file(name, fields, row):
        with (input_directory / name).open("wb") as file:
            fastavro.writer(file, {"type": "record", "name": "row", "fields": fields}, [row])

    key = {"name": "k", "type": "long"}
    write_file("a.avro", [key], {"k": 1})
    for default in 5, 6:
        write_file(
            "b.avro", [key, {"name": "x", "type": "long", "default": default}], {"k": 2, "x": 1}
        )
        assert check_run(COUNTS, by="k")["files_read"] == 2
    assert check_run(COUNTS, by="k")["files_read"] == 0


def test_new_file_that_makes_a_column_ambiguous_is_an_error(write_files, check_run):
    write_files({"a.csv": "x\n3.10\n"})
    check_run(m.Count(), by="x")
    write_files({"b.csv": "x\n3.9\n"})
    with pytest.raises(m.MonoidalError, match=r"a\.csv, line 2: column 'x' is ambiguous"):
        check_run(m.Count(), by="x")


@pytest.mark.parametrize("row", ["99999999999999.99,1", "NULL,text\nsome words,text", "NA,1\nUS,2"])
def test_extra_passes_do_not_open_old_files(
    write_files, input_directory, cache_directory, monkeypatch, row
):
    write_files(dict.fromkeys(("a.csv", "b.csv", "c.csv"), f"x,unread\n{row}\n"))
    run_aggregation(input_directory, COUNTS, incremental=cache_directory)
    write_files({"d.csv": f"x,unread\n{row}\n"})
    opened_names = set()
    open_file = ReadOptions.open

    def record_open(options, path):
        opened_names.add(os.path.basename(path))
        return open_file(options, path)

    monkeypatch.setattr(ReadOptions, "open", record_open)
    run_aggregation(input_directory, COUNTS, incremental=cache_directory)
    assert opened_names == {"a.csv", "d.csv"}  # Every `Read` checks the first header.


@pytest.fixture
def stopped_clock(monkeypatch):
    """A file system on which a rewrite changes no timestamp."""
    get_entry = LocalStorage.get_entry

    def get_entry_of_one_version(storage, path):
        entry = get_entry(storage, path)
        return entry and entry._replace(version="constant")

    monkeypatch.setattr(LocalStorage, "get_entry", get_entry_of_one_version)


@pytest.mark.parametrize("racy_seconds", [3600, -1], ids=["at once", "later"])
@pytest.mark.usefixtures("stopped_clock")
def test_rewrite_within_one_clock_tick(write_files, check_run, monkeypatch, racy_seconds):
    monkeypatch.setattr(file_versions, "RACY_SECONDS", 3600)
    write_files({"a.csv": "x\n1\n", "b.csv": "x\n2\n"})
    check_run(COUNTS)
    write_files({"a.csv": "x\n3\n"})
    monkeypatch.setattr(file_versions, "RACY_SECONDS", racy_seconds)
    assert check_run(COUNTS)["files_read"] == 1


def test_racy_file_is_hashed_until_the_clock_has_advanced(write_files, check_run, monkeypatch):
    monkeypatch.setattr(file_versions, "RACY_SECONDS", 3600)
    write_files({"a.csv": "x\n1\n"})
    check_run(COUNTS)
    monkeypatch.setattr(file_versions, "RACY_SECONDS", -1)
    assert check_run(COUNTS)["files_read"] == 0
    monkeypatch.delattr(input_groups, "compute_content_digest")
    assert check_run(COUNTS)["files_read"] == 0


def test_file_that_changes_during_the_run_is_not_cached(
    write_files, check_run, cache_directory, monkeypatch
):
    write_files({"a.csv": "x\n1\n"})
    store_leaves = evaluation.TreeEvaluator.store_leaves

    def change_and_store(evaluator, leaves):
        write_files({"a.csv": "x\n1\n2\n"})
        store_leaves(evaluator, leaves)

    monkeypatch.setattr(evaluation.TreeEvaluator, "store_leaves", change_and_store)
    with pytest.raises(m.MonoidalError, match=r"a\.csv changed while the job ran"):
        check_run(COUNTS)
    assert [path.name for path in list_cache_files(cache_directory)] == ["index"]
