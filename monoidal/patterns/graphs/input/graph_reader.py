"""Reading a `Graph` as batches of edges, with the reader that suits its files."""

import contextlib
import json
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import apache_beam as beam
import polars as pl

from monoidal._internal.errors import MonoidalError
from monoidal.formats.column_names import normalize_name
from monoidal.formats.inference.layout.dialects import Dialect, validate_is_text
from monoidal.formats.read_options import DROP, ReadOptions
from monoidal.formats.readers.delimited.delimited_syntax import DelimitedSyntax
from monoidal.formats.readers.hive_reader import HivePartitions
from monoidal.formats.readers.json_lines.json_syntax import JsonLinesSyntax
from monoidal.formats.readers.reader import Reader
from monoidal.formats.readers.reader_factory import (
    create_unchecked_reader,
    detect_binary_format,
    is_json,
)
from monoidal.formats.readers.results import MAX_ROWS_PER_BATCH, ReadResult
from monoidal.formats.readers.splits import Split
from monoidal.formats.readers.text.blocks import read_head
from monoidal.formats.readers.text.plain_text import LINE_COLUMN, PlainTextSyntax
from monoidal.formats.readers.text.records import ParsedRecords, ReadTask, RecordChunk, Syntax
from monoidal.formats.readers.text.text_reader import LineReader, TextReader
from monoidal.monoids.inputs.polars_conversion import to_polars
from monoidal.patterns.graphs.input.edge_checks import (
    RowChecks,
    WeightRequirements,
    build_endpoint_checks,
    build_mark_checks,
    find_invalid_lines,
)
from monoidal.patterns.graphs.input.edge_columns import ENDPOINTS, infer_value_types, locate_roles
from monoidal.patterns.graphs.input.edge_list import EdgeListFormat, replace_decimal_commas
from monoidal.patterns.graphs.input.graph import Graph
from monoidal.patterns.graphs.input.line_fields import select_data_lines
from monoidal.patterns.graphs.input.table_edges import (
    extract_edges,
    locate_table_roles,
    tuples_to_table,
)
from monoidal.patterns.graphs.input.text_formats import (
    AdjacencyFormat,
    ParsedEdges,
    TextFormat,
    TimrFormat,
)
from monoidal.pipelines import Batch, Read
from monoidal.storage import File

_IN_MEMORY_ROWS_PER_BATCH = MAX_ROWS_PER_BATCH // 8
_MAX_SAMPLED_JSON_ROWS = 100
_FORWARDED_OPTIONS = (
    *("header", "delimiter", "skip_lines", "quote", "escape", "totals", "repeated_headers"),
    *("encoding", "types", "null", "bad_rows", "split_bytes"),
)
_POSSIBLE_COMMENT = (
    "this line could be a comment or begin with a vertex; set `comment='#'` or `comment='%'` to"
    " skip such lines, or `comment=''` to read them"
)


def read_graph(
    pipeline: beam.Pipeline, graph: Graph, weights: WeightRequirements
) -> tuple[beam.PCollection, bool]:
    """Return batches of edges, and whether they were read from text files.

    The columns are `source`, `target` and optionally `weight` and `mark`.
    """
    edges: Any = [graph.edges] if isinstance(graph.edges, str | os.PathLike) else graph.edges
    table = to_polars(edges, None)
    if not isinstance(table, pl.DataFrame):
        if not isinstance(edges, Iterable):
            raise MonoidalError(f"a graph must be a path, a table or tuples; got {edges!r:.60}")
        edges = list(edges)
        if edges and all(isinstance(edge, str | os.PathLike) for edge in edges):
            read = ReadGraph(edges, graph, weights)
            return pipeline | "Read" >> read, read.binary_format is None
        table = tuples_to_table(edges)
    edge_table = extract_edges(table, weights, "the graph", graph.columns)
    batches = list(map(Batch, edge_table.iter_slices(_IN_MEMORY_ROWS_PER_BATCH)))
    return pipeline | "Read" >> beam.Create(batches).with_output_types(Batch), False


