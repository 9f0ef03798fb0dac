"""The `events` table, and the Monoidal aggregators of the two workloads that read it."""

from pathlib import Path

import numpy as np
import polars as pl

import monoidal as m
from benchmarks.harness import get_cached_input

FEW_KEYS = m.Record(n=m.Count(), mean=m.Mean("v"), max=m.Max("v"), users=m.ApproxDistinct("user"))
MANY_KEYS = m.Record(n=m.Count(), mean=m.Mean("v"), max=m.Max("v"))


def get_events_path(row_count: int) -> Path:
    """Return a Parquet file of `row_count` events.

    `k` has 1,000 Zipf-distributed string keys, `uid` is uniform below `row_count / 4`, `user` is
    `uid` as a string, and `v` is log-normal.
    """

    def write_events(path: Path) -> None:
        rng = np.random.default_rng(row_count)
        weights = np.arange(1, 1001) ** -1.3
        table = pl.DataFrame(
            {
                "k": rng.choice(1000, row_count, p=weights / weights.sum()),
                "uid": rng.integers(0, max(row_count // 4, 1), row_count),
                "v": rng.lognormal(size=row_count),
            }
        )
        table = table.with_columns(k=pl.format("key{}", "k"), user=pl.col("uid").cast(str))
        table.write_parquet(path, row_group_size=250_000, compression="snappy")

    return get_cached_input(f"events-{row_count}.parquet", write_events)


def get_events_copy_paths(row_count: int, copy_count: int) -> list[Path]:
    """Return `copy_count` distinct paths of one `events` file."""
    path = get_events_path(row_count)
    hard_links = [
        get_cached_input(f"copy-{index}-{path.name}", lambda link_path: link_path.hardlink_to(path))
        for index in range(1, copy_count)
    ]
    return [path, *hard_links]
