"""Iterative graph algorithms, compared with textbook implementations and between strategies.

Monoidal's times include reading and partitioning a text file; the peers' times cover only their
rounds. A peer gets a smaller power-law graph, or fewer rounds. Rates are edges times rounds per
second, except for a complete BFS of a power-law graph, where they are edges per second.
"""

import math
import statistics
import tempfile
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl

from benchmarks import textbook_graphs as textbook
from benchmarks.harness import ComparisonRow, Timing, compare_rates, get_cached_input, measure_time
from benchmarks.pyspark_adapters import create_local_session
from monoidal import patterns, runners

EDGES_PER_VERTEX = 10
PAGES_PER_SITE = 1000
GRID_SIDE_LENGTH = 100
SOURCE_VERTEX = 0

create_embedded_pipeline = partial(runners.pipeline, "direct")
run_bfs = partial(patterns.bfs, engine=create_embedded_pipeline)
run_pagerank = partial(patterns.pagerank, engine=create_embedded_pipeline)


class Peer(NamedTuple):
    name: str
    run_pagerank: Callable
    run_bfs: Callable
    #: Size of the power-law graph that this peer gets.
    edge_count: int
    min_ratio: float
    goal: float | None = None


def _get_graph_path(name, generate_edges):
    def write_edges(path):
        sources, targets = generate_edges()
        table = pl.DataFrame({"source": sources, "target": targets})
        table.write_csv(path, separator=" ", include_header=False)

    return get_cached_input(f"{name}.txt", write_edges)


def _sample_power_law(rng, upper_bound, size):
    """Sample integers below `upper_bound`. The number that occur k times falls as k ** -2.5."""
    return (rng.random(size) ** 3 * upper_bound).astype(np.int64)


def get_power_law_path(edge_count):
    """Return unsorted edges. Ids are independent of degree, but `SOURCE_VERTEX` has the highest."""

    def generate_edges():
        rng = np.random.default_rng(edge_count)
        vertex_count = edge_count // EDGES_PER_VERTEX
        vertex_ids = np.append(SOURCE_VERTEX, 1 + rng.permutation(vertex_count - 1))
        return vertex_ids[_sample_power_law(rng, vertex_count, (2, edge_count))]

    return _get_graph_path(f"power-law-{edge_count}", generate_edges)


def get_web_graph_path(edge_count):
    """Return a graph where a site's pages have consecutive ids, and 90% of links are internal."""

    def generate_edges():
        rng = np.random.default_rng(edge_count)
        site_count = edge_count // EDGES_PER_VERTEX // PAGES_PER_SITE + 1
        source_sites = rng.integers(0, site_count, edge_count)
        is_internal = rng.random(edge_count) < 0.9
        target_sites = np.where(is_internal, source_sites, rng.integers(0, site_count, edge_count))
        source_pages = rng.integers(0, PAGES_PER_SITE, edge_count)
        target_pages = _sample_power_law(rng, PAGES_PER_SITE, edge_count)
        sources = source_sites * PAGES_PER_SITE + source_pages
        targets = target_sites * PAGES_PER_SITE + target_pages
        return sources, targets

    return _get_graph_path(f"web-{edge_count}", generate_edges)


def get_grid_path(side_length):
    """Return a square grid with an edge in each direction between adjacent vertices."""

    def generate_edges():
        vertex_ids = np.arange(side_length * side_length).reshape(side_length, side_length)
        lower_ids = np.append(vertex_ids[:, :-1], vertex_ids[:-1])
        higher_ids = np.append(vertex_ids[:, 1:], vertex_ids[1:])
        return np.append(lower_ids, higher_ids), np.append(higher_ids, lower_ids)

    return _get_graph_path(f"grid-{side_length}", generate_edges)


def _get_round_count(result):
    return result.rounds[-1].number


