"""The vectorized path of `hash_value`, and hash partitioning."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from monoidal._internal.jit import Array
from monoidal.values.columns import hash_kernels
from monoidal.values.columns.buffers import (
    StringViews,
    build_binary_column,
    make_readonly,
    to_readonly_array,
)
from monoidal.values.columns.conversion import has_nanosecond_unit, to_values, upcast_column
from monoidal.values.columns.grouping import group_rows, is_plain_struct
from monoidal.values.columns.time_zones import MICROSECONDS_PER_DAY
from monoidal.values.hashing import DICT_PREFIX, ESCAPE_BYTE, hash_bytes, hash_value, to_hash_input


def hash_column(column: pl.Series) -> Array:
    """Return `hash_value` of every value, as a uint64 array of shape `(2, len(column))`."""
    column = column.alias("")
    hashes = np.empty((2, len(column)), np.uint64)
    if column.null_count():
        is_valid = to_readonly_array(column.is_not_null())
        hashes[:] = np.array(hash_value(None), np.uint64)[:, None]
        hashes[:, is_valid] = hash_column(column.drop_nulls())
        return hashes
    if column.dtype != pl.Int32:  # The kernel widens it faster.
        column = upcast_column(column)
    if column.dtype == pl.Int32:
        hash_kernels.hash_words(to_readonly_array(column), *hashes)
    elif column.dtype in (pl.String, pl.Binary):
        strings = StringViews.from_column(column)
        hash_kernels.hash_strings(strings.views, strings.addresses, *hashes)
    elif column.dtype in (pl.Int64, pl.Boolean):
        hash_kernels.hash_words(to_readonly_array(column.cast(pl.Int64)), *hashes)
    elif column.dtype == pl.Int128 and column.is_between(0, 2**64 - 1).all():
        _hash_uint64(to_readonly_array(column.cast(pl.UInt64)), hashes)
    elif column.dtype == pl.Float64:
        _hash_floats(column, hashes)
    elif column.dtype.is_temporal():
        _hash_times(column, hashes)
    elif isinstance(column.dtype, pl.Decimal):
        _hash_decimals(column, column.dtype.scale, hashes)
    elif is_plain_struct(column.dtype):
        return _hash_structs(column)
    else:
        return _hash_distinct_values(column)
    return hashes


def hash_rows(keys: Sequence[pl.Series]) -> Array:
    """Return a uint64 hash of each row's `keys`. Equal keys of any types have equal hashes."""
    combined: Array = hash_column(keys[0])[0]
    for key in keys[1:]:
        hash_kernels.combine_hashes(combined, hash_column(key)[0])
    return combined


def compute_partition_ids(keys: Sequence[pl.Series], partition_count: int) -> Array:
    partition_ids: Array = hash_kernels.reduce_to_range(hash_rows(keys), partition_count)
    return partition_ids


def _hash_structs(column: pl.Series) -> Array:
    """Hash each struct as the dict of its fields."""
    fields = column.struct.unnest()

    def repeat_bytes(data: bytes) -> Array:
        return np.broadcast_to(np.frombuffer(data, np.uint8), (len(column), len(data)))

    parts = [repeat_bytes(DICT_PREFIX)]
    for name in sorted(fields.columns):
        words = np.ascontiguousarray(hash_column(fields[name]).T, "<u8")
        parts += [repeat_bytes(hash_bytes(name)), words.view(np.uint8)]
    inputs = np.hstack(parts)
    offsets = np.arange(len(column) + 1) * inputs.shape[1]
    return hash_column(build_binary_column(offsets, inputs.ravel()))


