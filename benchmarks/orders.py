"""The `orders` table. Its data characteristics differ from `events`, to detect overfitting."""

from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.harness import get_cached_input

KEY_COLUMNS = ["region", "shop"]
WRITERS = {
    "csv": pl.DataFrame.write_csv,
    "jsonl": pl.DataFrame.write_ndjson,
    "parquet": pl.DataFrame.write_parquet,
}
FORMATS = list(WRITERS)


def generate_orders(row_count: int, seed: int = 0) -> pl.DataFrame:
    """Generate rows with a compound key of 500 values, long non-ASCII text and up to 30% nulls."""
    rng = np.random.default_rng([row_count, seed])

    def sample_strings(template: str, cardinality: int) -> pl.Series:
        skewed_indices = (rng.random(row_count) ** 3 * cardinality).astype(int)
        strings = pl.Series([template.format(index) for index in range(cardinality)])
        return strings.gather(skewed_indices)

    def insert_nulls(values, null_fraction: float) -> pl.Series:
        null_indices = np.flatnonzero(rng.random(row_count) < null_fraction)
        return pl.Series(values).scatter(null_indices, None)

    words = {str(index): sample_strings("слово{}é", 3000) for index in range(5)}
    return pl.DataFrame(
        {
            "id": rng.permutation(2 * row_count)[:row_count],
            "region": sample_strings("Région métropolitaine 東京 {}", 25),
            "shop": rng.integers(0, 20, row_count),
            "s": insert_nulls(
                sample_strings("https://shop.example/товары/größe-{}/обзор", 20_000), 0.2
            ),
            "x": insert_nulls(rng.normal(50, 30, row_count).round(2), 0.3),
            "y": rng.integers(1, 1000, row_count),
            "b": insert_nulls(rng.random(row_count) < 0.5, 0.1),
            "text": pl.DataFrame(words).select(pl.concat_str(pl.all(), separator=" ")).to_series(),
        }
    )


def get_orders_path(row_count: int, file_format: str = "parquet", seed: int = 0) -> Path:
    def write_orders(path: Path) -> None:
        WRITERS[file_format](generate_orders(row_count, seed), path)

    return get_cached_input(f"orders-{row_count}-{seed}.{file_format}", write_orders)


def get_overlapping_orders_path(row_count: int, file_format: str) -> Path:
    """Return a file in which half of the rows are also in `orders`, and half have new ids."""

    def write_orders(path: Path) -> None:
        shared_rows = generate_orders(row_count)
        new_rows = generate_orders(row_count, seed=1).with_columns(pl.col("id") + 2 * row_count)
        table = pl.concat([shared_rows.gather_every(2), new_rows.gather_every(2)])
        WRITERS[file_format](table.sample(fraction=1, shuffle=True, seed=0), path)

    return get_cached_input(f"overlapping-orders-{row_count}.{file_format}", write_orders)


def get_wide_orders_path(row_count: int, file_format: str) -> Path:
    """Return a file of `orders` with 200 extra columns."""

    def write_orders(path: Path) -> None:
        extra_columns = {f"extra {index}": pl.col("y") + index for index in range(200)}
        WRITERS[file_format](generate_orders(row_count).with_columns(**extra_columns), path)

    return get_cached_input(f"wide-orders-{row_count}.{file_format}", write_orders)


def get_sharded_orders_path(row_count: int, file_format: str) -> Path:
    """Return a directory of `orders` with 100 rows per file."""

    def write_shards(directory: Path) -> None:
        directory.mkdir(exist_ok=True)
        for index, shard in enumerate(generate_orders(row_count).iter_slices(100)):
            WRITERS[file_format](shard, directory / f"{index:05}.{file_format}")

    return get_cached_input(f"sharded-orders-{row_count}-{file_format}", write_shards)
