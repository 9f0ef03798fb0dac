"""Decoding Avro records with arrow-avro, through the extension module of polars-avro.

The public `scan_avro` panics on a union or a duration even in an unused column. Polars' own reader
also lacks maps and most codecs, and fastavro creates a Python object for each value.
"""

import io
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from itertools import starmap

import fastavro
import msgspec
import pyarrow as pa
from polars_avro._avro_rs import AvroError, AvroSource, AvroSpecError

from monoidal.formats.readers.record_batches.avro_container import build_container
from monoidal.formats.readers.record_batches.avro_schema import (
    JSON_TEXT,
    AvroType,
    SchemaRewriter,
    convert_default,
    iter_leaves,
    to_record,
)
from monoidal.formats.stored_fields import StoredField
from monoidal.values.columns.arrow_trees import ArrowArray, map_leaves

_COUNT_MISMATCH = "the records do not match their count"


class RecordDecoder:
    """Decodes the records of one writer's schema."""

    def __init__(self, schema_text: bytes) -> None:
        with _wrap_schema_errors():
            self._record = to_record(json.loads(schema_text))
            field_types = SchemaRewriter().rewrite_fields(self._record)
            self._is_json = [field_type is None for field_type in field_types]
            self._field_types = [field_type or JSON_TEXT for field_type in field_types]
            self._schema_text = json.dumps(_build_record(self._field_types)).encode()
            source = _open_source(build_container(self._schema_text, 0, None))
            arrow_types = pa.record_batch(source.schema()).schema.types
            self.fields = tuple(starmap(self._build_field, enumerate(arrow_types)))

    def decode_records(self, records: bytes, count: int, indices: Sequence[int]) -> pa.Table:
        """Return the fields at `indices` of the `count` records that `records` must consist of."""
        if not count and not records:
            return pa.table({})
        if not 0 < count <= len(records):
            raise ValueError(_COUNT_MISMATCH)
        if any(self._is_json):
            records = self._convert_json_fields(records, count)
        batch = _decode_block(self._schema_text, records, count, list(map(_name_field, indices)))
        table = pa.Table.from_batches([batch])
        for position, index in enumerate(indices):
            column = _annotate_leaves(batch.column(position), self._field_types[index])
            table = table.set_column(position, _name_field(index), column)
        return table

    def _build_field(self, index: int, arrow_type: pa.DataType) -> StoredField:
        field, field_type = self._record["fields"][index], self._field_types[index]
        default = field.get("default")
        if default is not None and self._is_json[index]:
            default = msgspec.json.encode(default).decode()
        return StoredField(
            str(field["name"]),
            _annotate_leaves(pa.nulls(0, arrow_type), field_type).type,
            tuple(map(str, field.get("aliases", ()))),
            None if default is None else json.dumps([field_type, default]).encode(),
        )

    def _convert_json_fields(self, records: bytes, count: int) -> bytes:
        """Replace the values of unsupported types with their JSON text."""
        source, target = io.BytesIO(records), io.BytesIO()
        with _wrap_fastavro_errors():
            record: AvroType = fastavro.parse_schema(self._record)
            schemas = [record | {"fields": [field]} for field in record["fields"]]
            for _ in range(count):
                for schema, is_json in zip(schemas, self._is_json, strict=True):
                    start = source.tell()
                    row: AvroType = fastavro.schemaless_reader(source, schema, None)
                    if not is_json:
                        target.write(records[start : source.tell()])
                        continue
                    (value,) = row.values()
                    text = None if value is None else msgspec.json.encode(value).decode()
                    fastavro.schemaless_writer(target, JSON_TEXT, text)
        if source.tell() != len(records):
            raise ValueError(_COUNT_MISMATCH)
        return target.getvalue()


#: A table may have thousands of files with one schema.
get_record_decoder = lru_cache(maxsize=16)(RecordDecoder)


def decode_default(default: bytes) -> ArrowArray:
    """Return an array of the one value of a `StoredField.default`."""
    field_type, value = json.loads(default)
    record = io.BytesIO()
    with _wrap_fastavro_errors():
        fastavro.schemaless_writer(record, field_type, convert_default(field_type, value))
    decoder = RecordDecoder(json.dumps(_build_record([field_type])).encode())
    return decoder.decode_records(record.getvalue(), 1, [0]).column(0)


def _name_field(index: int) -> str:
    """A stored name may be invalid, or repeated."""
    return f"field_{index}"


def _build_record(field_types: Sequence[AvroType]) -> AvroType:
    fields = [{"name": _name_field(index), "type": each} for index, each in enumerate(field_types)]
    return {"type": "record", "name": "row", "fields": fields}


def _open_source(container: bytes) -> AvroSource:
    return AvroSource([lambda: io.BytesIO(container)], strict=False, utf8_view=False)


def _decode_block(schema: bytes, records: bytes, count: int, names: list[str]) -> pa.RecordBatch:
    """Decode exactly `count` records, and check that no byte remains.

    arrow-avro loops forever on bytes that follow the last record of a block. So the block declares
    more records, and such bytes give a second batch or an error.
    """
    batches = _open_source(build_container(schema, 2 * count + 1, records)).batch_iter(count, names)
    problem = _COUNT_MISMATCH
    try:
        batch = next(batches, None)
        if batch is not None and next(batches, None) is None:
            return pa.record_batch(batch)
    except (AvroError, AvroSpecError) as error:
        problem = str(error)
    del batches  # Its destructor crashes the interpreter if an exception is being raised.
    raise ValueError(problem)


def _annotate_leaves(array: ArrowArray, field_type: AvroType) -> ArrowArray:
    """Apply the UUID type, which arrow-avro ignores, and give UTC its name."""
    avro_leaves = iter_leaves(field_type)

    def annotate_leaf(leaf: ArrowArray) -> ArrowArray:
        match next(avro_leaves):
            case {"logicalType": "uuid"}:
                return pa.ExtensionArray.from_storage(pa.uuid(), leaf)
            case {"logicalType": str(name)} if name.startswith("timestamp"):
                return leaf.view(pa.timestamp(leaf.type.unit, "UTC"))
        return leaf

    return map_leaves(array, annotate_leaf)


@contextmanager
def _wrap_schema_errors() -> Iterator[None]:
    try:
        yield
    except (AvroError, LookupError, TypeError, RecursionError, json.JSONDecodeError) as error:
        raise ValueError(f"its schema is invalid: {error}") from None


@contextmanager
def _wrap_fastavro_errors() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # It has no exception type for invalid data.
        raise ValueError(f"a value does not match its schema: {error!r}") from None
