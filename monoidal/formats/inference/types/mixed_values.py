"""Detecting text columns that mostly hold numbers or dates, which text order would sort wrongly."""

from typing import NamedTuple

import polars as pl

from monoidal.formats.inference.types.value_parsers import PARSERS, strip_values

#: Together they read every number and date that inference recognizes.
_PARSER_NAMES = (
    *("number", "grouped float", "decimal-comma", "short year"),
    *("day-first datetime", "day-first instant", "month-first datetime", "month-first instant"),
    *(name for name in PARSERS if "-first fine" in name),
)
# A number with leading zeros, a currency sign, a unit or accounting parentheses.
_DECORATED_NUMBER = (
    r"\(?[-+\u2212]?(?:\p{Sc} ?|(?:USD|EUR|GBP|CHF) )?-?"
    r"(?:[0-9]+|[0-9]{1,3}(?:[,.' \u00a0\u202f][0-9]{3})+)(?:[.,][0-9]+)?"
    r"(?:-|[ \u00a0]?[%\p{Sc}]|[ \u00a0][A-Za-z\u00b0/]{1,4})?\)?"
)
_PATTERNS = [_DECORATED_NUMBER, *(PARSERS[name].pattern for name in _PARSER_NAMES)]
_NUMBER_OR_DATE = f"^(?:{'|'.join(_PATTERNS)})$"
_MAX_WIDTH_COUNT = 2


class MixedValueCounts(NamedTuple):
    """How many of a column's values look like numbers or dates. It is a commutative monoid."""

    typed_count: int = 0
    text_count: int = 0
    #: The minimum value that no parser reads. Text (rank 0) precedes decorated numbers (rank 1).
    example: tuple[int, str] | None = None
    #: Up to two lengths of the values that are all digits; 0 stands for any other value.
    widths: frozenset[int] = frozenset()

    @classmethod
    def from_text(cls, text: pl.Series) -> MixedValueCounts:
        values = strip_values(text.drop_nulls())
        looks_typed = values.str.contains(_NUMBER_OR_DATE)
        typed_values = values.filter(looks_typed)
        text_values = values.filter(~looks_typed)
        if len(text_values):
            text_example = 0, str(text_values.min())
            return cls(len(typed_values), len(text_values), text_example, frozenset([0]))
        unparsed = typed_values.unique()
        for name in _PARSER_NAMES:
            if len(unparsed):
                unparsed = unparsed.filter(PARSERS[name].parse(unparsed).is_null())
        example = (1, str(unparsed.min())) if len(unparsed) else None
        return cls(len(typed_values), 0, example, _get_widths(typed_values))

    @classmethod
    def from_typed(cls, text: pl.Series, has_null_tokens: bool) -> MixedValueCounts:
        """Like `from_text`, for a batch in which every value is known to be a number or a date."""
        values = text.drop_nulls()
        if has_null_tokens:
            values = strip_values(values)
        return cls(len(values), widths=_get_widths(values))

    def plus(self, other: MixedValueCounts) -> MixedValueCounts:
        return MixedValueCounts(
            self.typed_count + other.typed_count,
            self.text_count + other.text_count,
            min(filter(None, [self.example, other.example]), default=None),
            frozenset(sorted(self.widths | other.widths)[:_MAX_WIDTH_COUNT]),
        )

    @property
    def is_misordered(self) -> bool:
        """Whether text order is wrong. It is right for codes of one width, such as postcodes."""
        are_codes = len(self.widths) == 1 and 0 not in self.widths
        return self.typed_count >= max(self.text_count, 1) and not are_codes


def _get_widths(values: pl.Series) -> frozenset[int]:
    if values.is_empty():
        return frozenset()
    lengths = values.str.len_bytes()
    if lengths.min() != lengths.max() or values.str.contains("[^0-9]").any():
        return frozenset([0])
    return frozenset([lengths[0]])
