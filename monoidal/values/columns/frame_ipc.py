"""Serialization of frames between the workers of one job. It is not a storage format."""

import io
import pickle
from collections.abc import Callable

import polars as pl

from monoidal._internal.garbage_collection import pause_gc
from monoidal._internal.memory import require_memory
from monoidal._internal.object_size import estimate_frame_size
from monoidal.values.columns.conversion import to_object_column

_MIN_ROWS_TO_NARROW = 4096


def serialize_frame(
    frame: pl.DataFrame, dump: Callable[..., None] = pickle.dump, *, narrows: bool = False
) -> bytes:
    """Pickle a header with the Object columns, and append the other columns as Arrow IPC.

    `narrows` stores integers in fewer bytes, which pays off where an engine copies them many times.
    """
    require_memory(3 * estimate_frame_size(frame))  # Polars' copies, and the buffer as it grows.
    names = frame.columns
    objects = {column.name: column.to_list() for column in frame if column.dtype == pl.Object}
    columns = {name: frame[name] for name in names if name not in objects}
    narrows &= frame.height >= _MIN_ROWS_TO_NARROW
    narrowed_names = [name for name in columns if narrows and columns[name].dtype == pl.Int64]
    columns |= {name: columns[name].alias("").shrink_dtype() for name in narrowed_names}
    buffer = io.BytesIO()
    dump((names, objects, narrowed_names, frame.height), buffer, pickle.HIGHEST_PROTOCOL)
    if columns:
        pl.DataFrame(columns).write_ipc_stream(buffer)
    return buffer.getvalue()


def deserialize_frame(data: bytes) -> pl.DataFrame:
    buffer = io.BytesIO(data)
    with pause_gc():
        names, objects, narrowed_names, height = pickle.load(buffer)
    if not names:
        return pl.DataFrame(height=height)
    native_frame = pl.read_ipc_stream(buffer) if len(objects) < len(names) else pl.DataFrame()
    if not objects and not narrowed_names:
        return native_frame
    columns = native_frame.to_dict()
    columns |= {name: columns[name].alias("").cast(pl.Int64) for name in narrowed_names}
    columns |= {name: to_object_column(values) for name, values in objects.items()}
    return pl.DataFrame({name: columns[name] for name in names})
