import pytest

from monoidal._internal.errors import MonoidalError
from monoidal.patterns import Held, TemporalReducer, iterate
from tests.support.graphs import create_pipeline, create_two_worker_pipeline

# Vertex 3 receives 30 and 40 in round 1, 20 in round 2, 4 in round 4, and 9 in round 5.
EDGES = [(0, 3, 40), (0, 3, 30), (0, 1, 1), (1, 3, 19), (1, 2, 1), (2, 4, 1), (4, 3, 1)]
EDGES += [(4, 5, 1), (5, 3, 5)]


class RecordingShortestPaths(TemporalReducer):
    """Records the history and the messages of vertex 3, by round."""

    idempotent = weighted = True

    def __init__(self):
        self.calls = {}

    def start(self, graph):
        return {"distance": "case when vertex = 0 then 0 end"}

    def send(self):
        return "distance + weight"

    def reduce(self, vertex, history, messages, round):
        if vertex == 3:
            self.calls[round] = list(history), list(messages)
        return min([*(entry.value for entry in history), *messages])


def test_history_has_each_value_with_its_rounds():
    algorithm = RecordingShortestPaths()
    assert iterate(algorithm, EDGES, engine=create_pipeline).to_dict()[3] == 4
    assert algorithm.calls == {
        1: ([], [30, 40]),
        2: ([Held(30, 1, None)], [20]),
        4: ([Held(30, 1, 2), Held(20, 2, None)], [4]),
        5: ([Held(30, 1, 2), Held(20, 2, 4), Held(4, 4, None)], [9]),
    }


@pytest.mark.parametrize(
    ("checkpoints", "expected_rounds", "expected_history"),
    [([3], [0, 3], [Held(20, 2, 4), Held(4, 4, None)]), (2, [0, 2, 4], [Held(4, 4, None)])],
)
def test_checkpoint_compacts_the_history(checkpoints, expected_rounds, expected_history):
    algorithm = RecordingShortestPaths()
    result = iterate(algorithm, EDGES, checkpoints=checkpoints, engine=create_pipeline)
    assert [round.number for round in result.rounds if round.is_checkpoint] == expected_rounds
    assert algorithm.calls[5] == (expected_history, [9])


class SumOfHistory(TemporalReducer):
    def start(self, graph):
        return {"total": "vertex", "newest": 0}

    def send(self):
        return {"total": "total", "newest": "newest"}

    def reduce_together(self, vertex, values):
        return {"total": sum(entry.value["total"] for entry in values), "newest": values[-1].since}


def test_reduce_together_receives_history_and_messages():
    options = {"iterations": 2, "partitions": 2, "engine": create_two_worker_pipeline}
    actual = iterate(SumOfHistory(), [(1, 2)], **options).to_dict()
    assert actual == {1: {"total": 1, "newest": 0}, 2: {"total": 2 + 3 + 1, "newest": 2}}


def test_strategy_without_history_is_rejected():
    with pytest.raises(MonoidalError, match="requires the timr strategy"):
        iterate(SumOfHistory(), [(1, 2)], strategy="naive", engine=create_pipeline)
