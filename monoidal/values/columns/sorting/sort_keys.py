"""Sort keys, and their encoding as int64 codes that have the order of the values."""

from collections.abc import Callable, Sequence
from datetime import time
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from monoidal._internal.jit import Array
from monoidal.values.columns.buffers import StringViews, to_readonly_array
from monoidal.values.columns.conversion import to_keys, upcast_column
from monoidal.values.columns.grouping import group_rows
from monoidal.values.columns.sorting.float_kernels import encode_floats
from monoidal.values.columns.sorting.string_kernels import encode_string_prefixes
from monoidal.values.equality import (
    OrderKey,
    get_representation_key,
    get_sort_key,
    normalize_value,
    sort_values,
)

_GROUPING_THRESHOLD_ROWS = 2048
_MAX_PREFIX_ROUNDS = 6
_INT64 = np.iinfo(np.int64)
_OTHER_TYPE_RANK = get_sort_key(object())[0]


class SortKey(NamedTuple):
    """One criterion of a sort. Nulls come last in both directions."""

    column_name: str
    descending: bool = False
    #: Overrides the order of values. Maps a column without nulls to codes, or to None if all tie.
    encode: Callable[[pl.Series], Array | None] | None = None


def make_sort_keys(by: Sequence[str], descending: bool | Sequence[bool]) -> list[SortKey]:
    """Return keys for the values of the columns `by`, followed by keys for their representation."""
    directions = [descending] * len(by) if isinstance(descending, bool) else descending
    value_keys = list(map(SortKey, by, directions, strict=True))
    return value_keys + [SortKey(name, encode=_encode_representations) for name in by]


class KeyEncoder:
    """Encodes the column of one `key`, in rounds over the rows that are still tied.

    Strings can be encoded a prefix per round, because most differ early. Unless
    `always_use_prefixes` is set, that applies only to strings that rarely repeat.
    """

    def __init__(self, key: SortKey, always_use_prefixes: bool) -> None:
        self._key = key
        self._always_use_prefixes = always_use_prefixes
        self._string_offset = 0
        self._round_count = 0
        self.is_exhausted = False

    def encode_round(self, column: pl.Series) -> Array | None:
        """Return an int64 code for each row, or None if all rows tie."""
        self.is_exhausted = True
        self._round_count += 1
        null_count = column.null_count()
        if null_count == len(column):
            return None
        encode = self._key.encode or self._encode_non_null
        codes = encode(column.drop_nulls() if null_count else column)
        if codes is None or not null_count:
            return codes
        return _insert_null_codes(codes, column, self._key.descending)

    def _encode_non_null(self, column: pl.Series) -> Array:
        if column.dtype == pl.Object or column.dtype.is_nested():
            return _encode_objects(to_keys(column))
        if isinstance(column.dtype, pl.Categorical | pl.Enum):
            column = column.cast(pl.String)
        if column.dtype not in (pl.String, pl.Binary):
            return encode_numbers(column)
        may_use_prefixes = self._round_count <= _MAX_PREFIX_ROUNDS
        if may_use_prefixes and (self._always_use_prefixes or _has_high_cardinality(column)):
            return self._encode_next_prefixes(column)
        return _rank_strings(column)

    def _encode_next_prefixes(self, column: pl.Series) -> Array:
        strings = StringViews.from_column(column)
        codes, self._string_offset = encode_string_prefixes(
            strings.views, strings.addresses, self._string_offset
        )
        self.is_exhausted = self._string_offset == 0
        return np.asarray(codes)


def compute_dense_ranks(keys: Sequence[OrderKey]) -> Array:
    ranks = [0] * len(keys)
    rank = 0
    previous_key = None
    for row in sorted(range(len(keys)), key=keys.__getitem__):
        key = keys[row]
        rank += key != previous_key
        ranks[row] = rank
        previous_key = key
    return np.array(ranks, np.int64)


