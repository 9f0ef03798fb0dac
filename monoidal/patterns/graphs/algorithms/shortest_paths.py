"""Multi-source shortest paths: unweighted (breadth-first search) or weighted (Bellman-Ford)."""

import re
from collections.abc import Iterable
from typing import Unpack

import polars as pl

from monoidal._internal.errors import MonoidalError
from monoidal.monoids import Min, MinBy, Record
from monoidal.patterns.graphs.algorithm import Algorithm, Formulas, Outline, Round
from monoidal.patterns.graphs.execution.driver import iterate
from monoidal.patterns.graphs.execution.graph_output import Result
from monoidal.patterns.graphs.execution.iteration_options import Options
from monoidal.patterns.graphs.input.graph import Edges, Graph
from monoidal.values.equality import to_builtin

#: One vertex or several. None uses the distances that the input stores.
type Sources = int | str | Iterable[int | str] | None

_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,18}")


class ShortestPaths(Algorithm):
    """Shortest paths, as an `Algorithm` that relaxes the edges of each reached vertex.

    Args:
        source: One vertex id or several. With None, the initial distances are those that the timr
            format stores.
        weighted: Whether to use the edge weights, which must not be negative, instead of 1.
        paths: Whether to add the column `path`, with one shortest path to each vertex.

    Raises:
        MonoidalError: `source` is empty, or has an id that is not an integer or a string.

    >>> iterate(ShortestPaths("a"), [("a", "b", 5), ("a", "c", 1), ("c", "b", 2)]).to_dict()
    {'a': 0, 'b': 3, 'c': 1}
    """

    idempotent = True
    negative_weights = False

    def __init__(
        self, source: Sources = None, *, weighted: bool = True, paths: bool = False
    ) -> None:
        self.source = _format_sources(source)
        self.weighted = weighted
        self.paths = paths
        self.combiner = (
            Record(offer=Min("distance"), via=MinBy("path", by="distance")) if paths else Min()
        )
        self._has_text_ids = False

    def start(self, graph: Outline) -> Formulas:
        self._has_text_ids = graph.id_type == pl.String
        distance = pl.col("mark")
        if self.source:
            ids = self.source if self._has_text_ids else _parse_int64_ids(self.source)
            is_source = pl.col("vertex").is_in(pl.lit(ids, pl.List(graph.id_type)))
            distance = pl.when(is_source).then(pl.lit(0, graph.weight_type))
        formulas = {"distance": distance}
        if self.paths:
            formulas["path"] = pl.when(distance.is_not_null()).then(self._encode_vertex())
        return formulas

    def check(self, start: Round) -> None:
        absent_count = len(self.source) - start.changed
        if self.source and absent_count:
            is_only_source = absent_count == len(self.source) == 1
            subject = "the source" if is_only_source else f"{absent_count} of the sources"
            raise MonoidalError(f"the graph lacks {subject} {', '.join(self.source):.200}")
        if not start.changed:
            raise MonoidalError("set `source`: no vertex in the input has a distance")

    def send(self) -> Formulas:
        distance = "distance + weight" if self.weighted else "distance + 1"
        return {"distance": distance, "path": "path"} if self.paths else {"message": distance}

    def update(self, last: Round) -> Formulas:
        if not self.paths:
            return {"distance": "least(distance, message)"}
        distance = pl.col("distance")
        is_shorter = distance.is_null() | (pl.col("offer") < distance)
        extended_path = pl.concat_str("via", self._encode_vertex(), separator=" ")
        return {
            "distance": "least(distance, offer)",
            "path": pl.when(is_shorter).then(extended_path).otherwise("path"),
        }

    def present(self, values: pl.DataFrame) -> pl.DataFrame:
        if not self.paths:
            return values
        path = pl.col("path").cast(pl.String).str.split(" ")
        if self._has_text_ids:
            path = path.list.eval(pl.element().str.decode("hex"))
        return values.with_columns(path.cast(pl.List(values["vertex"].dtype)))

    def _encode_vertex(self) -> pl.Expr:
        """A path is a space-separated string until the end: a list would be copied per edge."""
        vertex = pl.col("vertex")
        return vertex.str.encode("hex") if self._has_text_ids else vertex.cast(pl.String)


def _format_sources(source: Sources) -> list[str]:
    """Return the distinct ids as sorted strings, since the graph's id type is not known yet."""
    if source is None:
        return []
    ids = source if isinstance(source, Iterable) and not isinstance(source, str) else [source]
    builtin_ids = list(map(to_builtin, ids))
    if not builtin_ids or any(type(vertex) not in (int, str) for vertex in builtin_ids):
        raise MonoidalError(
            f"`source` must be an integer or a string, or several; got {source!r:.60}"
        )
    return sorted(set(map(str, builtin_ids)))


def _parse_int64_ids(texts: list[str]) -> list[int]:
    ids = (int(text) for text in texts if _INTEGER.fullmatch(text))
    return [vertex for vertex in ids if -(2**63) <= vertex < 2**63]


def bfs(
    graph: Graph | Edges, source: Sources = None, *, paths: bool = False, **options: Unpack[Options]
) -> Result:
    """Compute the number of edges from the nearest source to each vertex.

    Args:
        graph: A `Graph`, or its `edges` argument.
        source: As for `ShortestPaths`.
        paths: Whether to add the column `path`, with one shortest path to each vertex.
        **options: As for `iterate`.

    Returns:
        A result with the columns `vertex` and `distance`, which is null if unreachable.

    Raises:
        MonoidalError: A source is not in the graph, or as for `iterate`.

    >>> bfs([(1, 2), (2, 3), (4, 1)], 1).to_dict()
    {1: 0, 2: 1, 3: 2, 4: None}
    """
    return iterate(ShortestPaths(source, weighted=False, paths=paths), graph, **options)


def sssp(
    graph: Graph | Edges, source: Sources = None, *, paths: bool = False, **options: Unpack[Options]
) -> Result:
    """Compute the minimum sum of weights from a source to each vertex.

    The arguments and the result are those of `bfs`.

    Raises:
        MonoidalError: A weight is negative, or as for `bfs`.

    >>> sssp([(1, 2, 0.5), (2, 3, 1.0), (1, 3, 4.0)], 1, paths=True).to_dict()[3]
    {'distance': 1.5, 'path': [1, 2, 3]}
    """
    return iterate(ShortestPaths(source, paths=paths), graph, **options)
