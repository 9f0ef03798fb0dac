"""Replacing a stored state is atomic, and does not overwrite a concurrent replacement."""

import os
import shutil

import polars as pl
import pytest

import monoidal as m
from monoidal import pipelines as mp
from monoidal.formats.state_files import state_file
from monoidal.formats.state_files.state_target import StateTarget
from monoidal.runners import pipeline
from monoidal.storage import directory_swap
from tests.support.state_files import read_header
from tests.support.states import load_results, save_states


def read_visible_files(directory):
    files = [directory / "total", *sorted(directory.glob("total/*"))]
    return tuple((file.name, file.read_bytes()) for file in files if file.is_file())


def merge_into(total, increment, **options):
    with pipeline("direct") as p:
        _ = p | mp.ReadStates([total, increment]) | mp.WriteStates(total, **options)


@pytest.mark.parametrize(
    "scenario", ["file to file", "file to shards", "shards to shards", "no swap"]
)
def test_kill_at_any_step_leaves_old_or_new_state(scenario, tmp_path, monkeypatch):
    """A snapshot of the directory before each file operation is what a kill there would leave."""
    directory = tmp_path / "live"
    suffix = "/" if scenario == "shards to shards" else ""
    save_states(f"{directory}/total{suffix}", [{"k": 1}], m.Count(), "k")
    increment = save_states(tmp_path / "increment", [{"k": 1}] * 2, m.Count(), "k")
    snapshots = []

    def add_snapshot(operation):
        def snapshot_and_run(*args, **kwargs):
            snapshots.append(shutil.copytree(directory, tmp_path / f"snapshot {len(snapshots)}"))
            return operation(*args, **kwargs)

        return snapshot_and_run

    with monkeypatch.context() as patch:
        for name in "replace", "rename", "remove", "rmdir":
            patch.setattr(os, name, add_snapshot(getattr(os, name)))
        exchange = (lambda *_: False) if scenario == "no swap" else directory_swap.exchange_paths
        patch.setattr(directory_swap, "exchange_paths", add_snapshot(exchange))
        add_checksums = add_snapshot(state_file.add_footer_checksums)
        patch.setattr(state_file, "add_footer_checksums", add_checksums)
        shard_bytes = 1 << 20 if scenario == "file to file" else 1
        merge_into(directory / "total", increment, shard_bytes=shard_bytes)

    assert [path.name for path in directory.iterdir()] == ["total"]
    assert (directory / "total").is_dir() == scenario.endswith("shards")
    by_content = {read_visible_files(path): path / "total" for path in [*snapshots, directory]}
    versions = list(by_content.values())
    counts = [load_results(version)[0]["value"] for version in versions]
    assert counts == sorted(counts)
    assert set(counts) == {1, 3}
    if scenario != "shards to shards":
        return
    for version, count in zip(versions, counts, strict=True):  # As other tools read it.
        assert pl.read_parquet(version / "state-*")["value"].to_list() == [count]
    # A retry from the last snapshot before the commit also removes the orphaned shards.
    interrupted = versions[counts.index(3) - 1]
    merge_into(interrupted, increment)
    assert load_results(interrupted) == [{"k": 1, "value": 3}]
    assert len(list(interrupted.glob("state-*"))) == 1


def test_merge_does_not_overwrite_concurrent_merge(tmp_path, monkeypatch):
    total, increment, concurrent_increment = (
        save_states(tmp_path / name, [{}], m.Count()) for name in "abc"
    )
    concurrent_total = shutil.copy(total, tmp_path / "concurrent")
    merge_into(concurrent_total, concurrent_increment)
    plan_shards = StateTarget.plan_shards

    def replace_total_and_plan(target, spools):
        shutil.copy(concurrent_total, total)
        return plan_shards(target, spools)

    monkeypatch.setattr(StateTarget, "plan_shards", replace_total_and_plan)
    with pytest.raises(m.MonoidalError, match="another job changed it"):
        merge_into(total, increment)
    assert [save["name"] for save in read_header(total)["saves"]] == ["a", "c"]
