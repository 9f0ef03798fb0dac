"""The sketches compared with Apache DataSketches, rbloom, datasketch and Beam's quantiles."""

import subprocess
import sys

import apache_beam as beam
import datasketch
import mmh3
import numpy as np
import polars as pl
import rbloom
from apache_beam.transforms.stats import ApproximateQuantiles

import monoidal as m
from benchmarks.embedded import aggregate_file, concat_batches, run_embedded
from benchmarks.harness import ComparisonRow, compare_rates, get_cached_input, measure_time
from benchmarks.workloads import get_events_path
from tests.support.second_interpreter import RemoteModule

remote_peers = RemoteModule("benchmarks.datasketches_peers")

SMALL_GROUP_AGGREGATOR = m.Record(users=m.ApproxDistinct("user"), p95=m.Quantile("v", 0.95))
QUARTILES = [0, 0.25, 0.5, 0.75, 1]


def benchmark_distinct_counts(column):
    row_count = len(column)
    values = column.to_list()
    distinct_count = column.n_unique()
    peer_timing = remote_peers.time_hll(values)
    for input_name, source, min_ratio, goal in (
        ("string column", column, 5, 8),
        ("Python list", values, 2, 3),
    ):
        timing = measure_time(
            lambda source=source: m.ApproxDistinct()(source), row_count, repeats=5
        )
        np.testing.assert_allclose([timing.result, peer_timing.result], distinct_count, rtol=0.05)
        yield compare_rates(
            f"HLL of a {input_name}", timing, "DataSketches", peer_timing, min_ratio, goal
        )

    timing = measure_time(lambda: m.Theta()(column), row_count, repeats=5)
    peer_timing = remote_peers.time_theta(values)
    assert bytes(timing.result) == peer_timing.result
    yield compare_rates(
        "Theta of a string column", timing, "DataSketches", peer_timing, min_ratio=3
    )


def benchmark_bloom_filters(column):
    row_count = len(column)
    values = column.to_list()
    distinct_count = column.n_unique()

    def build_peer_filter():
        # rbloom's default hash function, Python's `hash`, differs between processes.
        bloom_filter = rbloom.Bloom(
            distinct_count, 0.01, lambda value: mmh3.hash128(value, signed=True)
        )
        bloom_filter.update(values)
        return bloom_filter

    timing = measure_time(lambda: m.Bloom(capacity=distinct_count)(column), row_count, repeats=5)
    peer_timing = measure_time(build_peer_filter, row_count)
    yield compare_rates(
        "Bloom build of a string column", timing, "rbloom", peer_timing, min_ratio=5, goal=10
    )

    bloom_filter = timing.result
    peer_filter = peer_timing.result
    is_absent = np.arange(row_count) % 2 == 1
    probes = (column + "?").zip_with(pl.Series(is_absent), column)
    probe_list = probes.to_list()
    timing = measure_time(lambda: bloom_filter.contains(probes), row_count, repeats=5)
    peer_timing = measure_time(lambda: [value in peer_filter for value in probe_list], row_count)
    for is_match in (timing.result, np.array(peer_timing.result)):
        assert is_match[~is_absent].all()
        assert is_match[is_absent].mean() < 0.015
    yield compare_rates(
        "Bloom lookup of a string column", timing, "rbloom", peer_timing, min_ratio=5, goal=10
    )


def benchmark_frequencies(input_name, column):
    row_count = len(column)
    values = column.to_list()
    exact_counts = dict(column.value_counts(sort=True).head(1000).rows())
    timing = measure_time(lambda: m.CountMin()(column), row_count, repeats=5)
    shape = timing.result.depth, timing.result.width
    peer_timing = remote_peers.time_count_min(values, shape, list(exact_counts))
    for estimate_count in (timing.result.estimate, peer_timing.result.get):
        overestimates = [estimate_count(value) - count for value, count in exact_counts.items()]
        assert min(overestimates) >= 0
        assert np.quantile(overestimates, 0.99) <= 0.001 * row_count
    yield compare_rates(
        f"CountMin of {input_name}", timing, "DataSketches", peer_timing, min_ratio=3
    )

    # DataSketches' hash table of 2**8 slots has a capacity of 192 values.
    timing = measure_time(lambda: m.HeavyHitters(capacity=192)(column), row_count, repeats=5)
    peer_timing = remote_peers.time_frequent_strings(values, list(exact_counts))
    bounds_by_value = {entry["value"]: entry for entry in timing.result}
    for value, count in exact_counts.items():
        peer_lower_bound, peer_upper_bound = peer_timing.result[value]
        assert peer_lower_bound <= count <= peer_upper_bound
        bounds = bounds_by_value.get(value, {"lower": 0, "upper": row_count / 193})
        assert bounds["lower"] <= count <= bounds["upper"]
    yield compare_rates(
        f"HeavyHitters of {input_name}", timing, "DataSketches", peer_timing, min_ratio=3
    )


