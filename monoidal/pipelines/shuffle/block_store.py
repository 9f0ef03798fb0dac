"""In-process storage of blocks, so that the embedded runner shuffles only their ids.

That runner's workers share one process, yet it copies shuffled bytes five times and never spills.
"""

import itertools
import threading
from collections.abc import Iterable

import apache_beam as beam
import polars as pl

from monoidal._internal.errors import MonoidalError
from monoidal._internal.local_reference import LocalReference
from monoidal._internal.memory import BOUNDED_STATE_ADVICE, fit_to_memory, get_available_memory
from monoidal._internal.spill_file import Extent, SpillFile
from monoidal.pipelines.job_context import get_job_context
from monoidal.values.columns.frame_ipc import deserialize_frame, serialize_frame

MAX_BYTES_IN_MEMORY = 1 << 30
_MEMORY_CHECK_INTERVAL_BYTES = 16 << 20
#: For the batches that are being read and processed.
_RESERVED_BYTES = 128 << 20
_ADVICE = "use `runner='flink'` or `runner='spark'`"


def get_memory_budget() -> int:
    """Return the bytes that a mapper or a `BlockStore` may buffer. A job peaks at about 4 times."""
    return fit_to_memory(MAX_BYTES_IN_MEMORY)


class BlockStore:
    """A thread-safe store of frames that spills to disk beyond the memory budget."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._block_ids = itertools.count()
        #: By block id: the frame or its extent in the spill file, and its size in bytes.
        self._blocks: dict[int, tuple[pl.DataFrame | Extent, int]] = {}
        self._remaining_bytes = get_memory_budget()
        self._bytes_since_check = 0
        self._spill_file = SpillFile(alternative=_ADVICE)

    def put(self, frame: pl.DataFrame, size: int) -> int:
        """Store `frame`, which takes `size` bytes in memory, and return its block id."""
        with self._lock:
            block_id = next(self._block_ids)
            self._validate_available_memory(size)
            if size <= self._remaining_bytes:
                self._remaining_bytes -= size
                self._blocks[block_id] = frame, size
            else:
                extent = self._spill_file.append(serialize_frame(frame))
                self._blocks[block_id] = extent, extent.size
            return block_id

    def pop(self, block_id: int) -> pl.DataFrame:
        with self._lock:
            block, size = self._blocks.pop(block_id)
            if isinstance(block, Extent):
                block = deserialize_frame(self._spill_file.read(block))
            else:
                self._remaining_bytes += size
            if not self._blocks:
                self._spill_file.clear()
            return block

    def validate_blocks_fit(self, block_ids: Iterable[int]) -> None:
        """Raise unless these blocks and a reducer's copy of them fit in memory."""
        with self._lock:
            blocks = map(self._blocks.__getitem__, block_ids)
            sizes = (2 * size if isinstance(block, Extent) else size for block, size in blocks)
            self._validate_available_memory(sum(sizes))

    def _validate_available_memory(self, new_bytes: int) -> None:
        self._bytes_since_check += new_bytes
        if self._bytes_since_check < _MEMORY_CHECK_INTERVAL_BYTES:
            return
        self._bytes_since_check = 0
        required_bytes = new_bytes + _RESERVED_BYTES
        available_bytes = get_available_memory()
        if available_bytes < required_bytes:
            raise MonoidalError(
                f"the job needs {required_bytes / 1e6:,.0f} MB more memory, and"
                f" {available_bytes / 1e6:,.0f} MB is available; {_ADVICE}, or if you aggregate,"
                f" {BOUNDED_STATE_ADVICE}"
            )


def create_block_store(pipeline: beam.Pipeline) -> str:
    """Return the key of a new store, which lives as long as `pipeline`."""
    return get_job_context(pipeline).share(BlockStore()).key


def get_block_store(store_key: str) -> BlockStore:
    reference: LocalReference[BlockStore] = LocalReference(store_key)
    return reference.resolve()
