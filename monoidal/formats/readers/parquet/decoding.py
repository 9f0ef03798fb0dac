"""Decoding row groups from a local path: with Polars, which is faster, or else with PyArrow."""

import mmap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from monoidal._internal.errors import MonoidalError
from monoidal._internal.panics import mute_panics
from monoidal.formats.parquet_schema.stored_columns import POLARS_ERRORS, StoredColumn
from monoidal.formats.parquet_schema.thrift_metadata import INDEX_PAGE_TYPE, find_empty_pages
from monoidal.formats.readers.parquet.footers import Footer, RowGroupBatch
from monoidal.formats.readers.results import ReadResult, columns_to_frame
from monoidal.values.columns.arrow_trees import ArrowArray, map_leaves

_STREAM_BUFFER_BYTES = 1 << 20
_MAX_MICROSECONDS_AS_NANOSECONDS = 2**63 // 1000 - 1

type Columns = Sequence[StoredColumn]


@dataclass(frozen=True)
class DecodeRequest:
    columns: Columns
    #: A filter that Polars may apply while it decodes.
    predicate: pl.Expr | None = None
    #: The names of the columns to omit, if it does.
    filter_only_names: frozenset[str] = frozenset()
    #: The names of the text columns that may be decoded as `Categorical`.
    category_names: frozenset[str] = frozenset()


def decode_with_polars(
    paths: list[str], request: DecodeRequest, first_row: int, row_count: int, input_name: str
) -> ReadResult | None:
    """Decode rows of the concatenated files. Return None unless Polars gives exactly those."""
    # Row groups are pruned before this, under the library's order of values.
    scan = pl.scan_parquet(paths, glob=False, hive_partitioning=False, use_statistics=False)
    scan = scan.slice(first_row, row_count)
    names = [column.name for column in request.columns]
    if request.predicate is not None:
        scan = scan.filter(request.predicate)
        # One column remains, to give the number of rows.
        names = [name for name in names if name not in request.filter_only_names] or names[:1]
    scan = scan.select(pl.selectors.by_name(names))
    if category_names := request.category_names.intersection(names):
        scan = scan.with_columns(pl.selectors.by_name(category_names).cast(pl.Categorical))
    try:
        with mute_panics(pl.exceptions.PanicException, input_name):
            frame = scan.collect()
    except POLARS_ERRORS:
        return None
    if request.predicate is not None:
        return ReadResult(frame, dropped_rows=row_count - frame.height)
    return ReadResult(frame) if frame.height == row_count else None