def benchmark_min_hash(document_count):
    word_ids = np.random.default_rng(1).zipf(1.2, (document_count, 200)).tolist()
    documents = [list({f"word{word_id}" for word_id in document}) for document in word_ids]
    encoded_documents = [[token.encode() for token in document] for document in documents]
    token_count = sum(map(len, documents))
    timing = measure_time(lambda: m.MinHash().bulk(documents), token_count)
    peer_timing = measure_time(
        lambda: datasketch.MinHash.bulk(encoded_documents, num_perm=128), token_count, repeats=2
    )
    signatures = timing.result[:99]
    assert signatures == [m.MinHash()(document) for document in documents[:99]]
    peer_signatures = datasketch.MinHash.bulk(
        encoded_documents[:99], num_perm=128, hashfunc=signatures[0].hashfunc
    )
    for signature, peer_signature in zip(signatures, peer_signatures, strict=True):
        assert signature.jaccard(peer_signature) == 1
    yield compare_rates(
        "MinHash of many documents (tokens)", timing, "datasketch", peer_timing, min_ratio=2
    )


def benchmark_array_quantile(array):
    timing = measure_time(lambda: m.Quantile()(array), len(array), repeats=5)
    peer_timing = remote_peers.time_kll_median(array)
    np.testing.assert_allclose(timing.result, np.median(array), rtol=0.01)
    np.testing.assert_allclose(peer_timing.result, np.median(array), rtol=0.05)
    yield compare_rates(
        "Quantile of one array", timing, "DataSketches KLL", peer_timing, min_ratio=2
    )


def compute_quartile_errors(table, input_path):
    """Return the relative errors of `table`'s quartiles by `k`, against the exact quartiles."""
    exact_quartiles = pl.concat_list(
        pl.col("v").quantile(probability, "linear") for probability in QUARTILES
    )
    expected_table = (
        pl.scan_parquet(input_path).group_by("k").agg(exact_quartiles).sort("k").collect()
    )
    expected = np.array(expected_table[:, 1].to_list())
    actual = np.array(table.sort("k")[:, 1].to_list())
    return np.abs(actual / expected - 1)


def benchmark_grouped_quantiles(row_count):
    path = get_events_path(row_count)
    small_path = get_events_path(row_count // 20)

    def build_plain_beam(p):
        rows = p | beam.io.ReadFromParquet(str(small_path), columns=["k", "v"])
        pairs = rows | beam.Map(lambda row: (row["k"], row["v"]))
        return pairs | ApproximateQuantiles.PerKey(5)

    timing = measure_time(lambda: aggregate_file(path, m.Quantile("v", QUARTILES), "k"), row_count)
    peer_timing = measure_time(lambda: run_embedded(build_plain_beam), row_count // 20, repeats=1)
    errors = compute_quartile_errors(concat_batches(timing.result), path)
    assert errors.max() < 0.01
    peer_table = pl.DataFrame(peer_timing.result, ["k", "v"], orient="row")
    peer_errors = compute_quartile_errors(peer_table, small_path)
    assert np.median(peer_errors) < 0.1  # Beam does not interpolate.
    yield compare_rates(
        "Quantile by 1,000 keys from Parquet", timing, "plain Beam", peer_timing, min_ratio=20
    )


def get_small_groups_path(key_count):
    """Return a Parquet file with five rows per key, in random order."""

    def write_groups(path):
        rng = np.random.default_rng(key_count)
        row_ids = pl.Series(rng.permutation(5 * key_count))
        columns = {
            "k": row_ids // 5,
            "user": row_ids.cast(str),
            "v": rng.lognormal(size=5 * key_count),
        }
        pl.DataFrame(columns).write_parquet(path, row_group_size=250_000)

    return get_cached_input(f"small-groups-{key_count}.parquet", write_groups)


def benchmark_memory(key_count):
    program = (
        "from benchmarks.sketches import *;"
        f"path = get_small_groups_path({key_count});"
        "table = concat_batches(aggregate_file(path, SMALL_GROUP_AGGREGATOR, 'k'));"
        f"assert table.height == {key_count} and (table['users'] == 5).mean() > 0.9999;"
        "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    )
    get_small_groups_path(key_count)  # Generate the input outside the measured process.
    peak_kilobytes = int(subprocess.check_output([sys.executable, "-c", program]))
    peak_megabytes = peak_kilobytes * 1024 / 1e6
    yield ComparisonRow(
        f"peak memory, {key_count:,} keys of 5 items with ApproxDistinct and Quantile",
        f"{peak_megabytes:.0f} MB",
        target="under 1 GB",
        target_met=peak_megabytes < 1000,
    )


def run_benchmark(scale):
    table = pl.read_parquet(get_events_path(int(2_000_000 * scale))).rechunk()
    yield from benchmark_distinct_counts(table["user"])
    yield from benchmark_bloom_filters(table["user"])
    yield from benchmark_frequencies("a string column, Zipf", table["k"])
    yield from benchmark_frequencies("a string column, uniform", table["user"])
    yield from benchmark_min_hash(int(20_000 * scale))
    yield from benchmark_array_quantile(table["v"].to_numpy(writable=True))
    yield from benchmark_grouped_quantiles(int(20_000_000 * scale))
    yield from benchmark_memory(int(1_000_000 * scale))
