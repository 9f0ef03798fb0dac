"""Operators and recipes on Beam rows and on batches of `orders`, compared with plain Beam."""

import re
from collections import Counter
from itertools import permutations
from operator import itemgetter

import apache_beam as beam

from benchmarks.embedded import run_embedded
from benchmarks.harness import (
    ReportRow,
    format_header,
    format_ratio,
    measure_interleaved,
    measure_time,
)
from benchmarks.orders import KEY_COLUMNS, get_orders_path
from monoidal import patterns
from monoidal import pipelines as mp

HEADER = format_header("Transform", "Plain Beam", "Beam rows", "Beam batches", "100 rows")

get_group_key = itemgetter(*KEY_COLUMNS)


def row_to_tuple(row):
    return tuple(row.values())


def add_keys(get_key, *tables):
    return tuple(
        table | f"Key {index}" >> beam.Map(lambda row: (get_key(row), row))
        for index, table in enumerate(tables)
    )


def make_plain_set_operator(should_keep):
    """Return an operator that keeps each row for which `should_keep(in_left, in_right)` holds."""

    def select_row(row, groups):
        left_rows, right_rows = groups
        return [row] if should_keep(bool(left_rows), bool(right_rows)) else []

    def build_operator(left, right):
        groups = add_keys(row_to_tuple, left, right) | beam.CoGroupByKey()
        return groups | beam.FlatMapTuple(select_row)

    return build_operator


def build_plain_union(left, right):
    return (left, right) | beam.Flatten() | beam.Map(row_to_tuple) | beam.Distinct()


def build_plain_join(left, right):
    def join_groups(_, groups):
        left_rows, right_rows = groups
        return [
            (*row_to_tuple(left_row), right_row["s"])
            for left_row in left_rows
            for right_row in right_rows
        ]

    groups = add_keys(itemgetter("id"), left, right) | beam.CoGroupByKey()
    return groups | beam.FlatMapTuple(join_groups)


def build_plain_sort(get_key, table):
    (pairs,) = add_keys(get_key, table)
    groups = pairs | beam.GroupByKey()
    return groups | beam.FlatMapTuple(lambda _, rows: sorted(rows, key=itemgetter("id")))


def build_plain_top(table):
    (pairs,) = add_keys(get_group_key, table)
    top_rows = pairs | beam.combiners.Top.PerKey(3, key=itemgetter("id"))
    return top_rows | beam.FlatMap(itemgetter(1))


def split_words(row):
    return re.findall(r"\w+", row["text"].lower())


def make_plain_counter(extract_keys):
    """Return an operator that counts the key tuples that `extract_keys(row)` yields."""

    def build_operator(table):
        counts = table | beam.FlatMap(extract_keys) | beam.combiners.Count.PerElement()
        return counts | beam.MapTuple(lambda key, count: (*key, count))

    return build_operator


def emit_shop_value(row):
    yield get_group_key(row), row["y"]


def sum_values(key, values):
    yield key, sum(values)


