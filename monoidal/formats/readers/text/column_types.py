"""Applying type inference to parsed records: declared types, candidates, resolution, conversion."""

from collections.abc import Iterator
from dataclasses import dataclass

import polars as pl

from monoidal.formats.inference.layout.dialects import Dialect
from monoidal.formats.inference.types import value_parsers
from monoidal.formats.inference.types.column_conversion import (
    apply_parser,
    replace_with_null,
    to_text,
)
from monoidal.formats.inference.types.column_examination import examine_column
from monoidal.formats.inference.types.json_dates import JSON_DATE_PARSERS, is_only_copied
from monoidal.formats.inference.types.null_markers import count_codes, get_null_markers
from monoidal.formats.inference.types.type_candidates import (
    OBJECT_TYPE,
    ONLY_TEXT,
    TEXT,
    ColumnTypeError,
    TypeCandidates,
    merge_candidates,
)
from monoidal.formats.inference.types.type_resolution import ColumnResolver, InputScanner
from monoidal.formats.read_options import ReadOptions
from monoidal.formats.readers.results import columns_to_frame
from monoidal.formats.readers.text.records import (
    ParsedRecords,
    ReadTask,
    RecordChunk,
    RowError,
    Syntax,
)
from monoidal.values.column_uses import Use

_MAX_QUOTED_VALUE_LENGTH = 40

#: For each column, its candidates in the files of each delimiter.
type CandidatesByColumn = dict[str, dict[str | None, TypeCandidates]]


