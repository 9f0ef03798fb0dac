import operator
from collections import Counter

import pytest

import monoidal as m
from monoidal._internal.errors import MonoidalError
from monoidal.patterns import iterate
from tests.support.graphs import FixedFormulas, create_pipeline, make_chain, make_random_edges


def run_one_round(algorithm, edges, **options):
    return iterate(algorithm, edges, iterations=1, engine=create_pipeline, **options).to_dict()


@pytest.mark.parametrize("partitions", [1, 40])
def test_vertex_without_messages_gets_result_of_empty_input(partitions):
    edges = make_random_edges(1, vertex_count=12)
    in_degree = FixedFormulas({"n": -1}, 1, {"n": "message"}, combiner=m.Count())
    actual = run_one_round(in_degree, edges, partitions=partitions)
    assert Counter(actual) == Counter(target for _, target, _ in edges)


def test_user_monoid_combines_message_fields():
    product = m.Aggregator(m.Monoid(lambda: 1, operator.mul, commutative=True))
    algorithm = FixedFormulas(
        {"p": 0, "w": 0},
        {"id": "vertex", "load": "weight * target"},
        {"p": "product", "w": "coalesce(max_load, -1)"},
        combiner=m.Record(product=product.map_input("id"), max_load=m.Max("load")),
        weighted=True,
    )
    assert run_one_round(algorithm, [(2, 7, 1), (3, 7, -4), (5, 7, 2)], partitions=2) == {
        **{vertex: {"p": 1, "w": -1} for vertex in (2, 3, 5)},
        7: {"p": 30, "w": 14},
    }


def test_null_message_is_not_sent_and_sinks_compute_none():
    send = "case when vertex <> 0 then cast(10 / degree as bigint) end"
    algorithm = FixedFormulas({"n": 0}, send, {"n": "message"}, combiner=m.Sum())
    assert run_one_round(algorithm, [(0, 1), (1, 2), (1, 3)]) == {0: None, 1: None, 2: 5, 3: 5}


@pytest.mark.parametrize(
    ("formulas", "attributes", "message"),
    [
        (({"n": 0}, "m", {"n": "message"}), {"combiner": m.Min()}, "column 'm'"),
        (({"n": 0}, "n", {"k": "message"}), {"combiner": m.Min()}, "some of n"),
        (({"n": 0}, "n", {"n": "n + 0.5"}), {"combiner": m.Min()}, "both Float64 and Int64"),
        (({"degree": 0}, 1, {}), {"combiner": m.Min()}, "cannot be named 'degree'"),
        (({"n": 0}, "n", {"n": "n"}), {"combiner": m.Concat()}, "order"),
        (({"n": 0}, "n", {"n": "n"}), {"combiner": m.Min(), "totals": m.Count()}, "be a Record"),
        (({"n": 0}, "n", {"n": "n"}), {}, "needs a combiner"),
    ],
)
def test_invalid_algorithm_is_rejected(formulas, attributes, message):
    with pytest.raises(MonoidalError, match=message):
        run_one_round(FixedFormulas(*formulas, **attributes), make_chain(1))
