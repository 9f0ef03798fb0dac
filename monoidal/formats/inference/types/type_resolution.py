"""Resolving the parser of a column from its type candidates and from how the job uses it."""

from dataclasses import dataclass
from typing import Protocol

from monoidal.formats.inference.types.digits import Precision, Rounding
from monoidal.formats.inference.types.json_dates import is_only_copied
from monoidal.formats.inference.types.null_markers import (
    CodeCounts,
    get_marked_parser_name,
    get_null_markers,
)
from monoidal.formats.inference.types.type_candidates import (
    NULL_TYPE,
    TEXT,
    CandidatesByDelimiter,
    ColumnTypeError,
    choose_parser,
    format_declaration,
    merge_candidates,
)
from monoidal.formats.inference.types.value_parsers import (
    DECIMAL,
    get_exact_parser_name,
)
from monoidal.formats.read_options import ReadOptions
from monoidal.values import inferences
from monoidal.values.column_uses import Use
from monoidal.values.inferences import CODE_MARKER

#: The parser names for ambiguous numbers or dates: keep their text, or only whether they are null.
AMBIGUOUS_TEXT, PRESENCE = "ambiguous text", "presence"
_FLOAT_PARSERS = ("float", "number", "grouped float", "decimal-comma")


class InputScanner(Protocol):
    """Extra passes over the input, for the rare columns that the first pass cannot resolve."""

    def measure_precision(self, column: str, parser_name: str) -> Precision:
        """Return the digits that the numbers of `column` need, as `parser_name` reads them."""

    def count_codes(self, column: str) -> CodeCounts:
        """Return how many values of `column` are codes such as `US`."""

    def has_untyped_marker(self, marker: str) -> bool:
        """Whether some column has `marker`, and no value that shows the column's type."""

    def find_null_markers(self, markers: frozenset[str]) -> frozenset[str]:
        """Return the `markers` that occur among numbers, dates or Booleans, in one file or all."""

    def locate_error(self, column: str, error: ColumnTypeError) -> Exception:
        """Return `error` prefixed with the file and line of its value, or with the first file."""


