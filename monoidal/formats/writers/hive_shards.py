"""Assigning the rows of a Hive table to partition directories, and to shards within them."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import polars as pl

from monoidal._internal.errors import MonoidalError, make_unknown_name_error
from monoidal.formats.hive_paths import KEY_TYPES, format_directory, get_key_type
from monoidal.formats.value_formatting import format_text_column, to_serializable_column
from monoidal.formats.writers.output_schema import OutputSchema
from monoidal.formats.writers.spools import Spool, SpoolEntry, merge_spool_schemas
from monoidal.values.columns.grouping import group_by_keys, partition_frame
from monoidal.values.columns.observed_schema import ObservedSchema


class HiveShardTask(NamedTuple):
    """The batches of one output file."""

    shard_index: int
    entries: list[SpoolEntry]
    #: The columns of the file, which do not include the keys.
    schema: OutputSchema


def split_by_directory(
    frame: pl.DataFrame, keys: Sequence[str], key_columns: Sequence[pl.Series]
) -> Iterator[tuple[str, pl.DataFrame]]:
    """Yield the relative directory and the rows of every partition in `frame`."""
    groups, distinct_keys = group_by_keys(key_columns, frame.height)
    key_texts = list(map(_format_key_values, keys, distinct_keys, strict=True))
    for group_id, rows in partition_frame(frame, groups.ids, groups.count):
        yield format_directory(keys, [texts[group_id] for texts in key_texts]), rows


def _format_key_values(key: str, values: pl.Series) -> list[str | None]:
    values = to_serializable_column(values)
    texts: list[str | None] = format_text_column(values).to_list()
    if "" in texts:
        raise MonoidalError(
            f"`hive_by` column {key!r} contains an empty string, which Spark cannot read as a"
            " directory name; replace it with null or another value"
        )
    if not isinstance(values.dtype, pl.Datetime):
        return texts
    type_name = "instant" if values.dtype.time_zone else "datetime"
    for text in filter(None, texts):
        if not re.fullmatch(KEY_TYPES[type_name].pattern, text):
            raise MonoidalError(
                f"`hive_by` column {key!r} contains {text}, finer than a microsecond"
            )
    # Spark and DuckDB separate the date from the time with a space.
    return [None if text is None else text.replace("T", " ") for text in texts]


def infer_key_types(schema: OutputSchema, keys: Sequence[str]) -> list[str]:
    """Return the type name of every key column, for the file names of the shards."""
    for key in keys:
        if key not in schema.names:
            raise make_unknown_name_error("column", key, schema.names)
    if set(schema.names) <= set(keys):
        raise MonoidalError("`hive_by` names every column, so the files would have none")
    key_types = []
    for key in keys:
        key_type = get_key_type(schema.statistics[key].resolve_dtype())
        if key_type is None:
            raise MonoidalError(
                f"`hive_by` column {key!r} must contain one of text, numbers, Booleans, dates or"
                " timestamps"
            )
        key_types.append(key_type)
    return key_types


def plan_hive_shards(
    spools: Sequence[Spool], keys: Sequence[str], max_bytes: int
) -> list[HiveShardTask]:
    """Return one task per directory, or several for a directory of over `max_bytes`."""
    schema = merge_spool_schemas(spools)
    if schema.observed.headers:
        infer_key_types(schema, keys)  # Reject invalid keys before any shard is written.
    stored_columns = ObservedSchema().with_header(name for name in schema.names if name not in keys)
    file_schema = OutputSchema(stored_columns, schema.statistics, schema.quoting)
    entries_by_directory = defaultdict(list)
    for entry in sorted(entry for spool in spools for entry in spool.entries):
        entries_by_directory[entry.directory].append(entry)
    tasks: list[HiveShardTask] = []
    for _, entries in sorted(entries_by_directory.items()):
        remaining_bytes = 0
        for entry in entries:
            if entry.size > remaining_bytes:
                tasks.append(HiveShardTask(len(tasks), [], file_schema))
                remaining_bytes = max_bytes
            tasks[-1].entries.append(entry)
            remaining_bytes -= entry.size
    return tasks
