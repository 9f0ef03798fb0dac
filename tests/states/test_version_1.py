"""States of format version 1 merge, and are subtracted only if their counts can be derived."""

import json
import pickle

import polars as pl
import pytest

import monoidal as m
from monoidal import pipelines as mp
from monoidal.catalog.registry import REGISTRY
from monoidal.formats.state_files.state_file import StateFile
from monoidal.monoids.persistence.state_headers import StateColumnCodec, parse_header
from monoidal.runners import pipeline
from monoidal.values.columns.grouping import Groups
from tests.states.add_fixtures import FIXTURE_DIRECTORY
from tests.states.version_1_cases import CASES, STATE_AGGREGATOR, STATE_ROWS, to_rows
from tests.support.aggregation import add_each
from tests.support.states import create_input

DUMPS = json.loads((FIXTURE_DIRECTORY / "v1" / "dumps.json").read_text())
STATE_PATH = FIXTURE_DIRECTORY / "v1" / "uncounted.state"
COUNTED_CASES = [name for name, (_, _, is_counted) in CASES.items() if is_counted]
UNCOUNTED_CASES = [name for name in CASES if name not in COUNTED_CASES]
UNCOUNTED_ERROR = "cannot subtract from .*format version 1"


def load_case(name):
    """Return the aggregator, the rows, and their state from version 1."""
    aggregator, values, _ = CASES[name]
    return aggregator, to_rows(values), aggregator.loads(bytes.fromhex(DUMPS[name]))


def assert_result(aggregator, state, rows):
    assert repr(aggregator.result(state)) == repr(aggregator(rows))


def read_state_columns(path):
    """Return the manifest of a state file, and its labeled frame sorted by key."""
    with path.open("rb") as file:
        state_file = StateFile(file)
        manifest = parse_header(state_file.header, path.name, None, REGISTRY)
        codec = StateColumnCodec(manifest, state_file.header)
        return manifest, codec.decode_frame(pl.concat(state_file.read_frames()).sort("k"))


@pytest.mark.parametrize("name", CASES)
def test_new_rows_are_merged_and_subtracted_again(name):
    aggregator, rows, state = load_case(name)
    assert_result(aggregator, state, rows)
    state = aggregator.merge(state, add_each(aggregator, rows))
    assert_result(aggregator, state, rows * 2)
    state = pickle.loads(pickle.dumps(state))
    assert_result(aggregator, aggregator.subtract(state, add_each(aggregator, rows)), rows)


@pytest.mark.parametrize("name", COUNTED_CASES)
def test_counted_state_equals_new_state(name):
    aggregator, rows, state = load_case(name)
    assert aggregator.dumps(state) == aggregator.dumps(add_each(aggregator, rows))
    assert_result(aggregator, aggregator.subtract(add_each(aggregator, rows * 2), state), rows)


@pytest.mark.parametrize("is_saved_again", [False, True])
@pytest.mark.parametrize("name", UNCOUNTED_CASES)
def test_uncounted_rows_are_not_subtracted(name, is_saved_again):
    aggregator, rows, state = load_case(name)
    if is_saved_again:
        state = aggregator.loads(aggregator.dumps(state))
    with pytest.raises(m.MonoidalError, match=UNCOUNTED_ERROR):
        aggregator.subtract(state, aggregator.prepare(rows[0]))
    with pytest.raises(m.MonoidalError, match=UNCOUNTED_ERROR):
        aggregator.subtract(add_each(aggregator, rows), state)
    assert_result(aggregator, state, rows)


def test_file_merges_with_new_states(tmp_path):
    aggregate = mp.Aggregate(STATE_AGGREGATOR, "k")
    with pipeline("direct") as p:
        new_states = create_input(p, STATE_ROWS) | aggregate.states()
        merged = (p | mp.ReadStates(STATE_PATH), new_states) | mp.Rollup().states()
        _ = merged | mp.WriteStates(tmp_path / "merged")
        all_rows = create_input(p, STATE_ROWS * 2, "All rows")
        _ = all_rows | "Aggregate all" >> aggregate | mp.Write(tmp_path / "expected.jsonl")
    with pipeline("direct") as p:
        results = p | mp.ReadStates(tmp_path / "merged") | mp.Rollup()
        _ = results | mp.Write(tmp_path / "actual.jsonl")
    assert (tmp_path / "actual.jsonl").read_bytes() == (tmp_path / "expected.jsonl").read_bytes()
    manifest, labeled = read_state_columns(tmp_path / "merged")
    with pytest.raises(m.MonoidalError, match=UNCOUNTED_ERROR):
        manifest.aggregator.invert_groups(manifest.split_columns(labeled)[1])


@pytest.mark.parametrize(
    ("name", "is_counted"),
    [
        ("floats", [True, False, True]),
        ("decimals", [False, True, True]),
        ("counts", [False, True, True]),
        ("nested", [False, False, False]),
    ],
)
@pytest.mark.parametrize("row", range(3), ids=["finite", "infinite", "single"])
def test_file_marks_each_uncounted_state(name, is_counted, row):
    aggregator = STATE_AGGREGATOR.fields[name]
    _, labeled = read_state_columns(STATE_PATH)
    states = [labeled[f"state 0 {name}"].slice(row, 1)]
    if is_counted[row]:
        parts = [states, aggregator.invert_groups(states)]
        difference = aggregator.plan.merge_groups(parts, Groups.create_single(2))
        assert aggregator.plan.compare_groups_to_zero(difference).tolist() == [0]
    else:
        with pytest.raises(m.MonoidalError, match=UNCOUNTED_ERROR):
            aggregator.invert_groups(states)
