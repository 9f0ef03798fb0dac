"""The edge list format, and the inference of its title, header and delimiter."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import polars as pl

from monoidal._internal.errors import MonoidalError
from monoidal.formats.inference.layout import headers
from monoidal.formats.inference.layout.dialects import Dialect, find_dialect, sample_rows
from monoidal.formats.inference.layout.headers import Row
from monoidal.formats.read_options import DROP, KEEP
from monoidal.formats.readers.delimited.repeated_headers import REPEATED_HEADER
from monoidal.formats.readers.text.byte_buffers import count_bytes, has_compression_prefix
from monoidal.patterns.graphs.input.edge_checks import RowChecks, build_endpoint_checks
from monoidal.patterns.graphs.input.edge_columns import (
    ENDPOINTS,
    ROLES,
    has_endpoint_names,
    infer_value_types,
    locate_roles,
)
from monoidal.patterns.graphs.input.line_fields import (
    ONE_WORD_COMMENT,
    SPACED_COMMENT,
    has_unclosed_quote,
    split_fields,
)
from monoidal.patterns.graphs.input.text_formats import LOOKS_LIKE_TIMR, ParsedEdges, TextFormat

_NUMBER = re.compile(r"[-+]?[\d.][\d.,]*(e[-+]?\d+)?", re.IGNORECASE)
_SPACED_NUMBERS = re.compile(r"(^|[\t;,])[-+\d.]+ +[-+\d.]+( +[-+\d.]+)*($|[\t;,])")
# KONECT's files have a timestamp after the weight.
_TIMESTAMPED_FIELD_COUNT = 4
_IRREGULAR_BYTES = b"#% \t\v\f"
_UNCLOSED_QUOTE = "a quote is not closed on this line; if it is literal text, set `quote=''`"
_WRONG_FIELD_COUNT = "the number of fields differs from other edges; is this `format='adjacency'`?"


@dataclass(frozen=True)
class EdgeListFormat(TextFormat):
    """One edge per line. `Dialect.names` has each field's role, or "" for an unused field."""

    columns: Sequence[str] | None = None
    needs_weight: bool = True

    def read_table_head(self, path: str, head: bytes) -> tuple[Sequence[str], list[list[str]]]:
        """Return the column names and the first rows. Both are empty unless it is a CSV table."""
        dialect = self._find_table_dialect(path, head)
        if dialect is None:
            return (), []
        lines = head[len(dialect.preamble) :].splitlines(keepends=True)
        sample = sample_rows(lines, dialect.delimiter, replace(self.options, skip_lines=0))
        rows = [row.cells for row in sample]
        if rows and all(len(cells) < 2 for cells in rows):  # such as spaces below a tabbed header
            return (), []
        table = [list(dialect.header_cells), *rows]
        if not table[0][0]:  # pandas writes an index column without a name.
            table = [cells[1:] for cells in table]
        return (dialect.names, rows) if self._has_header(path, table) else ((), [])

    def _find_table_dialect(self, path: str, head: bytes) -> Dialect | None:
        if self.options.header is False or self.comment:
            return None
        try:
            dialect = find_dialect(path, head, replace(self.options, header=True))
        except MonoidalError:  # The line parser reports every line that is not an edge.
            return None
        if dialect is None or len(dialect.names) < 2 or dialect.delimiter == " ":
            return None
        if self.comment is None and re.match("[#%].", dialect.names[0]):
            return None
        return dialect

    def detect_dialect(self, path: str, head: bytes) -> Dialect:
        if head.startswith(b"%%MatrixMarket") and not self.options.skip_lines:
            raise MonoidalError(
                f"{path} is a Matrix Market file, whose size line would be read as an edge;"
                " set `skip_lines` to skip the lines up to and including that one"
            )
        dialect = super().detect_dialect(path, head)
        if dialect.comment_pattern == SPACED_COMMENT:
            dialect = dialect._replace(comment_pattern=f"{SPACED_COMMENT}|{ONE_WORD_COMMENT}")
        lines = head.splitlines(keepends=True)
        sample = self._sample_lines(lines, dialect.comment_pattern)
        if sample.is_empty():
            return dialect._replace(names=ROLES)
        if self.options.header is not False and self.options.skip_lines is None:
            sample = sample.slice(_count_title_lines(path, sample))
        delimiter = self.options.delimiter or _infer_delimiter(sample["text"].to_list())
        dialect = dialect._replace(delimiter=delimiter)
        table = split_fields(sample["text"], dialect).to_list()
        first_line_index = sample["line"][0]
        is_possible_comment = first_line_index in self.find_possible_comments(sample)
        if is_possible_comment and not has_endpoint_names(table[0]):
            has_header = False  # Parsing then reports the line.
        else:
            has_header = self._has_header(path, table)
        if not has_header and self.columns is None and _looks_like_adjacency_lists(table):
            raise MonoidalError(
                f"{path}: some lines have a third field, which looks like a vertex; set"
                " `format='adjacency'`, or put a weight on every line"
            )
        header_cells = tuple(table[0]) if has_header and len(table[0]) > 1 else ()
        return dialect._replace(
            names=self._assign_roles(path, table, bool(header_cells)),
            preamble=b"".join(lines[: first_line_index + has_header]),
            header_cells=header_cells,
        )

    def parse_lines(self, lines: pl.DataFrame, dialect: Dialect) -> ParsedEdges:
        fields = split_fields(lines["text"], dialect)
        columns = {"line": lines["line"]}
        for role, index in _get_role_indices(dialect).items():
            columns[role] = fields.list.get(index, null_on_oob=True)
        flags = {
            "has_unclosed_quote": has_unclosed_quote(lines["text"], dialect),
            "has_wrong_field_count": ~fields.list.len().is_in(self._get_field_counts(dialect)),
        }
        edges = _build_edge_frame(columns | flags, dialect)
        if dialect.header_cells and self.options.repeated_headers == DROP:
            edges = edges.filter(~_is_header_row(dialect))
        checks: RowChecks = {
            (None, _UNCLOSED_QUOTE): pl.lit(edges["has_unclosed_quote"]),
            **self._build_checks(dialect),
            (None, _WRONG_FIELD_COUNT): pl.lit(edges["has_wrong_field_count"]),
        }
        return edges.drop(*flags), checks

    def parse_regular_lines(self, data: bytes, dialect: Dialect) -> ParsedEdges | None:
        """Ten times faster, for ASCII lines of equal field count without quotes or comments."""
        delimiter = "\t" if dialect.delimiter == " " and b"\t" in data else dialect.delimiter
        irregular_bytes = _IRREGULAR_BYTES + f"{dialect.quote}{self.comment or ''}".encode()
        irregular_bytes = irregular_bytes.replace(delimiter.encode(), b"")
        if not data.isascii() or any(byte in data for byte in irregular_bytes):
            return None
        if has_compression_prefix(data):
            return None
        if b"\r" in data and count_bytes(data, b"\r") != data.count(b"\r\n"):
            return None
        try:
            fields = pl.read_csv(
                data, has_header=False, separator=delimiter, quote_char=None, infer_schema=False
            )
        except pl.exceptions.PolarsError:
            return None
        has_nulls = any(column.null_count() for column in fields)
        if has_nulls or fields.width not in self._get_field_counts(dialect):
            return None
        columns = {
            role: fields.to_series(index)
            for role, index in _get_role_indices(dialect).items()
            if index < fields.width
        }
        if "source" not in columns or "target" not in columns:
            return None
        return _build_edge_frame(columns, dialect), self._build_checks(dialect)

    def _has_header(self, path: str, table: list[list[str]]) -> bool:
        if self.options.header is not None:
            return self.options.header
        first_row, *body = table
        if len(first_row) < 2 or any(_NUMBER.fullmatch(cell.strip()) for cell in first_row[:3]):
            return False
        if sum(map(bool, first_row)) < 2:  # a title, which parsing reports
            return False
        if has_endpoint_names(first_row) or set(self.columns or ()).intersection(first_row):
            return True
        ids = {vertex for fields in body for vertex in fields[:2]}
        if not body or ids.intersection(first_row[:2]):
            return False
        if headers.has_name_over_values([Row(cells, 0, 0, False) for cells in table]):
            return True
        raise MonoidalError(
            f"{path}: cannot infer whether {first_row[0]!r:.40} and {first_row[1]!r:.40} are an"
            " edge or a header; set `header=True` or `header=False`"
        )

    def _assign_roles(self, path: str, table: list[list[str]], has_header: bool) -> tuple[str, ...]:
        first_row, *body = table
        field_count = len(first_row)
        if not has_header and self.columns is None:
            return (*ROLES, *[""] * (field_count - len(ROLES)))
        names = first_row if has_header else [f"column_{index + 1}" for index in range(field_count)]
        value_types = infer_value_types(body)
        indices = locate_roles(path, names, value_types, self.columns, self.needs_weight)
        role_by_index = {index: role for role, index in indices.items()}
        return tuple(role_by_index.get(index, "") for index in range(field_count))

    def _get_field_counts(self, dialect: Dialect) -> range:
        """Return the valid field counts. Without a header, only the weight is optional."""
        field_count = len(dialect.names)
        if dialect.header_cells or self.columns is not None:
            return range(2, field_count + 1)
        if field_count == _TIMESTAMPED_FIELD_COUNT:
            return range(field_count, field_count + 1)
        return range(2, _TIMESTAMPED_FIELD_COUNT)

    def _build_checks(self, dialect: Dialect) -> RowChecks:
        checks = build_endpoint_checks("; is this another `format`, or a title for `skip_lines`?")
        if dialect.header_cells and self.options.repeated_headers != KEEP:
            checks[None, REPEATED_HEADER] = _is_header_row(dialect)
        if dialect.delimiter in " \t":
            target = pl.col("target")
            starts_pair = target.str.starts_with("(") & target.str.contains(",", literal=True)
            checks[None, LOOKS_LIKE_TIMR] = target.str.starts_with("[") | starts_pair
            has_colon = pl.col("source").str.ends_with(":")
            checks[None, "this looks like `format='adjacency'`"] = has_colon
        return checks


