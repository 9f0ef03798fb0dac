"""Translates requirements on nested fields, such as `geo.country`, to the columns of a file."""

from monoidal.formats.column_names import normalize_name
from monoidal.formats.readers.results import FileSchema
from monoidal.formats.scan_hints import ScanHints
from monoidal.values.column_uses import ColumnUses, Use
from monoidal.values.fields import get_root_name, iter_root_names

type _Requirements = tuple[tuple[str, ...] | None, ColumnUses, ScanHints]


def resolve_nested_fields(
    schema: FileSchema, columns: tuple[str, ...] | None, uses: ColumnUses, hints: ScanHints
) -> _Requirements:
    """Return the requirements with each nested field replaced by the column that contains it."""
    stored_names = set(map(normalize_name, schema.columns))
    nested_names = {
        name
        for name in (*(columns or ()), *uses.by_name)
        if "." in name and normalize_name(name) not in stored_names
    }
    if not nested_names:
        return columns, uses, hints
    roots = [root for name in nested_names for root in iter_root_names(name)]
    if columns is not None and schema.is_complete:
        columns = tuple(dict.fromkeys(get_root_name(name, schema.columns) for name in columns))
    else:
        columns = None  # A later row may have either the nested field or a key of that name.
    # A reader evaluates filters only on whole columns.
    return columns, uses | ColumnUses.from_names(roots, Use.UNKNOWN), ScanHints()
