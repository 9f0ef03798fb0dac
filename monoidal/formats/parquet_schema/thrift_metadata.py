"""The parts of a Parquet file that PyArrow does not expose: schemas, offsets and page headers.

They are Thrift structs in the compact protocol. Field ids and enum values are parquet.thrift's.
"""

import io
from collections.abc import Iterator, Sequence
from typing import IO, Any, NamedTuple

_TRUE, _FALSE, _BYTE, _I16, _I32, _I64, _DOUBLE, _BINARY, _LIST, _SET, _MAP, _STRUCT = range(1, 13)
_LONG_LIST = 15
_FOOTER_SCHEMA, _FOOTER_ROW_COUNT, _FOOTER_ROW_GROUPS = 2, 3, 4
_ROW_GROUP_COLUMNS, _ROW_GROUP_OFFSET = 1, 5
_COLUMN_METADATA = 3
#: The offsets of the first data page and of the dictionary page, in a column's metadata.
_PAGE_OFFSETS = 9, 11
#: By page type, the field of the page header that has the value count.
_DATA_PAGE_HEADERS = {0: 5, 3: 8}
#: The encoded type of an index page, which readers skip.
INDEX_PAGE_TYPE = 2

#: What parsing damaged bytes raises.
THRIFT_ERRORS = (ValueError, LookupError, TypeError, AttributeError, RecursionError)

_INT96 = 3
_OPTIONAL = 1
_CONVERTED_TYPE_FIELD, _LOGICAL_TYPE_FIELD = 6, 10
_NAME_FIELD, _ID_FIELD = 4, 9
INTERVAL_TYPE = 21
_CONVERTED_TYPES = {1: "MAP", 2: "MAP_KEY_VALUE", 4: "ENUM", INTERVAL_TYPE: "INTERVAL"}
_LOGICAL_TYPES = {2: "MAP", 4: "ENUM", 16: "VARIANT"}
#: By field, the first byte of its value for a LIST.
_ENCODED_LIST = {_CONVERTED_TYPE_FIELD: 0x06, _LOGICAL_TYPE_FIELD: 0x3C}


class _Struct(dict[int, Any]):
    """Values by field id. `offsets` has the position of each in the stream."""

    offsets: dict[int, int]
    #: The position after the last byte that was read.
    end: int


class SchemaElement(NamedTuple):
    name: str
    is_int96: bool
    is_optional: bool
    #: The logical or converted type, if it is one that needs handling here.
    annotation: str | None
    children: tuple[SchemaElement, ...]

    @property
    def is_map_with_optional_keys(self) -> bool:
        """The format forbids it, but Presto and Athena write it."""
        keys = [key for entries in self.children for key in entries.children[:1]]
        return self.annotation == "MAP" and any(key.is_optional for key in keys)

    def iter_elements(self) -> Iterator[SchemaElement]:
        yield self
        for child in self.children:
            yield from child.iter_elements()


def parse_schema(footer: bytes) -> SchemaElement:
    """Return the root of the schema tree, without parsing the row groups."""
    return _build_element(iter(_read_schema_structs(footer)))


def replace_invalid_maps(footer: bytes) -> bytes:
    """Annotate maps with optional keys, which PyArrow rejects, as lists of their entries."""
    structs = _read_schema_structs(footer)
    elements = _build_element(iter(structs)).iter_elements()
    edited_footer = bytearray(footer)
    for element, fields in zip(elements, structs, strict=False):
        if element.is_map_with_optional_keys:
            for field_id in _ENCODED_LIST.keys() & fields.keys():
                edited_footer[fields.offsets[field_id]] = _ENCODED_LIST[field_id]
    return bytes(edited_footer)


def annotate_intervals(footer: bytes) -> bytes:
    """Turn each field id `INTERVAL_TYPE`, which must follow the name, into a converted type."""
    edited_footer = bytearray(footer)
    for fields in _read_schema_structs(footer):
        if fields.get(_ID_FIELD) == INTERVAL_TYPE:
            field_header = (_CONVERTED_TYPE_FIELD - _NAME_FIELD) << 4 | _I32
            edited_footer[fields.offsets[_ID_FIELD] - 1] = field_header
    return bytes(edited_footer)


def concat_footers(shifted_footers: Sequence[tuple[bytes, int]]) -> bytes:
    """Return the first footer with the row groups of all, each moved by the given byte count."""
    row_count = 0
    row_group_count = 0
    row_groups = bytearray()
    for footer, shift in shifted_footers:
        fields = _read_struct(io.BytesIO(footer), _FOOTER_ROW_GROUPS)
        row_count += fields[_FOOTER_ROW_COUNT]
        row_group_count += len(fields[_FOOTER_ROW_GROUPS])
        for row_group in fields[_FOOTER_ROW_GROUPS]:
            row_groups += _shift_row_group(footer, row_group, shift)
    first_footer, _ = shifted_footers[0]
    fields = _read_struct(io.BytesIO(first_footer), _FOOTER_ROW_GROUPS)
    field_header = (_FOOTER_ROW_GROUPS - _FOOTER_ROW_COUNT) << 4 | _LIST
    list_header = bytes([field_header, min(row_group_count, _LONG_LIST) << 4 | _STRUCT])
    if row_group_count >= _LONG_LIST:
        list_header += _encode_varint(row_group_count)
    head = first_footer[: fields.offsets[_FOOTER_ROW_COUNT]] + _encode_integer(row_count)
    return head + list_header + row_groups + first_footer[fields.end :]


