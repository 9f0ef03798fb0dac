"""Reading splits in order, while the next ones are downloaded or decoded."""

import itertools
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

from monoidal._internal.threads import prefetch
from monoidal.formats.readers.reader import Reader
from monoidal.formats.readers.results import ReadResult
from monoidal.formats.readers.splits import Split
from monoidal.storage.paths import is_remote

_READ_AHEAD_SPLITS = 3


def read_splits[Scan, Task](
    reader: Reader[Scan, Task], tasks: Sequence[tuple[Split, Task | None]]
) -> Iterator[tuple[int, int, ReadResult]]:
    """Yield each result after the index of its task, and its index within that task."""
    results = (
        (task_index, result_index, result)
        for task_index, split_results in enumerate(_start_splits(reader, tasks))
        for result_index, result in enumerate(split_results)
    )
    return prefetch(results) if reader.decodes_ahead else results


def _start_splits[Scan, Task](
    reader: Reader[Scan, Task], tasks: Sequence[tuple[Split, Task | None]]
) -> Iterator[Iterable[ReadResult]]:
    """Yield the results of each split. Only the first is read ahead, which bounds the memory."""
    if len(tasks) < 2 or not any(is_remote(split[0].file.path) for split, _ in tasks):
        yield from itertools.starmap(reader.read, tasks)
        return

    def start_reading(split: Split, task: Task | None) -> Iterable[ReadResult]:
        results = iter(reader.read(split, task))
        return itertools.chain(list(itertools.islice(results, 1)), results)

    with ThreadPoolExecutor(_READ_AHEAD_SPLITS) as executor:
        pending: deque[Future[Iterable[ReadResult]]] = deque()
        for split, task in tasks:
            pending.append(executor.submit(start_reading, split, task))
            if len(pending) == _READ_AHEAD_SPLITS:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
