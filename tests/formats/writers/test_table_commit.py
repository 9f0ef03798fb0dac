"""A commit of shards that is interrupted at every one of its steps."""

import errno
import itertools
import os
import shutil
from contextlib import suppress

import polars as pl
import pytest

from monoidal._internal.errors import MonoidalError
from monoidal.formats.writers.output_target import OutputTarget
from monoidal.formats.writers.shard_listing import Partitioning, find_partitioned_shards
from monoidal.formats.writers.spools import SpoolWriter
from monoidal.pipelines import Read
from monoidal.storage import LocalStorage, directory_swap
from monoidal.storage.matching import find_files
from tests.support.fault_injection import Killed, inject_failure

OLD_VALUES = [1, 2]
NEW_VALUES = [3, 4, 5]
NEXT_VALUES = [6]


@pytest.fixture(autouse=True)
def disable_fsync(monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: None)


def make_target(directory, token, partitioning=None):
    return OutputTarget(LocalStorage(), f"{directory}/", "parquet", "sorted", token, partitioning)


def write_shards(target, values):
    """Return one pending shard per value."""
    shards = []
    for value in values:
        writer = SpoolWriter(target.storage, target.scratch_directory)
        writer.add(pl.DataFrame({"a": [value]}))
        shards += target.write_shard(writer.close(), [writer.spool])
    return shards


def commit_shards(target, shards):
    target.commit_shards([], shards)
    target.remove_scratch()


def commit_values(target, values):
    commit_shards(target, write_shards(target, values))


def read_values(paths):
    return sorted(pl.read_parquet(path).item() for path in paths)


@pytest.mark.parametrize("failure", [Killed, KeyboardInterrupt, OSError(errno.ENOSPC, "full")])
@pytest.mark.parametrize("can_swap", [True, False])
def test_interrupted_commit_leaves_one_complete_table(failure, can_swap, tmp_path, monkeypatch):
    if not can_swap:
        monkeypatch.setattr(directory_swap, "exchange_paths", lambda *_: False)
    template = tmp_path / "template"
    commit_values(make_target(template, "a", Partitioning(("a",), 2)), OLD_VALUES)
    (template / "_unrelated").write_text("unrelated")
    shards = write_shards(make_target(template, "b"), NEW_VALUES)
    outcomes = []
    for step in itertools.count():
        directory = shutil.copytree(template, tmp_path / str(step) / "out")
        target = make_target(directory, "b", Partitioning(("a",), 3))
        with monkeypatch.context() as patch, suppress(Killed, KeyboardInterrupt, MonoidalError):
            raised_failures = inject_failure(step, failure, patch)
            target.commit_shards([], shards)

        files = Read(directory).files
        values = read_values(file.path for file in files)
        outcomes.append(values)
        assert values in (OLD_VALUES, NEW_VALUES)
        if failure is not Killed or can_swap:
            assert read_values(directory.glob("part-*")) == values
        partitioned = find_partitioned_shards(LocalStorage(), files)
        assert partitioned is None or partitioned[0].count == len(values)
        assert partitioned or not (failure is Killed and can_swap)

        if step % 2:  # The engine retries the step.
            commit_shards(target, shards)
            assert read_values(directory.glob("part-*")) == NEW_VALUES
        else:  # The user runs another job.
            commit_values(make_target(directory, "c"), NEXT_VALUES)
            assert read_values(directory.glob("part-*")) == NEXT_VALUES
        assert (directory / "_unrelated").read_text() == "unrelated"
        if not raised_failures:
            break
    assert outcomes.count(OLD_VALUES) > 3 and outcomes.count(NEW_VALUES) > 3
    assert os.listdir(directory.parent) == ["out"]


def test_partially_committed_first_output_is_not_read(tmp_path, monkeypatch):
    (tmp_path / "subdirectory").mkdir()  # This prevents a swap.
    target = make_target(tmp_path, "a")
    shards = write_shards(target, NEW_VALUES)
    move = LocalStorage.move

    def move_until_first_shard(storage, source_path, target_path):
        if find_files(LocalStorage(), str(tmp_path)):
            raise Killed
        move(storage, source_path, target_path)

    monkeypatch.setattr(LocalStorage, "move", move_until_first_shard)
    with pytest.raises(Killed):
        target.commit_shards([], shards)
    with pytest.raises(MonoidalError, match="did not finish"):
        _ = Read(list(tmp_path.glob("part-*"))).files