class ReadGraph(Read):
    """`Read`, with readers that yield edges."""

    def __init__(
        self, paths: Sequence[str | os.PathLike[str]], graph: Graph, weights: WeightRequirements
    ) -> None:
        options = {name: getattr(graph, name) for name in _FORWARDED_OPTIONS}
        super().__init__(paths, empty_rows=DROP, **options)  # An empty row is not an edge.
        self._graph = graph
        self._weights = weights
        self._partitions = HivePartitions({}, {})  # A Hive partition key is not part of an edge.

    @property
    def binary_format(self) -> str | None:
        return detect_binary_format(self.files[0].path, self._options)

    def create_reader(self, columns: tuple[str, ...] | None) -> Reader:
        format = self.binary_format
        reader = self._create_binary_reader(format) if format else self._create_text_reader()
        reader.validate_files(self.files)
        return reader

    def _create_binary_reader(self, format: str) -> Reader:
        if self._graph.format != "edges":
            path = self.files[0].path
            raise MonoidalError(f"{path} is {format.title()}, which stores only edge lists")
        reader = create_unchecked_reader(self.files, format, self._options)
        return _BinaryEdgeReader(reader, self._weights, self._graph.columns)

    def _create_text_reader(self) -> Reader:
        graph = self._graph
        options = self._options
        text_format: TextFormat
        if graph.format == "edges":
            text_format = EdgeListFormat(
                options, graph.comment, graph.columns, self._weights.is_required
            )
            if table_reader := self._create_table_reader(text_format):
                return table_reader
        elif graph.format == "adjacency":
            text_format = AdjacencyFormat(options, graph.comment)
        else:
            text_format = TimrFormat(options, graph.comment)
        if options.types or options.null or options.totals == DROP:
            raise MonoidalError(
                "`types`, `null` and `totals` apply only to JSON Lines, or CSV with a header"
            )
        return _GraphLineReader(options, _GraphSyntax(text_format, self._weights))

    def _create_table_reader(self, edge_list: EdgeListFormat) -> Reader | None:
        """Return a reader for JSON Lines, or for CSV whose first and last files share a header."""
        options = self._options
        paths = [file.path for file in self.files if file.size] or [self.files[0].path]
        head = read_head(paths[0], options)
        names: Sequence[str]
        rows: Sequence[Sequence[object]]
        if is_json(head):
            names = JsonLinesSyntax(options).validate_head(paths[0], head)
            rows = _sample_json_rows(head, names)
        else:
            names, rows = edge_list.read_table_head(paths[0], head)
            last_names, _ = edge_list.read_table_head(paths[-1], read_head(paths[-1], options))
            if set(map(normalize_name, names)).isdisjoint(map(normalize_name, last_names)):
                return None
        selected_names = self._graph.columns
        needs_weight = self._weights.is_required
        value_types = infer_value_types(rows)
        indices = locate_roles(paths[0], names, value_types, selected_names, needs_weight)
        role_names = tuple(names[index] for index in indices.values())
        # A JSON key for the weight may first appear after the sampled rows.
        may_gain_weight = needs_weight and len(role_names) == 2 and selected_names is None
        columns = None if may_gain_weight else role_names
        types = {**dict.fromkeys(role_names[:2], "text"), **options.types}
        options = replace(options, columns=columns, types=types)
        syntax = JsonLinesSyntax(options) if is_json(head) else DelimitedSyntax(options)
        return _TableEdgeReader(options, syntax, self._weights, columns)


def _sample_json_rows(head: bytes, names: Sequence[str]) -> list[list[object]]:
    rows = []
    for line in head.splitlines()[:_MAX_SAMPLED_JSON_ROWS]:
        # The reader reports an invalid line later.
        with contextlib.suppress(ValueError, AttributeError, RecursionError):
            rows.append(list(map(json.loads(line).get, names)))
    return rows


class _BinaryEdgeReader(Reader):
    """Extracts the edges from the rows of `reader`, whose format stores types."""

    def __init__(
        self, reader: Reader, weights: WeightRequirements, columns: Sequence[str] | None
    ) -> None:
        self._reader = reader
        self._weights = weights
        self._edge_columns = columns

    def validate_files(self, files: Sequence[File]) -> None:
        self._reader.validate_files(files)
        self.file_schema = self._reader.file_schema

    @property
    def decodes_ahead(self) -> bool:
        return True

    def is_splittable(self, file: File) -> bool:
        return self._reader.is_splittable(file)

    def needs_scan(self, splits: Sequence[Split]) -> bool:
        return False

    def scan_split(self, split: Split) -> Any:
        return self._reader.scan_split(split)

    def resolve_schema(self, scans: Sequence[Any]) -> Iterable[tuple[Split, Any]]:
        return self._reader.resolve_schema(scans)

    def read(self, split: Split, task: Any = None) -> Iterator[ReadResult]:
        path = split[0].file.path
        for result in self._reader.read(split, task):
            edges = extract_edges(result.frame, self._weights, path, self._edge_columns)
            yield result._replace(frame=edges)


