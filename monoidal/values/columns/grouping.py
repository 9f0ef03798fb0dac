"""Grouping of rows by equal keys, under the library's equality."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
import polars as pl

from monoidal._internal.jit import Array
from monoidal.values.columns import grouping_kernels
from monoidal.values.columns.buffers import (
    StringViews,
    lengths_to_offsets,
    make_readonly,
    to_readonly_array,
)
from monoidal.values.columns.collection_types import DType
from monoidal.values.columns.conversion import (
    normalize_column,
    to_column,
    to_key_column,
    to_keys,
    upcast_column,
)
from monoidal.values.key_dict import NormalizedKeyDict
from monoidal.values.keys import choose_key, get_flat_signature, normalize_key

#: `(partition_id, frame)` pairs.
type PartitionedFrames = list[tuple[int, pl.DataFrame]]


@dataclass(frozen=True)
class Groups:
    """The group id of each row: an int32 below `count`. A group may be empty."""

    ids: Array
    count: int

    @classmethod
    def create_single(cls, row_count: int) -> Groups:
        return cls(np.zeros(row_count, np.int32), 1)

    @classmethod
    def create_per_row(cls, row_count: int) -> Groups:
        return cls(np.arange(row_count, dtype=np.int32), row_count)

    @cached_property
    def sizes(self) -> Array:
        if self.count == 1:
            return np.array([len(self.ids)], np.int64)
        sizes: Array = grouping_kernels.count_by_group(self.ids, self.count)
        return sizes

    @cached_property
    def offsets(self) -> Array:
        """The start of each group in `row_indices`, followed by the row count."""
        return lengths_to_offsets(self.sizes)

    @cached_property
    def row_indices(self) -> Array:
        """The indices of all rows, stably sorted by group."""
        row_indices: Array = grouping_kernels.argsort_by_group(self.ids, self.offsets)
        return row_indices

    def sum_counts(self, counts: pl.Series) -> pl.Series:
        """Return the sum of `counts` for each group."""
        sums = grouping_kernels.sum_by_group(to_readonly_array(counts), self.ids, self.count)
        return pl.Series(sums)

    def filter_rows(self, mask: Array) -> Groups:
        return Groups(np.compress(mask, self.ids), self.count)

    def repeat_by_offsets(self, offsets: Array) -> Groups:
        """Return the groups of the elements of a list column that has these `offsets`."""
        return Groups(np.repeat(self.ids, np.diff(offsets)), self.count)


def group_by_keys(keys: Sequence[pl.Series], row_count: int) -> tuple[Groups, list[pl.Series]]:
    """Return the groups and their representative keys. Without `keys`, there is one group."""
    if not keys:
        return Groups.create_single(row_count), []
    groups, first_rows = group_rows(keys)
    return groups, [get_group_keys(key, groups, first_rows) for key in keys]


def estimate_key_count(sampled_keys: Sequence[pl.Series]) -> int:
    """Estimate the number of distinct keys in the table that the rows are sampled from.

    This is the bias-corrected Chao1 estimator. For skewed keys it is a lower bound.
    """
    groups, _ = group_rows(sampled_keys)
    singleton_count = np.count_nonzero(groups.sizes == 1)
    doubleton_count = np.count_nonzero(groups.sizes == 2)
    unseen_count = singleton_count * (singleton_count - 1) // (2 * (doubleton_count + 1))
    return groups.count + int(unseen_count)


def partition_frame(
    frame: pl.DataFrame, partition_ids: Array, partition_count: int
) -> PartitionedFrames:
    """Split `frame` by the `partition_ids` of its rows, and omit empty partitions."""
    if partition_count == 1 and frame.height:
        return [(0, frame)]
    groups = Groups(partition_ids, partition_count)
    contiguous_frame = frame.rechunk()  # Gathering from several chunks takes ten times as long.
    sorted_frame = contiguous_frame[groups.row_indices]
    return [
        (partition_id, sorted_frame.slice(start, end - start))
        for partition_id, (start, end) in enumerate(pairwise(groups.offsets.tolist()))
        if end > start
    ]


def get_group_keys(key: pl.Series, groups: Groups, first_rows: Array) -> pl.Series:
    """Return the normalized representative of each group's values of `key`."""
    if key.dtype != pl.Object:
        selects_all = len(first_rows) == len(key) and (first_rows[:-1] < first_rows[1:]).all()
        first_keys = key if selects_all else key[first_rows]
        return _normalize_keys(first_keys)
    values = key.to_list()
    first_values = [values[row] for row in first_rows.tolist()]
    group_keys = list(map(normalize_key, first_values))
    signatures = list(map(get_flat_signature, first_values))
    for group_id, value in zip(groups.ids.tolist(), values, strict=True):
        if value is first_values[group_id]:
            continue
        signature = signatures[group_id]
        if signature is None or signature != get_flat_signature(value):
            group_keys[group_id] = choose_key(group_keys[group_id], normalize_key(value))
    return to_key_column(group_keys, key.name)


def _normalize_keys(keys: pl.Series) -> pl.Series:
    """Apply `normalize_key` to a column of any type but Object."""
    if is_plain_struct(keys.dtype):
        fields = map(_normalize_keys, keys.alias("").struct.unnest())
        structs = pl.DataFrame({field.name: field for field in fields}).to_struct()
        if keys.null_count():
            is_valid = keys.alias("").is_not_null()
            structs = pl.select(pl.when(is_valid).then(structs.alias("structs"))).to_series()
        return structs.alias(keys.name)
    if keys.dtype.is_nested():
        return to_column(list(map(normalize_key, to_keys(keys))), keys.name)
    return normalize_column(keys)