TWO_DIGIT_SUFFIX = re.compile("[0-9]{2}$")
SET_COLUMNS = [*KEY_COLUMNS, "s"]
#: For each case: the input columns, the number of input tables, a factory of Monoidal's transform,
#: and a function that applies the plain Beam equivalent to the tables.
CASES = {
    "Select": (
        [*KEY_COLUMNS, "y"],
        1,
        lambda: mp.Select("y > 900"),
        lambda table: table | beam.Filter(lambda row: row["y"] > 900),
    ),
    "Select, on beam.Row": (
        [*KEY_COLUMNS, "y"],
        1,
        lambda: mp.Select("y > 900"),
        lambda table: table | beam.Filter(lambda row: row.y > 900),
    ),
    "Select, with a regex": (
        [*KEY_COLUMNS, "y"],
        1,
        lambda: mp.Select("region ~ '[0-9]{2}$'"),
        lambda table: table | beam.Filter(lambda row: TWO_DIGIT_SUFFIX.search(row["region"])),
    ),
    "Select, with rounding": (
        [*KEY_COLUMNS, "y"],
        1,
        lambda: mp.Select("round(y / 7) > 130"),
        lambda table: table | beam.Filter(lambda row: round(row["y"] / 7) > 130),
    ),
    "Project": (
        [*KEY_COLUMNS, "y"],
        1,
        lambda: mp.Project(["region", {"z": "y * shop"}]),
        lambda table: (
            table | beam.Map(lambda row: {"region": row["region"], "z": row["y"] * row["shop"]})
        ),
    ),
    "Project, with uppercasing": (
        [*KEY_COLUMNS, "y"],
        1,
        lambda: mp.Project("y", region="upper(region)"),
        lambda table: (
            table | beam.Map(lambda row: {"y": row["y"], "region": row["region"].upper()})
        ),
    ),
    "Distinct": (
        SET_COLUMNS,
        1,
        mp.Distinct,
        lambda table: table | beam.Map(row_to_tuple) | beam.Distinct(),
    ),
    "Union": (SET_COLUMNS, 2, mp.Union, build_plain_union),
    "Intersect": (
        SET_COLUMNS,
        2,
        mp.Intersect,
        make_plain_set_operator(lambda in_left, in_right: in_left and in_right),
    ),
    "Difference": (
        SET_COLUMNS,
        2,
        mp.Difference,
        make_plain_set_operator(lambda in_left, in_right: in_left and not in_right),
    ),
    "Join": (["id", "s"], 2, lambda: mp.Join("id"), build_plain_join),
    "Sort": (
        ["id", "s"],
        1,
        lambda: patterns.Sort("id"),
        lambda table: build_plain_sort(lambda _: 0, table),
    ),
    "SecondarySort": (
        [*KEY_COLUMNS, "id"],
        1,
        lambda: patterns.SecondarySort(KEY_COLUMNS, "id"),
        lambda table: build_plain_sort(get_group_key, table),
    ),
    "Top": (
        [*KEY_COLUMNS, "id"],
        1,
        lambda: patterns.Top(3, "id:desc", KEY_COLUMNS),
        build_plain_top,
    ),
    "WordCount": (
        ["text"],
        1,
        lambda: patterns.WordCount("text"),
        make_plain_counter(lambda row: zip(split_words(row))),
    ),
    "InvertedIndex": (
        ["shop", "text"],
        1,
        lambda: patterns.InvertedIndex("shop", "text"),
        make_plain_counter(lambda row: ((word, row["shop"]) for word in split_words(row))),
    ),
    "Cooccurrence": (
        ["text"],
        1,
        lambda: patterns.Cooccurrence("text"),
        make_plain_counter(lambda row: permutations(split_words(row), 2)),
    ),
    "MapReduce": (
        [*KEY_COLUMNS, "y"],
        1,
        lambda: patterns.MapReduce(emit_shop_value, sum_values, sum_values),
        lambda table: table | beam.FlatMap(emit_shop_value) | beam.CombinePerKey(sum),
    ),
}
#: Divisors of the row count for plain Beam and Monoidal's row path, where plain Beam is slowest.
ROW_COUNT_DIVISORS = {
    "Distinct": 4,
    "Union": 4,
    "Intersect": 4,
    "Difference": 4,
    "Join": 4,
    "Cooccurrence": 40,
    "InvertedIndex": 8,
    "WordCount": 8,
}


def to_multiset(elements):
    """Count the rows in `elements` (batches, dicts or tuples) as tuples."""
    row_counts = Counter()
    for element in elements:
        if isinstance(element, mp.Batch):
            row_counts.update(element.frame.rows())
        elif isinstance(element, dict):
            row_counts[row_to_tuple(element)] += 1
        else:
            row_counts[tuple(element)] += 1
    return row_counts


def benchmark_transform(name, row_count):
    columns, table_count, create_transform, apply_plain_beam = CASES[name]

    def apply_monoidal(*tables):
        inputs = tables if table_count > 1 else tables[0]
        return inputs | create_transform()

    def make_job(create_source, apply_transform, rows_per_table):
        paths = [str(get_orders_path(rows_per_table, seed=seed)) for seed in range(table_count)]

        def build_pipeline(p):
            tables = [p | path >> create_source(path, columns=columns) for path in paths]
            return apply_transform(*tables)

        return lambda: run_embedded(build_pipeline)

    def read_rows(path, columns):
        source = beam.io.ReadFromParquet(path, columns=columns)
        if "beam.Row" in name:
            return source | beam.Map(lambda row: beam.Row(**row))
        return source

    reduced_row_count = row_count // table_count // ROW_COUNT_DIVISORS.get(name, 1)
    small_job_timing = measure_time(make_job(mp.Read, apply_monoidal, 100), 100, repeats=2)
    peer_job = make_job(read_rows, apply_plain_beam, reduced_row_count)
    row_job = make_job(read_rows, apply_monoidal, reduced_row_count)
    peer_timing, row_timing = measure_interleaved(
        [peer_job, row_job], reduced_row_count * table_count
    )
    batch_job = make_job(mp.Read, apply_monoidal, row_count)
    batch_timing = measure_time(batch_job, row_count * table_count, repeats=2)

    expected = to_multiset(peer_timing.result)
    reduced_batch_job = make_job(mp.Read, apply_monoidal, reduced_row_count)
    assert to_multiset(row_timing.result) == expected
    assert to_multiset(reduced_batch_job()) == expected

    row_ratio = row_timing.rate / peer_timing.rate
    batch_ratio = batch_timing.rate / peer_timing.rate
    markdown_label = re.sub(r"^\w+|beam.Row", r"`\g<0>`", name)
    return ReportRow(
        markdown_label,
        peer_timing,
        format_ratio(row_ratio),
        format_ratio(batch_ratio),
        f"{small_job_timing.seconds:.2f} s",
        target_met=row_ratio >= 1 / 1.5 and batch_ratio >= 1,
    )


def run_benchmark(scale):
    for name in CASES:
        yield benchmark_transform(name, int(1_000_000 * scale))
