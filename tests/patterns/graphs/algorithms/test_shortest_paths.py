import math
from itertools import pairwise

import networkx as nx
import polars as pl
import pytest

from monoidal._internal.errors import MonoidalError
from monoidal.patterns import Graph, bfs, sssp
from tests.support.graphs import (
    ID_FACTORIES,
    RUN_CONFIGURATIONS,
    STRATEGIES,
    create_pipeline,
    create_two_worker_pipeline,
    make_chain,
    make_random_edges,
    to_networkx,
)


def compute_expected_distances(graph, source, weight):
    distances = nx.single_source_dijkstra_path_length(graph, source, weight=weight)
    return {vertex: distances.get(vertex) for vertex in graph}


@pytest.mark.parametrize(("id_type", "options"), RUN_CONFIGURATIONS)
def test_bfs_matches_networkx(id_type, options):
    edges = make_random_edges(1, id_type=id_type)
    source = ID_FACTORIES[id_type](0)
    actual = bfs(edges, source, engine=create_pipeline, **options).to_dict()
    assert actual == compute_expected_distances(to_networkx(edges), source, lambda *_: 1)
    assert list(actual) == sorted(actual)


@pytest.mark.parametrize(("id_type", "options"), RUN_CONFIGURATIONS)
def test_sssp_paths_exist_and_are_shortest(id_type, options):
    edges = make_random_edges(2, id_type=id_type)
    source = ID_FACTORIES[id_type](0)
    graph = to_networkx(edges)
    actual = sssp(edges, source, paths=True, engine=create_pipeline, **options).frame
    assert dict(actual[:, :2].rows()) == compute_expected_distances(graph, source, "weight")
    for vertex, distance, path in actual.rows():
        if distance is None:
            assert path is None
            continue
        assert (path[0], path[-1]) == (source, vertex)
        path_length = 0.0
        for tail, head in pairwise(path):
            path_length += min(edge["weight"] for edge in graph[tail][head].values())
        assert path_length == distance


@pytest.mark.parametrize(("strategy", "partitions"), [("schimmy", 2), ("timr", 3)])
def test_path_ties_break_identically_under_every_strategy(strategy, partitions):
    grid = nx.convert_node_labels_to_integers(nx.grid_2d_graph(4, 4))
    graph = Graph([(*edge, 1) for edge in grid.edges], undirected=True)
    options = {"paths": True, "engine": create_pipeline}
    expected = sssp(graph, 5, strategy="naive", partitions=1, **options)
    actual = sssp(graph, 5, strategy=strategy, partitions=partitions, **options)
    assert expected.frame["distance"].dtype == pl.Int64
    assert actual.to_dict() == expected.to_dict()


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_paths_do_not_depend_on_worker_caches(strategy):
    edges = make_random_edges(5)
    options = {"paths": True, "strategy": strategy, "partitions": 3, "iterations": 3}
    expected = sssp(edges, 0, engine=create_pipeline, **options)
    actual = sssp(edges, 0, engine=create_two_worker_pipeline, **options)
    assert actual.frame.equals(expected.frame)


def test_bfs_measures_distance_to_nearest_source():
    distances = bfs(make_chain(4), [0, 3], engine=create_pipeline).to_dict()
    assert list(distances.values()) == [0, 1, 2, 0, 1]


@pytest.mark.parametrize(
    ("search", "edges", "source", "message"),
    [
        (sssp, [(1, 2, -0.5)], 1, "edge 1 to 2: the weight is negative"),
        (sssp, [(1, 2, math.nan)], 1, "not a finite number"),
        (sssp, [(1, 2, 2**62), (2, 3, 2**62)], 1, "overflows"),
        (bfs, make_chain(1), 7, "lacks the source 7"),
        (bfs, make_chain(1), [0, "x"], "lacks 1 of the sources"),
        (bfs, make_chain(1), None, "set `source`"),
        (bfs, make_chain(1), 1.5, "an integer or a string"),
        (bfs, [(1, "a")], 1, "integers or strings"),
        (bfs, [(1, None)], 1, "no target"),
    ],
)
def test_invalid_edges_or_source_are_rejected(search, edges, source, message):
    with pytest.raises(MonoidalError, match=message):
        search(edges, source, engine=create_pipeline)
