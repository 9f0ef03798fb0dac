"""Writing Arrow IPC, with the types and the row groups that Parquet would get."""

from collections.abc import Iterable
from typing import IO

import numpy as np
import polars as pl
import pyarrow as pa

from monoidal._internal.threads import parallel_map
from monoidal.formats.parquet_schema.stored_columns import unpack_intervals
from monoidal.formats.writers.output_schema import OutputSchema
from monoidal.formats.writers.parquet_writer import ParquetEncoder, iter_row_groups
from monoidal.values.columns.arrow_trees import ArrowArray, ArrowType, map_leaves


def write_arrow(
    file: IO[bytes], frames: Iterable[pl.DataFrame], schema: OutputSchema, *, is_stream: bool
) -> None:
    """Write the stream form, or else the file form. Neither is compressed."""
    encoder = ParquetEncoder(schema)

    def convert_frame(frame: pl.DataFrame) -> pa.RecordBatch:
        table = encoder.convert_to_arrow(frame)
        columns = zip(table.columns, encoder.source_leaves.values(), strict=True)
        arrays = [_convert_column(column, leaves, is_stream) for column, leaves in columns]
        return pa.record_batch(arrays, names=table.column_names)

    arrow_schema = convert_frame(encoder.create_empty_frame()).schema
    open_writer = pa.ipc.new_stream if is_stream else pa.ipc.new_file
    row_groups = iter_row_groups(map(encoder.cast_frame, frames))
    with open_writer(file, arrow_schema) as writer:
        for batch in parallel_map(convert_frame, row_groups):
            writer.write_batch(batch)


def _convert_column(
    column: pa.ChunkedArray, source_leaves: list[ArrowType | None], is_stream: bool
) -> ArrowArray:
    remaining_leaves = iter(source_leaves)

    def convert_leaf(leaf: ArrowArray) -> ArrowArray:
        if next(remaining_leaves) == pa.month_day_nano_interval():
            return unpack_intervals(leaf)
        # The file form has one dictionary for all batches, and only an ordered one is known.
        if pa.types.is_dictionary(leaf.type) and not (is_stream or leaf.type.ordered):
            return leaf.dictionary_decode()
        return leaf

    array = column.chunk(0) if column.num_chunks else pa.nulls(0, column.type)
    # The copy has no bytes of other rows, nor any under nulls, which would vary with the sharding.
    return map_leaves(array, convert_leaf).take(np.arange(len(array)))
