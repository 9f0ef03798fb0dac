"""Batches of tuples, kept as one batch per element."""

from collections.abc import Sequence
from typing import Any

import polars as pl

from monoidal._internal.jit import Array
from monoidal.monoids.inputs.items import Items
from monoidal.values.equality import to_builtin


class TupleItems(Items):
    """Item `i` is the tuple of the items `i` of `elements`. It is never null."""

    def __init__(self, elements: Sequence[Items]) -> None:
        super().__init__(range(len(elements[0])))  # Only the length of `source` is used.
        self.elements = elements

    @property
    def values(self) -> Sequence[Any]:
        if self._values is None:
            columns = (
                e.values if e.is_columnar else map(to_builtin, e.values) for e in self.elements
            )
            self._values = list(zip(*columns, strict=True))
        return self._values

    def get_validity_mask(self) -> None:
        return None

    def where(self, mask: Array) -> Items:
        return TupleItems([element.where(mask) for element in self.elements])


def split_tuples(items: Items) -> Sequence[Items] | None:
    """Return one batch per element if the non-null `items` are tuples or lists of one length."""
    if isinstance(items, TupleItems):
        return items.elements
    column = items.column
    if column.dtype == pl.Object:
        values = items.values
        if set(map(type, values)) <= {tuple, list} and len(set(map(len, values))) == 1:
            return [Items(element) for element in zip(*values, strict=True)] or None
    elif isinstance(column.dtype, pl.List | pl.Array):
        lists = column.cast(pl.List(column.dtype.inner))
        lengths = lists.list.len().unique()
        if len(lengths) == 1:
            return [Items(lists.list.get(index)) for index in range(lengths[0])] or None
    return None
