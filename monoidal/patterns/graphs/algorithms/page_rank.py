"""PageRank by the power method, with exact sums."""

from typing import Unpack

from monoidal._internal.errors import MonoidalError
from monoidal._internal.validation import validate_number
from monoidal.monoids import Record, Sum
from monoidal.patterns.graphs.algorithm import Algorithm, Formula, Formulas, Outline, Round
from monoidal.patterns.graphs.execution.driver import iterate
from monoidal.patterns.graphs.execution.graph_output import Result
from monoidal.patterns.graphs.execution.iteration_options import Options
from monoidal.patterns.graphs.input.graph import Edges, Graph

_DEFAULT_TOLERANCE = 1e-9


class PageRank(Algorithm):
    """PageRank, as an `Algorithm`. The rank of a dangling vertex is divided among all vertices.

    Args:
        damping: The probability of following an edge, from 0 to 1.
        tolerance: Stop once the L1 norm of a round's rank changes is at most this.

    >>> iterate(PageRank(damping=0.5), [(1, 2)], iterations=1).to_dict()
    {1: 0.375, 2: 0.625}
    """

    combiner = Sum()
    totals = Record(
        dangling=Sum("rank").where("degree = 0"),
        residual=Sum().map_input("abs(rank - previous_rank)"),
    )

    def __init__(self, damping: float = 0.85, tolerance: float = _DEFAULT_TOLERANCE) -> None:
        self.damping = validate_number("damping", damping, 0, 1)
        self.tolerance = validate_number("tolerance", tolerance, 0)

    def start(self, graph: Outline) -> Formulas:
        return {"rank": 1 / max(graph.vertices, 1)}

    def send(self) -> Formula:
        return "rank / degree"

    def update(self, last: Round) -> Formulas:
        teleported_rank = 1 - self.damping + self.damping * (last.totals["dangling"] or 0)
        base_rank = teleported_rank / max(last.vertices, 1)
        return {"rank": f"{base_rank:.17e} + {self.damping:.17e} * coalesce(message, 0.0)"}

    def stop(self, last: Round) -> bool:
        return last.number > 0 and (last.totals["residual"] or 0) <= self.tolerance


def pagerank(
    graph: Graph | Edges,
    *,
    damping: float = 0.85,
    tolerance: float | None = None,
    **options: Unpack[Options],
) -> Result:
    """Compute the PageRank of each vertex.

    Args:
        graph: A `Graph`, or its `edges` argument.
        damping: The probability of following an edge, from 0 to 1.
        tolerance: As for `PageRank`. The default is 1e-9.
        **options: As for `iterate`.

    Returns:
        A result with the columns `vertex` and `rank`.

    Raises:
        MonoidalError: Both `tolerance` and `iterations` are set, or as for `iterate`.

    >>> pagerank([(1, 2), (2, 1)]).to_dict()
    {1: 0.5, 2: 0.5}
    """
    if tolerance is not None and options.get("iterations") is not None:
        raise MonoidalError("set `tolerance` or `iterations`, not both")
    algorithm = PageRank(damping, _DEFAULT_TOLERANCE if tolerance is None else tolerance)
    return iterate(algorithm, graph, **options)
