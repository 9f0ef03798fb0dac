"""Reading the order of an ordered category, which only its dictionary page stores."""

from itertools import islice

import pyarrow as pa
import pyarrow.parquet as pq

from monoidal.formats.parquet_schema.stored_columns import StoredColumn
from monoidal.formats.read_options import ReadOptions
from monoidal.storage import File


def read_categories(file: File, options: ReadOptions, column: StoredColumn) -> list[str]:
    """Return the dictionary of the first row group, or nothing if it cannot be read."""
    try:
        with options.open(file.path) as stream:
            parquet_file = pq.ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False)
            batches = parquet_file.reader.iter_batches(1, [0], list(column.leaf_indices))
            return [
                name for batch in islice(batches, 1) for name in batch[0].dictionary.to_pylist()
            ]
    except pa.ArrowException, OSError:
        return []  # If the job uses the column, its reader reports the cause.
