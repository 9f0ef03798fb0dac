"""The 10 group-by and 5 join questions of H2O's db-benchmark: 10 million rows at scale 1.

The tables have the distributions of its base case: 100 groups, no nulls, random order.
"""

from functools import partial

import numpy as np
import polars as pl

import monoidal as m
from benchmarks.public.definitions import Query, Suite, define_group_by, write_table
from benchmarks.public.executors import DAFT
from monoidal import pipelines as mp
from monoidal.patterns import Top

GROUP_COUNT = 100


def generate_measures(rng, row_count):
    return rng.uniform(0, 100, row_count).round(6)


def format_ids(ids, width=0):
    return "id" + pl.Series(ids).cast(pl.String).str.zfill(width)


def generate_group_by_table(rng, row_count):
    def sample_integers(max_value):
        return rng.integers(1, max_value, row_count, dtype=np.int32, endpoint=True)

    small_group_count = row_count // GROUP_COUNT
    columns = {
        "id1": format_ids(sample_integers(GROUP_COUNT), width=3),
        "id2": format_ids(sample_integers(GROUP_COUNT), width=3),
        "id3": format_ids(sample_integers(small_group_count), width=10),
        "id4": sample_integers(GROUP_COUNT),
        "id5": sample_integers(GROUP_COUNT),
        "id6": sample_integers(small_group_count),
        "v1": sample_integers(5),
        "v2": sample_integers(15),
        "v3": generate_measures(rng, row_count),
    }
    return pl.DataFrame(columns)


def generate_key_domains(rng, key_count):
    """Return `key_count` keys for the left table and for the right. They share 90% of them."""
    unmatched_count = key_count // 10
    keys = rng.permutation(key_count + unmatched_count).astype(np.int32) + 1
    return keys[:key_count], keys[unmatched_count:]


def generate_join_table(rng, row_count, key_domains, measure_name):
    """Return `id1`... with every key of its domain, the same as text in `id4`..., and a measure."""
    integer_columns = {}
    text_columns = {}
    for number, keys in enumerate(key_domains, start=1):
        repeated_keys = rng.choice(keys, row_count - len(keys))
        ids = rng.permutation(np.concatenate([keys, repeated_keys]))
        integer_columns[f"id{number}"] = ids
        text_columns[f"id{number + 3}"] = format_ids(ids)
    measures = generate_measures(rng, row_count)
    return pl.DataFrame({**integer_columns, **text_columns, measure_name: measures})


def write_tables(directory, scale):
    rng = np.random.default_rng(0)
    row_count = int(10_000_000 * scale)
    write_table(generate_group_by_table(rng, row_count), directory / "observations.parquet")

    # With fewer than 10 keys, a table would have no unmatched key.
    right_row_counts = {
        "small": max(row_count // 1_000_000, 10),
        "medium": max(row_count // 1_000, 10),
        "big": row_count,
    }
    domains = [generate_key_domains(rng, key_count) for key_count in right_row_counts.values()]
    left_domains, right_domains = zip(*domains, strict=True)
    write_table(generate_join_table(rng, row_count, left_domains, "v1"), directory / "x.parquet")
    for domain_count, (name, right_row_count) in enumerate(right_row_counts.items(), start=1):
        table = generate_join_table(rng, right_row_count, right_domains[:domain_count], "v2")
        write_table(table, directory / f"{name}.parquet")


def define_question(name, description, keys, **aggregates):
    return define_group_by(name, description, "observations", keys.split(), aggregates)


def define_sum(column):
    return f"sum({column})", m.Sum(column)


def define_mean(column):
    return f"avg({column})", m.Mean(column)


def build_range(read_table):
    extremes = m.Record(max_v1=m.Max("v1"), min_v2=m.Min("v2"))
    return (
        read_table("observations")
        | mp.Aggregate(extremes, by="id3")
        | mp.Project("id3", range_v1_v2="max_v1 - min_v2")
    )


def build_largest_two(read_table):
    return read_table("observations", "id6 v3", "v3 is not null") | Top(2, "v3:desc", by="id6")


def build_regression(read_table):
    return (
        read_table("observations")
        | mp.Aggregate(m.Record(r=m.Correlation("v1", "v2")), by=["id2", "id4"])
        | mp.Project("id2", "id4", r2="r * r")
    )


def build_join(right_table, key, how, read_table):
    return (read_table("x"), read_table(right_table)) | mp.Join(key, how)


def define_join(name, right_table, key, how="inner"):
    id_numbers = {"small": "14", "medium": "1245", "big": "123456"}[right_table]
    id_columns = [f"id{number}" for number in id_numbers]
    right_columns = [f"y.{column} as {column}_right" for column in id_columns if column != key]
    sql = (
        f"select x.*, {', '.join(right_columns)}, y.v2"
        f" from x {how} join {right_table} y on x.{key} = y.{key}"
    )
    description = f"{how} join with {right_table} on {key}"
    return Query(name, description, sql, partial(build_join, right_table, key, how))


QUERIES = (
    define_question("q1", "sum by 100 text keys", "id1", v1=define_sum("v1")),
    define_question("q2", "sum by two text keys", "id1 id2", v1=define_sum("v1")),
    define_question(
        "q3", "sum, mean by many text keys", "id3", v1=define_sum("v1"), v3=define_mean("v3")
    ),
    define_question(
        "q4",
        "three means by 100 integer keys",
        "id4",
        v1=define_mean("v1"),
        v2=define_mean("v2"),
        v3=define_mean("v3"),
    ),
    define_question(
        "q5",
        "three sums by many integer keys",
        "id6",
        v1=define_sum("v1"),
        v2=define_sum("v2"),
        v3=define_sum("v3"),
    ),
    define_question(
        "q6",
        "exact median, standard deviation",
        "id4 id5",
        median_v3=("median(v3)", m.Median("v3")),
        sd_v3=("stddev(v3)", m.Stddev("v3")),
    ),
    Query(
        "q7",
        "max minus min by many text keys",
        "select id3, max(v1) - min(v2) as range_v1_v2 from observations group by id3",
        build_range,
    ),
    Query(
        "q8",
        "largest two by many integer keys",
        """select id6, v3 from (
            select id6, v3, row_number() over (partition by id6 order by v3 desc) as v3_rank
            from observations where v3 is not null
        ) ranked where v3_rank <= 2""",
        build_largest_two,
    ),
    Query(
        "q9",
        "squared correlation by two keys",
        "select id2, id4, power(corr(v1, v2), 2) as r2 from observations group by id2, id4",
        build_regression,
        # Daft has no correlation aggregate.
        sql_by_peer={
            DAFT: """select id2, id4, (n * xy - x * y) * (n * xy - x * y)
                / ((n * xx - x * x) * (n * yy - y * y)) as r2
            from (
                select id2, id4, cast(count(*) as double) as n, sum(v1) as x, sum(v2) as y,
                    sum(v1 * v1) as xx, sum(v1 * v2) as xy, sum(v2 * v2) as yy
                from observations group by id2, id4
            ) moments"""
        },
    ),
    define_question(
        "q10",
        "sum, count by six keys",
        "id1 id2 id3 id4 id5 id6",
        v3=define_sum("v3"),
        row_count=("count(*)", m.Count()),
    ),
    define_join("j1", "small", "id1"),
    define_join("j2", "medium", "id2"),
    define_join("j3", "medium", "id2", how="left"),
    define_join("j4", "medium", "id5"),
    define_join("j5", "big", "id3"),
)

SUITE = Suite("h2o", write_tables, QUERIES, max_ratio=1.5, goal=1.0)
