"""The reduce side of an aggregation: merges each partition's blocks, and outputs the results."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import apache_beam as beam
import polars as pl
from apache_beam.utils.windowed_value import WindowedValue

from monoidal.monoids.execution.distinct_counts import DistinctCountPlan
from monoidal.monoids.execution.state_table import StateTable
from monoidal.monoids.execution.table_merger import TableMerger
from monoidal.pipelines.aggregation.mappers import BlockTag
from monoidal.pipelines.batch import Batch, make_batch
from monoidal.pipelines.metrics import count_output_rows
from monoidal.pipelines.shuffle.exchange import Block, make_shuffle_input, read_block_frames
from monoidal.pipelines.stages.frame_transforms import ThreadedDoFn
from monoidal.values.columns.column_hashing import compute_partition_ids
from monoidal.values.fields import FieldValidator

#: Returns the output elements for a state frame, given whether the input elements were batches.
type Presenter = Callable[[pl.DataFrame, bool], Iterable[object]]


class MergeInReducer(ThreadedDoFn):
    """Merges small partitions together, and a large one while the next is read.

    It fails if no mapper reports one of `required_fields`.
    """

    def __init__(
        self,
        table: StateTable,
        present: Presenter,
        required_fields: frozenset[str] = frozenset(),
        *,
        runs_user_code: bool = False,
    ) -> None:
        self._table = table
        self._present = present
        self._required_fields = required_fields
        self.runs_user_code = runs_user_code

    def start_bundle(self) -> None:
        super().start_bundle()
        self._reset_merger()
        #: Has the window, timestamp and pane of the buffered partitions.
        self._template: WindowedValue | None = None

    def process(
        self,
        element: tuple[int, Iterable[Block]],
        window: Any = beam.DoFn.WindowParam,
        pane: Any = beam.DoFn.PaneInfoParam,
    ) -> Iterator[WindowedValue]:
        template = WindowedValue(None, window.max_timestamp(), (window,), pane)
        is_new_window = self._template is None or template.windows != self._template.windows
        # A late firing repeats the keys of its window, so it is merged separately.
        if is_new_window or not pane.is_first:
            yield from self._submit_merge()
        self._template = template
        self._buffer_blocks(element[1])
        if self._merger.is_full or not pane.is_first:
            yield from self._submit_merge()

    def finish_bundle(self) -> Iterator[WindowedValue]:
        yield from self._submit_merge()
        yield from self._count_outputs(super().finish_bundle())

    def _reset_merger(self) -> None:
        self._merger = TableMerger(self._table)
        self._from_batches = False

    def _buffer_blocks(self, blocks: Iterable[Block]) -> None:
        validator = FieldValidator(self._required_fields)
        for tag, frame in read_block_frames(blocks):
            if tag == BlockTag.FIELDS:
                validator.observe_rows([dict.fromkeys(frame.to_series())])
            else:
                self._from_batches |= tag == BlockTag.BATCHES
                self._merger.add(frame)
        validator.validate()

    def _submit_merge(self) -> Iterator[WindowedValue]:
        if self._merger.frames:
            outputs = _iter_outputs(self._merger, self._present, self._from_batches)
            self._reset_merger()
            yield from self._count_outputs(self.submit(self._template, outputs))

    def _count_outputs(self, outputs: Iterator[WindowedValue]) -> Iterator[WindowedValue]:
        return count_output_rows(outputs)


def _iter_outputs(merger: TableMerger, present: Presenter, from_batches: bool) -> Iterator[object]:
    """A generator, so that the merge runs on the thread pool."""
    yield from present(merger.merge_frames(), from_batches)


class CountDistinctInReducer(MergeInReducer):
    """The reduce side of the first stage of `plan`. It outputs states to merge by key."""

    def __init__(
        self, plan: DistinctCountPlan, partitions: int, required_fields: frozenset[str]
    ) -> None:
        super().__init__(
            plan.first_tables[0],
            partial(_present_partial_states, plan, 0),
            required_fields,
            runs_user_code=plan.table.plan.runs_user_code,
        )
        self._plan = plan
        self._partitions = partitions
        self._table_index = 0

    def process(
        self,
        element: tuple[int, Iterable[Block]],
        window: Any = beam.DoFn.WindowParam,
        pane: Any = beam.DoFn.PaneInfoParam,
    ) -> Iterator[WindowedValue]:
        table_index = element[0] // self._partitions
        if table_index != self._table_index:
            yield from self._submit_merge()
            self._table_index = table_index
            self._table = self._plan.first_tables[table_index]
            self._present = partial(_present_partial_states, self._plan, table_index)
            self._reset_merger()
        yield from super().process(element, window, pane)

    def _count_outputs(self, outputs: Iterator[WindowedValue]) -> Iterator[WindowedValue]:
        return outputs  # They are not results yet.


def _present_partial_states(
    plan: DistinctCountPlan, table_index: int, frame: pl.DataFrame, from_batches: bool
) -> list[Batch]:
    tag = BlockTag.BATCHES if from_batches else BlockTag.ROWS
    return [make_batch(plan.to_states(table_index, frame), tag=tag.value)]


def create_zero_state(
    table: StateTable, keys: Sequence[pl.Series], partitions: int, tag: BlockTag
) -> Batch:
    """Return a shuffle input that makes a grand total output its row even for empty input."""
    zeros = table.build_state_frame(keys, [pl.Series([None])] * len(table.plan.accumulators))
    keys = table.get_partition_keys(zeros)
    partition_id = int(compute_partition_ids(keys, partitions)[0]) if keys else 0
    return make_shuffle_input(partition_id, zeros, tag.value)
