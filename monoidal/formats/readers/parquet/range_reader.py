"""Reading file ranges that have one schema: staging their bytes, and decoding them in batches."""

import contextlib
import itertools
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import polars as pl

from monoidal.formats.parquet_schema.stored_columns import ParquetSchema
from monoidal.formats.read_options import ReadOptions
from monoidal.formats.readers.concurrent_ranges import map_ranges
from monoidal.formats.readers.decode_errors import wrap_format_errors
from monoidal.formats.readers.parquet.decoding import (
    Columns,
    DecodeRequest,
    FileDecoder,
    decode_with_polars,
)
from monoidal.formats.readers.parquet.footers import TAIL_BYTES, Footer, RowGroupBatch
from monoidal.formats.readers.pipe_names import restore_pipe_names
from monoidal.formats.readers.results import MAX_ROWS_PER_BATCH, ReadResult, columns_to_frame
from monoidal.formats.readers.splits import FileRange
from monoidal.storage import File
from monoidal.values.columns.conversion import concat_frames

type FooterGetter = Callable[[File], Footer]


class PrunedRange(NamedTuple):
    file_range: FileRange
    schema: ParquetSchema
    #: Of the entire file.
    row_count: int
    #: The row counts of the row groups that are not read, by their indices.
    skipped_groups: dict[int, int]

    @property
    def skips_entire_file(self) -> bool:
        return 0 < sum(self.skipped_groups.values()) == self.row_count


@dataclass(frozen=True)
class RangeReader:
    """The frames that it returns have the stored names and types, and the `file_column`."""

    options: ReadOptions
    request: DecodeRequest
    get_footer: FooterGetter

    def read(self, ranges: Sequence[PrunedRange]) -> Iterator[ReadResult]:
        """Read one range, or several entire files. A path that is given twice occurs twice."""
        skipped_files = [item for item in ranges if item.skips_entire_file]
        if skipped_files:
            size = sum(item.file_range.stop - item.file_range.start for item in skipped_files)
            yield self._make_empty_result(size, sum(item.row_count for item in skipped_files))
            ranges = [item for item in ranges if not item.skips_entire_file]
        # A few stored bytes can hold many rows.
        if len(ranges) <= 1 or sum(item.row_count for item in ranges) > 2 * MAX_ROWS_PER_BATCH:
            for item in ranges:
                yield from self._read_range(item.file_range, item.skipped_groups)
            return
        result = self._read_files_at_once(ranges) or self._concat_files(ranges)
        yield result._replace(size=sum(item.file_range.file.size for item in ranges))

    def _read_files_at_once(self, ranges: Sequence[PrunedRange]) -> ReadResult | None:
        """Read entire files in one call to Polars. Return None if it cannot decode them."""
        columns = self.request.columns

        def iter_ranges(file_range: FileRange) -> Iterator[tuple[int, int]]:
            # A generator, so that the footer of a local file is not read for its ranges.
            if file_range.file.size <= TAIL_BYTES:
                yield 0, file_range.file.size
                return
            footer = self.get_footer(file_range.file)
            batches = footer.plan_batches(file_range, columns, MAX_ROWS_PER_BATCH)
            yield from footer.iter_ranges(batches, columns)

        def stage_file(file_range: FileRange) -> str:
            with wrap_decode_errors(file_range.file.path):
                staging = self.options.stage_ranges(file_range.file, iter_ranges(file_range))
                return staged_files.enter_context(staging)

        if not all(column.polars_decodes for column in columns):
            return None
        file_ranges = [item.file_range for item in ranges]
        row_counts = [item.row_count for item in ranges]
        result: ReadResult | None = ReadResult(pl.DataFrame(height=sum(row_counts)))
        if columns:
            # The paths are assigned to the rows by their numbers, which a filter would change.
            predicate = None if self.options.file_column else self.request.predicate
            request = DecodeRequest(columns, predicate, self.request.filter_only_names)
            with contextlib.ExitStack() as staged_files:
                paths = map_ranges(stage_file, file_ranges)
                first_path, last_path = file_ranges[0].file.path, file_ranges[-1].file.path
                input_name = f"one of the {len(paths)} files from {first_path} to {last_path}"
                result = decode_with_polars(paths, request, 0, sum(row_counts), input_name)
        if result is None:
            return None
        frame = self._add_file_column(result.frame.rechunk(), file_ranges, row_counts)
        return result._replace(frame=frame)

    def _concat_files(self, ranges: Sequence[PrunedRange]) -> ReadResult:
        """Read entire files one by one, unfiltered so that all frames have the same columns."""
        reader = replace(self, request=DecodeRequest(self.request.columns))

        def read_frames(file_range: FileRange) -> list[pl.DataFrame]:
            return [result.frame for result in reader._read_range(file_range, {})]

        frames = map_ranges(read_frames, [item.file_range for item in ranges])
        return ReadResult(concat_frames(itertools.chain.from_iterable(frames)))

    def _read_range(
        self, file_range: FileRange, skipped_groups: dict[int, int]
    ) -> Iterator[ReadResult]:
        """The stored bytes are divided among the results in proportion to their rows."""
        size = file_range.stop - file_range.start
        footer = self.get_footer(file_range.file)
        staging = stage_range(
            self.options, file_range, footer, self.request.columns, skipped_groups
        )
        with staging as (decoder, batches):
            covered_rows = sum(skipped_groups.values())
            total_rows = covered_rows + sum(batch.row_count for batch in batches)
            covered_bytes = size * covered_rows // total_rows if total_rows else size
            if covered_rows or not total_rows:
                yield self._make_empty_result(covered_bytes, covered_rows)
            for batch in batches:
                for result in decoder.decode(batch, self.request):
                    covered_rows += result.rows_read
                    byte_count = size * covered_rows // total_rows - covered_bytes
                    covered_bytes += byte_count
                    frame = self._add_file_column(result.frame, [file_range], [result.frame.height])
                    yield result._replace(frame=frame, size=byte_count)

    def _make_empty_result(self, size: int, skipped_rows: int) -> ReadResult:
        columns = (pl.Series(column.name, dtype=column.dtype) for column in self.request.columns)
        frame = self._add_file_column(columns_to_frame(columns, 0), [], [])
        return ReadResult(frame, size, skipped_rows=skipped_rows)

    def _add_file_column(
        self, frame: pl.DataFrame, file_ranges: Sequence[FileRange], row_counts: Sequence[int]
    ) -> pl.DataFrame:
        if not self.options.file_column:
            return frame
        paths = [restore_pipe_names(file_range.file.path) for file_range in file_ranges]
        path_indices = np.repeat(np.arange(len(paths)), np.array(row_counts, np.int64))
        path_column = pl.Series(self.options.file_column, paths, pl.String).gather(path_indices)
        return columns_to_frame([*frame, path_column], frame.height)


@contextlib.contextmanager
def stage_range(
    options: ReadOptions,
    file_range: FileRange,
    footer: Footer,
    columns: Columns,
    skipped_groups: Container[int] = (),
) -> Iterator[tuple[FileDecoder, list[RowGroupBatch]]]:
    """Provide the batches of `file_range`, and a decoder of their `columns`."""
    with wrap_decode_errors(file_range.file.path):
        batches = footer.plan_batches(file_range, columns, MAX_ROWS_PER_BATCH, skipped_groups)
        ranges = footer.iter_ranges(batches, columns) if batches and columns else ()
        with options.stage_ranges(file_range.file, ranges) as path:
            yield FileDecoder(path, file_range.file.path, footer), batches


def wrap_decode_errors(path: str) -> contextlib.AbstractContextManager[None]:
    return wrap_format_errors("Parquet", path)
