"""Turns test data into the input of a pipeline."""

import apache_beam as beam

from monoidal import pipelines as mp
from monoidal.values.columns.conversion import rows_to_frame


def make_batches(rows, batch_rows):
    """Split a list of dicts into batches. Each batch infers its own column types."""
    offsets = range(0, len(rows), batch_rows)
    return [mp.Batch(rows_to_frame(rows[offset : offset + batch_rows])) for offset in offsets]


def create_batches(frame, batch_rows):
    """Return a root transform that emits `frame` in batches; one batch if `frame` is empty."""
    slices = list(frame.iter_slices(batch_rows)) or [frame]
    return beam.Create(list(map(mp.Batch, slices))).with_output_types(mp.Batch)


def create_table(p, label, frame, representation, directory=None):
    """Return `frame` as a PCollection of `p`.

    `representation` is "rows" for dicts, "batches" for batches of 40 rows, or "file" for a
    Parquet file in `directory` that is read in several splits.
    """
    if representation == "rows":
        return p | label >> beam.Create(frame.to_dicts())
    if representation == "batches":
        return p | label >> create_batches(frame, 40)
    path = directory / f"{label}.parquet"
    frame.write_parquet(path, row_group_size=frame.height // 5 + 1)
    return p | label >> mp.Read(path, split_bytes=path.stat().st_size // 4)
