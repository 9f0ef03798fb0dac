"""The interface that the reader of every format implements."""

from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Protocol

import polars as pl

from monoidal.formats.readers.results import FileSchema, ReadResult
from monoidal.formats.readers.splits import Split
from monoidal.storage import File

_MAX_CONCURRENT_SCANS = 4


class Reader[Scan = Any, Task = Any](Protocol):
    """Reads one format in up to three steps: `scan_split`, `resolve_schema` and `read`.

    The first and the last run in parallel over the splits. If `needs_scan` is false, only `read`
    runs, with no task.
    """

    #: Set by `validate_files`. It lists all columns only if the options select all.
    file_schema: FileSchema

    @property
    def decodes_ahead(self) -> bool:
        """Whether the next batch should be read in another thread, while one is being used."""
        return False

    def validate_files(self, files: Sequence[File]) -> None:
        """Check the options against the start of the input, and raise any error that shows."""

    def is_splittable(self, file: File) -> bool: ...

    def needs_scan(self, splits: Sequence[Split]) -> bool: ...

    def scan_split(self, split: Split) -> Scan:
        """Collect what `resolve_schema` must know about `split`."""

    def resolve_schema(self, scans: Sequence[Scan]) -> Iterable[tuple[Split, Task]]:
        """Combine the scans of all splits, in input order, into a task for each split."""

    def read(self, split: Split, task: Task | None = None) -> Iterable[ReadResult]: ...

    def plan_tasks(self, splits: Sequence[Split]) -> Iterable[tuple[Split, Task | None]]:
        """Run the first two steps in this process."""
        if not self.needs_scan(splits):
            return [(split, None) for split in splits]
        with ThreadPoolExecutor(min(_MAX_CONCURRENT_SCANS, pl.thread_pool_size())) as executor:
            return self.resolve_schema(list(executor.map(self.scan_split, splits)))
