"""The location and read options of a graph."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import polars as pl

from monoidal._internal.errors import MonoidalError, make_unknown_name_error

_FORMATS = ("edges", "adjacency", "timr")
_DEFAULT_SPLIT_BYTES = 16 << 20

#: Paths, a table, or `(source, target)` and `(source, target, weight)` tuples.
type Edges = str | os.PathLike[str] | pl.DataFrame | Iterable[Any]


@dataclass(frozen=True)
class Graph:
    """The location of a graph, and the options for reading it.

    Args:
        edges: One or more files, directories or globs; a table; or tuples.
        format: `edges` (text, CSV, JSON Lines or Parquet), `adjacency` or `timr`.
        undirected: Whether to add the reverse of every edge.
        columns: The column names of the source, the target and optionally the weight.
        comment: The prefix of comment lines, or "" for none. By default `#` and `%` are detected.
        header: Whether an edge list has a header. By default that is inferred for each file.
        delimiter: The field separator. By default it is inferred from the first lines.
        skip_lines: As for `Read`, and so are `quote`, `escape`, `totals` and `repeated_headers`.
        encoding: The encoding of text that is not UTF-8 and has no byte-order mark.
        types: As for `Read`, such as `{"km": "decimal-comma"}`, for JSON Lines or a CSV table.
        null: As for `Read`, for JSON Lines or a CSV table.
        bad_rows: A file for rejected lines. Without it, the first one is an error.
        split_bytes: The stored size of the input of one read task.

    Raises:
        MonoidalError: `format` is unknown, or `header` or `columns` is invalid for it.

    >>> from monoidal.patterns import bfs
    >>> bfs(Graph([("a", "b"), ("c", "b")], undirected=True), "a").to_dict()
    {'a': 0, 'b': 1, 'c': 2}
    """

    edges: Edges
    format: str = "edges"
    _: KW_ONLY
    undirected: bool = False
    columns: Sequence[str] | None = None
    comment: str | None = None
    header: bool | None = None
    delimiter: str | None = None
    skip_lines: int | None = None
    quote: str | None = None
    escape: str | None = None
    totals: str | None = None
    repeated_headers: str | None = None
    encoding: str | None = None
    types: Mapping[str, object] | None = None
    null: str | Sequence[str] | None = None
    bad_rows: str | os.PathLike[str] | None = None
    split_bytes: int = _DEFAULT_SPLIT_BYTES

    def __repr__(self) -> str:
        is_path = isinstance(self.edges, str | os.PathLike)
        return f"Graph({self.edges if is_path else type(self.edges).__name__}, {self.format})"

    def __post_init__(self) -> None:
        if self.format not in _FORMATS:
            raise make_unknown_name_error("graph format", self.format, _FORMATS)
        if self.header and self.format != "edges":
            raise MonoidalError(f"the {self.format} format has no header; set `skip_lines=1`")
        if self.columns is not None:
            _validate_columns(self.columns, self.format)


def _validate_columns(columns: Sequence[str], graph_format: str) -> None:
    if graph_format != "edges":
        raise MonoidalError(f"`columns` requires `format='edges'`; got {graph_format!r}")
    if isinstance(columns, str) or len(columns) not in (2, 3) or len(set(columns)) < len(columns):
        raise MonoidalError(
            "`columns` must be the distinct names of the source, the target and optionally the"
            f" weight; got {columns!r}"
        )
