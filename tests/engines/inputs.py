"""The suite's input files, generated from a fixed seed."""

import numpy as np
import polars as pl

ROW_COUNT = 60_000
SPLIT_BYTES = 200_000  # many splits, so that every worker has states to merge


def write_inputs(directory):
    rng = np.random.default_rng(7)
    events = pl.DataFrame(
        {
            "k": [f"k{n}" for n in rng.zipf(1.3, ROW_COUNT) % 40],
            "uid": rng.integers(0, ROW_COUNT // 4, ROW_COUNT),
            # Sixty orders of magnitude: any intermediate rounding changes the sum.
            "v": rng.normal(size=ROW_COUNT) * 10.0 ** rng.integers(-30, 30, ROW_COUNT),
            "second": rng.integers(0, 5_000, ROW_COUNT),
        }
    ).with_columns(
        user=pl.format("ü,\n{}", "uid"),
        k=pl.when(pl.col("uid") % 97 > 0).then("k"),
        v=pl.when(pl.col("uid") % 89 > 0).then("v"),
    )
    events.write_parquet(directory / "events.parquet", row_group_size=5_000)
    events.write_csv(directory / "events.csv")
    events.head(3_000).write_parquet(directory / "few.parquet", row_group_size=500)
