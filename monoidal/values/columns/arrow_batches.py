"""Joining small Arrow record batches, whose conversion would cost more in calls than in rows."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from operator import attrgetter

import pyarrow as pa

_MIN_ROWS_PER_TABLE = 1 << 18
_MIN_BYTES_PER_TABLE = 1 << 24


def coalesce_batches(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    """Yield tables of consecutive `batches` that have one schema. No data is copied.

    >>> [len(table) for table in coalesce_batches([pa.record_batch({"x": [1, 2]})] * 3)]
    [6]
    """
    for _, run in groupby(batches, attrgetter("schema")):
        buffered_batches = []
        row_count = byte_count = 0
        for batch in run:
            buffered_batches.append(batch)
            row_count += len(batch)
            byte_count += batch.get_total_buffer_size()
            if row_count >= _MIN_ROWS_PER_TABLE or byte_count >= _MIN_BYTES_PER_TABLE:
                yield pa.Table.from_batches(buffered_batches)
                buffered_batches = []
                row_count = byte_count = 0
        if buffered_batches:
            yield pa.Table.from_batches(buffered_batches)
