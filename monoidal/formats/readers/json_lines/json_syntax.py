"""JSON Lines as a `Syntax`, which returns values with their JSON types.

Three parsers are tried in order of speed: a kernel on a chunk, msgspec on each batch of its lines,
and Python's on each line of a batch that may be invalid.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import repeat

import numpy as np
import polars as pl

from monoidal._internal.garbage_collection import pause_gc
from monoidal.formats.inference.types.json_dates import has_escaped_dates
from monoidal.formats.read_options import ReadOptions
from monoidal.formats.readers.json_lines.json_columns import (
    ValuesByKey,
    build_column,
    get_min_rounding,
    needs_number_text,
    select_keys,
    transpose_records,
    transpose_selected,
)
from monoidal.formats.readers.json_lines.json_records import (
    InvalidLineError,
    Record,
    decode_record,
    decode_valid_records,
    decode_with_decimals,
    has_rounded_number,
    try_decode_records,
)
from monoidal.formats.readers.json_lines.tokenizer import try_tokenize
from monoidal.formats.readers.results import columns_to_frame
from monoidal.formats.readers.text.byte_buffers import Offsets
from monoidal.formats.readers.text.records import (
    ParsedRecords,
    ReadTask,
    RecordChunk,
    RecordError,
    Syntax,
)

_MAX_HEAD_LINES = 500
_LINES_PER_BATCH = 512


@dataclass
class JsonLinesSyntax(Syntax):
    """A parsed frame has only those selected keys that occur in its records."""

    options: ReadOptions
    is_json = True

    def validate_head(self, path: str, head: bytes) -> tuple[str, ...]:
        """Return the keys of `head`. Each becomes the preferred name for its later variants."""
        names: dict[str, None] = {}
        for record in _decode_head(head):
            if not names.keys() >= record.keys():
                names |= dict.fromkeys(self.options.apply_preferred_names(record))
                preferred_names = self.options.preferred_names.union(names)
                self.options = replace(self.options, preferred_names=preferred_names)
        return tuple(names)

    def find_untyped_columns(self, path: str, head: bytes) -> list[str]:
        keys = transpose_records(_decode_head(head))
        return [key for key in keys if not has_escaped_dates(head, key)]

    def has_escaped_dates(self, chunk: RecordChunk, name: str) -> bool:
        return has_escaped_dates(chunk.data, name)

    def parse(self, chunk: RecordChunk, task: ReadTask | None) -> Iterator[ParsedRecords]:
        object_columns = task.object_columns if task else frozenset()
        frame = None if object_columns else try_tokenize(chunk.data, self.options)
        if frame is None:
            yield self._parse_in_batches(chunk, *_find_filled_lines(chunk), object_columns)
        else:
            yield ParsedRecords(chunk, frame, partial(_find_filled_lines, chunk))

    @pause_gc()
    def _parse_in_batches(
        self, chunk: RecordChunk, starts: Offsets, stops: Offsets, object_columns: frozenset[str]
    ) -> ParsedRecords:
        values_by_name: ValuesByKey = defaultdict(list)
        errors: list[RecordError] = []
        is_valid = np.zeros(len(starts), np.bool_)
        row_count = 0
        for first_line in range(0, len(starts), _LINES_PER_BATCH):
            batch = slice(first_line, first_line + _LINES_PER_BATCH)
            spans = list(map(slice, starts[batch].tolist(), stops[batch].tolist(), strict=True))
            batch_values, is_valid[batch] = self._decode_batch(chunk.data, spans, errors)
            for name, values in batch_values.items():
                values_by_name[name] += repeat(None, row_count - len(values_by_name[name]))
                values_by_name[name] += values
            row_count += int(is_valid[batch].sum())
            if chunk.max_errors and len(errors) >= chunk.max_errors:
                break
        columns = []
        for name, values in values_by_name.items():
            values += repeat(None, row_count - len(values))
            keeps_objects = name in object_columns or needs_number_text(name, self.options)
            columns.append(build_column(name, values, keeps_objects))
        frame = columns_to_frame(columns, row_count)
        return ParsedRecords(chunk, frame, lambda: (starts[is_valid], stops[is_valid]), errors)

    def _decode_batch(
        self, data: bytes, spans: list[slice], errors: list[RecordError]
    ) -> tuple[ValuesByKey, list[bool] | bool]:
        """Return the selected values and which lines are rows. Append to `errors`."""
        lines = list(map(data.__getitem__, spans))
        min_rounding = get_min_rounding(self.options)
        decode = decode_record
        if has_rounded_number(pl.Series([b"".join(lines).decode(errors="replace")]), min_rounding):
            decode = partial(decode_with_decimals, min_rounding=min_rounding)
        elif (records := try_decode_records(lines)) is not None:
            return transpose_selected(records, self.options), True
        rows = []
        is_row = [False] * len(lines)
        for index, line in enumerate(lines):
            if line.isspace():
                continue
            try:
                rows.append(select_keys(decode(line), self.options))
                is_row[index] = True
            except InvalidLineError as error:
                span = spans[index]
                errors.append(RecordError(span.start, span.stop, error.column, error.reason))
        return transpose_records(rows), is_row


def _decode_head(head: bytes) -> list[Record]:
    return decode_valid_records(head.split(b"\n", _MAX_HEAD_LINES)[:-1] or [head])


def _find_filled_lines(chunk: RecordChunk) -> tuple[Offsets, Offsets]:
    """Return the start and stop offsets of the lines that are not empty."""
    data = np.frombuffer(chunk.data, np.uint8)
    starts, stops = chunk.get_line_bounds()
    is_filled = stops - (data[stops - 1] == ord("\r")) > starts
    return starts[is_filled], stops[is_filled]
