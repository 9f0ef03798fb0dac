"""Textbook PageRank and breadth-first search, in plain Beam and on Spark RDDs.

Each `run_*` function returns the value of each vertex and the duration of its rounds in seconds.
Building the adjacency lists is not timed.
"""

import math
import operator
import tempfile
import time
from pathlib import Path

import apache_beam as beam
import polars as pl

DAMPING_FACTOR = 0.85


def read_adjacency_lists(path):
    edges = pl.read_csv(path, separator=" ", has_header=False, new_columns=["source", "target"])
    adjacency_lists = {target: [] for target in edges["target"].unique()}
    adjacency_lists.update(edges.group_by("source").agg("target").rows())
    return adjacency_lists


def _format_node(vertex, value, neighbors):
    return f"{vertex} {value} {' '.join(map(str, neighbors))}"


def _parse_node(line):
    vertex, value, *neighbors = line.split()
    return int(vertex), float(value), list(map(int, neighbors))


def _run_beam_rounds(nodes, make_message, update_value, compute_metric, is_done):
    """Run Lin and Dyer's loop: one job per round, which shuffles the graph with the messages.

    `compute_metric` returns a number for each node. The sum over all nodes is passed to `is_done`
    and to the next round's `update_value`.
    """

    def map_node(node):
        vertex, value, neighbors = node
        yield vertex, (value, neighbors)
        for neighbor in neighbors:
            message = make_message(value, neighbors)
            if message is not None:
                yield neighbor, message

    def reduce_node(group, metric_sum):
        vertex, records = group
        messages = []
        for record in records:
            if type(record) is tuple:
                value, neighbors = record
            else:
                messages.append(record)
        return vertex, update_value(value, messages, metric_sum), neighbors, value

    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "0").write_text("".join(f"{_format_node(*node)}\n" for node in nodes))
        metric_path = Path(directory, "metric")
        metric_sum = sum(compute_metric(value, neighbors, None) for _, value, neighbors in nodes)
        completed_rounds = 0
        start = time.perf_counter()
        while not is_done(completed_rounds, metric_sum):
            with beam.Pipeline(runner="FnApiRunner") as p:
                updated_nodes = (
                    p
                    | beam.io.ReadFromText(f"{directory}/{completed_rounds}")
                    | beam.Map(_parse_node)
                    | beam.FlatMap(map_node)
                    | beam.GroupByKey()
                    | beam.Map(reduce_node, metric_sum)
                )
                output_path = f"{directory}/{completed_rounds + 1}"
                lines = updated_nodes | "Format" >> beam.Map(lambda node: _format_node(*node[:3]))
                lines | "Nodes" >> beam.io.WriteToText(output_path, shard_name_template="")
                metrics = updated_nodes | "Metric" >> beam.Map(
                    lambda node: compute_metric(*node[1:])
                )
                save_sum = beam.Map(lambda total: metric_path.write_text(repr(total)))
                metrics | beam.CombineGlobally(sum).without_defaults() | "Save" >> save_sum
            completed_rounds += 1
            metric_sum = float(metric_path.read_text())
        seconds = time.perf_counter() - start
        final_lines = Path(directory, str(completed_rounds)).read_text().splitlines()
        return {vertex: value for vertex, value, _ in map(_parse_node, final_lines)}, seconds


def run_beam_pagerank(adjacency_lists, round_count):
    vertex_count = len(adjacency_lists)

    def update_rank(_, contributions, dangling_mass):
        base_rank = (1 - DAMPING_FACTOR + DAMPING_FACTOR * dangling_mass) / vertex_count
        return base_rank + DAMPING_FACTOR * sum(contributions)

    return _run_beam_rounds(
        [(vertex, 1 / vertex_count, neighbors) for vertex, neighbors in adjacency_lists.items()],
        make_message=lambda rank, neighbors: rank / len(neighbors),
        update_value=update_rank,
        compute_metric=lambda rank, neighbors, _: 0 if neighbors else rank,
        is_done=lambda completed_rounds, _: completed_rounds == round_count,
    )


def run_beam_bfs(adjacency_lists, source, max_rounds=None):
    def update_distance(distance, candidates, _):
        return min(distance, *candidates) if candidates else distance

    def is_done(completed_rounds, changed_count):
        return completed_rounds == max_rounds or not changed_count

    nodes = [
        (vertex, 0 if vertex == source else math.inf, neighbors)
        for vertex, neighbors in adjacency_lists.items()
    ]
    return _run_beam_rounds(
        nodes,
        make_message=lambda distance, _: None if distance == math.inf else distance + 1,
        update_value=update_distance,
        compute_metric=lambda distance, _, previous_distance: distance != previous_distance,
        is_done=is_done,
    )


def _cache_links(context, adjacency_lists):
    partition_count = context.defaultParallelism
    links = context.parallelize(adjacency_lists.items(), partition_count)
    links = links.partitionBy(partition_count).cache()
    links.count()  # Materialize the cache before timing starts.
    return links, partition_count


def _collect_values(nodes):
    return nodes.mapValues(lambda state: state[1]).collectAsMap()


def run_spark_pagerank(context, adjacency_lists, round_count):
    """Run Spark's PageRank example, with links partitioned once and dangling mass redistributed."""
    links, partition_count = _cache_links(context, adjacency_lists)
    vertex_count = len(adjacency_lists)

    def get_dangling_rank(node):
        _, (neighbors, rank) = node
        return 0 if neighbors else rank

    def emit_contributions(node):
        _, (neighbors, rank) = node
        return ((neighbor, rank / len(neighbors)) for neighbor in neighbors)

    start = time.perf_counter()
    nodes = links.mapValues(lambda neighbors: (neighbors, 1 / vertex_count))
    for _ in range(round_count):
        dangling_mass = nodes.cache().map(get_dangling_rank).sum()
        base_rank = (1 - DAMPING_FACTOR + DAMPING_FACTOR * dangling_mass) / vertex_count

        def update_rank(joined, base_rank=base_rank):
            neighbors, contribution_sum = joined
            return neighbors, base_rank + DAMPING_FACTOR * (contribution_sum or 0)

        contributions = nodes.flatMap(emit_contributions)
        contribution_sums = contributions.reduceByKey(operator.add, partition_count)
        nodes = links.leftOuterJoin(contribution_sums, partition_count).mapValues(update_rank)
    ranks = _collect_values(nodes)
    return ranks, time.perf_counter() - start


def run_spark_bfs(context, adjacency_lists, source, max_rounds=None):
    """Run a BFS in which only the frontier sends messages."""
    links, partition_count = _cache_links(context, adjacency_lists)

    def initialize_node(link):
        vertex, neighbors = link
        return vertex, (neighbors, 0 if vertex == source else math.inf)

    def update_distance(joined):
        (neighbors, distance), candidate = joined
        return neighbors, min(distance, candidate or math.inf)

    start = time.perf_counter()
    nodes = links.map(initialize_node, preservesPartitioning=True)
    level = 0
    while level != max_rounds:

        def is_in_frontier(node, level=level):
            _, (_, distance) = node
            return distance == level

        def emit_candidates(node, next_level=level + 1):
            _, (neighbors, _) = node
            return ((neighbor, next_level) for neighbor in neighbors)

        frontier = nodes.cache().filter(is_in_frontier)
        if not frontier.count():
            break
        candidates = frontier.flatMap(emit_candidates).reduceByKey(min, partition_count)
        nodes = nodes.leftOuterJoin(candidates, partition_count).mapValues(update_distance)
        level += 1
    distances = _collect_values(nodes)
    return distances, time.perf_counter() - start
