"""`--plugin` and entry points make a user's aggregators available to commands and stored states."""

import pickle
import sys

import polars as pl
import pytest

import monoidal as m
from monoidal import pipelines as mp
from monoidal.catalog import plugins
from monoidal.catalog.specs import parse_spec
from monoidal.runners import pipeline
from tests.support.commands import run_in_subprocess

PLUGIN = '''
import operator

import monoidal as m

TOTALS = m.Monoid(int, operator.add, commutative=True, dtype="int64")


def make_total(field, negate=False):
    """The sum of integers."""
    return m.Aggregator(TOTALS, present=operator.neg if negate else None).map_input(field)
'''
REGISTRATION = 'total = m.register_aggregator("total", make_total)\n'
AGGREGATE = "aggregate rows.csv --by k -a t=total(x,negate=true)"
EXPECTED = "k,t\na,-3\nb,-4\n"


def unload_plugin():
    sys.modules.pop("totals", None)
    plugins._factories.clear()


@pytest.fixture(autouse=True)
def plugin_directory(working_directory, monkeypatch):
    (working_directory / "rows.csv").write_text("k,x,x-1\na,1,7\na,2,7\nb,4,7\n")
    (working_directory / "totals.py").write_text(PLUGIN + REGISTRATION)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield working_directory
    unload_plugin()


@pytest.fixture
def saved_state(run_command):
    assert run_command(f"{AGGREGATE} --plugin totals --save s.state").assert_success() == EXPECTED
    unload_plugin()


def test_merge_and_inspect_need_the_plugin_and_never_import_it(run_command, saved_state):
    message = run_command("merge s.state").assert_error()
    assert "'total' is not registered; load the --plugin" in message
    assert "t=total('x', True)" in run_command("inspect s.state").stderr
    assert "totals" not in sys.modules
    assert run_command("merge s.state --plugin totals.py --by", "").assert_success() == "t\n-7\n"
    assert run_command("inspect s.state --plugin totals").assert_success() == EXPECTED


def test_state_of_a_changed_plugin_is_rejected(run_command, saved_state, plugin_directory):
    (plugin_directory / "totals.py").write_text(PLUGIN.replace("int64", "float64") + REGISTRATION)
    assert "'total' has changed" in run_command("merge s.state --plugin totals").assert_error()


def test_worker_reads_a_state_without_the_registration(saved_state):
    aggregator = m.Record(t=plugins.import_plugin("totals").total("x", negate=True))
    unload_plugin()
    with pipeline("direct") as p:
        states = p | mp.ReadStates("s.state", pickle.loads(pickle.dumps(aggregator)))
        states | mp.Rollup([]) | mp.Write("total.csv")
    assert pl.read_csv("total.csv").rows() == [(-7,)]


def test_stream_takes_a_plugin(run_command, plugin_directory):
    options = "--by k -a t=total(x,true) --plugin totals"
    rows = (plugin_directory / "rows.csv").read_bytes()
    lines = run_command(f"stream map {options}", stdin=rows, text=False).assert_success()
    sorted_lines = b"".join(sorted(lines.splitlines(keepends=True)))
    output = run_command(f"stream reduce {options}", stdin=sorted_lines).assert_success()
    assert sorted(output.splitlines()) == sorted(EXPECTED.splitlines())


def test_list_describes_a_plugin(run_command):
    lines = run_command("list --plugin totals").assert_success().splitlines()
    assert 'total,"field, negate=False",total(field),The sum of integers.' in lines


@pytest.mark.parametrize(("spec", "expected"), [('total("x-1")', 7), ("total(x-1) where x > 0", 1)])
def test_argument_may_be_sql_or_a_quoted_name(spec, expected):
    plugins.import_plugin("totals")
    assert parse_spec(spec)([{"x": 2, "x-1": 7}]) == expected


def test_entry_points_are_loaded_and_a_broken_one_is_reported(plugin_directory):
    (plugin_directory / "totals.py").write_text(PLUGIN)
    metadata = plugin_directory / "totals-1.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Name: totals\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text(
        "[monoidal.aggregators]\ntotal = totals:make_total\nbroken = totals:absent\n"
    )
    result = run_in_subprocess(AGGREGATE, environment={"PYTHONPATH": ":".join([".", *sys.path])})
    assert result.assert_success() == EXPECTED
    assert "warning: cannot load the plugin 'totals:absent'" in result.stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("-a total(x) --plugin absent", "cannot load the plugin 'absent': ModuleNotFoundError"),
        ("-a total(x) --plugin absent.py", "no such file"),
        ("-a total() --plugin totals", "missing a required argument: 'field'"),
        ("-a totl(x) --plugin totals", "did you mean 'total'"),
    ],
)
def test_invalid_plugin_or_spec_gives_one_line(run_command, options, message):
    assert message in run_command(f"aggregate rows.csv {options}").assert_error()


@pytest.mark.parametrize(
    ("name", "factory", "message"),
    [
        ("max", m.Max, "built-in"),
        ("Upper", m.Max, "must match"),
        ("instance", m.Max(), "must be a function"),
        ("total", m.Max, "the module totals has registered it"),
    ],
)
def test_invalid_registration_is_rejected(name, factory, message):
    plugins.import_plugin("totals")
    with pytest.raises(m.MonoidalError, match=message):
        m.register_aggregator(name, factory)
