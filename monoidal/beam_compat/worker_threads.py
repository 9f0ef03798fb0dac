"""Stopping the embedded runner's worker threads, which Beam leaves running after an interrupt."""

import ctypes
import threading
from collections.abc import Callable

_STOP_TIMEOUT_SECONDS = 10


class WorkerThreads:
    """The threads that are running a bundle. They could recreate files that cleanup removes."""

    def __init__(self) -> None:
        self._condition = threading.Condition()
        self._thread_ids: set[int] = set()
        self._is_stopping = False

    def run[T](self, process_bundle: Callable[..., T], *args: object) -> T:
        """Call `process_bundle`, and register the current thread meanwhile."""
        thread_id = threading.get_ident()
        try:
            with self._condition:
                if self._is_stopping:
                    raise KeyboardInterrupt
                self._thread_ids.add(thread_id)
            return process_bundle(*args)
        finally:
            with self._condition:
                self._thread_ids.discard(thread_id)
                self._condition.notify_all()

    def interrupt(self) -> None:
        """Raise `KeyboardInterrupt` in each other registered thread, and wait until they return."""
        with self._condition:
            self._is_stopping = True
            self._thread_ids.discard(threading.get_ident())
            for thread_id in self._thread_ids:
                ctypes.pythonapi.PyThreadState_SetAsyncExc(
                    ctypes.c_ulong(thread_id), ctypes.py_object(KeyboardInterrupt)
                )
            self._condition.wait_for(lambda: not self._thread_ids, _STOP_TIMEOUT_SECONDS)
