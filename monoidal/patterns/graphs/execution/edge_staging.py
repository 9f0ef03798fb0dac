"""The first job, which writes the parsed edges to files and summarizes each batch.

The summaries determine what depends on all edges: the id type and the partition bounds.
"""

import math
import secrets
from dataclasses import dataclass
from functools import partial
from typing import TypedDict, cast

import apache_beam as beam
import numpy as np
import polars as pl

from monoidal._internal.errors import MonoidalError, format_argument
from monoidal._internal.jit import Array
from monoidal.formats.inference.types.value_parsers import NULL_TOKENS
from monoidal.patterns.graphs.execution.shuffle_job import ParallelFlatMapFn
from monoidal.patterns.graphs.input.edge_columns import ENDPOINTS
from monoidal.patterns.graphs.store.graph_layout import GraphLayout
from monoidal.patterns.graphs.store.work_directory import WorkDirectory
from monoidal.pipelines.batch import Batch
from monoidal.values.columns.buffers import to_readonly_array
from monoidal.values.columns.column_hashing import hash_column

_MAX_EDGES_PER_PARTITION = 2_500_000
_MAX_PARTITION_COUNT = 4096
_MIN_EDGES_PER_CORE = 200_000
_ASSUMED_CORE_COUNT = 4
_SAMPLES_PER_BATCH = 256
_DIGEST_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_INTEGER_ID = r"^(0|-?[1-9][0-9]{0,17})(\.0+)?$"
_SUMMARY_FILE = "summaries.json"


class _BatchSummary(TypedDict):
    file_name: str
    row_count: int
    has_text_ids: bool
    has_int32_ids: bool
    has_integer_weights: bool
    #: The smallest id, such as `NA`, that would be null in a column of numbers.
    null_token: str | None
    source_sample: list[int | str]
    digest: int


