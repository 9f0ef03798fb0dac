import math
from collections import Counter, defaultdict

import networkx as nx
import pytest

from monoidal._internal.errors import MonoidalError
from monoidal.patterns import Graph, pagerank
from tests.support.graphs import (
    RUN_CONFIGURATIONS,
    STRATEGIES,
    create_pipeline,
    create_two_worker_pipeline,
    make_chain,
    make_random_edges,
    to_networkx,
)


def compute_ranks_with_fsum(edges, round_count, damping=0.85):
    vertices = {vertex for edge in edges for vertex in edge[:2]}
    degrees = Counter(source for source, _, _ in edges)
    ranks = dict.fromkeys(vertices, 1 / len(vertices))
    for _ in range(round_count):
        messages = defaultdict(list)
        for source, target, _ in edges:
            messages[target].append(ranks[source] / degrees[source])
        dangling_rank = math.fsum(ranks[vertex] for vertex in vertices if not degrees[vertex])
        base_rank = (1 - damping + damping * dangling_rank) / len(vertices)
        ranks = {vertex: base_rank + damping * math.fsum(messages[vertex]) for vertex in vertices}
    return ranks


@pytest.mark.parametrize(
    ("id_type", "options", "round_count"),
    [*((*case, 7) for case in RUN_CONFIGURATIONS), ("int32", {"partitions": 90}, 2)],
)
def test_ranks_equal_exact_sums_bit_for_bit(id_type, options, round_count):
    edges = make_random_edges(4, id_type=id_type)
    actual = pagerank(edges, iterations=round_count, engine=create_pipeline, **options)
    assert actual.to_dict() == compute_ranks_with_fsum(edges, round_count)


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_ranks_do_not_depend_on_worker_caches(strategy):
    edges = make_random_edges(5)
    options = {"strategy": strategy, "partitions": 3, "iterations": 3}
    actual = pagerank(edges, engine=create_two_worker_pipeline, **options)
    assert actual.to_dict() == compute_ranks_with_fsum(edges, 3)


def test_ranks_converge_to_networkx():
    edges = make_random_edges(6)
    result = pagerank(edges, damping=0.7, tolerance=1e-12, engine=create_pipeline)
    expected = nx.pagerank(to_networkx(edges), 0.7, weight=None, tol=1e-15, max_iter=500)
    assert result.to_dict() == pytest.approx(expected, abs=1e-11)
    previous_residual, last_residual = (round.totals["residual"] for round in result.rounds[-2:])
    assert previous_residual > 1e-12 >= last_residual


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_ranks_sum_to_one_when_a_vertex_receives_no_message(strategy):
    edges = [(0, 1), (1, 2), (2, 1)]
    ranks = pagerank(edges, strategy=strategy, iterations=5, engine=create_pipeline).to_dict()
    assert math.fsum(ranks.values()) == pytest.approx(1, abs=1e-15)
    assert ranks[0] == pytest.approx(0.05)


def test_undirected_graph_reverses_edges_but_not_self_loops():
    edges = make_random_edges(7)
    actual = pagerank(Graph(edges, undirected=True), damping=0.5, engine=create_pipeline)
    expected = nx.pagerank(to_networkx(edges, nx.MultiGraph), 0.5, weight=None, tol=1e-13)
    assert actual.to_dict() == pytest.approx(expected, abs=1e-8)


def test_empty_graph_has_no_ranks():
    assert pagerank([], engine=create_pipeline).to_dict() == {}


def test_non_convergence_reports_the_residual():
    with pytest.raises(MonoidalError, match=r"no convergence.*residual"):
        pagerank([(0, 1), (1, 2), (2, 1)], damping=1, max_iterations=5, engine=create_pipeline)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"damping": 85}, "from 0 to 1"), ({"tolerance": 0.1, "iterations": 1}, "not both")],
)
def test_invalid_parameters_are_rejected(options, message):
    with pytest.raises(MonoidalError, match=message):
        pagerank(make_chain(1), engine=create_pipeline, **options)
