"""Writing frames to bytes by the steps of `Write`, without Beam."""

import io

import polars as pl

from monoidal.formats.value_formatting import to_serializable_column
from monoidal.formats.writers.output_schema import OutputSchema
from monoidal.formats.writers.table_writer import write_table
from monoidal.values.columns.conversion import concat_frames
from monoidal.values.columns.frame_ipc import deserialize_frame, serialize_frame


def write_frames(frames, format, source_types=None):
    """Each frame has its own `OutputSchema`, as if another worker had written it."""
    schemas, spooled_frames = [], []
    for frame in frames:
        serializable_frame = pl.DataFrame(
            {values.name: to_serializable_column(values) for values in frame}
        )
        schema = OutputSchema.from_names(frame.columns)
        for values in serializable_frame:
            schema.add_column(values, source_types or {})
        schema.quoting.add_frame(serializable_frame)
        schemas.append(schema)
        spooled_frames.append(deserialize_frame(serialize_frame(serializable_frame)))
    table = concat_frames(spooled_frames)
    numbered = pl.DataFrame([values.alias(str(index)) for index, values in enumerate(table)])
    buffer = io.BytesIO()
    write_table(buffer, [numbered], OutputSchema.merge(schemas), format)
    return buffer.getvalue()
