"""Weakly connected components, by propagating the minimum label."""

from typing import Unpack

from monoidal.monoids import Min
from monoidal.patterns.graphs.algorithm import Algorithm, Formula, Formulas, Outline, Round
from monoidal.patterns.graphs.execution.driver import iterate
from monoidal.patterns.graphs.execution.graph_output import Result
from monoidal.patterns.graphs.execution.iteration_options import Options
from monoidal.patterns.graphs.input.graph import Edges, Graph


class Components(Algorithm):
    """Weakly connected components, as an `Algorithm` that propagates the minimum vertex id.

    >>> iterate(Components(), [("b", "a"), ("c", "d")]).to_dict()
    {'a': 'a', 'b': 'a', 'c': 'c', 'd': 'c'}
    """

    combiner = Min()
    idempotent = True
    undirected = True

    def start(self, graph: Outline) -> Formulas:
        return {"component": "vertex"}

    def send(self) -> Formula:
        return "component"

    def update(self, last: Round) -> Formulas:
        return {"component": "least(component, message)"}


def components(graph: Graph | Edges, **options: Unpack[Options]) -> Result:
    """Label each vertex with the minimum vertex id of its weakly connected component.

    Args:
        graph: A `Graph`, or its `edges` argument.
        **options: As for `iterate`.

    Returns:
        A result with the columns `vertex` and `component`.

    >>> components([(2, 1), (2, 3), (5, 4)]).to_dict()
    {1: 1, 2: 1, 3: 1, 4: 4, 5: 4}
    """
    return iterate(Components(), graph, **options)