def is_plain_struct(dtype: DType) -> bool:
    """Return whether `dtype` is a struct whose fields, at every depth, are structs or scalars."""
    if not isinstance(dtype, pl.Struct) or not dtype.fields:
        return False
    return all(
        is_plain_struct(field.dtype) or not field.dtype.is_nested() for field in dtype.fields
    )


def group_rows(keys: Sequence[pl.Series], within: Groups | None = None) -> tuple[Groups, Array]:
    """Return non-empty groups and the first row of each. `within` acts as an additional key."""
    if not len(keys[0]):
        return Groups(np.empty(0, np.int32), 0), np.empty(0, np.uint32)
    columns = [make_readonly(within.ids)] if within is not None and within.count > 1 else []
    if len(keys) == 1 and not columns:
        return _group_column(keys[0].alias(""))
    # Polars rechunks a column in place to export it, so each alias must be released after use.
    columns += [_to_integers(key.alias("")) for key in keys]
    return _group_compound(columns)


def _group_compound(columns: Sequence[Array]) -> tuple[Groups, Array]:
    """Factorize one word per row. If it is a hash, compare each row with its group's first row."""
    words, is_hashed = _combine_columns(columns)
    while True:
        groups, first_rows = _group_integers(words)
        if not is_hashed or groups.count == len(words):
            return groups, first_rows
        is_collision = np.zeros(len(words), np.bool_)
        for column in columns:
            grouping_kernels.mark_unequal_keys(column, groups.ids, first_rows, is_collision)
        if not is_collision.any():
            return groups, first_rows
        words += is_collision  # Linear probing: equal keys move to the next hash together.


def _combine_columns(columns: Sequence[Array]) -> tuple[Array, bool]:
    """Pack `columns` as digits of a mixed-radix int64, and hash those that no longer fit.

    Return the words, and whether they are hashes.
    """
    words = columns[0].astype(np.int64)
    _, range_size = _compute_range(columns[0])
    for column in columns[1:]:
        _, radix = _compute_range(column)
        range_size = min(range_size * radix, 2**63)
        if range_size < 2**63:
            grouping_kernels.append_digits(words, column, radix)
        else:
            grouping_kernels.append_to_hashes(words, column)
    return words, range_size == 2**63


def _to_integers(key: pl.Series) -> Array:
    """Return an int32 or int64 array whose elements are equal exactly where those of `key` are."""
    if not _is_fixed_width(key):
        return make_readonly(_group_column(key)[0].ids)
    if key.dtype.is_float():
        return to_readonly_array(normalize_column(key)).view(np.int64)
    key = key.to_physical()
    if key.dtype in (pl.Int32, pl.UInt32):  # The codes of a `Categorical` are unsigned.
        return to_readonly_array(key).view(np.int32)
    if key.dtype in (pl.Int8, pl.Int16, pl.UInt8, pl.UInt16):
        return make_readonly(to_readonly_array(key).astype(np.int32))
    key = upcast_column(key)
    if key.dtype in (pl.Int128, pl.UInt128):
        key = key.rank("dense")
    return to_readonly_array(key.cast(pl.Int64))


def _is_fixed_width(key: pl.Series) -> bool:
    """Whether every value is a number, in its physical type."""
    is_variable_width = key.dtype in (pl.Object, pl.String, pl.Binary) or key.dtype.is_nested()
    return not (is_variable_width or key.null_count())


def _group_column(key: pl.Series) -> tuple[Groups, Array]:
    if _is_fixed_width(key):
        return _group_integers(_to_integers(key))
    if is_plain_struct(key.dtype):
        return group_rows([key.is_null(), *key.struct.unnest()])
    if key.dtype == pl.Object or key.dtype.is_nested():
        return _group_objects(to_keys(key))
    if key.null_count():
        is_valid = to_readonly_array(key.is_not_null())
        groups, first_rows = group_rows([key.drop_nulls()])
        ids = np.full(len(key), groups.count, np.int32)
        ids[is_valid] = groups.ids
        first_rows = np.append(np.flatnonzero(is_valid)[first_rows], is_valid.argmin())
        return Groups(ids, groups.count + 1), first_rows.astype(np.uint32)
    text = StringViews.from_column(key)
    return _factorize(grouping_kernels.factorize_strings, len(key), text.views, text.addresses)


def _group_integers(keys: Array) -> tuple[Groups, Array]:
    keys = make_readonly(keys)
    min_key, range_size = _compute_range(keys)
    if range_size <= 4 * len(keys):
        return _factorize(grouping_kernels.factorize_range, len(keys), keys, min_key, range_size)
    keys = make_readonly(keys.astype(np.int64, copy=False))
    return _factorize(grouping_kernels.factorize_int64, len(keys), keys)


def _compute_range(integers: Array) -> tuple[int, int]:
    """Return the minimum of `integers`, and the size of the range up to their maximum."""
    minimum, maximum = grouping_kernels.compute_bounds(integers)
    return minimum, maximum - minimum + 1


def _group_objects(values: list[object]) -> tuple[Groups, Array]:
    ids_by_key: NormalizedKeyDict[int] = NormalizedKeyDict()
    entries = ids_by_key.entries
    register_key = ids_by_key.register_key
    ids = [entries.setdefault(register_key(value), len(entries)) for value in values]
    return _group_integers(np.array(ids, np.int64))


def _factorize(
    kernel: Callable[..., int], row_count: int, *arguments: Array | int
) -> tuple[Groups, Array]:
    ids = np.empty(row_count, np.int32)
    first_rows = np.empty(row_count, np.uint32)
    group_count = kernel(*arguments, ids, first_rows)
    return Groups(ids, group_count), first_rows[:group_count]
