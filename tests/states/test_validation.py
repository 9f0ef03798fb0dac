"""Incompatible or corrupt states are rejected, with the file and the cause in the error."""

import shutil

import apache_beam as beam
import pytest

import monoidal as m
from monoidal import pipelines as mp
from monoidal.formats.state_files import state_file
from monoidal.runners import pipeline
from tests.support.state_files import read_header, replace_header
from tests.support.states import create_input, load_results, save_states


@pytest.fixture(scope="module")
def state_directory(tmp_path_factory):
    """A directory of one-row states that differ in their aggregates, keys, windows or types."""
    directory = tmp_path_factory.mktemp("states")
    numbers = [{"k": 7, "j": 1, "at": "2024-01-01"}]
    strings = [{**numbers[0], "k": "7"}]
    count = m.Record(n=m.Count())
    jobs = {
        "count": (numbers, mp.Aggregate(count, "k")),
        "field": (numbers, mp.Aggregate(m.Record(n=m.Count("k")), "k")),
        "extra": (numbers, mp.Aggregate(m.Record(n=m.Count(), m=m.Min("j")), "k")),
        "text": (strings, mp.Aggregate(count, "k")),
        "daily": (numbers, mp.Aggregate(count, time="at", window="1d")),
        "weekly": (numbers, mp.Aggregate(count, time="at", window="1w")),
        "hll": (numbers, mp.Aggregate(m.ApproxDistinct("k"))),
        "hll_14": (numbers, mp.Aggregate(m.ApproxDistinct("k", 14))),
        "hll_text": (strings, mp.Aggregate(m.ApproxDistinct("k"))),
    }
    with pipeline("direct") as p:
        for name, (rows, aggregate) in jobs.items():
            states = create_input(p, rows, name) | f"States {name}" >> aggregate.states()
            _ = states | mp.WriteStates(directory / name)
    return directory


@pytest.mark.parametrize(
    ("first", "second", "cause"),
    [
        ("count", "field", r"it has n=Count\('k'\); expected n=Count\(\), as in FIRST"),
        ("count", "extra", "it has m=Min.*; expected no m, as in FIRST"),
        ("hll", "hll_14", "it has .*precision=14.*; expected .*precision=12.*, as in FIRST"),
        ("count", "text", "its key 'k' has text; expected numbers, as in FIRST.*{'k': 'text'}"),
        ("hll", "hll_text", "its field 'k' has text; expected numbers, as in FIRST.*{'k': 'text'}"),
        ("count", "daily", "it is grouped by window_start; expected k, as in FIRST"),
        ("daily", "weekly", "it has windows of 1w on 'at'; expected windows of 1d.*, as in FIRST"),
    ],
)
def test_incompatible_states_are_rejected(state_directory, first, second, cause):
    cause = cause.replace("FIRST", str(state_directory / first))
    with pytest.raises(m.MonoidalError, match=f"^{state_directory / second}: {cause}"):
        load_results([state_directory / first, state_directory / second])


def test_dropped_keys_are_not_compared(state_directory):
    paths = [state_directory / name for name in ("count", "text", "daily", "weekly")]
    assert load_results(paths, []) == [{"n": 4}]


def test_new_states_must_have_key_types_of_stored_states(tmp_path):
    path = save_states(tmp_path / "old", [{"k": 1}], m.Count(), "k")
    with (
        pytest.raises(
            m.MonoidalError, match=r"'k' has numbers; expected text, as in the new states"
        ),
        pipeline("direct") as p,
    ):
        new_states = create_input(p, [{"k": "1"}]) | mp.Aggregate(m.Count(), "k").states()
        _ = (p | mp.ReadStates(path), new_states) | mp.Rollup()


