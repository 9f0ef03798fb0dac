"""The options that describe input files, and their validation."""

import functools
import os
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import IO

import polars as pl

from monoidal._internal.errors import MonoidalError, make_unknown_name_error
from monoidal.formats.column_names import normalize_name
from monoidal.formats.scan_hints import ScanHints
from monoidal.storage import File, LocalStorage, Storage
from monoidal.storage.interface import ByteRange
from monoidal.storage.paths import is_remote
from monoidal.values.column_uses import ColumnUses, Use

DROP, KEEP = "drop", "keep"
_COMMON_ENCODINGS = ("utf-8", "utf-16", "cp1252", "latin-1", "shift_jis", "gb18030")


def _get_local_storage(path: str) -> Storage:
    return LocalStorage()


@dataclass(frozen=True)
class ReadOptions:
    """The arguments of `Read`, and what the job requires of the columns."""

    #: None selects all columns.
    columns: tuple[str, ...] | None = None
    #: If all columns are selected, these replace stored names that differ only in case or spaces.
    preferred_names: frozenset[str] = frozenset()
    types: Mapping[str, str] = field(default_factory=dict)
    #: How the job uses each column. By default every column needs one definite type.
    uses: ColumnUses = field(default_factory=lambda: ColumnUses(common=Use.COMPUTED))
    hints: ScanHints = field(default_factory=ScanHints)
    delimiter: str | None = None
    encoding: str | None = None
    null: tuple[str, ...] = ()
    date_format: str | None = None
    #: Each of the next four is inferred if it is None. An empty `quote` disables quoting.
    header: bool | None = None
    skip_lines: int | None = None
    quote: str | None = None
    escape: str | None = None
    #: Each of the next three is `DROP`, `KEEP`, or None to make an ambiguous row an error.
    totals: str | None = None
    empty_rows: str | None = None
    repeated_headers: str | None = None
    collects_bad_rows: bool = False
    #: Whether the inferences must show how many values of each text column are codes.
    reports_codes: bool = False
    file_column: str | None = None
    #: The base of relative paths. A cluster's workers do not run in the driver's directory.
    working_directory: str = ""
    get_storage: Callable[[str], Storage] = _get_local_storage

    def __post_init__(self) -> None:
        self._validate_syntax_characters()
        self._validate_row_options()
        if self.encoding is not None:
            _validate_encoding(self.encoding)
        if self.date_format is not None and not _is_date_format(self.date_format):
            raise MonoidalError(
                f"`date_format` must be a format such as %d/%m/%Y; got {self.date_format!r}"
            )

    def open(self, path: str) -> IO[bytes]:
        return self.get_storage(path).open(self.get_absolute_path(path))

    def stage_ranges(self, file: File, ranges: Iterable[ByteRange]) -> AbstractContextManager[str]:
        """Provide the path of a local file with the size of `file` and its bytes in `ranges`."""
        absolute_file = file._replace(path=self.get_absolute_path(file.path))
        return self.get_storage(file.path).stage_ranges(absolute_file, ranges)

    def get_absolute_path(self, path: str) -> str:
        return path if is_remote(path) else os.path.join(self.working_directory, path)

    def get_declared_type(self, column: str) -> str | None:
        return self.types.get(column) or self._types_by_normalized_name.get(normalize_name(column))

    def apply_preferred_names(self, names: Collection[str]) -> tuple[str, ...]:
        """Return `names` with `preferred_names` substituted, unless that causes a duplicate."""
        unused_names = sorted(self.preferred_names.difference(names))
        replacements = {normalize_name(name): name for name in unused_names}
        new_names = [
            name if name in self.preferred_names else replacements.get(normalize_name(name), name)
            for name in names
        ]
        return tuple(new_names if len(set(new_names)) == len(new_names) else names)

    @functools.cached_property
    def _types_by_normalized_name(self) -> dict[str, str]:
        return {normalize_name(column): type_name for column, type_name in self.types.items()}

    def _validate_syntax_characters(self) -> None:
        quote = '"' if self.quote is None else self.quote
        characters = {"delimiter": self.delimiter, "quote": quote or None, "escape": self.escape}
        for name, character in characters.items():
            if character is not None and not _is_syntax_character(character):
                raise MonoidalError(f"{name} must be one ASCII character; got {character!r}")
        if self.delimiter is not None and self.delimiter in (quote, self.escape):
            raise MonoidalError(
                f"delimiter must differ from quote and escape; got {self.delimiter!r} for both"
            )
        if self.escape and not quote:
            raise MonoidalError(f"escape requires a quote; got escape={self.escape!r}, quote=''")

    def _validate_row_options(self) -> None:
        skip_lines = self.skip_lines
        if skip_lines is not None and (type(skip_lines) is not int or skip_lines < 0):
            raise MonoidalError(f"skip_lines must be an integer of at least 0; got {skip_lines!r}")
        for name in "totals", "empty_rows", "repeated_headers":
            action = getattr(self, name)
            if action not in (None, DROP, KEEP):
                raise MonoidalError(f"{name} must be 'drop' or 'keep'; got {action!r}")


def _is_syntax_character(character: object) -> bool:
    return isinstance(character, str) and len(character.encode()) == 1 and character not in "\r\n"


def _validate_encoding(encoding: str) -> None:
    try:
        "a".encode(encoding)
    except LookupError:
        raise make_unknown_name_error("encoding", encoding, _COMMON_ENCODINGS) from None


def _is_date_format(date_format: str) -> bool:
    try:
        pl.Series(["x"]).str.to_datetime(date_format, strict=False)
    except pl.exceptions.PolarsError:
        return False
    return "%" in date_format
