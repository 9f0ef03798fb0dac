"""The base of the graph text formats, and the adjacency and timr formats.

A format parses lines into the text columns `source`, `target`, `weight` and `mark`, and the line
index `line`. A row with a null target declares a vertex without an edge.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import polars as pl

from monoidal._internal.errors import MonoidalError
from monoidal.formats.inference.layout.dialects import Dialect, count_skipped_lines, get_quoting
from monoidal.formats.read_options import ReadOptions
from monoidal.patterns.graphs.input.edge_checks import RowChecks
from monoidal.patterns.graphs.input.line_fields import (
    PREFIXED_LINE,
    SPACED_COMMENT,
    get_comment_pattern,
    select_data_lines,
    split_fields,
)

LOOKS_LIKE_TIMR = "this looks like `format='timr'`"
_MAX_SAMPLED_LINES = 1000
_INTEGER_FIRST_FIELD = r'^\s*"?[-+]?\d+(?:\.0+)?(?:$|[\s,;|:"])'
_TIMR_LINE = (
    r"^(?<source>[^\s,\[\]()]+)(?:\s+(?:"
    r"\(\s*(?<mark>[^\s,]+)\s*,\s*\[(?<marked_targets>[^\[\]]*)\]\s*\)"
    r"|\[(?<unmarked_targets>[^\[\]]*)\]"
    r"))?$"
)
_INVALID_TIMR_ID = r"[\s,\[\]()]|^[#%]|^$"

#: The parsed rows, and the checks that they must pass.
type ParsedEdges = tuple[pl.DataFrame, RowChecks]


@dataclass(frozen=True)
class TextFormat(ABC):
    options: ReadOptions
    #: The prefix of comment lines. None detects `#` and `%`, and "" allows no comments.
    comment: str | None = None

    def detect_dialect(self, path: str, head: bytes) -> Dialect:
        quote, escape = get_quoting(self.options)
        lines = head.splitlines(keepends=True)
        preamble = b"".join(lines[: count_skipped_lines(lines, self.options)])
        dialect = Dialect(self.options.delimiter or " ", (), preamble, quote=quote, escape=escape)
        return dialect._replace(comment_pattern=self._choose_comment_pattern(lines))

    @abstractmethod
    def parse_lines(self, lines: pl.DataFrame, dialect: Dialect) -> ParsedEdges:
        """Parse the output of `select_data_lines`."""

    def parse_regular_lines(self, data: bytes, dialect: Dialect) -> ParsedEdges | None:
        """An optional fast path that yields one row per line. Return None to fall back."""
        return None

    def find_possible_comments(self, lines: pl.DataFrame) -> pl.Series:
        """Return the `line` of each data line that could also be a comment."""
        if self.comment is not None:
            return lines["line"].clear()
        return lines["line"].filter(lines["text"].str.contains(PREFIXED_LINE))

    def _choose_comment_pattern(self, lines: list[bytes]) -> str:
        if self.comment is not None:
            return get_comment_pattern(self.comment)
        texts = self._sample_lines(lines, PREFIXED_LINE)["text"]
        if len(texts) > 1:
            texts = texts.slice(1)  # The first line may be a header.
        if len(texts) and texts.str.contains(_INTEGER_FIRST_FIELD).all():
            return PREFIXED_LINE
        return SPACED_COMMENT

    def _sample_lines(self, lines: list[bytes], comment_pattern: str) -> pl.DataFrame:
        texts = pl.Series([line.decode(errors="replace") for line in lines], dtype=pl.String)
        skipped_count = count_skipped_lines(lines, self.options)
        sample = select_data_lines(texts, comment_pattern).filter(pl.col("line") >= skipped_count)
        return sample.head(_MAX_SAMPLED_LINES)


class AdjacencyFormat(TextFormat):
    """A vertex and then its neighbors, separated by the delimiter, or by whitespace and `,;|`."""

    def parse_lines(self, lines: pl.DataFrame, dialect: Dialect) -> ParsedEdges:
        if self.options.delimiter:  # A spreadsheet pads short rows with empty fields.
            ids = split_fields(lines["text"].str.strip_chars_end(dialect.delimiter), dialect)
            ids = ids.list.eval(pl.element().replace("", None))
        else:
            ids = split_fields(lines["text"].str.replace_many(dict.fromkeys(",;|", " ")), dialect)
        source = ids.list.first().str.strip_suffix(":")
        rows = pl.DataFrame({"line": lines["line"], "source": source, "target": ids.list.slice(1)})
        checks: RowChecks = {
            (None, "a line must begin with its vertex"): pl.col("source").fill_null("") == "",
            (None, LOOKS_LIKE_TIMR): pl.col("target").str.starts_with("["),
        }
        return _explode_targets(rows), checks


class TimrFormat(TextFormat):
    """`id`, `id [neighbors]` or `id (distance, [neighbors])`."""

    def detect_dialect(self, path: str, head: bytes) -> Dialect:
        return super().detect_dialect(path, head)._replace(quote="", escape="")

    def parse_lines(self, lines: pl.DataFrame, dialect: Dialect) -> ParsedEdges:
        groups = lines.select("line", pl.col("text").str.extract_groups(_TIMR_LINE).struct.unnest())
        targets = pl.coalesce("marked_targets", "unmarked_targets").str.extract_all(r"[^\s,]+")
        rows = _explode_targets(groups.select("line", "source", "mark", target=targets))
        reason = "expected an id, followed by nothing, [ids] or (distance, [ids])"
        return rows, {(None, reason): pl.col("source").is_null()}


def format_timr_lines(vertices: pl.DataFrame) -> str:
    """Format the columns `vertex`, `distance` and `neighbors` as `TimrFormat` parses them."""
    ids = vertices["vertex"].cast(pl.String)
    invalid_ids = ids.filter(ids.str.contains(_INVALID_TIMR_ID))
    if len(invalid_ids):
        raise MonoidalError(f"the timr format cannot store the vertex {invalid_ids[0]!r:.60}")
    distance = pl.col("distance")
    neighbors = pl.col("neighbors").list.sort().cast(pl.List(pl.String)).list.join(", ")
    unmarked_value = pl.format("[{}]", neighbors)
    marked_value = pl.format("({}, [{}])", distance.cast(pl.String), neighbors)
    value = pl.when(distance.is_null()).then(unmarked_value).otherwise(marked_value)
    return "".join(vertices.select(pl.format("{}\t{}\n", "vertex", value)).to_series())


def _explode_targets(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.explode("target", empty_as_null=True, keep_nulls=True)
