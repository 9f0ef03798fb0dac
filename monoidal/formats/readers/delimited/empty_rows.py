"""Distinguishing rows of nulls from a spreadsheet's padding, which has the same bytes."""

import numpy as np

from monoidal.formats.inference.layout.dialects import Dialect
from monoidal.formats.read_options import DROP, KEEP, ReadOptions
from monoidal.formats.readers.delimited.record_validation import ValidRecords
from monoidal.formats.readers.text.blocks import Block, is_followed_only_by
from monoidal.formats.readers.text.byte_buffers import Mask
from monoidal.formats.readers.text.records import RecordChunk
from monoidal.formats.shard_names import is_shard

_AMBIGUOUS_EMPTY_ROW = (
    "every field is empty; give `empty_rows='drop'` if such rows are padding, or "
    "`empty_rows='keep'` if they are nulls"
)


def find_padding(
    chunk: RecordChunk, valid: ValidRecords, dialect: Dialect, options: ReadOptions
) -> Mask:
    """Return which valid records to drop as padding, or raise an error if that is ambiguous."""
    if options.empty_rows == DROP:
        return valid.is_empty
    is_padding = np.zeros(len(valid.starts), np.bool_)
    if options.empty_rows == KEEP or not valid.is_empty.any() or dialect.may_be_strict:
        return is_padding
    bounds = np.searchsorted(valid.starts, [0, *chunk.block_ends])
    for block, start, stop in zip(chunk.blocks, bounds, bounds[1:], strict=False):
        empty_rows = start + np.flatnonzero(valid.is_empty[start:stop])
        if not len(empty_rows) or is_shard(block.file_range.file.path):
            continue
        if dialect.is_spreadsheet:
            is_trailing = np.arange(stop - len(empty_rows), stop) == empty_rows
            if is_trailing[-1] and _is_followed_by_padding(block, dialect, options):
                is_padding[empty_rows[is_trailing]] = True
                empty_rows = empty_rows[~is_trailing]
        if len(empty_rows):
            raise chunk.make_error(int(valid.starts[empty_rows[0]]), _AMBIGUOUS_EMPTY_ROW, options)
    return is_padding


def _is_followed_by_padding(block: Block, dialect: Dialect, options: ReadOptions) -> bool:
    """Whether the file has only empty rows after `block`."""
    quote = "" if dialect.has_empty_strings else dialect.quote
    blanks = f"\r\n{dialect.delimiter}{quote}{' ' * dialect.is_padded}".encode()
    return is_followed_only_by(block, blanks, options)