@dataclass
class ColumnResolver:
    column: str
    by_delimiter: CandidatesByDelimiter
    options: ReadOptions
    scanner: InputScanner

    def __post_init__(self) -> None:
        self._use = use = self.options.uses.get_use(self.column)
        self._is_text_key = Use.TEXT_KEY in use and not use & (Use.ORDERED | Use.NUMERIC)
        self._candidates = merge_candidates(self.by_delimiter.values())

    def resolve_parser(self) -> tuple[str, list[str | None]]:
        """Return the parser's name, and the delimiters of files with decimal points instead."""
        declared_type = self.options.get_declared_type(self.column)
        if declared_type == DECIMAL:
            precision = self.scanner.measure_precision(self.column, "float")
            return get_exact_parser_name("float", precision), []
        if declared_type:
            return declared_type, []
        date_format = self.options.date_format
        try:
            name, delimiters = choose_parser(self.column, self.by_delimiter, date_format)
        except ColumnTypeError:
            if self._is_text_key:
                return TEXT, []
            if self._use & ~(Use.COPIED | Use.COUNTED):
                raise
            return (AMBIGUOUS_TEXT if Use.COPIED in self._use else PRESENCE), []
        if name == TEXT and self._candidates.parser_names is None:
            return self._resolve_only_null_tokens(), []
        if name == TEXT:
            self._validate_not_mixed()
            return self._resolve_text(), []
        if name in _FLOAT_PARSERS and not delimiters:
            return self._resolve_fractions(name), []
        if delimiters and self._candidates.rounding == Rounding.SIGNIFICANT:
            raise ColumnTypeError(
                f"column {self.column!r} has more digits than a float holds, and its files have "
                f"different decimal marks; read them separately, or give {self._suggest_type(TEXT)}"
            )
        return name, delimiters

    def get_inference(self, parser_name: str) -> inferences.ColumnInference:
        """Return the assumptions of `parser_name` that other input could contradict."""
        if parser_name == TEXT or get_null_markers(parser_name):
            return {} if Use.TEXT_KEY in self._use else self._get_text_inference(parser_name)
        padding = self._candidates.padding
        is_float_key = Use.KEY in self._use and Use.DECIMAL_KEY not in self._use
        if not is_float_key or not padding.has_fractions:
            return {}
        _, padded_value = padding.longest_padded
        return {"min_scale": padding.min_scale, "padded": padded_value}

    def _get_text_inference(self, parser_name: str) -> inferences.ColumnInference:
        inference: inferences.ColumnInference = {}
        if markers := sorted(self._candidates.markers):
            meanings = {marker: self._get_marker_meaning(marker, parser_name) for marker in markers}
            inference["markers"] = meanings
        is_inferred_csv = None not in self.by_delimiter and self._candidates.parser_names
        if self.options.reports_codes and is_inferred_csv:
            inference["code_margin"] = self.scanner.count_codes(self.column).margin
        return inference

    def _has_codes(self) -> bool:
        return self.scanner.count_codes(self.column).are_mostly_codes

    def _get_marker_meaning(self, marker: str, parser_name: str) -> str:
        if marker in get_null_markers(parser_name):
            return inferences.NULL
        if self._candidates.parser_names is None:
            return inferences.ONLY_VALUE
        if marker == CODE_MARKER and self._has_codes():
            return inferences.CODE
        return inferences.UNDECIDED if self.scanner.has_untyped_marker(marker) else inferences.TEXT

    def _resolve_only_null_tokens(self) -> str:
        if Use.NUMERIC in self._use:
            return NULL_TYPE
        if Use.COUNTED not in self._use:
            return TEXT
        markers = self._candidates.markers
        if markers and self.scanner.find_null_markers(markers) == markers:
            return get_marked_parser_name(markers)
        raise ColumnTypeError(
            f"column {self.column!r} holds nothing but NA or the like, which may be null numbers "
            f"or text; give {self._suggest_type('float')} or {self._suggest_type(TEXT)}"
        )

    def _validate_not_mixed(self) -> None:
        counts = self._candidates.mixed_counts
        is_misordered = bool(self._use & (Use.ORDERED | Use.NUMERIC)) and counts.is_misordered
        is_mostly_typed = 0 < counts.text_count < counts.typed_count
        if not is_misordered and not (Use.OPAQUE in self._use and is_mostly_typed):
            return
        as_type, as_text = self._suggest_type("TYPE"), self._suggest_type(TEXT)
        if counts.example is None:
            raise ColumnTypeError(
                f"column {self.column!r} mixes numbers, dates or time zones, and would be compared "
                f"as text; give {as_type} to find the values of another type, or {as_text}"
            )
        _, value = counts.example
        raise ColumnTypeError(
            f"column {self.column!r} holds text, such as {value!r:.60}, among numbers or dates; "
            f"correct it, give {as_type} with `bad_rows='FILE'` to skip such rows, or give "
            f"{as_text}",
            value,
        )

    def _resolve_text(self) -> str:
        if Use.TEXT_KEY in self._use:
            return TEXT
        markers = self._candidates.markers
        if CODE_MARKER in markers and self._has_codes():
            markers -= {CODE_MARKER}
        if markers:
            markers = self.scanner.find_null_markers(markers)
        return get_marked_parser_name(markers) if markers else TEXT

    def _resolve_fractions(self, parser_name: str) -> str:
        is_decimal_key = Use.DECIMAL_KEY in self._use
        version = self._candidates.padding.version_example
        if version and parser_name == "float" and not is_decimal_key:
            if self._is_text_key:
                return TEXT
            if Use.KEY in self._use:
                raise ColumnTypeError(
                    f"column {self.column!r} is ambiguous: {version!r} could be a version or the "
                    f"number {float(version)!r}; give {self._suggest_type(TEXT)} or "
                    f"{self._suggest_type('float')}",
                    version,
                )
            if is_only_copied(self._use):
                return AMBIGUOUS_TEXT
        rounding = self._candidates.rounding
        if not is_decimal_key and not rounding:
            return parser_name
        precision = self.scanner.measure_precision(self.column, parser_name)
        if precision.fits_decimal or is_decimal_key or rounding == Rounding.SIGNIFICANT:
            return get_exact_parser_name(parser_name, precision)
        return parser_name

    def _suggest_type(self, type_name: str) -> str:
        return format_declaration(self.column, type_name)
