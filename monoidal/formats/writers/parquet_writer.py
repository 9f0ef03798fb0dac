"""Writing Parquet, in row groups of a fixed number of rows."""

import io
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from itertools import chain
from typing import IO

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from monoidal._internal.threads import parallel_map
from monoidal.formats.parquet_geometry import build_geo_metadata
from monoidal.formats.writers.output_schema import OutputSchema, convert_column
from monoidal.formats.writers.parquet_concat import concat_parquet_files
from monoidal.formats.writers.parquet_intervals import open_parquet_writer
from monoidal.formats.writers.source_types import restore_leaf
from monoidal.values.columns.arrow_trees import ArrowArray, ArrowType, map_leaves

ROWS_PER_ROW_GROUP = 250_000
#: A column with more distinct data is larger with a dictionary, and takes twice as long to write.
_MAX_DICTIONARY_BYTES = 256 << 10


def write_parquet(file: IO[bytes], frames: Iterable[pl.DataFrame], schema: OutputSchema) -> None:
    encoder = ParquetEncoder(schema)
    row_groups = iter_row_groups(map(encoder.cast_frame, frames))
    first_row_group = next(row_groups, None)
    if first_row_group is None:
        file.write(encoder.encode_file(None))
        return
    files = parallel_map(encoder.encode_file, chain([first_row_group], row_groups))
    concat_parquet_files(file, files)


class ParquetEncoder:
    """Converts frames, whose columns match those of `schema` by index, to their stored types."""

    def __init__(self, schema: OutputSchema) -> None:
        self._names = schema.names
        self._dtypes = schema.dtypes
        self.source_leaves = {
            name: list(schema.statistics[name].iter_source_leaves()) for name in schema.names
        }

    def cast_frame(self, frame: pl.DataFrame) -> pl.DataFrame:
        return pl.DataFrame(list(map(convert_column, frame, self._dtypes, strict=True)))

    def create_empty_frame(self) -> pl.DataFrame:
        """Return a result of `cast_frame` that has no rows."""
        dtypes = (pl.String() if dtype is None else dtype for dtype in self._dtypes)
        return pl.DataFrame(schema=dict(zip(self._names, dtypes, strict=True)))

    def convert_to_arrow(self, frame: pl.DataFrame) -> pa.Table:
        """Convert a result of `cast_frame`."""
        table = frame.rechunk().to_arrow()  # A page would end at every chunk boundary.
        for index, (name, leaf_types) in enumerate(self.source_leaves.items()):
            if any(leaf_type is not None for leaf_type in leaf_types):
                table = table.set_column(index, name, _restore_column(table[index], leaf_types))
        return table.rename_columns(self._names)

    def encode_file(self, row_group: pl.DataFrame | None) -> bytes:
        """Return a file that has one result of `cast_frame`, or for None no row group."""
        file = io.BytesIO()
        with self.open_writer(file) as writer:
            if row_group is not None:
                writer.write_table(self.convert_to_arrow(row_group), ROWS_PER_ROW_GROUP)
        return file.getvalue()

    def open_writer(self, file: IO[bytes]) -> AbstractContextManager[pq.ParquetWriter]:
        empty_frame = self.create_empty_frame()
        stored_dtypes = dict(zip(self._names, empty_frame.dtypes, strict=True))
        source_types = {name: leaf_types[0] for name, leaf_types in self.source_leaves.items()}
        arrow_schema = self.convert_to_arrow(empty_frame).schema
        if geo_metadata := build_geo_metadata(source_types):
            arrow_schema = arrow_schema.with_metadata(geo_metadata)
        # Floats seldom repeat, and trying a dictionary on them takes longer than writing them.
        dictionary_names = [name for name, dtype in stored_dtypes.items() if not dtype.is_float()]
        return open_parquet_writer(
            file,
            arrow_schema,
            self.source_leaves,
            compression="zstd",
            use_dictionary=dictionary_names,
            dictionary_pagesize_limit=_MAX_DICTIONARY_BYTES,
        )


def _restore_column(chunks: ArrowArray, leaf_types: list[ArrowType | None]) -> ArrowArray:
    array = chunks.chunk(0) if chunks.num_chunks else pa.nulls(0, chunks.type)
    remaining_types = iter(leaf_types)
    return map_leaves(array, lambda leaf: restore_leaf(leaf, next(remaining_types)))


def iter_row_groups(frames: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    buffered_frames: list[pl.DataFrame] = []
    remaining_rows = ROWS_PER_ROW_GROUP
    for frame in frames:
        while frame.height >= remaining_rows:
            yield pl.concat([*buffered_frames, frame.head(remaining_rows)])
            frame = frame.slice(remaining_rows)
            buffered_frames = []
            remaining_rows = ROWS_PER_ROW_GROUP
        if frame.height:
            buffered_frames.append(frame)
            remaining_rows -= frame.height
    if buffered_frames:
        yield pl.concat(buffered_frames)
