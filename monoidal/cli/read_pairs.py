"""The reads of a command that has two input tables, which share its options."""

from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING

from monoidal.cli.job import Job
from monoidal.cli.options import input_options
from monoidal.cli.options.pipes import replace_pipes_with_copies

if TYPE_CHECKING:
    from monoidal.formats.readers.results import FileSchema
    from monoidal.pipelines import Read


def create_read_pair(
    job: Job,
    left_files: Sequence[str],
    right_files: Sequence[str],
    left_names: Collection[str],
    right_names: Collection[str] | None,
) -> tuple[Read, Read]:
    """Each table's columns get the letter case of its names; for None, of the left columns."""
    paths = replace_pipes_with_copies([*left_files, *right_files])
    left_paths = paths[: len(left_files)]
    right_paths = paths[len(left_files) :]
    schemas = [
        job.create_read(files, types=None).file_schema for files in (left_paths, right_paths)
    ]
    job.reads.clear()
    left_types, right_types = _assign_type_declarations(job.types or (), schemas)
    if right_names is None:
        right_names = schemas[0].columns
    left_read = job.create_read(left_paths, left_names, types=left_types)
    right_read = job.create_read(right_paths, right_names, types=right_types)
    left_read.share_bad_rows_file(right_read)
    return left_read, right_read


def _assign_type_declarations(
    declarations: Sequence[str], schemas: list[FileSchema]
) -> list[list[str]]:
    """Return the `--type` options of each table: those whose column it reads from text."""
    from monoidal.formats.column_names import normalize_name

    declarations_by_table: list[list[str]] = [[] for _ in schemas]
    for declaration in declarations:
        column = normalize_name(input_options.parse_type_declaration(declaration)[0])
        text_tables = [
            index
            for index, schema in enumerate(schemas)
            if not schema.has_stored_types or column in map(normalize_name, schema.partition_keys)
        ]
        tables_with_column = [
            index for index in text_tables if column in map(normalize_name, schemas[index].columns)
        ]
        incomplete_tables = [index for index in text_tables if not schemas[index].is_complete]
        # If no table has the column, the reader that gets the declaration raises the error.
        for index in tables_with_column or incomplete_tables or text_tables or [0]:
            declarations_by_table[index].append(declaration)
    return declarations_by_table
