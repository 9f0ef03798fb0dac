"""Rewriting an Avro schema to one with the same encoding that arrow-avro accepts."""

import itertools
from collections.abc import Iterator
from typing import Any

type AvroType = Any

#: The type of an unsupported field, whose values become JSON text before they are decoded.
JSON_TEXT = ["null", "string"]
_MAX_DECIMAL256_PRECISION = 76
_PRIMITIVES = frozenset({"null", "boolean", "int", "long", "float", "double", "bytes", "string"})
_NULLS = "null", {"type": "null"}
#: By the specification, any other logical type is ignored. A string's UUID is already text.
_LOGICAL_TYPES = {
    "int": {"date", "time-millis"},
    "long": {
        "time-micros",
        *(f"timestamp-{unit}" for unit in ("millis", "micros", "nanos")),
        *(f"local-timestamp-{unit}" for unit in ("millis", "micros", "nanos")),
    },
}
_LOGICAL_TYPE_SIZES = {"uuid": 16, "duration": 12}


def to_record(schema: AvroType) -> AvroType:
    """Return `schema` as a record, which for any other type has the one field `value`."""
    if isinstance(schema, dict) and schema["type"] == "record":
        return schema
    return {"type": "record", "name": "_Row", "fields": [{"name": "value", "type": schema}]}


class SchemaRewriter:
    """Expands references to named types, and keeps only the attributes that decoding needs."""

    def __init__(self) -> None:
        #: The definition and the enclosing namespace of each named type, by its full name.
        self._definitions: dict[str, tuple[AvroType, str]] = {}
        self._enclosing_records: list[str] = []
        self._type_numbers = itertools.count()
        self._is_unsupported = False

    def rewrite_fields(self, record: AvroType) -> list[AvroType]:
        """Return the type of each field of the top-level `record`, or None if it is unsupported.

        arrow-avro rejects recursion, a record without fields, and a nested null outside of a union.
        """
        full_name = self._define_type(record, "")
        self._enclosing_records = [full_name]
        field_types = []
        for field in record["fields"]:
            self._is_unsupported = False
            field_type = self._rewrite_type(field["type"], _get_namespace(full_name))
            is_supported = field["type"] in _NULLS or not self._is_unsupported
            field_types.append(field_type if is_supported else None)
        return field_types

    def _rewrite_type(self, schema: AvroType, namespace: str) -> AvroType:
        if isinstance(schema, list):
            return [
                "null" if branch in _NULLS else self._rewrite_type(branch, namespace)
                for branch in schema
            ]
        if schema == "null":
            self._is_unsupported = True
        if isinstance(schema, str):
            return schema if schema in _PRIMITIVES else self._expand_reference(schema, namespace)
        match schema["type"]:
            case "array":
                return {"type": "array", "items": self._rewrite_type(schema["items"], namespace)}
            case "map":
                return {"type": "map", "values": self._rewrite_type(schema["values"], namespace)}
            case "record" | "error" | "enum" | "fixed":
                return self._rewrite_named_type(schema, namespace)
            case primitive if attributes := _get_logical_attributes(schema):
                return {"type": primitive, **attributes}
        return self._rewrite_type(schema["type"], namespace)

    def _rewrite_named_type(self, schema: AvroType, namespace: str) -> AvroType:
        full_name = self._define_type(schema, namespace)
        named = {"type": schema["type"], "name": f"type_{next(self._type_numbers)}"}
        if schema["type"] == "enum":
            return named | {"symbols": schema["symbols"]}
        if schema["type"] == "fixed":
            return named | {"size": schema["size"]} | _get_logical_attributes(schema)
        self._enclosing_records.append(full_name)
        inner_namespace = _get_namespace(full_name)
        fields = [
            {"name": field["name"], "type": self._rewrite_type(field["type"], inner_namespace)}
            for field in schema["fields"]
        ]
        self._enclosing_records.pop()
        self._is_unsupported |= not fields
        return named | {"type": "record", "fields": fields}

    def _define_type(self, schema: AvroType, namespace: str) -> str:
        full_name = _get_full_name(schema["name"], schema.get("namespace", namespace))
        self._definitions[full_name] = schema, namespace
        return full_name

    def _expand_reference(self, name: str, namespace: str) -> AvroType:
        full_name = _get_full_name(name, namespace)
        if full_name not in self._definitions:
            full_name = name  # A type that has no namespace.
        if full_name not in self._definitions:
            raise ValueError(f"its schema has the unknown type {name!r}")
        if full_name in self._enclosing_records:
            self._is_unsupported = True
            return "null"
        return self._rewrite_named_type(*self._definitions[full_name])


def iter_leaves(schema: AvroType) -> Iterator[AvroType]:
    """Yield the types in a rewritten `schema` that match `iter_leaf_types` of its Arrow type."""
    match schema:
        case ["null", inner] | [inner, "null"] | {"type": "array", "items": inner}:
            yield from iter_leaves(inner)
        case {"type": "map", "values": inner}:
            yield "string"
            yield from iter_leaves(inner)
        case {"type": "record", "fields": fields}:
            for field in fields:
                yield from iter_leaves(field["type"])
        case _:
            yield schema


def convert_default(schema: AvroType, value: Any) -> Any:
    """Convert the JSON `value` of a rewritten `schema`, in which bytes are Latin-1 text."""
    match schema, value:
        case ["null", inner, *_] | [inner, *_], _:
            return convert_default(inner, value)
        case "bytes" | {"type": "bytes" | "fixed"}, str():
            return value.encode("latin-1")
        case {"items": inner}, list():
            return [convert_default(inner, item) for item in value]
        case {"values": inner}, dict():
            return {key: convert_default(inner, item) for key, item in value.items()}
        case {"fields": fields}, dict():
            types = {field["name"]: field["type"] for field in fields}
            return {name: convert_default(types[name], value.get(name)) for name in types}
    return value


def _get_full_name(name: str, namespace: str | None) -> str:
    return f"{namespace}.{name}" if namespace and "." not in name else name


def _get_namespace(full_name: str) -> str:
    return full_name.rpartition(".")[0]


def _get_logical_attributes(schema: AvroType) -> dict[str, Any]:
    """Return the attributes of a valid logical type, or none."""
    base_type, logical_type = schema["type"], schema.get("logicalType")
    if logical_type == "decimal" and base_type in ("bytes", "fixed"):
        precision, scale = schema.get("precision"), schema.get("scale", 0)
        if type(precision) is not int or type(scale) is not int or not 0 <= scale <= precision:
            return {}
        # BigQuery declares 77 digits for values that fit in 256 bits.
        precision = min(precision, _MAX_DECIMAL256_PRECISION)
        return {"logicalType": logical_type, "precision": precision, "scale": scale}
    if base_type == "fixed":
        is_valid = _LOGICAL_TYPE_SIZES.get(logical_type) == schema["size"]
    else:
        is_valid = isinstance(base_type, str) and logical_type in _LOGICAL_TYPES.get(base_type, ())
    return {"logicalType": logical_type} if is_valid else {}
