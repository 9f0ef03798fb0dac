"""Extension types for results that are sets, tuples or lists of tuples, which Polars lacks.

They are stored as lists or structs, so that no Python objects are created until rows are requested.
"""

from collections.abc import Iterator

import polars as pl
from polars.datatypes import DataTypeClass

type DType = pl.DataType | DataTypeClass


class _CollectionType(pl.BaseExtension):
    NAME: str

    def __init__(self, storage: DType) -> None:
        super().__init__(self.NAME, storage)

    def __init_subclass__(cls) -> None:
        pl.register_extension_type(cls.NAME, cls)

    @classmethod
    def wrap_column(cls, lists: pl.Series) -> pl.Series:
        return lists.ext.to(cls(lists.dtype))

    @classmethod
    def is_nested(cls) -> bool:
        return True


class SetType(_CollectionType):
    """Sets, stored as sorted lists of distinct values."""

    NAME = "monoidal.sets"


class TupleType(_CollectionType):
    """Tuples whose elements have one type, stored as lists."""

    NAME = "monoidal.tuples"


class MixedTupleType(_CollectionType):
    """Tuples of numbers and Booleans of different types, stored as structs."""

    NAME = "monoidal.mixed_tuples"

    @staticmethod
    def get_elements(tuples: pl.Series) -> pl.DataFrame:
        return tuples.alias("").ext.storage().struct.unnest()


class TupleListType(_CollectionType):
    """Lists of tuples, stored as lists of structs."""

    NAME = "monoidal.tuple_lists"


def iter_nested_types(dtype: DType) -> Iterator[DType]:
    """Yield `dtype` and, recursively, the types inside its lists, structs and maps."""
    yield dtype
    if isinstance(dtype, pl.Map):
        yield from iter_nested_types(dtype.key)
        yield from iter_nested_types(dtype.value)
    elif isinstance(dtype, pl.Struct):
        for field in dtype.fields:
            yield from iter_nested_types(field.dtype)
    elif isinstance(dtype, pl.List | pl.Array):
        yield from iter_nested_types(dtype.inner)


def contains_collections(dtype: DType) -> bool:
    return any(isinstance(inner, _CollectionType | pl.Map) for inner in iter_nested_types(dtype))