def replace_decimal_commas(weights: pl.Series, dialect: Dialect | None) -> pl.Series:
    """A file that is delimited by semicolons may have decimal commas."""
    has_decimal_commas = dialect is not None and dialect.delimiter == ";"
    return weights.str.replace(",", ".", literal=True) if has_decimal_commas else weights


def _build_edge_frame(columns: dict[str, pl.Series], dialect: Dialect) -> pl.DataFrame:
    if "weight" in columns:
        columns["weight"] = replace_decimal_commas(columns["weight"], dialect)
    return pl.DataFrame(columns)


def _get_role_indices(dialect: Dialect) -> dict[str, int]:
    return {role: dialect.names.index(role) for role in ROLES if role in dialect.names}


def _is_header_row(dialect: Dialect) -> pl.Expr:
    indices = _get_role_indices(dialect)
    return pl.all_horizontal(
        pl.col(endpoint).eq_missing(dialect.header_cells[indices[endpoint]])
        for endpoint in ENDPOINTS
    )


def _count_title_lines(path: str, sample: pl.DataFrame) -> int:
    """Count the lines above an unambiguous header, if they are single words or end in a blank."""
    line_indices = sample["line"].to_list()
    texts = sample["text"].head(2 * headers.MAX_TITLE_LINES)
    rows = [
        Row(re.split(r"[\s,;|]+", text), index + 1, index + 1, index > previous_index + 1)
        for text, index, previous_index in zip(
            texts, line_indices, [-1, *line_indices], strict=False
        )
    ]
    header_indices = (index for index, row in enumerate(rows) if has_endpoint_names(row.cells))
    header_index = next(header_indices, 0)
    has_several_words = any(len(row.cells) > 1 for row in rows[:header_index])
    if has_several_words and not rows[header_index].follows_blank_line:
        return 0
    headers.validate_title(path, rows, header_index)
    return header_index


def _looks_like_adjacency_lists(table: list[list[str]]) -> bool:
    """Detect rows of two and three fields, with distinct sources and mostly ids as third field."""
    if set(map(len, table)) != {2, 3} or len({fields[0] for fields in table}) < len(table):
        return False
    ids = {vertex for fields in table for vertex in fields[:2]}
    third_fields = [fields[2] for fields in table if len(fields) == 3]
    return 2 * sum(field in ids for field in third_fields) > len(third_fields)


def _infer_delimiter(lines: Sequence[str]) -> str:
    """A space stands for any run of spaces and tabs."""
    if _SPACED_NUMBERS.search(lines[0]):
        return " "
    if all("\t" in line for line in lines):
        # Between numbers, tabs may be mixed with spaces or repeated.
        has_only_numbers = all(_NUMBER.fullmatch(word) for line in lines for word in line.split())
        return " " if has_only_numbers else "\t"
    return next((delimiter for delimiter in ";,|" if delimiter in lines[0]), " ")