@dataclass
class FileDecoder:
    #: A local path, which needs valid bytes only in the ranges of `Footer.iter_ranges`.
    path: str
    #: The path that the user gave, for messages.
    input_path: str
    footer: Footer

    def decode(self, batch: RowGroupBatch, request: DecodeRequest) -> Iterator[ReadResult]:
        """Yield the rows of `batch`, in frames of bounded size. The results have no `size`."""
        if not request.columns:
            for offset in range(0, batch.row_count, batch.max_rows):
                yield ReadResult(pl.DataFrame(height=min(batch.max_rows, batch.row_count - offset)))
            return
        result = self._decode_with_polars(batch, request) or ReadResult(pl.DataFrame())
        frame = result.frame
        remaining_columns = [
            column for column in request.columns if column.name not in frame.schema
        ]
        if result.dropped_rows is not None or not remaining_columns:
            yield result
            return
        if any(column.requires_polars for column in remaining_columns):
            raise pa.ArrowInvalid(f"row group {batch.indices[0]} or a later one is damaged")
        offset = 0
        for arrays in self._iter_arrays(batch, remaining_columns):
            height = len(arrays[0])
            converted = map(_convert_array, remaining_columns, arrays, strict=True)
            yield ReadResult(columns_to_frame([*frame.slice(offset, height), *converted], height))
            offset += height

    def scan_column(self, batches: Sequence[RowGroupBatch], column: StoredColumn) -> StoredColumn:
        """Return `column` with the dtype that holds all of its values in `batches`."""
        if column.has_int96 and self._has_nanoseconds(batches, column):
            column = replace(column, has_nanoseconds=True)
        elif column.dtype != pl.Null:
            return column
        request = DecodeRequest([column])
        dtypes = {
            result.frame.dtypes[0] for batch in batches for result in self.decode(batch, request)
        }
        dtypes.discard(pl.Null())
        # Intervals of months are text, and other file ranges may have durations.
        if len(dtypes) > 1 or pl.String() in dtypes:
            return replace(column, dtype=pl.Object())
        return replace(column, dtype=next(iter(dtypes), pl.Null()))

    def _decode_with_polars(
        self, batch: RowGroupBatch, request: DecodeRequest
    ) -> ReadResult | None:
        """Return those of the columns that Polars decodes. It cannot stream a row group."""
        supported = [
            column
            for column in request.columns
            if column.polars_decodes
            and (batch.fits_in_memory or column.requires_polars)
            and self.footer.has_valid_dictionary_offsets(batch, column)
        ]
        if not supported:
            return None
        list(self.footer.iter_chunk_ranges(batch, supported))  # Polars panics on invalid ranges.
        category_names = frozenset(
            column.name
            for column in supported
            if column.name in request.category_names
            and self.footer.has_small_dictionaries(batch, column)
        )
        predicate = request.predicate if len(supported) == len(request.columns) else None
        request = DecodeRequest(supported, predicate, request.filter_only_names, category_names)
        return decode_with_polars(
            [self.path], request, batch.first_row, batch.row_count, self.input_path
        )

    def _iter_arrays(self, batch: RowGroupBatch, columns: Columns) -> Iterator[list[ArrowArray]]:
        """PyArrow decodes all INT96 columns in one unit, so each unit needs its own pass."""
        columns_by_unit: dict[str, list[StoredColumn]] = {}
        for column in columns:
            columns_by_unit.setdefault("ns" if column.has_nanoseconds else "us", []).append(column)
        passes = [self._iter_records(batch, group, unit) for unit, group in columns_by_unit.items()]
        for records in zip_longest(*passes):
            arrays = {name: record[name] for record in records for name in record.column_names}
            yield [arrays[column.name] for column in columns]

    def _iter_records(
        self, batch: RowGroupBatch, columns: Columns, unit: str
    ) -> Iterator[pa.RecordBatch]:
        leaf_indices = sorted(index for column in columns for index in column.leaf_indices)
        row_count = 0
        with self._open_without_empty_pages(batch, columns) as source:
            file = pq.ParquetFile(
                source,
                metadata=self.footer.metadata,
                buffer_size=_STREAM_BUFFER_BYTES,
                pre_buffer=False,
                coerce_int96_timestamp_unit=unit,
            )
            # By index: a name with a dot would also select the fields of a struct.
            records = file.reader.iter_batches(batch.rows_per_frame, batch.indices, leaf_indices)
            for record in records:
                row_count += record.num_rows
                if row_count > batch.row_count:
                    break
                yield record
        if row_count != batch.row_count:
            raise pa.ArrowInvalid(
                f"the footer gives {batch.row_count} rows from row group {batch.indices[0]} on, "
                f"but the pages have {row_count}"
            )

    def _open_without_empty_pages(self, batch: RowGroupBatch, columns: Columns) -> pa.NativeFile:
        """PyArrow takes an empty data page for the end of the column, but skips index pages."""
        with open(self.path, "rb") as file:
            ranges = self.footer.iter_chunk_ranges(batch, columns)
            offsets = [
                offset for start, stop in ranges for offset in find_empty_pages(file, start, stop)
            ]
            if not offsets:
                return pa.OSFile(self.path)
            private_copy = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
        for offset in offsets:
            private_copy[offset] = INDEX_PAGE_TYPE
        return pa.BufferReader(pa.py_buffer(private_copy))

    def _has_nanoseconds(self, batches: Sequence[RowGroupBatch], column: StoredColumn) -> bool:
        has_nanoseconds = has_distant_years = False
        for batch in batches:
            passes = (self._iter_records(batch, [column], unit) for unit in ("us", "ns"))
            for records in zip(*passes, strict=True):
                micros, nanos = (_get_int96_counts(column, record[0]) for record in records)
                # Both sides wrap around alike outside of the range of nanoseconds.
                has_nanoseconds |= (micros * 1000 != nanos).any()
                has_distant_years |= (micros.abs() > _MAX_MICROSECONDS_AS_NANOSECONDS).any()
        if has_nanoseconds and has_distant_years:
            raise MonoidalError(
                f"column {column.name!r} has both nanoseconds and years outside of 1678 to 2261, "
                "which no timestamp type holds; rewrite it in microseconds"
            )
        return has_nanoseconds


def _get_int96_counts(column: StoredColumn, array: ArrowArray) -> pl.Series:
    leaf_arrays: list[ArrowArray] = []

    def collect_leaf(leaf: ArrowArray) -> ArrowArray:
        leaf_arrays.append(leaf)
        return leaf

    map_leaves(array, collect_leaf)
    pairs = zip(column.leaves, leaf_arrays, strict=True)
    return pl.concat(
        pl.Series(leaf.view(pa.int64())) for element, leaf in pairs if element.is_int96
    )


def _convert_array(column: StoredColumn, array: ArrowArray) -> pl.Series:
    try:
        return column.convert(array).alias(column.name)
    except (ValueError, pl.exceptions.PolarsError) as error:
        raise MonoidalError(f"column {column.name!r}: {error}") from None
