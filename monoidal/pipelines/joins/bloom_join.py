"""The Bloom join: shuffle only those rows of the large table that may have a match."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import apache_beam as beam
import numpy as np
import polars as pl

from monoidal._internal.jit import Array
from monoidal.pipelines.batch import Batch, make_batch
from monoidal.pipelines.joins.join_inputs import JoinInputs, SideMapper
from monoidal.pipelines.joins.join_plan import get_other_side
from monoidal.pipelines.joins.shuffle_join import PartitionByKey, join_partitions
from monoidal.pipelines.metrics import increment_counters
from monoidal.pipelines.relational.gather import gather_rows
from monoidal.pipelines.shuffle.exchange import Block, Shuffle, read_block_frames
from monoidal.pipelines.stages.materialization import FlattenBatches
from monoidal.sketches import Bloom, BloomFilter
from monoidal.values.columns.grouping import Groups
from monoidal.values.columns.hash_kernels import reduce_to_range

_FALSE_POSITIVE_RATE = 0.01
#: The tag of rows that passed the filter. Any other batch is an output of unmatched rows.
_CANDIDATE_TAG = 1


def apply_bloom_join(inputs: JoinInputs, small_side: int) -> beam.PCollection:
    spec = inputs.spec
    partitions = inputs.partitions
    large_side = get_other_side(small_side)
    keeps_unmatched = spec.keeps_unmatched(large_side)
    pruned = inputs.map_side(
        "Prune",
        _PruneRows(spec, large_side, partitions),
        needs_plan=keeps_unmatched,
        filters=build_filters(inputs, small_side),
    )
    candidates = pruned | "Candidates" >> beam.Filter(lambda batch: batch.tag == _CANDIDATE_TAG)
    shuffle_inputs = [
        inputs.map_side("Partition", PartitionByKey(spec, small_side, partitions)),
        inputs.map_side("Partition", PartitionByKey(spec, large_side, partitions), candidates),
    ]
    results = join_partitions(inputs, shuffle_inputs)
    if not keeps_unmatched:
        return results
    unmatched = pruned | "Unmatched" >> beam.Filter(lambda batch: batch.tag != _CANDIDATE_TAG)
    return (unmatched, results) | FlattenBatches()


def build_filters(inputs: JoinInputs, side: int) -> beam.pvalue.AsDict:
    """Return a filter for each partition, sized for its own keys so that none is too large."""
    return beam.pvalue.AsDict(
        inputs.map_side("Hash keys", _PartitionKeyHashes(inputs.spec, side, inputs.partitions))
        | "Shuffle hashes" >> Shuffle()
        | "Build filters" >> beam.MapTuple(_build_filter)
    )


def query_filters(filters: Mapping[int, BloomFilter], hashes: Array, partitions: int) -> Array:
    """Return whether each of the key `hashes` may occur in `filters`."""
    groups = Groups(reduce_to_range(hashes, partitions), partitions)
    may_match = np.zeros(len(hashes), bool)
    for partition, bloom_filter in filters.items():
        indices = groups.row_indices[groups.offsets[partition] : groups.offsets[partition + 1]]
        if len(indices):
            may_match[indices] = bloom_filter.contains(hashes.take(indices).view(np.int64))
    return may_match


class _PartitionKeyHashes(SideMapper):
    """The filters contain hashes, so that a key of several columns is one value."""

    def map_frame(self, frame: pl.DataFrame) -> Iterator[Batch]:
        hashes = pl.Series("hash", self.hash_keys(frame).view(np.int64)).unique()
        unsigned_hashes = hashes.to_numpy(writable=True).view(np.uint64)
        partition_ids = reduce_to_range(unsigned_hashes, self.partitions)
        yield from self.make_shuffle_inputs(hashes.to_frame(), partition_ids, self.side)


def _build_filter(partition: int, blocks: Iterable[Block]) -> tuple[int, BloomFilter]:
    columns = [frame["hash"] for _, frame in read_block_frames(blocks) if frame.height]
    hashes = pl.concat([pl.Series(dtype=pl.Int64), *columns]).unique()
    bloom_filter: BloomFilter = Bloom(capacity=len(hashes) + 1, error=_FALSE_POSITIVE_RATE)(hashes)
    increment_counters(bytes_broadcast=bloom_filter.bits.nbytes)
    return partition, bloom_filter


class _PruneRows(SideMapper):
    def prepare(self, **side_inputs: Any) -> None:
        super().prepare(**side_inputs)
        self._filters: dict[int, BloomFilter] = side_inputs["filters"]

    def map_frame(self, frame: pl.DataFrame) -> Iterator[Batch]:
        may_match = query_filters(self._filters, self.hash_keys(frame), self.partitions)
        yield make_batch(gather_rows(frame, np.flatnonzero(may_match)), tag=_CANDIDATE_TAG)
        if self.spec.keeps_unmatched(self.side) and not may_match.all():
            unmatched_rows = gather_rows(frame, np.flatnonzero(~may_match))
            yield self.create_plan(frame).make_unpaired_batch(self.side, unmatched_rows)
