"""The types of the terms of a sum. State files store them.

A term type is an integer: bit flags for the numeric types of the term's factors and for a value
that is not finite, and above them the number of decimal places. A sum counts its terms by type, so
that a flag is cleared when the last term that has it is subtracted.
"""

INTEGER = 1 << 0
DECIMAL = 1 << 1
FRACTION = 1 << 2
FLOAT = 1 << 3
DURATION = 1 << 4
PLUS_INFINITY = 1 << 5
MINUS_INFINITY = 1 << 6
NAN = 1 << 7
#: Marks terms from format version 1, of which only the union of the flags and the maximum scale
#: are known.
UNCOUNTED = 1 << 8

NOT_FINITE = PLUS_INFINITY | MINUS_INFINITY | NAN
FLAGS_MASK = UNCOUNTED - 1
SCALE_SHIFT = 9


def make_term_type(flags: int, scale: int) -> int:
    return flags | scale << SCALE_SHIFT


def is_ambiguous_in_version_1(term_type: int) -> bool:
    """Return whether terms of different types could have this union of flags and maximum scale."""
    return term_type.bit_count() > 1