def _time_rounds(run_algorithm, edge_count):
    """Time `run_algorithm`, with a rate in edges times rounds per second."""
    timing = measure_time(run_algorithm, edge_count, repeats=2)
    return replace(timing, item_count=edge_count * _get_round_count(timing.result))


def _compare_with_peer(workload, timing, peer, peer_output, reference_result, peer_item_count):
    """Check `peer_output` against Monoidal's `reference_result` for that input; compare rates."""
    peer_values, peer_seconds = peer_output
    expected_values = {
        vertex: math.inf if value is None else value
        for vertex, value in reference_result.to_dict().items()
    }
    assert peer_values.keys() == expected_values.keys()
    for vertex, expected in expected_values.items():
        assert math.isclose(peer_values[vertex], expected, rel_tol=1e-9)
    peer_timing = Timing(peer_seconds, peer_item_count, None)
    return compare_rates(workload, timing, peer.name, peer_timing, peer.min_ratio, peer.goal)


def benchmark_peers(spark_context, scale):
    edge_count = int(10_000_000 * scale)
    power_law_path = get_power_law_path(edge_count)
    side_length = max(int(GRID_SIDE_LENGTH * scale**0.5), 20)
    grid_path = get_grid_path(side_length)
    grid_edge_count = 4 * side_length * (side_length - 1)
    pagerank_timing = _time_rounds(lambda: run_pagerank(power_law_path, iterations=10), edge_count)
    bfs_timing = measure_time(lambda: run_bfs(power_law_path, SOURCE_VERTEX), edge_count, repeats=2)
    grid_pagerank_timing = _time_rounds(lambda: run_pagerank(grid_path), grid_edge_count)
    grid_bfs_timing = _time_rounds(lambda: run_bfs(grid_path, SOURCE_VERTEX), grid_edge_count)

    beam_peer = Peer(
        "plain Beam",
        textbook.run_beam_pagerank,
        textbook.run_beam_bfs,
        edge_count // 25,
        min_ratio=20,
        goal=50,
    )
    spark_peer = Peer(
        "PySpark RDD",
        partial(textbook.run_spark_pagerank, spark_context),
        partial(textbook.run_spark_bfs, spark_context),
        edge_count // 5,
        min_ratio=2,
    )
    spark_peer.run_pagerank(textbook.read_adjacency_lists(grid_path), 2)  # Warm up the JVM.
    for peer in (beam_peer, spark_peer):
        small_path = get_power_law_path(peer.edge_count)
        adjacency_lists = textbook.read_adjacency_lists(small_path)
        yield _compare_with_peer(
            "PageRank, power law, 10 rounds",
            pagerank_timing,
            peer,
            peer_output=peer.run_pagerank(adjacency_lists, 3),
            reference_result=run_pagerank(small_path, iterations=3),
            peer_item_count=3 * peer.edge_count,
        )
        yield _compare_with_peer(
            "BFS, power law",
            bfs_timing,
            peer,
            peer_output=peer.run_bfs(adjacency_lists, SOURCE_VERTEX),
            reference_result=run_bfs(small_path, SOURCE_VERTEX),
            peer_item_count=peer.edge_count,
        )

        adjacency_lists = textbook.read_adjacency_lists(grid_path)
        yield _compare_with_peer(
            f"PageRank, grid, {_get_round_count(grid_pagerank_timing.result)} rounds",
            grid_pagerank_timing,
            peer,
            peer_output=peer.run_pagerank(adjacency_lists, 10),
            reference_result=run_pagerank(grid_path, iterations=10),
            peer_item_count=10 * grid_edge_count,
        )
        yield _compare_with_peer(
            f"BFS, grid, {_get_round_count(grid_bfs_timing.result)} rounds",
            grid_bfs_timing,
            peer,
            peer_output=peer.run_bfs(adjacency_lists, SOURCE_VERTEX, 10),
            reference_result=run_bfs(grid_path, SOURCE_VERTEX, iterations=10),
            peer_item_count=10 * grid_edge_count,
        )


