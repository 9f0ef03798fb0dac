import monoidal as m
from monoidal.patterns import bfs, iterate, pagerank, sssp
from monoidal.pipelines.shuffle import exchange
from tests.support.graphs import (
    STRATEGIES,
    FixedFormulas,
    create_pipeline,
    make_chain,
    make_random_edges,
)


def test_strategies_differ_in_bytes_shuffled_and_written():
    # Vertex 0 reaches a chain of five edges, and none of the other vertices.
    edges = make_chain(5) + [(vertex, vertex + 1) for vertex in range(100, 5000)]
    naive, schimmy, timr = (
        bfs(edges, 0, strategy=strategy, partitions=2, engine=create_pipeline).rounds[1:]
        for strategy in STRATEGIES
    )
    assert [round.messages for round in naive] == [1, 2, 3, 4, 5, 5]
    assert [round.messages for round in timr] == [1, 1, 1, 1, 1, 0]
    assert min(round.graph_bytes_shuffled for round in naive) > 8 * len(edges)
    assert max(round.bytes_shuffled for round in schimmy + timr) < 100
    assert min(round.bytes_written for round in schimmy) > 8 * len(edges)
    assert max(round.bytes_written for round in timr) < 1000


def test_messages_are_combined_in_the_mapper():
    star = [(vertex, 0) for vertex in range(1, 500)]
    last_round = pagerank(star, iterations=1, partitions=3, engine=create_pipeline).rounds[-1]
    assert (last_round.messages, last_round.rows_shuffled) == (499, 3)


def test_naive_reassembles_a_graph_of_many_blocks(monkeypatch):
    edges = make_random_edges(2)
    expected = sssp(edges, 0, engine=create_pipeline).to_dict()
    monkeypatch.setattr(exchange, "BLOCK_BYTES", 200)
    assert sssp(edges, 0, strategy="naive", engine=create_pipeline).to_dict() == expected


def test_timr_writes_only_changed_values_of_a_non_idempotent_algorithm():
    update = {"n": "case when vertex = 0 then n + 1 else n end"}
    algorithm = FixedFormulas({"n": 0}, 1, update, combiner=m.Sum())
    options = {"strategy": "timr", "iterations": 3, "engine": create_pipeline}
    result = iterate(algorithm, make_chain(3000), **options)
    assert [round.changed for round in result.rounds[1:]] == [1, 1, 1]
    assert max(round.bytes_written for round in result.rounds[1:]) < 1000
    assert result.frame["n"].to_list() == [3] + [0] * 3000