@dataclass
class ColumnTypes:
    options: ReadOptions
    syntax: Syntax

    def apply_declarations(self, parsed: ParsedRecords) -> None:
        """Apply the options `null` and `types`, and reject the rows that do not have the types."""
        if not self.options.null and not self.options.types:
            return
        columns = []
        row_errors: dict[int, RowError] = {}
        for column in parsed.frame.iter_columns():
            # Polars takes a name such as `^a$` for a pattern.
            values = replace_with_null(column.alias(""), self.options.null)
            type_name = self.options.get_declared_type(column.name)
            if type_name == TEXT:
                values = to_text(values)
            elif type_name:
                text = to_text(values)
                parser = value_parsers.get_declared_parser(type_name, self.options.date_format)
                is_castable = type_name in value_parsers.CASTABLE_PARSERS
                values, invalid = value_parsers.parse_column(text, parser, is_castable)
                invalid_rows = text.is_in(invalid.implode()).arg_true() if len(invalid) else ()
                for row in invalid_rows[: parsed.chunk.max_errors]:
                    reason = f"{text[row][:_MAX_QUOTED_VALUE_LENGTH]!r} is not of type {type_name}"
                    row_errors.setdefault(row, (column.name, reason))
            columns.append(values.alias(column.name))
        parsed.frame = columns_to_frame(columns, parsed.frame.height)
        parsed.reject(row_errors)

    def find_candidates(self, parsed: ParsedRecords) -> CandidatesByColumn:
        by_name = {
            column.name: examine_column(column, self.options, self.syntax.is_json)
            for column in parsed.frame.iter_columns()
        }
        dialect = parsed.chunk.dialect
        if dialect and dialect.may_be_strict:
            by_name = self._apply_strict_quoting(parsed, dialect, by_name)
        for name, candidates in by_name.items():
            parser_names = candidates.parser_names or frozenset()
            may_be_escaped = parser_names & JSON_DATE_PARSERS and self._may_be_text(
                name, candidates
            )
            if may_be_escaped and self.syntax.has_escaped_dates(parsed.chunk, name):
                by_name[name] = candidates._replace(parser_names=parser_names - JSON_DATE_PARSERS)
        return {
            name: {parsed.chunk.delimiter: self._add_code_counts(parsed, name, candidates)}
            for name, candidates in by_name.items()
        }

    def _add_code_counts(
        self, parsed: ParsedRecords, column: str, candidates: TypeCandidates
    ) -> TypeCandidates:
        """Counting in the first pass saves another pass for each column whose counts are needed."""
        is_text = candidates.parser_names == ONLY_TEXT.parser_names and not self.syntax.is_json
        if not (is_text and self.options.reports_codes):
            return candidates._replace(code_counts=None)
        counts = count_codes(parsed.frame.get_column(column).alias(""))
        return candidates._replace(code_counts=counts)

    def _apply_strict_quoting(
        self, parsed: ParsedRecords, dialect: Dialect, by_name: dict[str, TypeCandidates]
    ) -> dict[str, TypeCandidates]:
        """A strict file has no null markers, and its quoted values are text."""
        if dialect.is_strict:
            by_name = {name: value._replace(markers=frozenset()) for name, value in by_name.items()}
        names = [name for name in by_name if self._may_be_text(name, by_name[name])]
        for quoted in self.syntax.iter_quoted_values(parsed, names):
            if not self._shows_text(quoted, dialect):
                continue
            # Under an uncertain mark the values may be numbers, so ordering them stays an error.
            uncertain_text = by_name[quoted.name]._replace(parser_names=ONLY_TEXT.parser_names)
            by_name[quoted.name] = ONLY_TEXT if dialect.is_strict else uncertain_text
        return by_name

    def _may_be_text(self, column: str, candidates: TypeCandidates) -> bool:
        """Whether inference would give `column` a type that the job does not require."""
        names = candidates.parser_names
        if names is None:
            is_typed = candidates.has_null_tokens
        else:
            is_typed = names != {TEXT} and value_parsers.CUSTOM_DATE_FORMAT not in names
        return is_typed and Use.NUMERIC not in self.options.uses.get_use(column)

    def _shows_text(self, quoted: pl.Series, dialect: Dialect) -> bool:
        if dialect.is_strict and Use.ORDERED not in self.options.uses.get_use(quoted.name):
            return quoted.count() > 0
        # 1,234 has quotes even if it is a copy of an ambiguous number.
        return not quoted.alias("").str.contains(dialect.delimiter, literal=True).all()

    def resolve_task(self, candidates: CandidatesByColumn, scanner: InputScanner) -> ReadTask:
        """Choose the parser of each column, given its candidates over the entire input."""
        parsers = {}
        native_dtypes = {}
        inferences = {}
        decimal_point_columns: set[tuple[str, str | None]] = set()
        for column, by_delimiter in candidates.items():
            resolver = ColumnResolver(column, by_delimiter, self.options, scanner)
            try:
                parser_name, delimiters = resolver.resolve_parser()
            except ColumnTypeError as error:
                raise scanner.locate_error(column, error) from None
            merged = merge_candidates(by_delimiter.values())
            if merged.has_null_tokens and self._is_copied_json_date(column, parser_name):
                parser_name = TEXT  # As dates, strings such as "NA" would be copied as nulls.
            parsers[column] = parser_name
            decimal_point_columns.update((column, delimiter) for delimiter in delimiters)
            has_declaration = self.options.null or self.options.get_declared_type(column)
            if merged.is_castable and parser_name in ("int", "float") and not has_declaration:
                native_dtypes[column] = value_parsers.PARSERS[parser_name].dtype
            inference = resolver.get_inference(parser_name)
            if inference:
                inferences[column] = inference
        object_columns = (name for name in parsers if parsers[name] in (OBJECT_TYPE, "number"))
        return ReadTask(
            parsers,
            frozenset(object_columns if self.syntax.is_json else ()),
            native_dtypes,
            frozenset(decimal_point_columns),
            inferences=inferences,
        )

    def _is_copied_json_date(self, column: str, parser_name: str) -> bool:
        is_json_date = self.syntax.is_json and parser_name in JSON_DATE_PARSERS
        return is_json_date and is_only_copied(self.options.uses.get_use(column))

    def apply_null_markers(self, parsed: ParsedRecords, task: ReadTask) -> None:
        """Replace the markers that `task` resolved as null in `parsed.frame`, except if quoted."""
        markers = {column: get_null_markers(name) for column, name in task.parsers.items()}
        if not any(markers.values()):
            return
        masked = self._mask_quoted_markers(parsed, task, set().union(*markers.values()))
        columns = []
        for column in parsed.frame.iter_columns():
            if markers.get(column.name):
                is_null = masked.get_column(column.name).alias("").is_in(markers[column.name])
                column = column.alias("").set(is_null.fill_null(False), None).alias(column.name)
            columns.append(column)
        parsed.frame = columns_to_frame(columns, parsed.frame.height)

    def _mask_quoted_markers(
        self, parsed: ParsedRecords, task: ReadTask, markers: set[str]
    ) -> pl.DataFrame:
        """Overwrite the quoted markers and parse again, since parsers do not report quoting."""
        chunk = parsed.chunk
        quote = chunk.dialect.quote if chunk.dialect else ""
        masks = {
            f"{quote}{marker}{quote}".encode(): f"{quote}{'x' * len(marker)}{quote}".encode()
            for marker in markers
        }
        if not quote or not any(quoted_marker in chunk.data for quoted_marker in masks):
            return parsed.frame
        blocks = []
        for block in chunk.blocks:
            data = block.data
            for quoted_marker, mask in masks.items():
                data = data.replace(quoted_marker, mask)
            blocks.append(block._replace(data=data))
        results = self.syntax.parse(RecordChunk(blocks, chunk.max_errors), task)
        return pl.concat(result.frame for result in results)

    def convert_columns(self, parsed: ParsedRecords, task: ReadTask) -> Iterator[pl.Series]:
        """Yield each column of `task`, converted by its parser. An absent column is null."""
        nulls = pl.repeat(None, parsed.frame.height, eager=True)
        for column, parser_name in task.parsers.items():
            values = parsed.frame.get_column(column, default=nulls).alias("")
            if (column, parsed.chunk.delimiter) in task.decimal_point_columns:
                parser_name = "grouped float"
            yield apply_parser(values, column, parser_name, self.options).alias(column)
