"""The algorithms reproduce the published results for public graphs."""

from collections import Counter
from pathlib import Path

import pytest

from monoidal.patterns import Graph, bfs, components, pagerank, sssp
from tests.support.graphs import STRATEGIES, create_pipeline

DATA_DIRECTORY = Path(__file__).parents[5] / "shared" / "data"

pytestmark = pytest.mark.parametrize("strategy", STRATEGIES)


def get_data_path(name):
    path = DATA_DIRECTORY / name
    if not path.exists():
        pytest.skip(f"{name} is not in ../shared/data")
    return path


def read_graphalytics_output(algorithm_name):
    path = get_data_path(f"graphalytics/example-directed-{algorithm_name}")
    rows = map(str.split, path.read_text().splitlines())
    values = {int(vertex): float(value) for vertex, value in rows}
    return {vertex: value if value < 2**62 else None for vertex, value in values.items()}


def test_gnutella_bfs_has_published_frontier_sizes(strategy):
    graph = Graph(get_data_path("gnutella/p2p-Gnutella08.txt.gz"))
    result = bfs(graph, 367, strategy=strategy, partitions=2, engine=create_pipeline)
    frontier_sizes = [1, 8, 56, 192, 551, 1126, 1545, 1311, 654, 353, 123, 70, 28, 8, 2]
    expected = dict(enumerate(frontier_sizes)) | {None: 6301 - 6028}
    assert Counter(result.to_dict().values()) == expected


def test_gnutella_pagerank_has_published_top_vertices(strategy):
    graph = Graph(get_data_path("gnutella/p2p-Gnutella08-adj.txt"), "adjacency")
    result = pagerank(graph, iterations=15, strategy=strategy, partitions=2, engine=create_pipeline)
    top_rows = result.frame.sort("rank", descending=True).head(5)
    assert top_rows["vertex"].to_list() == [367, 249, 145, 264, 266]
    expected_logarithms = [-6.03734, -6.12637, -6.18742, -6.21511, -6.23297]
    assert top_rows["rank"].log().to_list() == pytest.approx(expected_logarithms, abs=1e-5)


def test_graphalytics_example_matches_reference_outputs(strategy):
    graph = get_data_path("graphalytics/example-directed.e")
    options = {"strategy": strategy, "engine": create_pipeline}
    assert bfs(graph, 1, **options).to_dict() == read_graphalytics_output("BFS")
    assert sssp(graph, 1, **options).to_dict() == read_graphalytics_output("SSSP")
    ranks = pagerank(graph, iterations=2, **options).to_dict()
    assert ranks == pytest.approx(read_graphalytics_output("PR"), rel=1e-14)
    assert components(graph, **options).to_dict() == read_graphalytics_output("WCC")
