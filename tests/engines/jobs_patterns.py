"""The design patterns."""

import numpy as np
import polars as pl
from jobs import read_table, register_job

from monoidal import patterns

COMMANDS = {"top": ["top", "few.parquet", "--by", "k", "--order", "v:desc", "-n", "3"]}


def write_inputs(directory):
    """Each post differs from the previous one in one word, so neighbors are near-duplicates."""
    rng = np.random.default_rng(5)
    words = ["ü"] * 30
    lines = []
    for index, word in zip(rng.integers(0, 30, 3_000), rng.zipf(1.3, 3_000), strict=True):
        words[index] = f"w{word % 300}"
        lines.append(" ".join(words))
    posts = pl.DataFrame({"id": range(len(lines)), "line": lines})
    posts.write_parquet(directory / "posts.parquet", row_group_size=300, compression="uncompressed")


def read_posts(p, input_directory):
    return read_table(p, input_directory / "posts.parquet")


@register_job
def word_count(p, input_directory):
    return read_posts(p, input_directory) | patterns.WordCount()


@register_job
def word_count_without_combining(p, input_directory):
    return read_posts(p, input_directory) | patterns.WordCount(combine="none")


@register_job
def inverted_index(p, input_directory):
    return read_posts(p, input_directory) | patterns.InvertedIndex("id")


@register_job
def stripes(p, input_directory):
    return read_posts(p, input_directory) | patterns.Cooccurrence(window=2)


@register_job
def order_inversion(p, input_directory):
    return read_posts(p, input_directory) | patterns.RelativeFrequency(method="pairs", partitions=8)


@register_job
def near_duplicates(p, input_directory):
    return read_posts(p, input_directory) | patterns.NearDuplicates("id", "line", partitions=4)


@register_job
def total_sort(p, input_directory):
    return read_table(p, input_directory / "events.parquet") | patterns.Sort(["k", "v:desc"])


@register_job
def secondary_sort(p, input_directory):
    def list_first_users(key, rows):
        yield {"k": key, "users": " ".join(str(row["uid"]) for row in rows)[:200]}

    sort = patterns.SecondarySort("k", "second:desc", list_first_users, max_bytes=20_000)
    return read_table(p, input_directory / "few.parquet") | sort


@register_job
def map_reduce(p, input_directory):
    def map_to_residue(row):
        yield (int, float)[row["second"] % 2](row["uid"] % 7), row["second"]

    def combine_values(key, values):
        yield key, sum(values)

    def reduce_values(key, values):
        yield {"key": repr(key), "total": sum(values)}

    transform = patterns.MapReduce(
        map_to_residue, reduce_values, combine_values, lambda key, count: int(key) % count, 3
    )
    return read_table(p, input_directory / "few.parquet") | transform