@dataclass(frozen=True)
class StagedEdges:
    """The output of `stage_edges`."""

    directory: WorkDirectory
    summaries: list[_BatchSummary]

    @classmethod
    def from_directory(cls, directory: WorkDirectory) -> StagedEdges:
        return cls(directory, directory.read_json(_SUMMARY_FILE))

    @property
    def file_names(self) -> list[str]:
        return [summary["file_name"] for summary in self.summaries]

    @property
    def digest(self) -> str:
        """A hash of the edges that does not depend on their order or their batches."""
        return f"{sum(summary['digest'] for summary in self.summaries) % 2**64:016x}"

    def choose_layout(self, partition_count: int | None, partitioning: str) -> GraphLayout:
        partition_count = partition_count or self._choose_partition_count()
        has_text_ids = any(summary["has_text_ids"] for summary in self.summaries)
        if not has_text_ids:
            self._reject_null_tokens()
        range_bounds = None
        if partitioning == "range":
            range_bounds = self._compute_range_bounds(partition_count, has_text_ids)
        return GraphLayout(
            has_text_ids=has_text_ids,
            has_int32_ids=all(summary["has_int32_ids"] for summary in self.summaries),
            has_integer_weights=all(summary["has_integer_weights"] for summary in self.summaries),
            partition_count=partition_count,
            range_bounds=range_bounds,
        )

    def _choose_partition_count(self) -> int:
        row_count = sum(summary["row_count"] for summary in self.summaries)
        count_for_cores = min(row_count // _MIN_EDGES_PER_CORE, _ASSUMED_CORE_COUNT)
        count_for_memory = math.ceil(row_count / _MAX_EDGES_PER_PARTITION)
        return max(1, count_for_cores, min(count_for_memory, _MAX_PARTITION_COUNT))

    def _reject_null_tokens(self) -> None:
        tokens = filter(None, (summary["null_token"] for summary in self.summaries))
        if token := min(tokens, default=None):
            raise MonoidalError(
                f"an edge has the vertex {token!r}, and all other vertices are numbers; remove it,"
                f" or for a table set {format_argument('null', token)} and `bad_rows='FILE'`"
            )

    def _compute_range_bounds(self, partition_count: int, has_text_ids: bool) -> list[int | str]:
        """Return the source ids that divide the edges into ranges of about equal size."""
        samples: list[tuple[int | str, float]] = []
        for summary in self.summaries:
            rows_per_sample = summary["row_count"] / len(summary["source_sample"])
            for source in map(str, summary["source_sample"]):
                source_id = source if has_text_ids else int(source.partition(".")[0])
                samples.append((source_id, rows_per_sample))
        if not samples:
            return []
        samples.sort()
        cumulative_rows = np.cumsum([row_count for _, row_count in samples])
        quantiles = cumulative_rows[-1] * np.arange(1, partition_count) / partition_count
        return [samples[index][0] for index in np.searchsorted(cumulative_rows, quantiles)]


def stage_edges(
    batches: beam.PCollection, is_text: bool, directory: WorkDirectory, computes_digest: bool
) -> None:
    """Apply the staging steps. With `is_text`, the types of string columns are inferred."""
    stage_batch = partial(_stage_batch, is_text, directory, computes_digest)
    summaries = batches | "Stage" >> beam.ParDo(ParallelFlatMapFn(stage_batch))
    write_summaries = beam.Map(
        lambda _, summary_list: directory.write_json(_SUMMARY_FILE, summary_list),
        beam.pvalue.AsList(summaries),
    )
    batches.pipeline | "Once" >> beam.Impulse() | "WriteSummaries" >> write_summaries


def _stage_batch(
    is_text: bool, directory: WorkDirectory, computes_digest: bool, batch: Batch
) -> list[_BatchSummary]:
    if not len(batch):
        return []
    edges = pl.DataFrame([_infer_column_type(column, is_text) for column in batch.frame])
    if edges["source"].dtype != edges["target"].dtype:
        edges = edges.cast({"source": pl.String, "target": pl.String})
    has_int32_ids = all(_fits_int32(edges[endpoint]) for endpoint in ENDPOINTS)
    stored_edges = edges.cast(dict.fromkeys(ENDPOINTS, pl.Int32)) if has_int32_ids else edges
    # A retried bundle leaves a file that no summary refers to.
    file_name = f"{secrets.token_hex(8)}.arrow"
    directory.write_frame(file_name, stored_edges)

    has_text_ids = edges["source"].dtype == pl.String
    null_tokens = []
    if has_text_ids and is_text:
        null_tokens = _find_null_tokens(edges)
        has_text_ids = not _has_integer_like_ids(edges, null_tokens)
    summary = _BatchSummary(
        file_name=file_name,
        row_count=len(edges),
        has_text_ids=has_text_ids,
        has_int32_ids=has_int32_ids,
        has_integer_weights=pl.Float64 not in edges.dtypes,
        null_token=min(null_tokens, default=None),
        source_sample=edges["source"].gather_every(len(edges) // _SAMPLES_PER_BATCH + 1).to_list(),
        digest=_compute_digest(edges) if computes_digest else 0,
    )
    return [summary]


def _find_null_tokens(edges: pl.DataFrame) -> list[str]:
    id_columns = (edges[endpoint] for endpoint in ENDPOINTS)
    return [token for ids in id_columns for token in ids.filter(ids.is_in(NULL_TOKENS)).unique()]


def _has_integer_like_ids(edges: pl.DataFrame, null_tokens: list[str]) -> bool:
    """Return whether all ids are like `7` or `7.0`. They stay text until all batches agree."""
    for endpoint in ENDPOINTS:
        ids = edges[endpoint].replace(null_tokens, "0") if null_tokens else edges[endpoint]
        # The first id alone rules out most text columns.
        if not ids.head(1).str.contains(_INTEGER_ID).all():
            return False
        if not ids.str.contains(_INTEGER_ID).all():
            return False
    return True


def _fits_int32(ids: pl.Series) -> bool:
    if ids.dtype != pl.Int64:
        return False
    return all(-(2**31) <= cast(int, bound or 0) < 2**31 for bound in (ids.min(), ids.max()))


def _infer_column_type(column: pl.Series, is_text: bool) -> pl.Series:
    """Cast `column` to integers if that is lossless. The id `007` is distinct from `7`."""
    is_id = column.name in ENDPOINTS
    is_unparsed = is_text and column.dtype == pl.String
    if is_unparsed or column.dtype.is_integer():
        integers = column.cast(pl.Int64, strict=False)
        is_integer = integers.null_count() == column.null_count()
        if is_integer and not (is_id and is_unparsed and _is_padded(column, integers)):
            return integers
    return column.cast(pl.String if is_id else pl.Float64)


def _is_padded(texts: pl.Series, integers: pl.Series) -> bool:
    """Return whether any text is longer than its canonical form, like `007`, `+7` or `-0`."""
    values = to_readonly_array(integers.drop_nulls())
    magnitudes = np.abs(values).view(np.uint64)
    canonical_length = len(values) + np.count_nonzero(values < 0)
    for exponent in range(1, len(str(magnitudes.max(initial=0)))):
        canonical_length += np.count_nonzero(magnitudes >= 10**exponent)
    return bool(texts.str.len_bytes().cast(pl.Int64).sum() > canonical_length)


def _compute_digest(edges: pl.DataFrame) -> int:
    row_hashes = np.zeros(len(edges), np.uint64)
    for column in edges:
        row_hashes = _mix_hashes(row_hashes) + hash_column(column)[0]
    return int(_mix_hashes(row_hashes).sum())


def _mix_hashes(hashes: Array) -> Array:
    mixed_hashes: Array = (hashes ^ (hashes >> np.uint64(29))) * _DIGEST_MULTIPLIER
    return mixed_hashes