def _insert_null_codes(codes: Array, column: pl.Series, descending: bool) -> Array:
    """Expand the `codes` of the non-null rows to all rows, with a code for null that sorts last."""
    null_code = int(codes.min()) - 1 if descending else int(codes.max()) + 1
    if not _INT64.min <= null_code <= _INT64.max:
        return _insert_null_codes(_rank_column(pl.Series(codes)), column, descending)
    all_codes = np.full(len(column), null_code, np.int64)
    all_codes[to_readonly_array(column.is_not_null())] = codes
    return all_codes


def encode_numbers(column: pl.Series) -> Array:
    """Encode a numeric, boolean or temporal column."""
    numbers = upcast_column(column.to_physical())
    if numbers.dtype == pl.Float64:
        return np.asarray(encode_floats(to_readonly_array(numbers).view(np.int64)))
    if numbers.dtype in (pl.Int64, pl.Boolean):
        return to_readonly_array(numbers.cast(pl.Int64))
    return _rank_column(numbers)


def _has_high_cardinality(strings: pl.Series) -> bool:
    if len(strings) < _GROUPING_THRESHOLD_ROWS:
        return False
    sample = strings.gather_every(len(strings) >> 8)
    return sample.n_unique() > 0.9 * len(sample)


def _rank_strings(strings: pl.Series) -> Array:
    if len(strings) < _GROUPING_THRESHOLD_ROWS:
        return _rank_column(strings)
    groups, first_rows = group_rows([strings])
    return _rank_column(strings.gather(first_rows)).take(groups.ids)


def _rank_column(column: pl.Series) -> Array:
    return to_readonly_array(column.rank("dense").cast(pl.Int64))


def _encode_objects(values: list[Any]) -> Array:
    are_mixed_numbers = set(map(type, values)) == {int, float}
    if are_mixed_numbers and all(-(2**53) <= value <= 2**53 for value in values):
        return encode_numbers(pl.Series(np.array(values, np.float64)))
    keys = values if _are_natively_sortable_tuples(values) else list(map(get_sort_key, values))
    try:
        return compute_dense_ranks(keys)
    except TypeError, ValueError:
        return compute_dense_ranks(list(map(_make_comparable, keys)))


def _are_natively_sortable_tuples(values: list[Any]) -> bool:
    """Return whether `values` are tuples in which each position has only `int` or only `str`."""
    if set(map(type, values)) != {tuple} or len(set(map(len, values))) > 1:
        return False
    return all(set(map(type, items)) in ({int}, {str}) for items in zip(*values, strict=True))


def _make_comparable(key: OrderKey) -> OrderKey:
    """Replace the objects of unknown types in a result of `get_sort_key` by their `repr`."""
    if key[0] == _OTHER_TYPE_RANK:
        return *key[:2], repr(key[2])
    return (key[0], tuple(map(_make_comparable, key[1]))) if type(key[-1]) is tuple else key


def _encode_representations(column: pl.Series) -> Array | None:
    """Order equal values that differ in representation, such as 1 and 1.0, or 0.0 and -0.0."""
    if column.dtype.is_float():
        is_negative_zero = (1 / column) == float("-inf")
        return to_readonly_array(is_negative_zero.cast(pl.Int64))
    if column.dtype != pl.Object and not column.dtype.is_nested():
        return None
    values = column.to_list()
    if _are_natively_sortable_tuples(values):
        return None
    return compute_dense_ranks([(_describe_representation(value),) for value in values])


def _describe_representation(value: object) -> str:
    if isinstance(value, dict):
        value = list(value.values())
    elif isinstance(value, set | frozenset):
        value = sort_values(value)
    if isinstance(value, list | tuple):
        return "".join(map(_describe_representation, value))
    utc_offset = value.utcoffset() if isinstance(value, time) else None
    return repr((get_representation_key(normalize_value(value)), str(value) == "-0.0", utc_offset))
