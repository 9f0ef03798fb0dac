"""What each join strategy shuffles and broadcasts, and which one `auto` selects."""

import shutil
from random import Random

import apache_beam as beam
import numpy as np
import polars as pl
import pytest

from monoidal import pipelines as mp
from monoidal._internal.errors import MonoidalError
from monoidal.formats.readers.parquet import range_reader
from monoidal.formats.writers import parquet_writer
from monoidal.pipelines.joins import strategy_selection
from monoidal.pipelines.relational.gather import MAX_OUTPUT_BYTES
from monoidal.runners import pipeline
from tests.support.pipelines import collect_elements, collect_outputs
from tests.support.sources import create_table
from tests.support.tables import make_random_frame, query_duckdb, to_multiset

ROW_COUNT = 100_000


def run_and_check_strategies(left, right, directory, strategies, how="inner", workers=1):
    """Return the output of each strategy, after comparing its rows with Polars' join."""

    def build(p):
        left_table = create_table(p, "l", left, "file", directory)
        right_table = create_table(p, "r", right, "file", directory)
        return {
            strategy: (left_table, right_table) | strategy >> mp.Join("k", how, strategy=strategy)
            for strategy in strategies
        }

    outputs = collect_outputs(build, workers)
    expected = left.join(right, "k", how, coalesce=True)
    for strategy in strategies:
        actual = pl.concat(batch.frame for batch in outputs[strategy].elements)
        assert actual.sort(actual.columns).equals(expected.sort(actual.columns)), strategy
    return outputs


@pytest.mark.parametrize("small_is_left", [False, True])
def test_bloom_and_broadcast_avoid_shuffling_large_table(small_is_left, tmp_path):
    values = np.random.default_rng(0).random(ROW_COUNT)
    large = pl.DataFrame({"k": np.arange(ROW_COUNT), "a": values})
    small = pl.DataFrame({"k": np.arange(0, ROW_COUNT, 100), "b": 1})
    frames = (small, large) if small_is_left else (large, small)
    outputs = run_and_check_strategies(*frames, tmp_path, ["shuffle", "bloom", "broadcast"])
    shuffle, bloom, broadcast = (output.counters for output in outputs.values())
    assert shuffle["rows_shuffled"] == ROW_COUNT + small.height
    assert bloom["rows_shuffled"] < shuffle["rows_shuffled"] / 10
    assert bloom["bytes_shuffled"] < shuffle["bytes_shuffled"] / 10
    assert broadcast["rows_shuffled"] == broadcast["bytes_shuffled"] == 0
    assert broadcast["rows_broadcast"] == small.height
    assert shuffle["rows_in"] == bloom["rows_in"] == broadcast["rows_in"] == ROW_COUNT + len(small)
    assert shuffle["rows_out"] == bloom["rows_out"] == broadcast["rows_out"] == small.height


def test_skew_join_balances_hot_keys_of_both_tables(tmp_path):
    indices = np.arange(ROW_COUNT)
    half = ROW_COUNT // 2
    left = pl.DataFrame({"k": np.where(indices % 2, 7, indices + 2), "a": indices})
    right = pl.DataFrame({"k": np.where(indices < half, 8, indices - half + 9), "b": indices})
    right = pl.concat([right, pl.DataFrame({"k": [7, 7], "b": [-1, -2]})])
    strategies = ["shuffle", "skew"]
    outputs = run_and_check_strategies(left, right, tmp_path, strategies, "full", workers=2)
    shuffle_rows, skew_rows = map(outputs.get_partition_rows, strategies)
    assert shuffle_rows.max > 15 * shuffle_rows.mean
    assert skew_rows.max < 1.2 * skew_rows.mean
    assert skew_rows.sum <= shuffle_rows.sum + 3 * 63


def test_null_keys_are_partitioned_evenly(tmp_path):
    left = pl.DataFrame({"k": [None] * 6400}, {"k": pl.Int64}).with_columns(a=1)
    right = pl.DataFrame({"k": [1], "b": [2]})
    outputs = run_and_check_strategies(left, right, tmp_path, ["shuffle"], "left")
    assert outputs.get_partition_rows("shuffle").max <= 101


@pytest.mark.parametrize("strategy", ["shuffle", "broadcast"])
def test_output_batch_size_is_bounded(strategy, tmp_path):
    frame = pl.DataFrame({"k": 1, "n": np.arange(2000)})

    def summarize_batch(batch):
        products = batch.frame["n"] * batch.frame["n_right"]
        return batch.frame.estimated_size(), len(batch), products.sum()

    def build(p):
        tables = tuple(create_table(p, label, frame, "file", tmp_path) for label in "lr")
        return tables | mp.Join("k", strategy=strategy) | beam.Map(summarize_batch)

    sizes, row_counts, product_sums = zip(*collect_elements(build), strict=True)
    assert sum(row_counts) == 2000**2
    assert sum(product_sums) == frame["n"].sum() ** 2
    assert max(sizes) <= MAX_OUTPUT_BYTES < sum(sizes) / 4


