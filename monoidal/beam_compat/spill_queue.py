"""A queue for a worker's output that the engine is not yet reading."""

import queue
import threading
from typing import Any

from monoidal._internal.spill_file import Extent, SpillFile

_MAX_BYTES_IN_MEMORY = 16 << 20  # Beam's own queues buffer another 200 MiB.


class SpillQueue:
    """An unbounded FIFO queue of Protobuf messages that spills to a temporary file."""

    def __init__(self) -> None:
        #: A message and its size, or the class of a spilled message and its extent.
        self._entries: queue.SimpleQueue[tuple[Any, int | Extent]] = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._bytes_in_memory = 0
        self._spilled_count = 0
        self._spill_file = SpillFile()

    def put(self, message: Any, size: int) -> None:
        with self._lock:
            # Beam compares its end marker by identity, so an empty message is never spilled.
            if not size or self._bytes_in_memory + size <= _MAX_BYTES_IN_MEMORY:
                self._bytes_in_memory += size
                self._entries.put((message, size))
                return
            extent = self._spill_file.append(message.SerializeToString())
            self._spilled_count += 1
            self._entries.put((type(message), extent))

    def get(self) -> Any:
        """Remove and return the oldest message, blocking until there is one."""
        message_or_class, size_or_extent = self._entries.get()
        with self._lock:
            if isinstance(size_or_extent, int):
                self._bytes_in_memory -= size_or_extent
                return message_or_class
            message = message_or_class.FromString(self._spill_file.read(size_or_extent))
            self._spilled_count -= 1
            if not self._spilled_count:
                self._spill_file.clear()
            return message
