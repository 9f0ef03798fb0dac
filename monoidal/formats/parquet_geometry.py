"""WKB columns: Parquet's GEOMETRY and GEOGRAPHY types, and GeoParquet's `geo` metadata."""

import contextlib
import json
from collections.abc import Iterable, Mapping
from typing import Any, Self

import pyarrow as pa
import pyarrow.parquet as pq

from monoidal._internal.errors import MonoidalError
from monoidal.values.columns.arrow_trees import ArrowArray, ArrowType

GEO_KEY = b"geo"
_DEFAULT_CRS = "OGC:CRS84"
#: The other properties, such as `bbox`, describe rows that the output may not have.
_KEPT_PROPERTIES = ("encoding", "crs", "edges", "epoch")


class WkbType(pa.ExtensionType):  # type: ignore[misc]
    """PyArrow writes this type as GEOMETRY or GEOGRAPHY, by its `crs` and `edges` properties.

    As a source type, it has those under `logical`, and GeoParquet's under `geo`.
    """

    def __init__(self, properties: dict[str, Any]) -> None:
        self.properties = properties
        super().__init__(pa.large_binary(), "geoarrow.wkb")

    def __arrow_ext_serialize__(self) -> bytes:
        return json.dumps(self.properties).encode()

    @classmethod
    def __arrow_ext_deserialize__(cls, _storage_type: ArrowType, serialized: bytes) -> Self:
        return cls(json.loads(serialized))

    @property
    def crs_name(self) -> str:
        """The identifier of the CRS if it has one, and otherwise its definition."""
        crs = (self.properties.get("geo") or self.properties["logical"]).get("crs", _DEFAULT_CRS)
        with contextlib.suppress(TypeError, ValueError):
            crs = json.loads(crs)
        with contextlib.suppress(LookupError, TypeError):
            crs = f"{crs['id']['authority']}:{crs['id']['code']}"
        name = crs if isinstance(crs, str) else json.dumps(crs, sort_keys=True)
        # They differ only in the order of their axes, which WKB overrides.
        return _DEFAULT_CRS if name == "EPSG:4326" else name

    def restore(self, array: ArrowArray) -> ArrowArray:
        logical = self.properties.get("logical")
        return array if logical is None else WkbType(logical).wrap_array(array)


def read_wkb_type(
    column_schema: pq.ColumnSchema, file_properties: Mapping[bytes, bytes]
) -> WkbType | None:
    """Return the source type of a leaf column, or None if it is not WKB."""
    properties: dict[str, Any] = {}
    logical = json.loads(column_schema.logical_type.to_json())
    is_geography = logical["Type"] == "Geography"
    # PyArrow writes no other algorithm.
    is_spherical = is_geography and logical.get("algorithm", "spherical") == "spherical"
    if logical["Type"] == "Geometry" or is_spherical:
        crs = logical.get("crs", _DEFAULT_CRS)
        if crs.startswith("projjson:"):
            crs = file_properties.get(crs.partition(":")[2].encode(), crs.encode()).decode()
        properties["logical"] = {"crs": crs}
        if is_spherical:
            properties["logical"]["edges"] = "spherical"
    try:
        geo = json.loads(file_properties[GEO_KEY])
        column = geo["columns"][column_schema.path]
        if column["encoding"] == "WKB":
            properties["geo"] = {key: column[key] for key in _KEPT_PROPERTIES if key in column}
            properties["is_primary"] = geo.get("primary_column") == column_schema.path
    except LookupError, TypeError, ValueError:
        pass  # The column is not GeoParquet.
    return WkbType(properties) if properties else None


def validate_same_crs(
    name: str, first_types: Iterable[ArrowType], types: Iterable[ArrowType]
) -> None:
    """Raise an error if two inputs have different CRSs in a leaf of the column `name`."""
    for first, second in zip(first_types, types, strict=False):
        are_geometries = isinstance(first, WkbType) and isinstance(second, WkbType)
        if are_geometries and first.crs_name != second.crs_name:
            raise MonoidalError(
                f"column {name!r} has the CRS {second.crs_name:.60}, but {first.crs_name:.60} in "
                "an earlier input; transform the coordinates to one CRS"
            )


def build_geo_metadata(source_types: Mapping[str, ArrowType | None]) -> dict[bytes, str] | None:
    """Return the file metadata for the columns whose source types are kept."""
    sources = {
        name: source_type.properties
        for name, source_type in source_types.items()
        if isinstance(source_type, WkbType) and "geo" in source_type.properties
    }
    if not sources:
        return None
    geo = {
        "version": "1.1.0",
        "primary_column": max(sources, key=lambda name: sources[name]["is_primary"]),
        "columns": {
            name: source["geo"] | {"geometry_types": []} for name, source in sources.items()
        },
    }
    return {GEO_KEY: json.dumps(geo)}
