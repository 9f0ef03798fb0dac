"""Concatenating Parquet files without decoding them, so that row groups are encoded in parallel.

PyArrow's writer uses one thread. Pages have no absolute offsets, so only the footers are rewritten.
"""

from collections.abc import Iterable
from typing import IO

from monoidal.formats.parquet_schema.thrift_metadata import concat_footers

_MAGIC = b"PAR1"
_LENGTH_BYTES = 4


def concat_parquet_files(output: IO[bytes], files: Iterable[bytes]) -> None:
    """Write the row groups of `files`, which have one schema and no page index or Bloom filter."""
    output.write(_MAGIC)
    shifted_footers = []
    shift = 0
    for file in files:
        footer_end = len(file) - len(_MAGIC) - _LENGTH_BYTES
        footer_start = footer_end - int.from_bytes(file[footer_end : -len(_MAGIC)], "little")
        pages = memoryview(file)[len(_MAGIC) : footer_start]
        output.write(pages)
        shifted_footers.append((file[footer_start:footer_end], shift))
        shift += len(pages)
    footer = concat_footers(shifted_footers)
    output.write(footer + len(footer).to_bytes(_LENGTH_BYTES, "little") + _MAGIC)
