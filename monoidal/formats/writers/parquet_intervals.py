"""Writing Parquet's INTERVAL. PyArrow cannot, so it writes 12 bytes and the footer is patched."""

import io
from collections.abc import Buffer, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import IO

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from monoidal.formats.parquet_schema.thrift_metadata import INTERVAL_TYPE, annotate_intervals
from monoidal.values.columns.arrow_trees import ArrowArray, ArrowType

_INTERVAL = pa.month_day_nano_interval()
_DURATION = (
    r"^P(?:(?<months>[0-9]+)M)?(?:(?<days>[0-9]+)D)?"
    r"(?:T(?:(?<hours>[0-9]+)H)?(?:(?<minutes>[0-9]+)M)?"
    r"(?:(?<seconds>[0-9]+)(?:\.(?<fraction>[0-9]{1,3}))?S)?)?$"
)


def pack_intervals(texts: pl.Series) -> ArrowArray:
    """Convert ISO 8601 durations to months, days and milliseconds, or null where they overflow."""
    groups = texts.str.extract_groups(_DURATION).struct.unnest()
    digits = groups.with_columns(pl.col("fraction").str.pad_end(3, "0"))
    months, days, hours, minutes, seconds, fraction = digits.cast(pl.Float64).fill_null(0)
    milliseconds = ((hours * 60 + minutes) * 60 + seconds) * 1000 + fraction
    is_valid = texts.str.contains(_DURATION) & texts.str.contains("[DHMS]$")
    is_valid &= (months < 2**31) & (days < 2**31) & (milliseconds < 2**32)
    components = (
        pl.DataFrame([months, days, milliseconds]).cast(pl.UInt32, strict=False).fill_null(0)
    )
    validity = is_valid.fill_null(False).rechunk().to_arrow().buffers()[1]
    data = pa.py_buffer(components.to_numpy().astype("<u4").tobytes())
    return pa.Array.from_buffers(pa.binary(12), len(texts), [validity, data])


def _mark_intervals(field: pa.Field, leaf_types: Iterator[ArrowType | None]) -> pa.Field:
    """Give each INTERVAL leaf the field id that `annotate_intervals` replaces."""
    field_type = field.type
    if not field_type.num_fields:
        marker = {"PARQUET:field_id": str(INTERVAL_TYPE)}
        return field.with_metadata(marker) if next(leaf_types) == _INTERVAL else field
    children = [
        _mark_intervals(field_type.field(index), leaf_types)
        for index in range(field_type.num_fields)
    ]
    if pa.types.is_struct(field_type):
        return field.with_type(pa.struct(children))
    [child] = children
    if pa.types.is_map(field_type):
        return field.with_type(pa.map_(*child.type.fields))
    if pa.types.is_large_list(field_type):
        return field.with_type(pa.large_list(child))
    return field.with_type(pa.list_(child, getattr(field_type, "list_size", -1)))


class _RedirectableSink(io.RawIOBase):
    def __init__(self, target: IO[bytes]) -> None:
        self.target = target

    def writable(self) -> bool:
        return True

    def write(self, data: Buffer) -> int:
        return self.target.write(data)


@contextmanager
def open_parquet_writer(
    file: IO[bytes],
    schema: pa.Schema,
    leaf_types: Mapping[str, Sequence[ArrowType | None]],
    **options: object,
) -> Iterator[pq.ParquetWriter]:
    """Yield a `ParquetWriter` that writes as INTERVAL the leaves whose source type it is."""
    interval_names = [name for name, types in leaf_types.items() if _INTERVAL in types]
    if not interval_names:
        with pq.ParquetWriter(file, schema, **options) as writer:
            yield writer
        return
    for name in interval_names:
        index = schema.get_field_index(name)
        schema = schema.set(index, _mark_intervals(schema.field(index), iter(leaf_types[name])))
    sink = _RedirectableSink(file)
    tail = io.BytesIO()
    # INTERVAL has no sort order, so it must have no statistics.
    ordered_names = [name for name in schema.names if name not in interval_names]
    with pq.ParquetWriter(sink, schema, write_statistics=ordered_names, **options) as writer:
        yield writer
        sink.target = tail
    data = tail.getvalue()
    footer_start = len(data) - 8 - int.from_bytes(data[-8:-4], "little")
    file.write(data[:footer_start] + annotate_intervals(data[footer_start:]))