def _hash_decimals(column: pl.Series, scale: int, hashes: Array) -> None:
    # Databases often export integer keys as decimals.
    integers = column.cast(pl.Int64, strict=False)
    if integers.cast(column.dtype, strict=False).eq_missing(column).all():
        hash_kernels.hash_words(to_readonly_array(integers), *hashes)
        return
    unscaled = column.to_physical()
    if scale <= 18 and unscaled.is_between(-(2**62), 2**62).all():
        _hash_fractions(to_readonly_array(unscaled.cast(pl.Int64)), 10**scale, hashes)
    else:
        hashes[:] = _hash_distinct_values(column)


def _hash_fractions(numerators: Array, denominator: int, hashes: Array) -> None:
    """Hash each fraction as an equal integer or float, or else by its encoding."""
    divisors = np.gcd(numerators, denominator)
    numerators = numerators // divisors
    denominators = denominator // divisors
    is_integer = denominators == 1
    words = np.where(is_integer, numerators, (numerators / denominators).view(np.int64))
    hash_kernels.hash_words(make_readonly(words), *hashes)
    is_float = (denominators & denominators - 1 == 0) & (np.abs(numerators) < 2**53)
    needs_encoding = ~(is_integer | is_float)
    offsets, data = hash_kernels.encode_fractions(
        numerators[needs_encoding], denominators[needs_encoding], ESCAPE_BYTE[0]
    )
    hashes[:, needs_encoding] = hash_column(build_binary_column(offsets, data))


def _hash_uint64(numbers: Array, hashes: Array) -> None:
    """Hash a common type of ids. The encodings of values past int64 differ in only eight bytes."""
    hash_kernels.hash_words(numbers.view(np.int64), *hashes)
    exceeds_int64 = numbers >= 2**63
    template = np.frombuffer(to_hash_input(2**63), np.uint8)
    encodings = np.tile(template, (int(exceeds_int64.sum()), 1))
    encodings[:, -9:-1] = numbers[exceeds_int64].astype("<u8").view(np.uint8).reshape(-1, 8)
    offsets = np.arange(len(encodings) + 1) * len(template)
    hashes[:, exceeds_int64] = hash_column(build_binary_column(offsets, encodings.ravel()))


def _hash_floats(column: pl.Series, hashes: Array) -> None:
    numbers = to_readonly_array(column)
    with np.errstate(invalid="ignore"):
        integers = numbers.astype(np.int64)
    bits = np.where(np.isnan(numbers), np.nan, numbers).view(np.int64)
    hash_kernels.hash_words(make_readonly(np.where(integers == numbers, integers, bits)), *hashes)
    exceeds_int64 = np.isfinite(numbers) & (np.abs(numbers) >= 2.0**63)
    if exceeds_int64.any():
        hashes[:, exceeds_int64] = _hash_distinct_values(column.filter(exceeds_int64))


def _hash_times(column: pl.Series, hashes: Array) -> None:
    ticks = to_readonly_array(column.to_physical().cast(pl.Int64))
    if has_nanosecond_unit(column.dtype):
        microseconds, nanoseconds = np.divmod(ticks, 1000)
    else:
        microseconds = ticks * MICROSECONDS_PER_DAY if column.dtype == pl.Date else ticks
        nanoseconds = np.zeros_like(ticks)
    heads = nanoseconds << 16 | int.from_bytes(ESCAPE_BYTE + _get_time_tag(column.dtype), "little")
    hash_kernels.hash_word_pairs(make_readonly(heads), make_readonly(microseconds), *hashes)


def _get_time_tag(dtype: pl.DataType) -> bytes:
    if isinstance(dtype, pl.Datetime):
        return b"z" if dtype.time_zone else b"w"
    if isinstance(dtype, pl.Date):
        return b"d"
    return b"h" if isinstance(dtype, pl.Time) else b"p"


def _hash_distinct_values(column: pl.Series) -> Array:
    """Run the scalar path once for each distinct value."""
    groups, first_rows = group_rows([column])
    group_hashes = [hash_value(value) for value in to_values(column.gather(first_rows))]
    return np.ascontiguousarray(np.array(group_hashes, np.uint64).reshape(-1, 2)[groups.ids].T)
