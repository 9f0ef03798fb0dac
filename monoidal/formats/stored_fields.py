"""The columns of an Arrow IPC or Avro file."""

from functools import lru_cache
from typing import Any, NamedTuple

import polars as pl
import pyarrow as pa

from monoidal.values.columns.arrow_conversion import column_from_arrow, needs_objects
from monoidal.values.columns.arrow_trees import ArrowType


class StoredField(NamedTuple):
    name: str
    arrow_type: ArrowType
    #: The names that it has in files of an earlier schema.
    aliases: tuple[str, ...] = ()
    #: Its value in files that lack it, for `BatchFormat.decode_default`. None means null.
    default: bytes | None = None
    #: The GeoArrow properties as JSON, if it is a geometry.
    wkb_properties: bytes | None = None

    @property
    def dtype(self) -> pl.DataType | None:
        """The type that the reader returns, or None if only the values show which holds them."""
        return _get_dtype(self.arrow_type)

    def __reduce__(self) -> tuple[Any, ...]:
        """PyArrow cannot unpickle every type that it reads, such as a union with a null branch."""
        schema = pa.schema([(self.name, self.arrow_type)])
        return _restore_field, (schema.serialize().to_pybytes(), *self[2:])


type StoredFields = tuple[StoredField, ...]


def _restore_field(schema: bytes, *attributes: Any) -> StoredField:
    (field,) = pa.ipc.read_schema(pa.py_buffer(schema))
    return StoredField(field.name, field.type, *attributes)


@lru_cache(maxsize=256)
def _get_dtype(arrow_type: ArrowType) -> pl.DataType | None:
    return None if needs_objects(arrow_type) else column_from_arrow(pa.nulls(0, arrow_type)).dtype
