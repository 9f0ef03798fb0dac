"""A mapper, a combiner and a reducer for Hadoop Streaming, or for any engine that sorts lines."""

from collections.abc import Iterable, Iterator, Sequence
from typing import IO, Any

import polars as pl

from monoidal._internal.errors import MonoidalError
from monoidal.formats.writers.output_schema import OutputSchema
from monoidal.formats.writers.table_writer import write_table
from monoidal.monoids.aggregator import Aggregator
from monoidal.monoids.bound_accumulator import InputTransform
from monoidal.monoids.execution.field_uses import get_aggregator_uses, get_selector_uses
from monoidal.monoids.execution.in_mapper import DEFAULT_MAX_BYTES
from monoidal.monoids.execution.state_table import StateTable
from monoidal.monoids.inputs.items import Items
from monoidal.runners.hadoop_streaming.line_codec import CHUNK_BYTES, REPORT_PREFIX, LineCodec
from monoidal.runners.hadoop_streaming.type_agreement import (
    SplitTypes,
    get_inferred_columns,
    make_undeclared_types_error,
    validate_type_agreement,
)
from monoidal.runners.iterator_aggregation import (
    MIN_BUCKET_COUNT,
    build_identity_frame,
    build_result_frame,
    combine_batches,
    get_output_names,
    merge_buckets,
)
from monoidal.values.column_uses import ColumnUses, Use
from monoidal.values.columns.conversion import concat_frames
from monoidal.values.columns.grouping import group_rows
from monoidal.values.columns.sorting.frame_sort import sort_frame
from monoidal.values.inferences import Inferences, validate_inferences


class StreamingJob:
    """The map, combine and reduce phases of one aggregation.

    >>> from monoidal import Record, Sum
    >>> job = StreamingJob(Record(kg=Sum("kg")), by=["fruit"])
    >>> lines = [*job.map([pl.DataFrame({"fruit": ["fig", "fig"], "kg": [1, 2]})], {})]
    >>> job.reduce(job.combine(sorted(lines * 2))).rows()
    [('fig', 6)]
    """

    def __init__(
        self, aggregator: Aggregator[Any, Any, Any], by: Sequence[str], where: str | None = None
    ) -> None:
        self._aggregator = aggregator.validate_commutative()
        self._key_names = list(dict.fromkeys(by))
        self._output_names = get_output_names(aggregator, self._key_names)
        self._filter = None if where is None else InputTransform.from_source(where, is_filter=True)
        self._table = StateTable(aggregator.plan, len(self._key_names))
        description = f"{aggregator} by {self._key_names}"
        if where:
            description += f" where {where}"
        self._codec = LineCodec(description, self._table)

    @property
    def columns(self) -> tuple[str, ...] | None:
        """The columns that the mapper reads, or None if it may read any."""
        field_names = self._aggregator.plan.columns
        if field_names is None:
            return None
        names = {*self._key_names, *field_names}
        if self._filter:
            names.update(self._filter.selector.columns or ())
        return tuple(sorted(names))

    def get_column_uses(self) -> ColumnUses:
        """Return how the mapper uses each column, so that it is read as `Aggregate` reads it."""
        uses = get_aggregator_uses(self._aggregator.plan)
        uses |= ColumnUses.from_names(self._key_names, Use.KEY | Use.COPIED)
        if self._filter:
            uses |= get_selector_uses(self._filter.selector, Use.COMPUTED)
        return uses

    def map(
        self,
        frames: Iterable[pl.DataFrame],
        types: SplitTypes,
        max_bytes: int = DEFAULT_MAX_BYTES,
        inferences: Inferences | None = None,
    ) -> Iterator[bytes]:
        """Yield a type report, then a line per key for each flush of `max_bytes` of states."""
        inferred_columns = get_inferred_columns(types)
        yield self._codec.encode_report(types, inferences or {})
        if not self._key_names:  # A global aggregation has one row even for an empty input.
            yield from self._codec.encode_lines(build_identity_frame(self._table), inferred_columns)
        batches = (
            ([*map(frame.get_column, self._key_names)], Items(frame))
            for frame in map(self._filter_rows, frames)
        )
        partial_states = combine_batches(self._table, batches, MIN_BUCKET_COUNT, max_bytes)
        for states in merge_buckets(self._table, partial_states):
            yield from self._codec.encode_lines(states, inferred_columns)

    def combine(self, lines: Iterable[bytes]) -> Iterator[bytes]:
        """Yield one line per run of equal keys, in input order, and then the type reports."""
        report_lines: set[bytes] = set()
        for states, inferred_columns in self._merge_chunks(lines, report_lines):
            yield from self._codec.encode_lines(states, inferred_columns)
        yield from (line + b"\n" for line in sorted(report_lines))

    def reduce(self, lines: Iterable[bytes]) -> pl.DataFrame:
        """Return the results of the sorted `lines`, as serializable columns sorted by value."""
        report_lines: set[bytes] = set()
        inferred_columns: set[str] = set()
        frames = []
        for states, chunk_columns in self._merge_chunks(lines, report_lines):
            frames.append(build_result_frame(self._aggregator, self._table, states))
            inferred_columns |= chunk_columns
        reports = list(map(self._codec.decode_report, sorted(report_lines)))
        validate_inferences([("one mapper", inferences) for types, inferences in reports if types])
        validate_type_agreement(types for types, _ in reports)
        if inferred_columns and not reports:  # Another reducer received the reports.
            raise make_undeclared_types_error(sorted(inferred_columns))
        results = concat_frames(frames)
        keys = self._table.get_keys(results)
        distinct_key_count = group_rows(keys)[0].count if keys else 1
        if results.height > distinct_key_count:
            raise MonoidalError("the reducer's input is not sorted: a key's lines are not adjacent")
        return sort_frame(results)

    def write_results(self, file: IO[bytes], results: pl.DataFrame, output_format: str) -> None:
        schema = OutputSchema.from_names(self._output_names)
        if results.height:
            names_by_index = dict(zip(results.columns, self._output_names, strict=True))
            schema.quoting.add_frame(results.rename(names_by_index))
        write_table(file, [results], schema, output_format)

    def _filter_rows(self, frame: pl.DataFrame) -> pl.DataFrame:
        if self._filter is None:
            return frame
        return frame.filter(pl.Series(self._filter.compute_mask(Items(frame))))

    def _merge_chunks(
        self, lines: Iterable[bytes], report_lines: set[bytes]
    ) -> Iterator[tuple[pl.DataFrame, set[str]]]:
        """Apply `LineCodec.merge_lines` chunk by chunk. Add the type reports to `report_lines`."""
        chunk = []
        remaining_bytes = CHUNK_BYTES
        for line in lines:
            if line.startswith(REPORT_PREFIX):
                report_lines.add(line.rstrip())
                continue
            chunk.append(line)
            remaining_bytes -= len(line)
            if remaining_bytes < 0:
                states, inferred_columns = self._codec.merge_lines(chunk)
                if states.height > 1:
                    yield states.head(-1), inferred_columns
                # The last key may continue in the next chunk. To amortize decoding its state
                # again, that chunk is at least as large as the state.
                chunk = list(self._codec.encode_lines(states.tail(1), inferred_columns))
                remaining_bytes = max(CHUNK_BYTES, len(chunk[0]))
        if chunk:
            yield self._codec.merge_lines(chunk)
