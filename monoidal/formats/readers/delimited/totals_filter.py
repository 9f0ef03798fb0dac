"""Applying the `totals` option to the blocks of a split.

Only the entire file shows whether a row is a total, so a file is scanned separately, and only if it
has a label or its last row may hold sums.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from monoidal._internal.errors import MonoidalError
from monoidal.formats.inference.layout import totals
from monoidal.formats.inference.layout.dialects import Dialect
from monoidal.formats.read_options import ReadOptions
from monoidal.formats.readers.delimited.field_parser import parse_spans
from monoidal.formats.readers.delimited.record_validation import validate_records
from monoidal.formats.readers.pipe_names import restore_pipe_names
from monoidal.formats.readers.text.blocks import Block, DialectDetector, read_edges, stream_blocks
from monoidal.formats.readers.text.byte_buffers import Offsets, slice_buffer
from monoidal.formats.readers.text.records import ParsedRecords, RecordChunk
from monoidal.formats.shard_names import is_shard
from monoidal.storage import File

_FOOTER_LINE_COUNT = 5
_EDGE_BYTES = 32 << 10
_SCAN_BLOCK_BYTES = 4 << 20
# Polars searches strings of this size several times faster than an entire block.
_SEARCH_CHUNK_BYTES = 64 << 10
_MAX_ERRORS_PER_BLOCK = 10_000


@dataclass
class TotalsFilter:
    options: ReadOptions
    detect_dialect: DialectDetector
    #: Whether the input is a fragment of a file, whose totals cannot be recomputed.
    is_fragment: bool = False
    _dropped_rows: dict[File, frozenset[totals.Cells]] = field(default_factory=dict)
    _validated_files: set[File] = field(default_factory=set)

    def validate(self, chunk: RecordChunk, dialect: Dialect) -> None:
        """Raise an error if the file of a block of `chunk` has a totals row."""
        blocks = [
            block for block in chunk.blocks if block.is_first or not block.file_range.is_aligned
        ]
        edges = [read_edges(block, _EDGE_BYTES, _EDGE_BYTES, self.options) for block in blocks]
        outer_lines = [_get_outer_lines(head, tail, dialect) for head, tail in edges]
        has_labels = totals.may_have_labels(outer_lines, dialect)
        tails = [
            (tail, block.is_first and block.is_last and len(tail) == len(block.data))
            for block, (_, tail) in zip(blocks, edges, strict=True)
        ]
        has_sums = totals.check_tails_for_sums(tails, dialect)
        for block, has_label, may_have_sums in zip(blocks, has_labels, has_sums, strict=True):
            if has_label or may_have_sums:
                self._validate_file(block.file_range.file)
        for file in _find_labelled_files(chunk, dialect):
            self._validate_file(file)

    def drop(self, parsed: ParsedRecords, dialect: Dialect) -> None:
        """Drop the totals rows of `parsed`."""
        chunk = parsed.chunk
        tails = (read_edges(block, 0, _EDGE_BYTES, self.options)[1] for block in chunk.blocks)
        has_sums = any(totals.may_end_with_sums(tail, dialect) for tail in tails)
        if not has_sums and not any(totals.may_have_labels([chunk.data], dialect)):
            return
        starts, stops = parsed.get_spans()
        frame = parse_spans(chunk.data, starts, stops, dialect, range(len(dialect.names)))
        is_candidate = totals.get_labels(frame).is_not_null()
        if has_sums:
            is_empty = pl.all().fill_null("").str.strip_chars() == ""
            is_candidate |= frame.select(pl.any_horizontal(is_empty)).to_series()
        rows = is_candidate.arg_true().to_numpy()
        block_indices = chunk.get_block_indices(starts[rows])
        files = (chunk.blocks[index].file_range.file for index in block_indices)
        candidates = zip(rows.tolist(), frame[rows].rows(), files, strict=True)
        parsed.drop(
            [row for row, cells, file in candidates if cells in self._find_dropped_rows(file)]
        )

    def _validate_file(self, file: File) -> None:
        if is_shard(file.path) or file in self._validated_files:
            return
        finder, is_complete = self._scan_file(file, totals.MAX_CANDIDATES)
        rows = finder.find_totals(is_complete)
        if is_complete:
            rows += self._find_unlabelled_total(file, finder)
        if self.is_fragment and is_complete:
            rows += finder.get_labelled_last_row()
        if rows:
            cause = f"{rows[0].label!r} marks" if rows[0].label else "column sums make this"
            raise MonoidalError(
                f"{restore_pipe_names(file.path)}, line {rows[0].line}: {cause} a row of totals, "
                "which would count other rows twice; give `totals='drop'` to skip such rows, or "
                "`totals='keep'` to read them as data"
            )
        self._validated_files.add(file)

    def _find_unlabelled_total(
        self, file: File, finder: totals.TotalsFinder
    ) -> list[totals.TotalsRow]:
        rows = finder.find_unlabelled_total()
        if rows or not self.is_fragment:
            return rows
        possible_totals = finder.find_unlabelled_total(is_fragment=True)
        if possible_totals:
            raise MonoidalError(
                f"{restore_pipe_names(file.path)}, line {possible_totals[0].line}: this row has no "
                "label and may hold the totals of all splits; remove it, or give `totals='keep'` "
                "to read it as data"
            )
        return []

    def _find_dropped_rows(self, file: File) -> frozenset[totals.Cells]:
        if file not in self._dropped_rows:
            finder, _ = self._scan_file(file, max_candidates=None)
            rows = finder.find_totals(is_complete=True) + finder.get_labelled_last_row()
            rows += self._find_unlabelled_total(file, finder)
            self._dropped_rows[file] = frozenset(row.cells for row in rows)
        return self._dropped_rows[file]

    def _scan_file(
        self, file: File, max_candidates: int | None
    ) -> tuple[totals.TotalsFinder, bool]:
        """Return the finder, and whether it consumed the entire file."""
        finder = totals.TotalsFinder()
        for block in stream_blocks(file, self.options, self.detect_dialect, _SCAN_BLOCK_BYTES):
            for frame, lines in self._parse_block(block):
                finder.add(frame, lines)
            has_enough = max_candidates is not None and len(finder.candidates) > max_candidates
            if has_enough and not block.is_last:
                return finder, False
        return finder, True

    def _parse_block(self, block: Block) -> Iterator[tuple[pl.DataFrame, Offsets]]:
        dialect = block.dialect
        if dialect is None or not block.data:
            return
        chunk = RecordChunk([block], _MAX_ERRORS_PER_BLOCK)
        valid = validate_records(chunk, dialect, self.options)
        starts, stops = valid.starts[~valid.is_empty], valid.stops[~valid.is_empty]
        frame = parse_spans(block.data, starts, stops, dialect, range(len(dialect.names)))
        yield frame, (block.file_range.line_number or 1) + np.searchsorted(chunk.line_ends, starts)


def _find_labelled_files(chunk: RecordChunk, dialect: Dialect) -> list[File]:
    """Return the files of `chunk` that may have a label in it."""
    data = chunk.data
    if not data:
        return []
    offsets = range(0, len(data), _SEARCH_CHUNK_BYTES)
    starts = np.union1d(
        [0, *(data.find(b"\n", offset) + 1 for offset in offsets)], chunk.block_ends
    )
    starts = starts[starts < len(data)].astype(np.int64)
    has_labels = totals.may_have_labels(slice_buffer(data, starts), dialect)
    block_indices = chunk.get_block_indices(starts[has_labels])
    return list(dict.fromkeys(chunk.blocks[index].file_range.file for index in block_indices))


def _get_outer_lines(head: bytes, tail: bytes, dialect: Dialect) -> bytes:
    """Return the lines that may be a grand total: the first one and the last few."""
    first_line = head[:_EDGE_BYTES].lstrip().partition(b"\n")[0]
    content = tail.rstrip(f" \r\n{dialect.delimiter}{dialect.quote}".encode())
    last_lines = content.rsplit(b"\n", _FOOTER_LINE_COUNT)[-_FOOTER_LINE_COUNT:]
    return b"\n".join([first_line, *last_lines, b""])
