"""How a text column must be parsed to be joined with a column of stored type."""

from collections.abc import Iterable

import polars as pl
import pyarrow as pa

from monoidal.formats.column_names import normalize_name
from monoidal.formats.parquet_schema.stored_columns import StoredColumn
from monoidal.formats.stored_fields import StoredField
from monoidal.values.column_uses import Use


def get_match_uses(columns: Iterable[StoredColumn | StoredField]) -> dict[str, Use]:
    """Return the use for each decimal or string column, by its normalized name."""
    uses = {}
    for column in columns:
        if pa.types.is_decimal(column.arrow_type):
            uses[normalize_name(column.name)] = Use.DECIMAL_KEY
        elif column.dtype in (pl.String, pl.Categorical):
            uses[normalize_name(column.name)] = Use.TEXT_KEY
    return uses
