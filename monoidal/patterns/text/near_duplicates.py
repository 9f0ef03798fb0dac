"""Near-duplicate documents, by shingling, MinHash and locality-sensitive hashing."""

from collections.abc import Iterator
from functools import partial

import apache_beam as beam
import numpy as np
import polars as pl

from monoidal._internal.errors import MonoidalError
from monoidal._internal.validation import validate_integer, validate_number
from monoidal.monoids.inputs.items import Items
from monoidal.patterns.text.similarity import (
    LshBands,
    compute_shingles,
    iter_similar_pairs,
    union_shingles,
)
from monoidal.patterns.text.text_transform import TextTransform
from monoidal.patterns.text.tokenizer import Tokenizer
from monoidal.pipelines.metrics import count_rows
from monoidal.pipelines.stages.frame_transforms import FramesByTag, ReducePartitions
from monoidal.pipelines.stages.partitioners import HashPartition
from monoidal.values.columns.buffers import split_list_column
from monoidal.values.columns.conversion import concat_columns, concat_frames
from monoidal.values.columns.grouping import group_by_keys, group_rows

_MIN_THRESHOLD = 0.01
_DEFAULT_TAG = 0
#: Distinguishes bucket memberships from documents in the shuffle that joins them.
_MEMBERSHIP_TAG = 1


class NearDuplicates(TextTransform):
    """Output each pair of documents, `left` and `right`, whose `similarity` reaches `threshold`.

    >>> posts = [{"id": 1, "text": "a b c d e f"}, {"id": 2, "text": "A b, c d e!"}]
    >>> with beam.Pipeline(runner="FnApiRunner") as p:
    ...     _ = p | beam.Create(posts) | NearDuplicates("id", "text", 0.7) | beam.Map(print)
    {'left': 1, 'right': 2, 'similarity': 0.75}

    The similarity is the exact Jaccard index of the documents' shingle sets. MinHash only selects
    the pairs to compare, and misses one in a thousand of those exactly at the threshold.

    Args:
        id: The document id column. Rows with equal ids are parts of one document.
        text: The name of the text column.
        threshold: The minimum similarity, from 0.01 to 1.
        shingle: The number of consecutive words in a shingle.
        pattern: As for `WordCount`.
        keep_case: As for `WordCount`.
        partitions: The number of shuffle partitions.

    Raises:
        MonoidalError: If an argument is invalid, or the input has merging windows. The job fails
            if a column does not exist, or a row with words has a null id.
    """

    def __init__(
        self,
        id: str,
        text: str,
        threshold: float = 0.8,
        *,
        shingle: int = 3,
        pattern: str | None = None,
        keep_case: bool = False,
        partitions: int | None = None,
    ) -> None:
        super().__init__([text, id], pattern, keep_case, partitions)
        self._threshold = validate_number("threshold", threshold, _MIN_THRESHOLD, 1)
        self._shingle_size = min(validate_integer("shingle", shingle), 1 << 62)

    def expand_batches(self, batches: beam.PCollection) -> beam.PCollection:
        by_id = partial(HashPartition, ["id"], self._partitions)
        by_bucket = partial(HashPartition, ["bucket"], self._partitions)
        shingle_rows = partial(_shingle_rows, self._tokenizer, self._columns, self._shingle_size)
        bands = LshBands.from_threshold(self._threshold)
        documents = (
            batches
            | count_rows("rows_in")
            | "Shingle" >> by_id(shingle_rows)
            | "Assign buckets" >> ReducePartitions(partial(_build_documents, bands))
        )
        memberships = (
            documents
            | "List memberships" >> by_bucket(_list_memberships)
            | "Drop singletons" >> ReducePartitions(_drop_singleton_buckets)
        )
        # Shingle sets are sent only to the buckets that have several documents.
        join_inputs = (
            documents | "Partition documents" >> by_id(),
            memberships | "Partition memberships" >> by_id(tag=_MEMBERSHIP_TAG),
        )
        return (
            join_inputs
            | "Attach shingles" >> ReducePartitions(_join_documents)
            | "Partition candidates" >> by_bucket()
            | "Compare" >> ReducePartitions(partial(_compare_candidates, self._threshold))
            | count_rows("rows_out")
        )


def _shingle_rows(
    tokenizer: Tokenizer, columns: list[str], shingle_size: int, frame: pl.DataFrame
) -> Iterator[pl.DataFrame]:
    """Yield the `id` and `shingles` of each row that has words."""
    texts, ids = (Items(frame).get_field(name).column for name in columns)
    shingles = compute_shingles(tokenizer.tokenize(texts), frame.height, shingle_size)
    rows = pl.DataFrame({"id": ids, "shingles": shingles}).filter(shingles.list.len() > 0)
    if rows["id"].null_count():
        raise MonoidalError(f"a row with text has a null in the id column {columns[1]!r}")
    yield rows


def _build_documents(bands: LshBands, frames_by_tag: FramesByTag) -> Iterator[pl.DataFrame]:
    """Merge the rows of each `id` into a set of `shingles`, and compute its `buckets`."""
    if not frames_by_tag:
        yield pl.DataFrame(schema=["id", "shingles", "buckets"])
        return
    rows = concat_frames(frames_by_tag[_DEFAULT_TAG])
    documents, (ids,) = group_by_keys([rows["id"]], rows.height)
    shingle_sets = union_shingles(rows["shingles"], documents)
    buckets = bands.compute_buckets(shingle_sets)
    yield pl.DataFrame({"id": ids, "shingles": shingle_sets, "buckets": buckets})


def _list_memberships(documents: pl.DataFrame) -> Iterator[pl.DataFrame]:
    if documents.height:
        offsets, buckets = split_list_column(documents["buckets"])
        ids = documents["id"].gather(np.repeat(np.arange(documents.height), np.diff(offsets)))
        yield pl.DataFrame({"bucket": buckets, "id": ids})


def _drop_singleton_buckets(frames_by_tag: FramesByTag) -> Iterator[pl.DataFrame]:
    memberships = concat_frames(frames_by_tag[_DEFAULT_TAG])
    buckets, _ = group_rows([memberships["bucket"]])
    yield memberships.filter(buckets.sizes[buckets.ids] > 1)


def _join_documents(frames_by_tag: FramesByTag) -> Iterator[pl.DataFrame]:
    """Yield the document of each membership, with its `bucket`."""
    yield pl.DataFrame(schema=["bucket"])  # The next shuffle must run even without candidates.
    if _MEMBERSHIP_TAG not in frames_by_tag:
        return
    documents = concat_frames(frames_by_tag[_DEFAULT_TAG])
    memberships = concat_frames(frames_by_tag[_MEMBERSHIP_TAG])
    # The documents come first, so the first row with each id is its document.
    groups, first_rows = group_rows([concat_columns([documents["id"], memberships["id"]])])
    document_indices = first_rows[groups.ids[documents.height :]]
    yield documents[document_indices].with_columns(memberships["bucket"])


def _compare_candidates(threshold: float, frames_by_tag: FramesByTag) -> Iterator[pl.DataFrame]:
    if frames_by_tag:
        yield from iter_similar_pairs(concat_frames(frames_by_tag[_DEFAULT_TAG]), threshold)
    else:
        yield pl.DataFrame(schema={"left": pl.Null, "right": pl.Null, "similarity": pl.Float64})
