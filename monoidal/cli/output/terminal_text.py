"""Making users' text safe to print on a terminal."""

import unicodedata

_MAX_CELL_CHARACTERS = 60
_BIDIRECTIONAL_CONTROLS = frozenset("\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069")


def format_cell(text: str) -> str:
    """Truncate `text` and escape its control characters."""
    if len(text) > _MAX_CELL_CHARACTERS:
        text = text[: _MAX_CELL_CHARACTERS - 1] + "…"
    return escape_controls(text)


def escape_controls(text: str) -> str:
    return "".join(
        ascii(character)[1:-1] if _is_control(character) else character for character in text
    )


def _is_control(character: str) -> bool:
    is_unprintable = unicodedata.category(character) in ("Cc", "Zl", "Zp")
    return is_unprintable or character in _BIDIRECTIONAL_CONTROLS
