"""The Beam job that loads a graph and runs each of its rounds: map, shuffle, reduce."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from typing import Any, Protocol

import apache_beam as beam
import polars as pl
from apache_beam.transforms.window import GlobalWindows

from monoidal._internal.threads import TaskQueue
from monoidal.beam_compat.embedded_runner import has_one_worker
from monoidal.pipelines.batch import Batch
from monoidal.pipelines.metrics import increment_counters
from monoidal.pipelines.shuffle.exchange import Shuffle, read_block_frames

#: An input to the shuffle, or increments of Beam counters.
type MapOutput = Batch | Counter[str]
#: The frames that were shuffled to one partition, each with its tag.
type TaggedFrames = list[tuple[int, pl.DataFrame]]


class ShuffleJob[Task](Protocol):
    """The mapper and reducer of one job. Its only output is files in the work directory."""

    @property
    def tasks(self) -> Sequence[Task]: ...

    @property
    def is_single_threaded(self) -> bool: ...

    def map_task(self, task: Task, /) -> Iterable[MapOutput]: ...

    def reduce_partition(self, partition: int, frames: TaggedFrames) -> None: ...


def build_shuffle_job(pipeline: beam.Pipeline, get_job: Callable[[], ShuffleJob[Any]]) -> None:
    """Apply the steps that run `get_job()`. It is called at run time, so the steps are reusable."""

    def is_single_threaded() -> bool:
        return get_job().is_single_threaded

    mapper = ParallelFlatMapFn(lambda task: get_job().map_task(task), is_single_threaded)
    reducer = _ReduceFn(lambda group: get_job().reduce_partition(*group), is_single_threaded)
    (
        distribute_tasks(pipeline, lambda: get_job().tasks)
        | "Map" >> beam.ParDo(mapper).with_output_types(Batch)
        | Shuffle()
        | "Reduce" >> beam.ParDo(reducer)
    )


def distribute_tasks(
    pipeline: beam.Pipeline, get_tasks: Callable[[], Sequence[object]]
) -> beam.PCollection:
    """Distribute the tasks among workers. That costs a stage, which a single worker skips."""
    tasks = pipeline | beam.Impulse() | "ListTasks" >> beam.FlatMap(lambda _: get_tasks())
    return tasks if has_one_worker(pipeline) else tasks | "Distribute" >> beam.Reshuffle()


class ParallelFlatMapFn(beam.DoFn):
    """`FlatMap` on a thread pool. An output that is a `Counter` increments Beam's counters."""

    def __init__(
        self,
        function: Callable[[Any], Iterable[object] | None],
        is_single_threaded: Callable[[], bool] = lambda: False,
    ) -> None:
        self._function = function
        self._is_single_threaded = is_single_threaded

    def setup(self) -> None:
        self._tasks: TaskQueue[list[object]] = TaskQueue()

    def start_bundle(self) -> None:
        self._tasks = TaskQueue(self._is_single_threaded())

    def process(self, element: Any) -> Iterator[Any]:
        return _emit_outputs(self._tasks.submit(lambda: list(self._function(element) or ())))

    def finish_bundle(self) -> Iterator[Any]:
        # A generator, because the option `runtime_type_check` exhausts any other iterator.
        yield from map(GlobalWindows.windowed_value, _emit_outputs(self._tasks.drain()))

    def teardown(self) -> None:
        self._tasks.cancel()


def _emit_outputs(task_results: Iterable[list[object]]) -> Iterator[object]:
    for output in chain.from_iterable(task_results):
        if isinstance(output, Counter):
            increment_counters(**output)
        else:
            yield output


class _ReduceFn(ParallelFlatMapFn):
    def process(self, element: Any) -> Iterator[Any]:
        partition, blocks = element
        # Only the bundle's thread can fetch an engine's blocks.
        return super().process((partition, list(read_block_frames(blocks))))