def test_invalid_pipeline_is_rejected_at_construction(tmp_path):
    rows = create_input(pipeline("direct"), [{"k": 1}])
    count = mp.Aggregate(m.Count(), "k")
    with pytest.raises(m.MonoidalError, match="expected states"):
        _ = rows | count | mp.WriteStates(tmp_path / "s")
    windowed = rows | beam.WindowInto(beam.window.SlidingWindows(10, 5))
    with pytest.raises(m.MonoidalError, match="global window"):
        _ = windowed | count.states() | "Windowed" >> mp.WriteStates(tmp_path / "s")
    states = rows | "Once" >> count.states()
    with pytest.raises(m.MonoidalError, match="twice"):
        _ = (states, states) | mp.Rollup()


@pytest.fixture(scope="module")
def valid_file(tmp_path_factory):
    rows = [{"k": key} for key in range(100)]
    return save_states(tmp_path_factory.mktemp("valid") / "s", rows, m.Count(), "k")


def assert_rejected(path, cause):
    with pytest.raises(m.MonoidalError, match=f"^{path}: .*{cause}"):
        load_results(path)


@pytest.mark.parametrize(
    ("entries", "cause"), [({"version": 3}, "version 3.*newer"), ({"hash": "xxh3"}, "hash 'xxh3'")]
)
def test_newer_version_or_other_hash_is_rejected(valid_file, tmp_path, entries, cause):
    path = valid_file.copy(tmp_path / "s")
    replace_header(path, read_header(path) | entries)
    assert_rejected(path, cause)


@pytest.mark.parametrize(
    ("corrupt", "cause"),
    [
        (lambda data: b"", "truncated"),
        (lambda data: data[:-1], "truncated"),
        (lambda data: data[:30] + bytes([data[30] ^ 1]) + data[31:], "checksum of its data"),
        (lambda data: data.replace(b"Count()", b"Mount()"), "checksum of its metadata"),
    ],
)
def test_corrupt_file_is_rejected(valid_file, tmp_path, corrupt, cause):
    path = tmp_path / "s"
    path.write_bytes(corrupt(valid_file.read_bytes()))
    assert_rejected(path, cause)


@pytest.mark.parametrize(
    ("limit", "cause"),
    [
        ("MAX_ROW_GROUP_ROWS", "100 rows in a row group"),
        ("MAX_ROW_GROUP_BYTES", "bytes in a row group"),
        ("MAX_FOOTER_BYTES", "bytes of metadata"),
    ],
)
def test_file_over_size_limit_is_rejected(valid_file, monkeypatch, limit, cause):
    monkeypatch.setattr(state_file, limit, 99)
    assert_rejected(valid_file, f"{cause}, and the limit is 99")


def save_one_shard(directory):
    """Save a sharded state, and return the path of its only shard."""
    save_states(f"{directory}/", [{"k": 1}], m.Count(), "k")
    (shard,) = directory.glob("state-*")
    return shard


@pytest.mark.parametrize("path_type", ["shard", "glob", "renamed shard"])
def test_shard_without_its_directory_is_rejected(tmp_path, path_type):
    shard = save_one_shard(tmp_path / "s")
    paths = {
        "shard": shard,
        "glob": tmp_path / "s" / "*",
        "renamed shard": shutil.copy(shard, tmp_path / "renamed"),
    }
    with pytest.raises(m.MonoidalError, match="only a part of a sharded state"):
        load_results(paths[path_type])


def test_replaced_or_missing_shard_or_index_is_rejected(tmp_path):
    shard = save_one_shard(tmp_path / "s")
    foreign_shard = save_one_shard(tmp_path / "other")
    shutil.copy(foreign_shard, shard)
    with pytest.raises(m.MonoidalError, match=f"{shard}: it has been replaced"):
        load_results(tmp_path / "s")
    shard.rename(shard.with_name(foreign_shard.name))
    with pytest.raises(m.MonoidalError, match=f"{shard}: No such file"):
        load_results(tmp_path / "s")
    (tmp_path / "s" / "_state.parquet").unlink()
    with pytest.raises(m.MonoidalError, match="did not finish"):
        load_results(tmp_path / "s")
