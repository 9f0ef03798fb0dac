"""The map side of an aggregation: combines in the mapper, and outputs shuffle inputs."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from enum import IntEnum
from functools import partial
from typing import Any, cast

import apache_beam as beam
import polars as pl
from apache_beam.transforms.window import BoundedWindow, GlobalWindow
from apache_beam.utils.windowed_value import WindowedValue

from monoidal.beam_compat.embedded_runner import runs_in_this_process
from monoidal.monoids.execution.distinct_counts import DistinctCountCombiner
from monoidal.monoids.execution.in_mapper import DEFAULT_MAX_BYTES
from monoidal.monoids.execution.state_table import StateTable
from monoidal.monoids.execution.table_combiner import TableCombiner
from monoidal.monoids.inputs.items import Items, iter_frames
from monoidal.monoids.inputs.tables import is_table_type
from monoidal.pipelines.batch import Batch
from monoidal.pipelines.metrics import increment_counters
from monoidal.pipelines.rows import MAX_BUFFERED_OBJECTS, MAX_BUFFERED_ROWS, emit_at_window_end
from monoidal.pipelines.shuffle.block_store import get_memory_budget
from monoidal.pipelines.shuffle.exchange import make_shuffle_input
from monoidal.values.columns.nested_columns import describe_fields
from monoidal.values.columns.observed_schema import add_null_columns
from monoidal.values.fields import FieldValidator

#: Splits input elements into their key columns and the items to aggregate.
type Splitter = Callable[[Items], tuple[Sequence[pl.Series], Items]]
type Combiner = TableCombiner | DistinctCountCombiner

_MAX_BUFFERED_WINDOWED_ROWS = 32 * MAX_BUFFERED_ROWS
_GLOBAL_WINDOW = GlobalWindow()


def get_default_max_bytes(pipeline: beam.Pipeline) -> int:
    """The embedded runner shuffles in memory up to its budget, so flushing sooner frees nothing."""
    return get_memory_budget() if runs_in_this_process(pipeline) else DEFAULT_MAX_BYTES


class BlockTag(IntEnum):
    """The content of a shuffle block."""

    #: Data from elements that were rows.
    ROWS = 0
    #: Data from elements that were batches.
    BATCHES = 1
    #: The field names that one mapper has observed.
    FIELDS = 2


def make_fields_input(validator: FieldValidator) -> Batch:
    """Return the shuffle input with the field names that a mapper has observed."""
    names = pl.DataFrame({"name": list(map(str, validator.names))})
    return make_shuffle_input(0, names, BlockTag.FIELDS.value)


class CombineInMapper(beam.DoFn):
    """Combines batches and rows of the global window, in about `max_bytes` of memory.

    With `is_only_mapper`, one bundle in this process has all the input of the shuffle. It then
    outputs a small result as one partition, and leaves a large one's last merge to the reducer.
    """

    def __init__(
        self,
        create_combiner: Callable[[], Combiner],
        split: Splitter,
        required_fields: frozenset[str],
        max_bytes: int,
        *,
        is_only_mapper: bool,
    ) -> None:
        self._create_combiner = create_combiner
        self._split = split
        self._required_fields = required_fields
        self._max_bytes = max_bytes
        self._is_only_mapper = is_only_mapper

    def start_bundle(self) -> None:
        self._rows: list[object] = []
        self._combiners: dict[tuple[BoundedWindow, BlockTag, object], Combiner] = {}
        self._has_flushed = False
        self._validator = FieldValidator(self._required_fields)

    def process(self, element: Any) -> Iterable[Any] | None:
        if type(element) is dict:
            max_rows = MAX_BUFFERED_ROWS
        elif is_table_type(type(element)):
            return self._add_table(_GLOBAL_WINDOW, element)
        else:
            max_rows = MAX_BUFFERED_OBJECTS
        rows = self._rows
        rows.append(element)
        return self._add_buffered_rows() if len(rows) >= max_rows else None

    def finish_bundle(self) -> Iterator[WindowedValue]:
        yield from self._add_buffered_rows()
        if self._is_only_mapper and not self._has_flushed:
            self._coalesce_if_small()
        yield from self._flush()
        if self._validator.names:
            yield emit_at_window_end(_GLOBAL_WINDOW, make_fields_input(self._validator))

    def add_batch(self, window: BoundedWindow, batch: Batch) -> None:
        self._add_frame(window, BlockTag.BATCHES, batch.frame)

    def get_combiner(
        self, window: BoundedWindow, tag: BlockTag, dtypes: Sequence[pl.DataType] = ()
    ) -> Combiner:
        """Frames of different `dtypes` stay apart, since merging them may need the scalar path."""
        key = window, tag, tuple(dtypes)
        if key not in self._combiners:
            self._combiners[key] = self._create_combiner()
        return self._combiners[key]

    def _add_table(self, window: BoundedWindow, table: Any) -> Iterator[WindowedValue]:
        if type(table) is Batch:
            self.add_batch(window, table)
            yield from self._flush_if_full()
            return
        for frame in iter_frames(table):
            self._add_frame(window, BlockTag.ROWS, frame)
            yield from self._flush_if_full()

    def _add_frame(self, window: BoundedWindow, tag: BlockTag, frame: pl.DataFrame) -> None:
        if window == _GLOBAL_WINDOW:
            # A batch of sparse rows may lack a column. The reducer fails if all batches do.
            self._validator.observe_rows([describe_fields(frame, self._validator.unseen_names)])
            frame = add_null_columns(frame, self._required_fields)
        keys, items = self._split(Items(frame))
        self.get_combiner(window, tag, frame.dtypes).add(keys, items)
        increment_counters(rows_in=frame.height)

    def _take_buffered_rows(self) -> dict[BoundedWindow, list[object]]:
        rows = self._rows
        self._rows = []
        return {_GLOBAL_WINDOW: rows} if rows else {}

    def _add_buffered_rows(self) -> Iterable[WindowedValue]:
        for window, rows in self._take_buffered_rows().items():
            keys, items = self._split(Items(rows))
            if window == _GLOBAL_WINDOW:
                self._validator.observe_rows(items.values)
            self.get_combiner(window, BlockTag.ROWS).add(keys, items)
            increment_counters(rows_in=len(rows))
        return self._flush_if_full()

    @property
    def _buffered_bytes(self) -> int:
        return sum(combiner.buffered_bytes for combiner in self._combiners.values())

    def _flush_if_full(self) -> Iterable[WindowedValue]:
        if self._buffered_bytes > self._max_bytes:
            for combiner in self._combiners.values():
                combiner.compact()
            if self._buffered_bytes > self._max_bytes // 2:
                return self._flush()
        return ()

    def _coalesce_if_small(self) -> None:
        combiners = self._combiners.values()
        if all(combiner.fits_one_partition() for combiner in combiners):
            for combiner in combiners:
                combiner.use_one_partition()

    def _flush(self) -> Iterator[WindowedValue]:
        self._has_flushed = True
        while self._combiners:
            (window, tag, _), combiner = self._combiners.popitem()
            for partition_id, frame in combiner.flush(compacts=not self._is_only_mapper):
                yield emit_at_window_end(window, make_shuffle_input(partition_id, frame, tag.value))


class CombineWindowsInMapper(CombineInMapper):
    """Combines in any windows. A separate class, because `WindowParam` slows down each element."""

    def start_bundle(self) -> None:
        super().start_bundle()
        self._rows_by_window: dict[BoundedWindow, list[object]] = defaultdict(list)
        self._row_count = 0

    def process(self, element: Any, window: Any = beam.DoFn.WindowParam) -> Iterable[Any] | None:
        if is_table_type(type(element)):
            return self._add_table(window, element)
        self._rows_by_window[window].append(element)
        self._row_count += 1
        return self._add_buffered_rows() if self._row_count >= _MAX_BUFFERED_WINDOWED_ROWS else None

    def _take_buffered_rows(self) -> dict[BoundedWindow, list[object]]:
        rows_by_window = self._rows_by_window
        self._rows_by_window = defaultdict(list)
        self._row_count = 0
        return rows_by_window


class MergeInMapper(CombineWindowsInMapper):
    """Combines batches of states instead of rows."""

    def __init__(
        self, table: StateTable, partitions: int, max_bytes: int, *, is_only_mapper: bool
    ) -> None:
        super().__init__(
            partial(TableCombiner, table, partitions),
            lambda items: ([], items),
            frozenset(),
            max_bytes,
            is_only_mapper=is_only_mapper,
        )

    def add_batch(self, window: BoundedWindow, batch: Batch) -> None:
        combiner = self.get_combiner(window, BlockTag(batch.tag))
        cast("TableCombiner", combiner).add_states(batch.frame)
