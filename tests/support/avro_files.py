"""Builds Avro schemas, and writes container files with fastavro."""

import io

import fastavro


def make_record(name="row", /, **field_types):
    fields = [{"name": field, "type": field_type} for field, field_type in field_types.items()]
    return {"type": "record", "name": name, "fields": fields}


def make_logical_type(base_type, logical_type, **attributes):
    return {"type": base_type, "logicalType": logical_type, **attributes}


def encode_avro(schema, records, **options):
    file = io.BytesIO()
    fastavro.writer(file, schema, records, sync_marker=b"0123456789abcdef", **options)
    return file.getvalue()
