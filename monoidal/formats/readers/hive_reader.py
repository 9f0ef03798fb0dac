"""The columns that `key=value` directories add to the files below them."""

import itertools
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import polars as pl

from monoidal._internal.errors import MonoidalError, format_argument
from monoidal.formats.column_names import normalize_name
from monoidal.formats.hive_paths import KEY_TYPES, infer_key_type, parse_directory
from monoidal.formats.read_options import ReadOptions
from monoidal.formats.readers.reader import Reader
from monoidal.formats.readers.reader_factory import create_reader, create_unchecked_reader
from monoidal.formats.readers.results import ReadResult, columns_to_frame
from monoidal.formats.readers.splits import Split, plan_splits
from monoidal.formats.scan_hints import RowFilters
from monoidal.formats.shard_names import get_key_types
from monoidal.storage import File
from monoidal.values.column_uses import Use
from monoidal.values.columns.conversion import to_column


@dataclass(frozen=True)
class HivePartitions:
    #: The index of each directory's partition.
    indices: Mapping[str, int]
    #: By each key's normalized name: a column with one value for each partition.
    keys: Mapping[str, pl.Series]

    @classmethod
    def from_files(cls, files: Sequence[File], options: ReadOptions) -> HivePartitions:
        """Parse the directories of `files`. A key is null for a file outside its directories."""
        if not any("=" in file.path for file in files):
            return cls({}, {})
        indices: dict[str, int] = {}
        partitions: dict[tuple[tuple[str, str | None], ...], int] = {}
        names: dict[str, str] = {}
        written_types: dict[str, set[str | None]] = {}
        files_by_directory = itertools.groupby(files, lambda file: os.path.dirname(file.path))
        for directory, directory_files in files_by_directory:
            texts = parse_directory(directory)
            partition = tuple((normalize_name(key), text) for key, text in texts.items())
            indices[directory] = partitions.setdefault(partition, len(partitions))
            # The types in a shard's name are those of the innermost keys.
            shard_types = get_key_types(next(directory_files).path) if texts else []
            types_by_key = dict(zip(reversed(texts), reversed(shard_types), strict=False))
            for key in texts:
                names.setdefault(normalize_name(key), key)
                written_types.setdefault(normalize_name(key), set()).add(types_by_key.get(key))
        keys = {
            key: _parse_key(name, [dict(texts).get(key) for texts in partitions], types, options)
            for (key, name), types in zip(names.items(), written_types.values(), strict=True)
        }
        return cls(indices, keys)

    def get_index(self, file: File) -> int:
        return self.indices[os.path.dirname(file.path)]

    def get_match_use(self, name: str) -> Use:
        """Return the use of a text column that is joined with the key `name`."""
        key = self.keys.get(normalize_name(name), pl.Series())
        uses = {pl.String: Use.TEXT_KEY, pl.Decimal: Use.DECIMAL_KEY}
        return uses.get(key.dtype.base_type(), Use.NONE)

    def without_stored_keys(
        self, files: Sequence[File], format: str | None, options: ReadOptions
    ) -> HivePartitions:
        """Return a copy without the keys that the first of `files` stores as columns."""
        names = [options.file_column or ""]
        with suppress(MonoidalError):  # The error may be in a column that is not required.
            reader = create_reader(files, format, replace(options, columns=None, types={}))
            names += reader.file_schema.columns
        stored_keys = set(map(normalize_name, names))
        keys = {key: column for key, column in self.keys.items() if key not in stored_keys}
        return replace(self, keys=keys)

    def select_files(self, files: Sequence[File], filters: RowFilters) -> list[File]:
        """Return the `files` that may pass `filters`, or else the first, for its columns."""
        if not self.keys or not filters:
            return list(files)
        partition_count = max(self.indices.values()) + 1
        is_needed = pl.repeat(False, partition_count, eager=True)
        for conditions in filters:
            passes = pl.repeat(True, partition_count, eager=True)
            for condition in conditions:
                known_names = [
                    name for name in condition.columns if normalize_name(name) in self.keys
                ]
                columns = (self.keys[normalize_name(name)].alias(name) for name in known_names)
                passes &= condition.may_be_true(columns_to_frame(columns, partition_count))
            is_needed |= passes
        needed_indices = set(is_needed.arg_true())
        return [file for file in files if self.get_index(file) in needed_indices] or [files[0]]

    def plan_splits(
        self, files: Sequence[File], split_bytes: int, is_splittable: Callable[[File], bool]
    ) -> list[Split]:
        """No split spans two partitions, so each batch has one value of each key."""
        runs = itertools.groupby(files, self.get_index)
        return [split for _, run in runs for split in plan_splits(run, split_bytes, is_splittable)]


