"""The reduce side of an aggregation by key: merges the frames that `TableCombiner` outputs."""

import polars as pl

from monoidal._internal.object_size import estimate_frame_size
from monoidal.monoids.execution.state_table import StateTable

_MIN_BYTES_PER_MERGE = 2 << 20
_COMPACTION_THRESHOLD_BYTES = 64 << 20


class TableMerger:
    """Buffers small partitions to merge them together, and compacts a large one as it grows."""

    def __init__(self, table: StateTable) -> None:
        self._table = table
        self.frames: list[pl.DataFrame] = []
        self._buffered_bytes = 0
        self._compaction_threshold = _COMPACTION_THRESHOLD_BYTES

    @property
    def is_full(self) -> bool:
        """Whether the buffered frames are large enough to amortize the fixed cost of a merge."""
        return self._buffered_bytes >= _MIN_BYTES_PER_MERGE

    def add(self, frame: pl.DataFrame) -> None:
        self.frames.append(frame)
        self._buffered_bytes += estimate_frame_size(frame)
        if self._buffered_bytes > self._compaction_threshold:
            self.frames = [self.merge_frames()]
            self._buffered_bytes = estimate_frame_size(self.frames[0])
            self._compaction_threshold = max(self._compaction_threshold, 2 * self._buffered_bytes)

    def merge_frames(self) -> pl.DataFrame:
        """Return one state frame for all buffered frames."""
        return self._table.combine(self.frames)
