"""Graphs, algorithms and pipeline factories for the tests of `iterate`."""

import random

import networkx as nx

from monoidal import runners
from monoidal.patterns import Algorithm

STRATEGIES = "naive", "schimmy", "timr"
#: Functions from an integer to a vertex id of each stored type.
ID_FACTORIES = {
    "int32": lambda number: number,
    "int64": lambda number: number * 2**40,
    "text": lambda number: f"é {number}" * (number % 5 + 1),
}
#: Pairs of an id type and the options of `iterate`.
RUN_CONFIGURATIONS = [
    ("int32", {"strategy": "naive", "partitions": 3}),
    ("text", {"strategy": "naive", "partitioning": "range", "partitions": 2}),
    ("int64", {"strategy": "schimmy", "partitioning": "range", "partitions": 3}),
    ("text", {"strategy": "timr", "partitions": 3, "checkpoints": 2}),
    ("int32", {"strategy": "timr"}),
]


def create_pipeline():
    return runners.pipeline("direct")


def create_two_worker_pipeline():
    """Each job is then rebuilt and pickled, so a worker has only what is in the work directory."""
    return runners.pipeline("direct", workers=2)


def make_random_edges(seed, vertex_count=60, id_type="int32"):
    """Return edges with sinks, self-loops, parallel edges, zero weights and several components."""
    rng = random.Random(seed)
    pairs = [
        (rng.randrange(vertex_count * 2 // 3), rng.randrange(vertex_count))
        for _ in range(2 * vertex_count)
    ]
    pairs += [(0, 1), (0, 2), (3, 3), *pairs[:9], (-1, -2), (-2, -1), (-3, -2), (-4, -4)]
    make_id = ID_FACTORIES[id_type]
    return [
        (make_id(source), make_id(target), rng.choice([0.0, 0.1, 0.2, 0.3, rng.random()]))
        for source, target in pairs
    ]


def make_chain(edge_count):
    return [(vertex, vertex + 1) for vertex in range(edge_count)]


def to_networkx(edges, graph_class=nx.MultiDiGraph):
    graph = graph_class()
    graph.add_weighted_edges_from(edges)
    return graph


class FixedFormulas(Algorithm):
    """An algorithm whose formulas and attributes are constructor arguments."""

    def __init__(self, start, send, update, **attributes):
        self._start = start
        self._send = send
        self._update = update
        vars(self).update(attributes)

    def start(self, graph):
        return self._start

    def send(self):
        return self._send

    def update(self, last):
        return self._update


class Interrupted(Exception):
    pass


def interrupt_after(round_number):
    """Return an `on_round` callback that raises `Interrupted` after that round."""

    def on_round(round):
        if round.number == round_number:
            raise Interrupted

    return on_round