def _parse_key(
    name: str,
    texts: Sequence[str | None],
    written_types: Collection[str | None],
    options: ReadOptions,
) -> pl.Series:
    texts = [None if text in options.null else text for text in texts]
    type_name = options.get_declared_type(name)
    if type_name is None and len(written_types) == 1:
        [type_name] = written_types
    type_name = type_name or infer_key_type({text for text in texts if text is not None})
    key_type = KEY_TYPES.get("int" if type_name == "int128" else type_name)
    if key_type is None:
        raise MonoidalError(f"the partition key {name!r} cannot have the type {type_name}")
    values = []
    for text in texts:
        try:
            values.append(None if text is None else key_type.parse(text))
        except ValueError, ArithmeticError:
            raise MonoidalError(
                f"the directory {name}={text} does not have the type {type_name};"
                f" give {format_argument('types', {name: 'text'})}"
            ) from None
    return to_column(values, name) if key_type.parse is int else pl.Series(name, values)


class HiveReader[Scan, Task](Reader[Scan, Task]):
    """Adds partition keys to another reader's rows. No split may span two partitions."""

    def __init__(
        self,
        partitions: HivePartitions,
        files: Sequence[File],
        format: str | None,
        options: ReadOptions,
    ) -> None:
        keys = partitions.keys
        columns = options.columns
        if columns is None:
            key_names = options.apply_preferred_names([column.name for column in keys.values()])
        else:
            key_names = tuple(name for name in columns if normalize_name(name) in keys)
        self._partitions = partitions
        self._options = options
        self._key_names = key_names
        file_options = _exclude_keys(options, keys)
        self.file_reader: Reader[Scan, Task] = create_unchecked_reader(files, format, file_options)

    def validate_files(self, files: Sequence[File]) -> None:
        self.file_reader.validate_files(files)
        schema = self.file_reader.file_schema
        columns = (*schema.columns, *self._key_names)
        self.file_schema = schema._replace(columns=columns, partition_keys=self._key_names)

    @property
    def decodes_ahead(self) -> bool:
        return self.file_reader.decodes_ahead

    def is_splittable(self, file: File) -> bool:
        return self.file_reader.is_splittable(file)

    def needs_scan(self, splits: Sequence[Split]) -> bool:
        return self.file_reader.needs_scan(splits)

    def scan_split(self, split: Split) -> Scan:
        return self.file_reader.scan_split(split)

    def resolve_schema(self, scans: Sequence[Scan]) -> Iterable[tuple[Split, Task]]:
        return self.file_reader.resolve_schema(scans)

    def get_key_values(self, file: File) -> list[tuple[str, pl.DataType, object]]:
        """Return the name, type and value of each column that `read` adds to the rows of `file`."""
        index = self._partitions.get_index(file)
        keys = {name: self._partitions.keys[normalize_name(name)] for name in self._key_names}
        return [(name, key.dtype, key[index]) for name, key in keys.items()]

    def read(self, split: Split, task: Task | None = None) -> Iterator[ReadResult]:
        index = self._partitions.get_index(split[0].file)
        file_column = self._options.file_column
        for result in self.file_reader.read(split, task):
            columns = {column.name: column for column in result.frame}
            last_columns = [columns.pop(file_column)] if file_column else []
            for name in self._key_names:
                if name in columns:
                    raise MonoidalError(
                        f"{split[0].file.path}: {name!r} is a partition key, and a column of some"
                        " of the files only"
                    )
                key = self._partitions.keys[normalize_name(name)].alias(name)
                columns[name] = key.new_from_index(index, result.frame.height)
            # A reader that has applied the filter omits the columns that only the filter needs.
            names = self._options.columns or columns
            ordered_columns = [columns[name] for name in names if name in columns]
            yield result._replace(
                frame=columns_to_frame(ordered_columns + last_columns, result.frame.height)
            )


def _exclude_keys(options: ReadOptions, keys: Collection[str]) -> ReadOptions:
    """Return the options for the stored columns. `keys` holds normalized names."""
    columns = options.columns
    if columns is not None:
        columns = tuple(name for name in columns if normalize_name(name) not in keys)
    types = {
        name: type_name
        for name, type_name in options.types.items()
        if normalize_name(name) not in keys
    }
    return replace(options, columns=columns, types=types)
