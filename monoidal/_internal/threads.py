"""The shared thread pool. Polars and the kernels release the GIL, so threads run in parallel."""

import functools
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from itertools import batched, chain, islice

import polars as pl

_THREAD_NAME_PREFIX = "monoidal-worker"


@functools.cache
def _get_pool(process_id: int) -> ThreadPoolExecutor:
    """Return one pool per process, because threads do not survive a fork."""
    return ThreadPoolExecutor(pl.thread_pool_size(), _THREAD_NAME_PREFIX)


class TaskQueue[R]:
    """Runs a bounded number of tasks on the pool, and returns their results in order.

    `synchronous` runs them in the calling thread, as for user functions that are not thread-safe.
    """

    def __init__(self, synchronous: bool = False) -> None:
        self._synchronous = synchronous
        self._futures: deque[Future[R]] = deque()

    def submit(self, task: Callable[[], R]) -> list[R]:
        """Start `task`. Return the results that are ready, and block while too many are pending."""
        if self._synchronous or threading.current_thread().name.startswith(_THREAD_NAME_PREFIX):
            return [task()]  # Waiting for the pool from one of its threads could deadlock.
        self._futures.append(_get_pool(os.getpid()).submit(task))
        results = []
        while self._futures and (
            len(self._futures) > pl.thread_pool_size() or self._futures[0].done()
        ):
            results.append(self._pop_result())
        return results

    def drain(self) -> Iterator[R]:
        while self._futures:
            yield self._pop_result()

    def cancel(self) -> None:
        """Cancel pending tasks and wait for running ones, so that their files can be removed."""
        wait([future for future in self._futures if not future.cancel()])

    def _pop_result(self) -> R:
        # Wait before popping, so that `cancel` still sees the future after an interrupt.
        self._futures[0].exception()
        return self._futures.popleft().result()


def parallel_map[T, R](function: Callable[[T], R], inputs: Iterable[T]) -> Iterator[R]:
    """Like `map`, on the pool: lazy, ordered, and with bounded read-ahead."""
    iterator = iter(inputs)
    first_inputs = list(islice(iterator, 2))
    tasks: TaskQueue[R] = TaskQueue(synchronous=len(first_inputs) < 2)
    for value in chain(first_inputs, iterator):
        yield from tasks.submit(functools.partial(function, value))
    yield from tasks.drain()


def prefetch[T](items: Iterable[T]) -> Iterator[T]:
    """Yield `items`, and meanwhile compute the next one in another thread.

    The thread is not one of the pool, where it would queue behind the consumer's own tasks.
    """
    batches = batched(items, 1, strict=True)  # A result is then never None.
    with ThreadPoolExecutor(1) as executor:
        pending = executor.submit(next, batches, None)
        while batch := pending.result():
            pending = executor.submit(next, batches, None)
            yield from batch
