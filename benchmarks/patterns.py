"""The design patterns compared with plain Beam and DuckDB, and each variant's shuffle volume."""

import re
import tempfile
from functools import partial
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

import apache_beam as beam
import duckdb
import numpy as np
import polars as pl
from apache_beam.examples import wordcount
from polars.testing import assert_frame_equal

from benchmarks.embedded import concat_batches, run_embedded
from benchmarks.harness import (
    ComparisonRow,
    compare_rates,
    compare_times,
    get_cached_input,
    measure_time,
    sum_counter,
)
from benchmarks.workloads import get_events_path
from monoidal import patterns
from monoidal import pipelines as mp
from monoidal.runners import counters, pipeline

WINDOW_SIZE = 2


class RecipeResult(NamedTuple):
    table: pl.DataFrame
    shuffled_rows: int
    shuffled_bytes: int


def get_corpus_path(word_count):
    """Return a text file with 10 words per line, Zipf-distributed over a vocabulary of 100,000.

    Rarer words are longer.
    """

    def write_corpus(path):
        rng = np.random.default_rng(0)
        letters = np.array(list("etaoinshrdlucmfwypvbgé"))
        ranks = np.arange(1, 100_001)
        lengths = 1 + rng.poisson(np.log(ranks + 2) * 0.6)
        vocabulary = pl.Series("word", ["".join(rng.choice(letters, length)) for length in lengths])
        probabilities = 1 / ranks / (1 / ranks).sum()
        words = vocabulary[rng.choice(len(ranks), word_count, p=probabilities)]
        is_line_start = pl.int_range(pl.len()) % 10 == 0
        word = pl.when(is_line_start).then(pl.col("word").str.to_titlecase()).otherwise("word")
        line = word.reshape((-1, 10)).arr.join(" ")
        words.to_frame().select(line + ".").write_csv(path, include_header=False)

    return get_cached_input(f"corpus-{word_count}.txt", write_corpus)


def run_recipe(path, create_recipe):
    """Apply `create_recipe()` to the file at `path`. Return its ordered rows and shuffle volume."""
    pipelines = []

    def build_pipeline(p):
        pipelines.append(p)
        return p | mp.Read(path) | create_recipe()

    batches = sorted(run_embedded(build_pipeline), key=lambda batch: batch.position)
    counters_by_step = counters(pipelines[0].result)
    return RecipeResult(
        concat_batches(batches),
        sum_counter(counters_by_step, "rows_shuffled"),
        sum_counter(counters_by_step, "bytes_shuffled"),
    )


def assert_same_rows(table, peer_table):
    """Compare the rows exactly, ignoring row order, column names and dtypes."""
    peer_table.columns = table.columns
    assert_frame_equal(
        table, peer_table, check_row_order=False, check_dtypes=False, check_exact=True
    )


def compute_fingerprint(table):
    return table.height, table.hash_rows().bitwise_xor()


def report_shuffle(workload, result):
    volume = f"{result.shuffled_rows:,} rows, {result.shuffled_bytes / 1e6:,.1f} MB"
    return ComparisonRow(f"shuffled by {workload}", volume)


def benchmark_word_count(word_count, output_directory):
    output_path = output_directory / "monoidal.csv"
    peer_word_count = word_count // 100 * 10
    path = get_corpus_path(word_count)
    small_path = get_corpus_path(peer_word_count)

    def run_beam_example():
        flags = [
            "--runner=FnApiRunner",
            f"--input={small_path}",
            f"--output={output_directory}/beam",
        ]
        wordcount.run(flags, save_main_session=False)

    def run_monoidal():
        with pipeline("direct") as p:
            p | mp.Read(path) | patterns.WordCount() | mp.Write(output_path)

    peer_timing = measure_time(run_beam_example, peer_word_count, repeats=1)
    peer_lines = pl.read_csv(
        f"{output_directory}/beam-*", separator=":", has_header=False, infer_schema=False
    )
    peer_counts = peer_lines.select(
        word=pl.nth(0).str.to_lowercase(), count=pl.nth(1).str.strip_chars().cast(int)
    )
    peer_table = peer_counts.group_by("word").sum()
    assert_same_rows(run_recipe(small_path, patterns.WordCount).table, peer_table)
    timing = measure_time(run_monoidal, word_count)
    yield compare_rates(
        "word count, file to file", timing, "Beam's example", peer_timing, min_ratio=8, goal=15
    )
    for combine_mode in ("none", "combiner", "in-mapper"):
        result = run_recipe(path, partial(patterns.WordCount, combine=combine_mode))
        assert_same_rows(result.table, pl.read_csv(output_path))
        yield report_shuffle(f"word count, `{combine_mode}`", result)


def emit_neighbor_pairs(line):
    words = re.findall(r"\w+", line.lower())
    for index, word in enumerate(words):
        preceding_words = words[max(0, index - WINDOW_SIZE) : index]
        following_words = words[index + 1 : index + 1 + WINDOW_SIZE]
        for neighbor in preceding_words + following_words:
            yield (word, neighbor), 1