@pytest.mark.parametrize(
    ("left", "how", "right", "expected"),
    [
        ("large", "inner", "tiny", "broadcast"),
        ("tiny", "inner", "large", "broadcast"),
        ("unknown", "left", "tiny", "broadcast"),
        ("large", "cross", "large", "broadcast"),
        ("tiny", "left", "large", "adaptive"),
        ("large", "inner", "small", "adaptive"),
        ("large", "left", "small", "adaptive"),
        ("unknown", "inner", "small", "adaptive"),
    ],
)
def test_auto_selects_strategy_by_size(left, how, right, expected, tmp_path, monkeypatch):
    monkeypatch.setattr(strategy_selection, "MAX_BROADCAST_BYTES", 100)
    p = pipeline("direct")
    tables = {"unknown": p | beam.Create([{"k": 1}])}
    for name, row_count in {"tiny": 10, "small": 100, "large": 10_000}.items():
        path = tmp_path / f"{name}.csv"
        path.write_text("k\n" + "1\n" * row_count)
        tables[name] = p | name >> mp.Read(path) | f"Select {name}" >> mp.Select("k > 0")
    assert mp.Join(how=how).strategy_for((tables[left], tables[right])) == expected


def make_merge_frames():
    """Most partitions of `single` are empty, and the keys of `right` are floats."""
    random = Random(3)
    columns = {"g": (pl.String, "ab"), "x": (pl.Int64, range(99))}
    float_keys = [number / 2 for number in range(40, 160)]
    return {
        "left": make_random_frame(random, 300, k=(pl.Int64, range(60)), **columns),
        "right": make_random_frame(random, 200, k=(pl.Float64, float_keys), **columns),
        "single": pl.DataFrame({"k": [30], "g": ["a"], "x": [1]}),
        "six": make_random_frame(random, 200, k=(pl.Float64, float_keys), **columns),
        "thirty": make_random_frame(random, 400, k=(pl.Int64, range(90)), **columns),
    }


MERGE_FRAMES = make_merge_frames()


@pytest.fixture(scope="module")
def partitioned_directory(tmp_path_factory):
    """A directory with a partitioned subdirectory for each of `MERGE_FRAMES`."""
    directory = tmp_path_factory.mktemp("partitioned")
    with pytest.MonkeyPatch.context() as patch, pipeline("direct", workers=2) as p:
        patch.setattr(parquet_writer, "ROWS_PER_ROW_GROUP", 8)  # Keys then span batches.
        for name, frame in MERGE_FRAMES.items():
            count = {"six": 6, "thirty": 30}.get(name, 3)
            write = mp.Write(f"{directory}/{name}/", partition_by="k", partitions=count)
            _ = create_table(p, name, frame, "batches") | f"Write {name}" >> write
    return directory


@pytest.mark.parametrize(
    ("left", "how", "right"),
    [
        *(("left", how, "right") for how in ("inner", "left", "right", "full", "semi", "anti")),
        ("left", "full", "single"),
        ("single", "full", "single"),
        ("left", "full", "six"),
        ("six", "anti", "left"),
        ("thirty", "full", "right"),
        ("left", "semi", "thirty"),
    ],
)
def test_merge_join_matches_duckdb_without_shuffle(
    left, how, right, partitioned_directory, monkeypatch
):
    monkeypatch.setattr(range_reader, "MAX_ROWS_PER_BATCH", 8)

    def build(p):
        tables = {name: p | name >> mp.Read(partitioned_directory / name) for name in {left, right}}
        return {"Join": (tables[left], tables[right]) | mp.Join(["g", "k"], how)}

    output = collect_outputs(build, workers=2)["Join"]
    columns = "l.*" if how in ("semi", "anti") else "k, g, l.x, r.x as x_right"
    query = f"select {columns} from l {how} join r using (k, g)"
    expected = query_duckdb(query, l=MERGE_FRAMES[left], r=MERGE_FRAMES[right])
    assert to_multiset(output.rows) == to_multiset(expected)
    # Two tasks share the ten shards of `thirty` that match one shard of the other table.
    read_count = 2 if "thirty" in (left, right) else 1
    row_counts = (
        len(MERGE_FRAMES[name]) * (1 if name == "thirty" else read_count) for name in (left, right)
    )
    assert output.counters["rows_in"] == sum(row_counts)
    assert output.counters["bytes_shuffled"] == output.counters["bytes_broadcast"] == 0
    if (how, right) == ("full", "right"):
        assert len(output.elements) > 20


def assert_not_mergeable(left_source, right_source, key):
    p = pipeline("direct")
    tables = p | "l" >> mp.Read(left_source), p | "r" >> mp.Read(right_source)
    assert mp.Join(key).strategy_for(tables) == "broadcast"
    with pytest.raises(MonoidalError, match="two complete directories"):
        _ = tables | mp.Join(key, strategy="merge")


def test_merge_join_rejects_partition_counts_that_are_not_multiples(
    partitioned_directory, tmp_path
):
    with pipeline("direct") as p:
        write = mp.Write(f"{tmp_path}/halves/", partition_by="k", partitions=2)
        _ = create_table(p, "right", MERGE_FRAMES["right"], "batches") | write
    assert_not_mergeable(partitioned_directory / "left", tmp_path / "halves", "k")


def test_merge_join_rejects_subset_of_shards(partitioned_directory):
    shards = sorted((partitioned_directory / "right").glob("*.parquet"))
    assert_not_mergeable(partitioned_directory / "left", shards[:2], "k")


def test_merge_join_rejects_modified_shard(partitioned_directory, tmp_path):
    modified_directory = shutil.copytree(partitioned_directory / "right", tmp_path / "modified")
    MERGE_FRAMES["right"].write_parquet(min(modified_directory.glob("*.parquet")))
    assert_not_mergeable(partitioned_directory / "left", modified_directory, "k")


def test_merge_join_rejects_other_key(partitioned_directory):
    assert_not_mergeable(partitioned_directory / "left", partitioned_directory / "right", "x")
