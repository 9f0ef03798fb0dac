"""Building text columns from the output of a tokenizer.

The spans of a column are an int32 array with a row for each value: its start and stop offset.
"""

import numpy as np
import polars as pl
import pyarrow as pa

from monoidal._internal.jit import Array
from monoidal.formats.readers.text import span_kernels

#: The maximum size of the text that spans can refer to.
MAX_TEXT_BYTES = 2**31 - 1


def build_text_column(data: Array, spans: Array) -> pl.Series:
    """Copy the values at `spans` from `data`. They must be valid UTF-8."""
    row_count = len(spans)
    views = np.empty((row_count, 4), np.int32)
    buffer = np.empty(span_kernels.measure_long_values(spans), np.uint8)
    validity = np.zeros((row_count + 7) // 8, np.uint8)
    span_kernels.fill_views(data, spans, views, buffer, validity)
    buffers = list(map(pa.py_buffer, (validity, views, buffer)))
    return pl.Series(pa.Array.from_buffers(pa.string_view(), row_count, buffers))