def _summarize_rounds(result):
    """Return the median round time, excluding loading, and the last round's shuffled bytes."""
    rounds = result.rounds[1:]
    return statistics.median(stats.seconds for stats in rounds), rounds[-1].bytes_shuffled


def benchmark_schimmy(graph_name, path):
    naive_result = run_pagerank(path, iterations=5, strategy="naive")
    naive_seconds, naive_bytes = _summarize_rounds(naive_result)
    for partitioning in ("hash", "range"):
        result = run_pagerank(path, iterations=5, strategy="schimmy", partitioning=partitioning)
        assert result.frame.equals(naive_result.frame)
        seconds, shuffled_bytes = _summarize_rounds(result)
        graph_bytes = sum(stats.graph_bytes_shuffled for stats in result.rounds[1:])
        yield ComparisonRow(
            f"PageRank round, {graph_name}, Schimmy by {partitioning}",
            f"{seconds:.2f} s, {shuffled_bytes / 1e6:.0f} MB shuffled, {graph_bytes} B of graph",
            f"naive: {naive_seconds:.2f} s, {naive_bytes / 1e6:.0f} MB",
            f"{1 - seconds / naive_seconds:.0%} of time saved",
            "no graph bytes",
            target_met=graph_bytes == 0,
        )


def _get_io_bytes(round_stats):
    return round_stats.bytes_shuffled + round_stats.bytes_written


def benchmark_timr(graph_name, path):
    naive_result = run_bfs(path, SOURCE_VERTEX, strategy="naive")
    timr_result = run_bfs(path, SOURCE_VERTEX, strategy="timr")
    assert timr_result.frame.equals(naive_result.frame)
    # Round 0 loads and partitions the graph.
    for first_round, phases, max_ratio in ((1, "rounds", 0.1), (0, "rounds and loading", None)):
        timr_bytes = sum(stats.bytes_shuffled for stats in timr_result.rounds[first_round:])
        naive_bytes = sum(stats.bytes_shuffled for stats in naive_result.rounds[first_round:])
        yield ComparisonRow(
            f"BFS, {graph_name}, shuffled by {phases}",
            f"TIMR: {timr_bytes / 1e6:.3g} MB",
            f"naive: {naive_bytes / 1e6:.3g} MB",
            f"{timr_bytes / naive_bytes:.2g} of peer bytes",
            "" if max_ratio is None else f"at most {max_ratio}",
            target_met=None if max_ratio is None else timr_bytes <= max_ratio * naive_bytes,
        )
    # A round shuffles the previous frontier's messages, and writes the next frontier.
    rounds = timr_result.rounds[1:]
    io_bytes = [_get_io_bytes(stats) for stats in rounds]
    byte_limits = [16 * (stats.messages + stats.changed) + 4096 for stats in rounds]
    frontier_sizes = [stats.changed for stats in rounds]
    naive_min_bytes = min(_get_io_bytes(stats) for stats in naive_result.rounds[1:])
    yield ComparisonRow(
        f"BFS, {graph_name}, shuffled and written per round",
        f"TIMR: {min(io_bytes):,} to {max(io_bytes):,} B",
        f"naive: at least {naive_min_bytes:,} B",
        f"frontier {min(frontier_sizes):,} to {max(frontier_sizes):,}",
        "16 B per message or change, plus 4 kB",
        target_met=all(size <= limit for size, limit in zip(io_bytes, byte_limits, strict=True)),
    )


def run_benchmark(scale):
    with tempfile.TemporaryDirectory() as directory, create_local_session(directory) as spark:
        yield from benchmark_peers(spark.sparkContext, scale)
    edge_count = int(10_000_000 * scale)
    yield from benchmark_schimmy("power law", get_power_law_path(edge_count))
    yield from benchmark_schimmy("web-like", get_web_graph_path(edge_count))
    yield from benchmark_timr("power law", get_power_law_path(edge_count))
    yield from benchmark_timr("grid", get_grid_path(GRID_SIDE_LENGTH))
