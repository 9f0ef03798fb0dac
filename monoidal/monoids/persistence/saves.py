"""The record of which rows a state includes. Its classes are the `saves` entry of the header."""

import secrets
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from typing import Any

import msgspec
from msgspec.structs import replace

from monoidal.values.expressions.constraints import UNCONSTRAINED, Constraint

#: These bound the header: the newest files keep all their fields, and older ones their digest.
MAX_DETAILED_FILES = 20_000
MAX_RECORDED_FILES = 1_000_000


class InputFile(msgspec.Struct, frozen=True, array_like=True, omit_defaults=True):
    #: Equal for files that are taken to have the same rows.
    digest: str
    #: Without the directories that only locate the file.
    name: str = ""
    #: See `ContentIdentity`.
    prefix_checksums: str = ""


class Input(msgspec.Struct, frozen=True, omit_defaults=True):
    """The rows of `files` that satisfy all conditions of `where`, which imply `constraint`."""

    files: tuple[InputFile, ...]
    where: tuple[str, ...] = ()
    constraint: Constraint = UNCONSTRAINED


class KeyQuery(msgspec.Struct, frozen=True, omit_defaults=True):
    """One step that a merge applied to the states of a save: a filter, or computed keys."""

    text: str
    constraint: Constraint = UNCONSTRAINED


class Save(msgspec.Struct, frozen=True, omit_defaults=True, cache_hash=True):
    """One aggregation of raw rows."""

    #: A digest of the input's paths, contents and filters, or random if those do not determine it.
    id: str
    time: str
    #: The file that it was first saved in.
    name: str
    #: A digest of what else determines the states, such as the reader's options.
    fingerprint: str = ""
    #: The inputs of each joined table. Without a join there is one table.
    tables: tuple[tuple[Input, ...], ...] = ()
    #: The sign column, if the rows are a change log.
    sign: str | None = None
    queries: tuple[KeyQuery, ...] = ()
    #: Whether it was merged, in format version 1, into a state that has no count of its rows.
    is_uncounted: bool = False

    @classmethod
    def create(cls, id: str | None = None, **fields: Any) -> Save:
        time = datetime.now(UTC).isoformat(timespec="seconds")
        return cls(id or secrets.token_hex(16), time, "", **fields)

    def add_query(self, query: KeyQuery) -> Save:
        """Record `query`, unless it is a filter that was just applied."""
        is_repeated = self.queries[-1:] == (query,) and query.constraint != UNCONSTRAINED
        return self if is_repeated else replace(self, queries=(*self.queries, query))

    def describe(self) -> str:
        saved_as = f" as {self.name}" if self.name else ""
        return f"the rows saved{saved_as} at {self.time}"


def serialize_saves(saves: Iterable[Save], file_name: str) -> Any:
    """Return the header entry of `saves`. Those that have no name yet get `file_name`."""
    named_saves = [replace(save, name=save.name or file_name) for save in saves]
    newest_first = sorted(named_saves, key=lambda save: save.time)[::-1]
    compacted = dict(zip(newest_first, _compact_saves(newest_first), strict=True))
    return msgspec.to_builtins([compacted[save] for save in named_saves])


def deserialize_saves(entry: object) -> list[Save]:
    """Invert `serialize_saves`. Raise `ValueError` if `entry` is invalid."""
    return msgspec.convert(entry, list[Save])


def _compact_saves(newest_first: Iterable[Save]) -> Iterator[Save]:
    file_count = 0
    for save in newest_first:
        file_count += sum(len(source.files) for table in save.tables for source in table)
        if file_count <= MAX_DETAILED_FILES:
            yield save
        elif file_count <= MAX_RECORDED_FILES:
            tables = tuple(tuple(map(_keep_digests, table)) for table in save.tables)
            yield replace(save, tables=tables)
        else:
            yield replace(save, tables=())


def _keep_digests(source: Input) -> Input:
    return replace(source, files=tuple(InputFile(file.digest) for file in source.files))
