"""The skew join: spread a hot key's rows over partitions, and replicate their matches to each."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import apache_beam as beam
import numpy as np
import polars as pl
from apache_beam.pvalue import AsIter, AsList

from monoidal._internal.jit import Array
from monoidal.pipelines.batch import Batch, make_batch
from monoidal.pipelines.joins.join_inputs import JoinInputs, SideMapper
from monoidal.pipelines.joins.join_plan import LEFT, SIDES
from monoidal.pipelines.joins.key_index import KeyIndex, get_non_null_mask
from monoidal.pipelines.joins.shuffle_join import REPLICA_TAGS, PartitionByKey, join_partitions
from monoidal.pipelines.relational.gather import (
    estimate_rows_per_batch,
    gather_rows,
    iter_repeated_indices,
)
from monoidal.sketches import HeavyHitters

#: A key contributes at most about 1/4 of the mean partition size to any one partition.
_SHARES_PER_PARTITION = 4
_MAX_COUNTERS = 1 << 16
_MAX_SAMPLED_ROWS = 1 << 15

#: `((side, key_hash), row_count)`. The hash None stands for all infrequent keys.
type _KeyCount = tuple[tuple[int, int | None], int]


class _HotKey(NamedTuple):
    key_hash: int
    row_count: int
    side: int
    partition_count: int


def apply_skew_join(inputs: JoinInputs) -> beam.PCollection:
    spec = inputs.spec
    partitions = inputs.partitions
    hot_keys = observe_hot_keys(inputs)
    shuffle_inputs = [
        inputs.map_side("Partition", SpreadHotKeys(spec, side, partitions), hot_keys=hot_keys)
        for side in SIDES
    ]
    return join_partitions(inputs, shuffle_inputs)


def observe_hot_keys(inputs: JoinInputs) -> AsList:
    """Return the side input `hot_keys` of `SpreadHotKeys`."""
    spec = inputs.spec
    partitions = inputs.partitions
    # A semi or anti join outputs left rows, which must not be replicated, and sends distinct
    # right keys.
    spreadable_sides = [LEFT] if spec.is_filter else SIDES
    estimates = [
        inputs.map_side("Sketch", _EstimateKeyCounts(spec, side, partitions))
        for side in spreadable_sides
    ]
    # Sums, unlike merged sketches, are the same each time that an engine recomputes them.
    counts = estimates | beam.Flatten() | beam.FlatMap(_iter_key_counts) | beam.CombinePerKey(sum)
    find_hot_keys = beam.FlatMap(_find_hot_keys, AsIter(counts), partitions)
    return AsList(counts.pipeline | beam.Impulse() | "Find hot keys" >> find_hot_keys)


class _EstimateKeyCounts(SideMapper):
    def map_frame(self, frame: pl.DataFrame) -> Iterator[Batch]:
        sample = frame
        if frame.height > _MAX_SAMPLED_ROWS:
            indices = np.random.default_rng(0).integers(0, frame.height, _MAX_SAMPLED_ROWS)
            sample = gather_rows(frame, indices)
        hashes = self.hash_keys(sample).view(np.int64)
        non_null_mask = get_non_null_mask(self.select_keys(sample))
        if non_null_mask is not None:
            hashes = hashes[non_null_mask]
        capacity = min(2 * _SHARES_PER_PARTITION * self.partitions, _MAX_COUNTERS)
        counts = {
            hitter["value"]: hitter["lower"] * frame.height // sample.height
            for hitter in HeavyHitters(capacity=capacity)(hashes)
        }
        counts[None] = frame.height - sum(counts.values())
        estimates = pl.DataFrame({"hash": list(counts), "row_count": list(counts.values())})
        yield make_batch(estimates, tag=self.side)


def _iter_key_counts(batch: Batch) -> Iterator[_KeyCount]:
    for key_hash, row_count in batch.frame.iter_rows():
        yield (batch.tag, key_hash), row_count


def _find_hot_keys(_: bytes, counts: Iterable[_KeyCount], partitions: int) -> Iterator[_HotKey]:
    total_rows = sum(row_count for _key, row_count in counts)
    for (side, key_hash), row_count in counts:
        if key_hash is None:
            continue
        share_count = _SHARES_PER_PARTITION * partitions * row_count // total_rows
        if share_count > 1:
            yield _HotKey(key_hash, row_count, side, min(share_count, partitions))


class SpreadHotKeys(PartitionByKey):
    """Sends a hot key to consecutive partitions, starting at that of its hash.

    The side with more rows of the key goes round-robin, and the other side is replicated.
    """

    def prepare(self, **side_inputs: Any) -> None:
        super().prepare(**side_inputs)
        # If a key is hot on both sides, the entry with more rows sorts last and is kept.
        by_hash = {key.key_hash: key for key in sorted(side_inputs["hot_keys"])}
        hot_keys = by_hash.values()
        self._hot_index = KeyIndex([pl.Series(list(by_hash), dtype=pl.Int64)], len(by_hash))
        self._is_spread = np.array([key.side == self.side for key in hot_keys], bool)
        self._partition_counts = np.array([key.partition_count for key in hot_keys], np.int32)

    def map_frame(self, frame: pl.DataFrame) -> Iterator[Batch]:
        frame = self.trim_frame(frame)
        hashes = self.hash_keys(frame)
        partition_ids = self.assign_partitions(frame, hashes)
        hash_column = pl.Series(hashes.view(np.int64))
        hot_indices, hot_key_ids = self._hot_index.find_matches([hash_column], frame.height)
        is_spread = self._is_spread.take(hot_key_ids)
        partition_counts = self._partition_counts.take(hot_key_ids)

        if is_spread.any():
            spread_indices = hot_indices[is_spread]
            # A key's first row keeps its partition, so that the other side's originals match.
            ranks = self._rank_within_keys(frame, spread_indices)
            partition_ids[spread_indices] += ranks % partition_counts[is_spread]
            partition_ids %= self.partitions
        yield from self.make_shuffle_inputs(frame, partition_ids, self.side)

        replicated_indices = hot_indices[~is_spread]
        replica_counts = partition_counts[~is_spread] - 1
        max_rows = estimate_rows_per_batch(frame)
        for originals, repetitions in iter_repeated_indices(replica_counts, max_rows):
            indices = replicated_indices.take(originals)
            distances = repetitions.astype(np.int32) + 1
            targets = (partition_ids.take(indices) + distances) % self.partitions
            replicas = gather_rows(frame, indices)
            yield from self.make_shuffle_inputs(replicas, targets, REPLICA_TAGS[self.side])

    def _rank_within_keys(self, frame: pl.DataFrame, indices: Array) -> Array:
        """Number the rows at `indices` from 0, separately for each key."""
        keys = [key.gather(indices) for key in self.select_keys(frame)]
        groups = KeyIndex(keys, len(indices)).groups
        group_starts = np.repeat(groups.offsets[:-1], groups.sizes)
        ranks = np.empty(len(indices), np.int32)
        ranks[groups.row_indices] = np.arange(len(indices)) - group_starts
        return ranks
