"""The fast path for JSON Lines whose selected values are scalars of one kind per key.

Polars' parser would convert a number to text to fit a column. Arrow's takes several times as long,
and reports neither the text of a number nor the keys that it skipped.
"""

import json
from collections import Counter

import numpy as np
import polars as pl

from monoidal._internal.jit import Array
from monoidal.formats.column_names import normalize_name
from monoidal.formats.inference.types.digits import Rounding, measure_rounding, needs_every_digit
from monoidal.formats.read_options import ReadOptions
from monoidal.formats.readers.json_lines import tokenizer_kernels as kernels
from monoidal.formats.readers.json_lines.json_columns import (
    get_min_rounding,
    needs_number_text,
    select_keys,
)
from monoidal.formats.readers.results import columns_to_frame
from monoidal.formats.readers.text.byte_buffers import is_utf8
from monoidal.formats.readers.text.span_kernels import NULL_OFFSET, count_lines
from monoidal.formats.readers.text.spans import MAX_TEXT_BYTES, build_text_column
from monoidal.values.columns.buffers import make_readonly

_HEAD_BYTES = 64 << 10
_MAX_KEYS = 1 << 14
_MAX_EXACT_FLOAT_INTEGER = 2**53
#: Among floats that are zero: the integer -0, which has no sign, and numbers that underflow.
_ALTERED_ZERO = "^-0$|^[^eE]*[1-9]"


def try_tokenize(data: bytes, options: ReadOptions) -> pl.DataFrame | None:
    """Return a row per non-empty line, or None if Python's decoder may give another result."""
    if not data.endswith(b"\n") or len(data) > MAX_TEXT_BYTES or not is_utf8(data):
        return None
    text = np.frombuffer(data, np.uint8)
    keys = _KeyTable(data, options)
    head_end = data.find(b"\n", min(_HEAD_BYTES, len(data) - 1)) + 1
    selected_keys: dict[str, int] = {}
    # The head shows the usual keys. The text is tokenized again if a later line has a selected one.
    for end in head_end, len(data), len(data):
        line_count = count_lines(text[:end])
        spans = np.full((len(selected_keys), line_count, 2), NULL_OFFSET, np.int32)
        kinds = np.zeros(len(selected_keys), np.int64)
        row_count = kernels.tokenize_lines(text[:end], keys.rows, keys.slots, spans, kinds)
        current_keys = None if row_count == kernels.INVALID else keys.select_keys()
        if current_keys is None:
            return None
        if end == len(data) and current_keys == selected_keys:
            break
        selected_keys = current_keys

    columns = []
    for name, column_spans, kind in zip(selected_keys, spans, kinds.tolist(), strict=True):
        column = _build_column(text, column_spans[:row_count], kind, name, options)
        if column is None:
            return None
        columns.append(column.alias(name))
    return columns_to_frame(columns, row_count)


class _KeyTable:
    """The distinct top-level keys of `data`, as written, which `tokenize_lines` collects."""

    def __init__(self, data: bytes, options: ReadOptions) -> None:
        self._data = data
        self._options = options
        self.rows = np.zeros((_MAX_KEYS, 4), np.int64)
        self.slots = np.zeros(2 * _MAX_KEYS, np.int64)

    def select_keys(self) -> dict[str, int] | None:
        """Give each selected key an output, and return its index by column name.

        Return None if a column may have different keys in different records.
        """
        rows = self.rows[1 : 1 + self.rows[0, kernels.KEY_OUTPUT]]
        bounds = rows[:, [kernels.KEY_START, kernels.KEY_STOP]].tolist()
        keys = [json.loads(self._data[start:stop].decode()) for start, stop in bounds]
        indices = {key: index for index, key in enumerate(keys)}
        options = self._options
        selected_keys = select_keys(indices, options)
        exact_names = options.preferred_names if options.columns is None else options.columns
        selected_names = set(map(normalize_name, selected_keys))
        variant_counts = Counter(map(normalize_name, keys))
        for key, count in Counter(keys).items():
            name = normalize_name(key)
            is_ambiguous = count > 1 or (variant_counts[name] > 1 and key not in exact_names)
            if is_ambiguous and (options.columns is None or name in selected_names):
                return None
        if len(set(selected_keys.values())) < len(selected_keys):
            return None
        rows[:, kernels.KEY_OUTPUT] = kernels.INVALID
        rows[list(selected_keys.values()), kernels.KEY_OUTPUT] = range(len(selected_keys))
        return selected_keys


def _build_column(
    data: Array, spans: Array, kinds: int, name: str, options: ReadOptions
) -> pl.Series | None:
    """Return None if the values have several kinds, or a column would alter one."""
    if not kinds:
        return pl.repeat(None, len(spans), eager=True)
    if kinds | kernels.STRING == kernels.STRING | kernels.ESCAPED_STRING:
        unescaped = np.empty(np.diff(spans).sum(), np.uint8)
        kernels.unescape_strings(data, spans, unescaped)
        return build_text_column(make_readonly(unescaped), spans)
    if kinds == kernels.STRING:
        return build_text_column(data, spans)
    if kinds == kernels.BOOLEAN:
        return build_text_column(data, spans) == "true"
    if kinds & ~(kernels.INTEGER | kernels.FLOAT):
        return None
    text = build_text_column(data, spans)
    values = text.cast(pl.Float64 if kinds & kernels.FLOAT else pl.Int64, strict=False)
    if values.null_count() > text.null_count():
        return None
    if kinds & kernels.FLOAT and _has_altered_floats(text, values, name, options):
        return None
    return values


def _has_altered_floats(
    text: pl.Series, values: pl.Series, name: str, options: ReadOptions
) -> bool:
    """Whether `values` lose anything of their `text` that the job can observe."""
    needs_digits = needs_every_digit(options.uses.get_use(name))
    min_rounding = get_min_rounding(options) if needs_digits else Rounding.SIGNIFICANT
    return bool(
        needs_number_text(name, options)
        or text.filter(values.abs() >= _MAX_EXACT_FLOAT_INTEGER).str.contains("[0-9]").any()
        or text.filter(values == 0).str.contains(_ALTERED_ZERO).any()
        or measure_rounding(text) >= min_rounding
    )
