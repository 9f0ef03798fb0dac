"""How a job uses each column, which determines what a text reader may infer about its type."""

import enum
import functools
import operator
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field


class Use(enum.Flag):
    NONE = 0
    #: The values are written to the output.
    COPIED = enum.auto()
    #: The result depends on which values are null.
    COUNTED = enum.auto()
    #: The values are tested for equality with each other.
    KEY = enum.auto()
    #: The values are sorted or compared.
    ORDERED = enum.auto()
    #: The values must be numbers, or times in arithmetic.
    NUMERIC = enum.auto()
    #: The values are arguments of a function, which needs one definite type.
    COMPUTED = enum.auto()
    #: The values are matched with a column that another table stores as decimals, or as text.
    DECIMAL_KEY = enum.auto()
    TEXT_KEY = enum.auto()
    #: The values reach code that does not declare its use.
    OPAQUE = enum.auto()
    UNKNOWN = OPAQUE | KEY | COMPUTED


@dataclass(frozen=True)
class ColumnUses:
    """The uses of a table's columns. `common` applies to every column, in addition to `by_name`.

    >>> uses = ColumnUses({"k": Use.KEY}) | ColumnUses(common=Use.COPIED)
    >>> uses.get_use("k"), uses.get_use("other")
    (<Use.COPIED|KEY: 5>, <Use.COPIED: 1>)
    """

    by_name: Mapping[str, Use] = field(default_factory=dict)
    common: Use = Use.NONE

    @classmethod
    def from_names(cls, names: Iterable[str], use: Use) -> ColumnUses:
        return cls(dict.fromkeys(names, use))

    def get_use(self, column: str) -> Use:
        return self.by_name.get(column, Use.NONE) | self.common

    def __or__(self, other: ColumnUses) -> ColumnUses:
        by_name = dict(self.by_name)
        for name, use in other.by_name.items():
            by_name[name] = by_name.get(name, Use.NONE) | use
        return ColumnUses(by_name, self.common | other.common)

    def __hash__(self) -> int:
        return hash((frozenset(self.by_name.items()), self.common))


UNKNOWN_USES = ColumnUses(common=Use.UNKNOWN)


def merge_uses(uses: Iterable[ColumnUses]) -> ColumnUses:
    return functools.reduce(operator.or_, uses, ColumnUses())