def build_plain_cooccurrence(path, p):
    lines = p | beam.io.ReadFromText(str(path))
    return lines | beam.FlatMap(emit_neighbor_pairs) | beam.CombinePerKey(sum)


def build_plain_relative_frequency(path, p):
    def normalize_counts(word, counts):
        marginal = sum(count for _, count in counts)
        return (((word, neighbor), count / marginal) for neighbor, count in counts)

    pair_counts = build_plain_cooccurrence(path, p)
    counts_by_word = pair_counts | beam.MapTuple(lambda pair, count: (pair[0], (pair[1], count)))
    return counts_by_word | beam.GroupByKey() | beam.FlatMapTuple(normalize_counts)


def benchmark_cooccurrence(workload, recipe_class, build_plain_beam, word_count):
    peer_word_count = word_count // 250 * 10
    path = get_corpus_path(word_count)
    small_path = get_corpus_path(peer_word_count)
    peer_timing = measure_time(
        lambda: run_embedded(partial(build_plain_beam, small_path)), peer_word_count, repeats=1
    )
    fingerprints = set()
    for method in ("stripes", "pairs"):
        create_recipe = partial(recipe_class, window=WINDOW_SIZE, method=method)
        peer_table = pl.DataFrame(
            [(*pair, value) for pair, value in peer_timing.result], orient="row"
        )
        assert_same_rows(run_recipe(small_path, create_recipe).table, peer_table)
        timing = measure_time(partial(run_recipe, path, create_recipe), word_count, repeats=2)
        fingerprints.add(compute_fingerprint(timing.result.table))
        label = f"{workload}, {method}"
        yield compare_rates(label, timing, "plain Beam", peer_timing, min_ratio=15, goal=30)
        yield report_shuffle(label, timing.result)
    assert len(fingerprints) == 1


def build_plain_sort(key_column, rows):
    pairs = rows | beam.Map(lambda row: (row[key_column] if key_column else 0, row))
    groups = pairs | beam.GroupByKey()
    return groups | beam.MapTuple(lambda key, group: (key, sorted(group, key=itemgetter("v"))))


def build_plain_top(key_column, rows):
    pairs = rows | beam.Map(lambda row: (row[key_column], row))
    return pairs | beam.combiners.Top.PerKey(3, key=itemgetter("v"))


def benchmark_ordering(workload, create_recipe, build_plain_beam, sql_clause, row_count, is_sorted):
    assert_tables_equal = partial(assert_frame_equal, check_row_order=is_sorted, check_exact=True)
    peer_row_count = row_count // 20
    path = get_events_path(row_count)
    small_path = get_events_path(peer_row_count)
    timing = measure_time(partial(run_recipe, path, create_recipe), row_count, repeats=2)

    source = beam.io.ReadFromParquet(str(small_path))
    peer_timing = measure_time(
        lambda: run_embedded(lambda p: build_plain_beam(p | source)), peer_row_count, repeats=1
    )
    groups = sorted(peer_timing.result, key=itemgetter(0))
    peer_table = pl.DataFrame([row for _, group in groups for row in group])
    assert_tables_equal(run_recipe(small_path, create_recipe).table, peer_table)
    yield compare_rates(workload, timing, "plain Beam", peer_timing, min_ratio=15)

    query = f"from '{path}' {sql_clause}"
    peer_timing = measure_time(lambda: duckdb.sql(query).to_arrow_table(), row_count, repeats=2)
    assert_tables_equal(timing.result.table, pl.DataFrame(peer_timing.result))
    yield compare_times(workload, timing, "DuckDB", peer_timing, goal=3)
    yield report_shuffle(workload, timing.result)


def run_benchmark(scale):
    item_count = max(5_000, int(1_000_000 * scale) * 10)
    with tempfile.TemporaryDirectory() as output_directory:
        yield from benchmark_word_count(item_count, Path(output_directory))
    yield from benchmark_cooccurrence(
        "co-occurrence", patterns.Cooccurrence, build_plain_cooccurrence, item_count
    )
    yield from benchmark_cooccurrence(
        "relative frequency", patterns.RelativeFrequency, build_plain_relative_frequency, item_count
    )
    for workload, create_recipe, key_column, sql_clause in (
        ("total sort", partial(patterns.Sort, "v"), None, "order by v"),
        ("secondary sort", partial(patterns.SecondarySort, "k", "v"), "k", "order by k, v"),
    ):
        build_plain_beam = partial(build_plain_sort, key_column)
        yield from benchmark_ordering(
            workload, create_recipe, build_plain_beam, sql_clause, item_count, is_sorted=True
        )
    for workload, key_column in (("top 3, few groups", "k"), ("top 3, many groups", "uid")):
        create_recipe = partial(patterns.Top, 3, "v:desc", key_column)
        build_plain_beam = partial(build_plain_top, key_column)
        sql_clause = f"qualify row_number() over (partition by {key_column} order by v desc) <= 3"
        yield from benchmark_ordering(
            workload, create_recipe, build_plain_beam, sql_clause, item_count, is_sorted=False
        )