class _TableEdgeReader(TextReader):
    """Reads CSV with a header, and JSON Lines. Ids stay text, as in the other text formats."""

    rejects_rows = True

    def __init__(
        self,
        options: ReadOptions,
        syntax: Syntax,
        weights: WeightRequirements,
        columns: Sequence[str] | None,
    ) -> None:
        super().__init__(options, syntax)
        self._weights = weights
        self._edge_columns = columns

    def convert_columns(self, parsed: ParsedRecords, task: ReadTask) -> None:
        super().convert_columns(parsed, task)
        table = parsed.frame
        indices = locate_table_roles(table, self._weights, "the graph", self._edge_columns)
        # Rename first: Polars would read a name such as `*` or `^a$` as a selector.
        edges = {role: table.to_series(index).alias(role) for role, index in indices.items()}
        for endpoint in ENDPOINTS:
            edges[endpoint] = edges[endpoint].cast(pl.String).str.strip_chars()
        checks = build_endpoint_checks()
        if "weight" in edges:
            checks |= self._weights.build_checks()
            if not edges["weight"].dtype.is_numeric():  # As text, the checks find the cause.
                texts = [str(weight).strip() for weight in edges["weight"]]
                weights = pl.Series(texts, dtype=pl.String)
                edges["weight"] = replace_decimal_commas(weights, parsed.chunk.dialect)
        parsed.frame = pl.DataFrame(edges)
        errors = find_invalid_lines(parsed.frame.with_row_index("line"), checks)
        names: dict[str | None, str] = {role: table.columns[indices[role]] for role in indices}
        parsed.reject({row: (names[role], reason) for row, (role, reason) in errors.items()})


class _GraphLineReader(LineReader):
    def convert_columns(self, parsed: ParsedRecords, task: ReadTask) -> None:
        """Keep the columns as text. Their types are inferred later, from the entire graph."""


@dataclass
class _GraphSyntax(Syntax):
    """Adapts a `TextFormat` to the text reader."""

    text_format: TextFormat
    weights: WeightRequirements

    def validate_head(self, path: str, head: bytes) -> tuple[str, ...]:
        return ()

    def detect_dialect(self, path: str, head: bytes) -> Dialect | None:
        validate_is_text(path, head)
        return self.text_format.detect_dialect(path, head)

    def parse(self, chunk: RecordChunk, task: ReadTask | None) -> Iterator[ParsedRecords]:
        dialect = chunk.dialect
        assert dialect is not None
        if regular_edges := self.text_format.parse_regular_lines(chunk.data, dialect):
            rows, checks = self._add_number_checks(*regular_edges)
            if not rows.select(pl.any_horizontal(*checks.values()).any()).item():
                yield ParsedRecords(chunk, rows, chunk.get_line_bounds)
                return
        [parsed] = PlainTextSyntax(ReadOptions()).parse(chunk, None)
        lines = select_data_lines(parsed.frame[LINE_COLUMN], dialect.comment_pattern)
        rows, checks = self._add_number_checks(*self.text_format.parse_lines(lines, dialect))
        errors = find_invalid_lines(rows, checks)
        possible_comments = self.text_format.find_possible_comments(lines)
        errors |= dict.fromkeys(possible_comments, (None, _POSSIBLE_COMMENT))
        parsed.reject(errors)
        parsed.frame = rows.filter(~pl.col("line").is_in(list(errors))).drop("line")
        yield parsed

    def _add_number_checks(self, rows: pl.DataFrame, checks: RowChecks) -> ParsedEdges:
        """Also default an absent weight to 1, and drop the weights if they are not required."""
        if "weight" in rows and self.weights.is_required:
            rows = rows.with_columns(pl.col("weight").fill_null("1"))
            checks |= self.weights.build_checks()
        else:
            rows = rows.drop("weight", strict=False)
        if "mark" in rows:
            checks |= build_mark_checks()
        return rows, checks