def _shift_row_group(footer: bytes, row_group: _Struct, shift: int) -> bytearray:
    """Return the bytes of `row_group`, with `shift` added to its file offsets."""
    columns = [column[_COLUMN_METADATA] for column in row_group[_ROW_GROUP_COLUMNS]]
    offset_fields = [(column, field_id) for column in columns for field_id in _PAGE_OFFSETS]
    shifted = bytearray()
    position = row_group.offsets[_ROW_GROUP_COLUMNS] - 1
    for struct, field_id in [*offset_fields, (row_group, _ROW_GROUP_OFFSET)]:
        if field_id in struct:
            shifted += footer[position : struct.offsets[field_id]]
            shifted += _encode_integer(struct[field_id] + shift)
            position = struct.offsets[field_id] + len(_encode_integer(struct[field_id]))
    return shifted + footer[position : row_group.end]


def _encode_integer(value: int) -> bytes:
    """Encode a non-negative value of a signed field."""
    return _encode_varint(value << 1)


def _encode_varint(value: int) -> bytes:
    encoded = bytearray()
    while value >= 0x80:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*encoded, value])


def _read_schema_structs(footer: bytes) -> list[_Struct]:
    structs: list[_Struct] = _read_struct(io.BytesIO(footer), _FOOTER_SCHEMA)[_FOOTER_SCHEMA]
    return structs


def _build_element(structs: Iterator[_Struct]) -> SchemaElement:
    fields = next(structs, None)
    if fields is None:
        raise ValueError("the schema is truncated")
    logical_type = _LOGICAL_TYPES.get(next(iter(fields.get(_LOGICAL_TYPE_FIELD, ())), 0))
    return SchemaElement(
        name=fields[_NAME_FIELD].decode(errors="replace"),
        is_int96=fields.get(1) == _INT96,
        is_optional=fields.get(3) == _OPTIONAL,
        annotation=logical_type or _CONVERTED_TYPES.get(fields.get(_CONVERTED_TYPE_FIELD, 0)),
        children=tuple([_build_element(structs) for _ in range(fields.get(5, 0))]),
    )


def find_empty_pages(file: IO[bytes], start: int, stop: int) -> Iterator[int]:
    """Yield the offset of the page type of each data page without values in a column chunk."""
    while start < stop:
        file.seek(start)
        try:
            header = _read_struct(file)
            header_field = _DATA_PAGE_HEADERS.get(header[1])
            is_empty = header_field is not None and header[header_field][1] == 0
            start = file.tell() + max(header[3], 0)
        except THRIFT_ERRORS:
            return  # The decoder reports a damaged header.
        if is_empty:
            yield header.offsets[1]


def _read_struct(stream: IO[bytes], last_field_id: int | None = None) -> _Struct:
    fields = _Struct()
    fields.offsets = {}
    field_id = 0
    while field_id != last_field_id and (header := stream.read(1)[0]):
        delta, value_type = divmod(header, 16)
        field_id = field_id + delta if delta else _read_value(stream, _I16)
        fields.offsets[field_id] = stream.tell()
        is_boolean = value_type in (_TRUE, _FALSE)
        fields[field_id] = value_type == _TRUE if is_boolean else _read_value(stream, value_type)
    fields.end = stream.tell()
    return fields


def _read_value(stream: IO[bytes], value_type: int) -> Any:
    if value_type in (_I16, _I32, _I64):
        zigzag = _read_varint(stream)
        return (zigzag >> 1) ^ -(zigzag & 1)
    if value_type == _STRUCT:
        return _read_struct(stream)
    if value_type == _DOUBLE:
        return stream.read(8)
    if value_type == _BINARY:
        return stream.read(_read_varint(stream) % 2**31)
    if value_type in (_LIST, _SET):
        length, item_type = divmod(stream.read(1)[0], 16)
        if length == _LONG_LIST:
            length = _read_varint(stream)
        return [_read_value(stream, item_type) for _ in range(length)]
    if value_type in (_TRUE, _FALSE, _BYTE):
        return stream.read(1)[0]
    raise ValueError(f"unexpected Thrift type {value_type}")


def _read_varint(stream: IO[bytes]) -> int:
    value = 0
    for shift in range(0, 70, 7):
        byte = stream.read(1)[0]
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value
    raise ValueError("a Thrift integer is longer than 10 bytes")
