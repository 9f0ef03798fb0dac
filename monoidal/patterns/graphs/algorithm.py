"""The interface between an iterative algorithm and the driver."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import polars as pl

from monoidal.monoids import Aggregator, Concat

#: SQL text or a Polars expression over one row, or a constant.
type Formula = str | pl.Expr | int | float | bool
#: Formulas by the name of their output column.
type Formulas = Mapping[str, Formula]


class Outline(NamedTuple):
    """The size and types of a loaded graph.

    Attributes:
        vertices: The number of vertices.
        edges: The number of directed edges.
        id_type: `Int64` or `String`.
        weight_type: `Int64` if all weights are integers, and otherwise `Float64`.
    """

    vertices: int
    edges: int
    id_type: type[pl.DataType]
    weight_type: type[pl.DataType]


@dataclass(frozen=True)
class Round:
    """The statistics of a completed round. Round 0 loads the graph and sets the initial values."""

    number: int
    vertices: int
    #: The size of the frontier: the vertices whose value changed, or in round 0 is not null.
    changed: int
    #: The result of `Algorithm.totals`.
    totals: Mapping[str, Any] = field(default_factory=dict)
    #: The number of messages sent, before combining.
    messages: int = 0
    rows_shuffled: int = 0
    bytes_shuffled: int = 0
    #: The part of `bytes_shuffled` that was the graph itself.
    graph_bytes_shuffled: int = 0
    bytes_written: int = 0
    #: Whether every vertex's value was written, so that later rounds read no earlier values.
    is_checkpoint: bool = False
    seconds: float = 0.0

    def __str__(self) -> str:
        residual = self.totals.get("residual")
        progress = f"frontier {self.changed:,}" if residual is None else f"residual {residual:.3g}"
        return f"round {self.number}: {progress}, {self.rows_shuffled:,} rows shuffled"


class Algorithm:
    """The base class of a vertex program, which `iterate` runs.

    A subclass defines `combiner`, `start`, `send` and `update`. Every formula can read the columns
    `vertex` and `degree` (the out-degree), and the values that `start` names.

    >>> from monoidal import Max
    >>> from monoidal.patterns import iterate
    >>> class GreatestAncestor(Algorithm):
    ...     combiner = Max()
    ...     idempotent = True
    ...     def start(self, graph):
    ...         return {"greatest": "vertex"}
    ...     def send(self):
    ...         return "greatest"
    ...     def update(self, last):
    ...         return {"greatest": "greatest(greatest, message)"}
    >>> iterate(GreatestAncestor(), [(3, 1), (1, 2), (4, 2)]).to_dict()
    {1: 3, 2: 4, 3: 3, 4: 4}
    """

    #: The commutative aggregator of the messages to one vertex.
    combiner: Aggregator[Any, Any, Any]
    #: True if neither a repeated message nor the absence of messages changes a value. Then only
    #: vertices with a message are updated, and under `timr` only changed vertices send.
    idempotent = False
    #: A `Record` over all vertices after each round. It can also read `previous_<name>`.
    totals: Aggregator[Any, Any, Any] | None = None
    #: Whether edges have a `weight`, and whether it may be negative.
    weighted = False
    negative_weights = True
    #: Whether the reverse of every edge is added, regardless of `Graph.undirected`.
    undirected = False

    def __repr__(self) -> str:
        arguments = (
            f"{name}={value!r}"
            for name, value in vars(self).items()
            if name not in ("combiner", "totals") and not name.startswith("_")
        )
        return f"{type(self).__name__}({', '.join(arguments)})"

    def start(self, graph: Outline) -> Formulas:
        """Return the formulas of the initial values, by name.

        They can also read `mark`, the distance that the timr format stores for a vertex.
        """
        raise NotImplementedError

    def check(self, start: Round) -> None:
        """Raise if `start`, which is round 0, shows that the parameters do not fit the graph."""

    def send(self) -> Formula | Formulas:
        """Return the formula of the message along an edge, or those of its fields by name.

        They can also read `target` and `weight`. A null message is not sent, and a vertex whose
        values are all null sends nothing.
        """
        raise NotImplementedError

    def update(self, last: Round) -> Formulas:
        """Return the formulas of the new values, given the previous round `last`.

        They can also read `message`, or the names of a `Record` combiner. For a vertex without
        messages, that is the combiner's result for an empty input.
        """
        raise NotImplementedError

    def stop(self, last: Round) -> bool:
        """Return whether the values are final after `last`: by default, if it changed none."""
        return last.number > 0 and not last.changed

    def present(self, values: pl.DataFrame) -> pl.DataFrame:
        """Return the result rows for `values`: `vertex` and the final values of one partition."""
        return values


class Held(NamedTuple):
    """One entry in the history of a vertex.

    Attributes:
        value: The value, or a dict of them if the algorithm has several.
        since: The round that set the value.
        until: The round that replaced it, or None if it is current.
    """

    value: Any
    since: int
    until: int | None


class TemporalReducer(Algorithm):
    """An algorithm that updates each vertex in Python, from the history of its values.

    A subclass defines `reduce` or `reduce_together` instead of `update`. By default the messages
    are not combined, and arrive sorted. With a `combiner`, a vertex receives at most one.

    >>> from monoidal.patterns import iterate
    >>> class Arrivals(TemporalReducer):
    ...     idempotent = True
    ...     def start(self, graph):
    ...         return {"round": "case when vertex = 1 then 0 end"}
    ...     def send(self):
    ...         return "round + 1"
    ...     def reduce(self, vertex, history, messages, round):
    ...         return history[0].value if history else round
    >>> iterate(Arrivals(), [(1, 2), (2, 3), (3, 1)]).to_dict()
    {1: 0, 2: 1, 3: 2}
    """

    combiner = Concat("message", order_by="message")

    def reduce(
        self, vertex: Any, history: Sequence[Held], messages: Sequence[Any], round: int
    ) -> object:
        """Return the new value of a vertex, or a dict of its values if it has several.

        Args:
            vertex: The vertex id.
            history: Its values since the last checkpoint, oldest first.
            messages: The messages that it received in this round.
            round: The number of this round.
        """
        message_values = (Held(message, round, None) for message in messages)
        return self.reduce_together(vertex, [*history, *message_values])

    def reduce_together(self, vertex: Any, values: Sequence[Held]) -> object:
        """Like `reduce`, with the messages appended to the history as values of this round."""
        raise NotImplementedError
