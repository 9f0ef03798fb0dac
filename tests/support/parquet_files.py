"""Parquet files with footers and pages that PyArrow does not write, made by editing its output.

A Thrift struct is a dict from field id to `[type, value]`; the ids are those of parquet.thrift.
"""

import io
import tempfile
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
from thrift.protocol.TCompactProtocol import TCompactProtocol
from thrift.Thrift import TType
from thrift.transport.TTransport import TMemoryBuffer

_SCALAR_NAMES = {
    TType.BOOL: "Bool",
    TType.BYTE: "Byte",
    TType.I16: "I16",
    TType.I32: "I32",
    TType.I64: "I64",
    TType.DOUBLE: "Double",
    TType.STRING: "Binary",
}


def write_parquet(table, **options):
    buffer = io.BytesIO()
    pq.write_table(pa.table(table), buffer, **options)
    return buffer.getvalue()


def _read_value(protocol, value_type):
    if value_type == TType.LIST:
        item_type, length = protocol.readListBegin()
        items = [_read_value(protocol, item_type) for _ in range(length)]
        protocol.readListEnd()
        return item_type, items
    if value_type != TType.STRUCT:
        return getattr(protocol, f"read{_SCALAR_NAMES[value_type]}")()
    fields = {}
    protocol.readStructBegin()
    while (header := protocol.readFieldBegin())[1] != TType.STOP:
        _, field_type, field_id = header
        fields[field_id] = [field_type, _read_value(protocol, field_type)]
        protocol.readFieldEnd()
    protocol.readStructEnd()
    return fields


def _write_value(protocol, value_type, value):
    if value_type == TType.LIST:
        item_type, items = value
        protocol.writeListBegin(item_type, len(items))
        for item in items:
            _write_value(protocol, item_type, item)
        protocol.writeListEnd()
    elif value_type == TType.STRUCT:
        protocol.writeStructBegin("")
        for field_id, (field_type, field_value) in sorted(value.items()):
            protocol.writeFieldBegin("", field_type, field_id)
            _write_value(protocol, field_type, field_value)
            protocol.writeFieldEnd()
        protocol.writeFieldStop()
        protocol.writeStructEnd()
    else:
        getattr(protocol, f"write{_SCALAR_NAMES[value_type]}")(value)


def _decode_struct(data):
    """Return the struct at the start of `data`, and its length in bytes."""
    transport = TMemoryBuffer(data)
    struct = _read_value(TCompactProtocol(transport), TType.STRUCT)
    return struct, transport.cstringio_buf.tell()


def _encode_struct(struct):
    transport = TMemoryBuffer()
    _write_value(TCompactProtocol(transport), TType.STRUCT, struct)
    return transport.getvalue()


class EditableFile:
    def __init__(self, data):
        footer_start = len(data) - 8 - int.from_bytes(data[-8:-4], "little")
        self.body = data[:footer_start]
        self.footer, _ = _decode_struct(data[footer_start:])
        self.schema = self.footer[2][1][1]
        self.row_groups = self.footer[4][1][1]

    def get_chunks(self):
        """Return the ColumnMetaData of every column chunk, in file order."""
        return [chunk[3][1] for group in self.row_groups for chunk in group[1][1][1]]

    def to_bytes(self):
        footer = _encode_struct(self.footer)
        return self.body + footer + len(footer).to_bytes(4, "little") + b"PAR1"


def set_row_count(data, row_count):
    file = EditableFile(data)
    file.footer[3][1] = row_count
    return file.to_bytes()


def set_logical_type(data, schema_index, logical_type_id):
    file = EditableFile(data)
    file.schema[schema_index][10] = [TType.STRUCT, {logical_type_id: [TType.STRUCT, {}]}]
    return file.to_bytes()


def insert_empty_page(data, page_index):
    """Insert a data page of no values into the last chunk of an uncompressed, PLAIN file."""
    file = EditableFile(data)
    chunk = file.get_chunks()[-1]
    offset = chunk[9][1]
    for _ in range(page_index):
        header, header_length = _decode_struct(data[offset:])
        offset += header_length + header[3][1]
    header, _ = _decode_struct(data[offset:])
    # Levels, if the column has them, are a length of four bytes and then no runs.
    level_bytes = bytes(4 * (file.schema[-1][3][1] != 0))
    header[2][1] = header[3][1] = len(level_bytes)
    header[5][1][1][1] = 0
    page = _encode_struct(header) + level_bytes
    file.body = file.body[:offset] + page + file.body[offset:]
    chunk[6][1] += len(page)
    chunk[7][1] += len(page)
    return file.to_bytes()


def set_page_value_count(data, value_count):
    """Edit the header of the first page, which must be a data page and keep its length."""
    header, header_length = _decode_struct(data[4:])
    header[5][1][1][1] = value_count
    encoded_header = _encode_struct(header)
    assert len(encoded_header) == header_length
    return data[:4] + encoded_header + data[4 + header_length :]


def replace_schema(data, *elements):
    """Replace the elements after the root and the first column, and update the chunks' paths.

    Each element is `(name, repetition, child_count, converted_type)`. Leaves are INT64.
    """
    file = EditableFile(data)
    del file.schema[2:]
    paths, ancestors = [], []
    for name, repetition, child_count, converted_type in elements:
        element = {3: [TType.I32, repetition], 4: [TType.STRING, name.encode()]}
        element |= {5: [TType.I32, child_count]} if child_count else {1: [TType.I32, 2]}
        if converted_type is not None:
            element[6] = [TType.I32, converted_type]
        file.schema.append(element)
        path = [*(ancestors.pop() if ancestors else ()), name.encode()]
        ancestors += [path] * child_count
        if not child_count:
            paths.append(path)
    for chunk, path in zip(file.get_chunks()[1:], paths, strict=True):
        chunk[3][1] = (TType.STRING, path)
    return file.to_bytes()


def connect_duckdb():
    extensions = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    return duckdb.connect(config=extensions)


def write_with_duckdb(query):
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "table.parquet")
        connect_duckdb().execute(f"copy ({query}) to '{path}'")
        return path.read_bytes()
