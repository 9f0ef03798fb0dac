"""The encoding of state frames in a cache. Decoding runs no stored code.

A state file converts values to portable types, which would change those of a result. A cache is
read only by the version that wrote it, so it stores native columns exactly as a shuffle sends them.
"""

import io

import polars as pl

from monoidal._internal.errors import UnsuitableValueError
from monoidal.formats.state_files.value_columns import (
    choose_representation,
    decode_column,
    encode_column,
)
from monoidal.monoids.execution.state_table import StateTable
from monoidal.monoids.state_codecs import decode_states, encode_states

#: Prefixes of column names: for Python objects as their codec's cells, and for encoded values.
_CELLS = "cells of "
_VALUES = "values of "
_ENCODED, _ENCODED_DTYPE = choose_representation([pl.Object()])


def encode_state_frame(table: StateTable, frame: pl.DataFrame) -> bytes:
    columns = {}
    for index, column in enumerate(frame):
        name = column.name
        try:
            if column.dtype == pl.Object and index >= table.key_count:
                column = encode_states(table.plan.accumulators[index - table.key_count], column)
                name = _CELLS + name
            if column.dtype == pl.Object:
                column = encode_column(column, _ENCODED, _ENCODED_DTYPE)
                name = _VALUES + name
        except UnsuitableValueError as error:
            advice = "; give its Monoid a codec=" if index >= table.key_count else ""
            raise UnsuitableValueError(
                f"`incremental` cannot store {name}: {error}{advice}"
            ) from None
        columns[name] = column
    buffer = io.BytesIO()
    pl.DataFrame(columns).write_ipc_stream(buffer, compression="lz4")
    return buffer.getvalue()


def decode_state_frame(table: StateTable, data: bytes) -> pl.DataFrame:
    columns = []
    for index, column in enumerate(pl.read_ipc_stream(data)):
        name = column.name
        if name.startswith(_VALUES):
            column = decode_column(column, _ENCODED)
        if _CELLS in name:
            column = decode_states(table.plan.accumulators[index - table.key_count], column)
        columns.append(column)
    return table.build_state_frame(columns[: table.key_count], columns[table.key_count :])
