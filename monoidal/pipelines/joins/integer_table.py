"""A lookup table of distinct keys whose columns are all integers or temporal. It is built once."""

import math
from collections.abc import Sequence

import numpy as np
import polars as pl

from monoidal._internal.jit import Array
from monoidal.pipelines.joins.key_index_kernels import append_bounded_digits, probe_range_table
from monoidal.values.columns.buffers import make_readonly, to_readonly_array
from monoidal.values.columns.grouping_kernels import build_int64_table, probe_int64_table

#: Words are addressed directly if their range is within either limit, and are otherwise hashed.
_MAX_DIRECT_SLOTS = 1 << 21
_MAX_DIRECT_SLOTS_PER_KEY = 8
_INTEGER_DTYPES = pl.Int8, pl.Int16, pl.Int32, pl.Int64, pl.UInt8, pl.UInt16, pl.UInt32


class IntegerTable:
    """Several columns are packed into one word, as the digits of a mixed-radix number."""

    def __init__(self, keys: Sequence[pl.Series], bounds: Sequence[tuple[int, int]]) -> None:
        self._domains = list(map(_get_domain, keys))
        #: For each column, its minimum and the size of its range.
        self._bounds = bounds
        words = self._pack_keys(keys)
        self._min_word = bounds[0][0] if len(bounds) == 1 else 0
        slot_count = math.prod(size for _, size in bounds)
        self._range_table = None
        if slot_count <= max(_MAX_DIRECT_SLOTS, _MAX_DIRECT_SLOTS_PER_KEY * len(words)):
            self._range_table = np.zeros(slot_count + 1, np.int32)
            entries = np.arange(1, len(words) + 1, dtype=np.int32)
            self._range_table[words - np.int64(self._min_word)] = entries
        else:
            words = _to_unsigned(words)
            self._hash_table = words, *build_int64_table(words)

    @classmethod
    def create(cls, keys: Sequence[pl.Series]) -> IntegerTable | None:
        """Index distinct `keys` without nulls. Return None if they do not fit in one word."""
        if not keys or not len(keys[0]) or any(_get_domain(key) is None for key in keys):
            return None
        bounds = []
        for integers in map(_to_integers, keys):
            minimum = int(integers.min())
            bounds.append((minimum, int(integers.max()) - minimum + 1))
        fits_in_word = len(keys) == 1 or math.prod(size for _, size in bounds) < 2**63
        return cls(keys, bounds) if fits_in_word else None

    def can_probe(self, keys: Sequence[pl.Series]) -> bool:
        return list(map(_get_domain, keys)) == self._domains

    def probe(self, keys: Sequence[pl.Series]) -> tuple[Array, Array]:
        """Return the rows of `keys` that have a match, and its index. A null is read as 0."""
        words = self._pack_keys(keys)
        if self._range_table is None:
            rows, key_indices = probe_int64_table(*self._hash_table, _to_unsigned(words))
        else:
            rows, key_indices = probe_range_table(self._range_table, self._min_word, words)
        return rows, key_indices

    def _pack_keys(self, keys: Sequence[pl.Series]) -> Array:
        if len(keys) == 1:
            return _to_integers(keys[0])
        words = np.zeros(len(keys[0]), np.int64)
        for key, (minimum, size) in zip(keys, self._bounds, strict=True):
            append_bounded_digits(words, _to_integers(key), minimum, size)
        return make_readonly(words)


def _get_domain(key: pl.Series) -> pl.DataType | None:
    """Return a type shared by columns whose values are equal exactly if their integers are."""
    if key.dtype in _INTEGER_DTYPES:
        return pl.Int64()
    return key.dtype if key.dtype.is_temporal() else None


def _to_integers(key: pl.Series) -> Array:
    key = key.to_physical()
    if key.dtype not in (pl.Int32, pl.Int64):
        key = key.cast(pl.Int64)
    return to_readonly_array(key.fill_null(0) if key.null_count() else key)


def _to_unsigned(words: Array) -> Array:
    return make_readonly(words.astype(np.int64, copy=False).view(np.uint64))
