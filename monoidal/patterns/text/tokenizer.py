"""Splitting text into words."""

import functools
from dataclasses import dataclass

import numpy as np
import polars as pl
import pyarrow as pa

from monoidal._internal.errors import MonoidalError, UnsuitableValueError
from monoidal._internal.jit import Array
from monoidal.patterns.text.word_kernels import find_words
from monoidal.values.columns.buffers import make_readonly

_WORD_CHARACTER = r"[\p{L}\p{N}\p{M}]"


@dataclass(frozen=True)
class Tokenizer:
    """Finds the matches of `pattern`, or runs of letters, digits, marks and inner apostrophes.

    >>> Tokenizer().tokenize(pl.Series(["Don't stop,", "'café'"])).rows()
    [(0, "don't"), (0, 'stop'), (1, 'café')]
    """

    pattern: str | None = None
    keep_case: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.pattern, str | None):
            raise MonoidalError(f"`pattern` must be a string; got {self.pattern!r:.60}")
        if self.pattern is None:
            return
        try:
            self.tokenize(pl.Series([""]))
        except pl.exceptions.ComputeError as error:
            cause = str(error).rpartition("error: ")[2].splitlines()[0]
            raise MonoidalError(f"{self.pattern!r} is not a regular expression: {cause}") from None

    def tokenize(self, texts: pl.Series) -> pl.DataFrame:
        """Return the index `row` and the `word` for each word of `texts`, in order."""
        if texts.dtype.is_nested() or texts.dtype in (pl.Object, pl.Binary):
            raise UnsuitableValueError(f"column {texts.name!r} must contain only text")
        texts = texts.alias("text").cast(pl.String).fill_null("")
        if not self.keep_case:
            texts = texts.str.to_lowercase()
        if self.pattern is None:
            return _tokenize_default(texts)
        matches = texts.str.extract_all(self.pattern if self.keep_case else f"(?i){self.pattern}")
        words = matches.to_frame("word").with_row_index("row").explode("word")
        return words.filter(pl.col("word") != "")


def _tokenize_default(texts: pl.Series) -> pl.DataFrame:
    array = texts.to_arrow(compat_level=pl.CompatLevel.oldest())
    _, offset_buffer, text_buffer = array.buffers()
    text_bytes = np.frombuffer(text_buffer or b"", np.uint8)
    text_offsets = np.frombuffer(offset_buffer, np.int64, len(array) + 1, 8 * array.offset)
    word_bytes, word_offsets, row_indices = find_words(
        make_readonly(text_bytes), make_readonly(text_offsets), _build_word_character_mask()
    )
    words = pa.LargeStringArray.from_buffers(
        len(row_indices), pa.py_buffer(word_offsets), pa.py_buffer(word_bytes)
    )
    return pl.DataFrame({"row": pl.Series(row_indices), "word": pl.Series(words)})


@functools.cache
def _build_word_character_mask() -> Array:
    """Return a flag per code point. It comes from Polars, as Python's tables vary by version."""
    code_points = np.arange(0x110000, dtype="<u4")
    code_points[0xD800:0xE000] = 0  # Surrogates cannot be decoded.
    all_characters = code_points.tobytes().decode("utf-32-le")
    marked = pl.Series([all_characters]).str.replace_all(_WORD_CHARACTER, "a").item()
    return make_readonly(np.frombuffer(marked.encode("utf-32-le"), "<u4") == ord("a"))
