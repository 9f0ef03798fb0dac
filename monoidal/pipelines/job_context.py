"""The state that the transforms of one pipeline share."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import apache_beam as beam

from monoidal._internal.local_reference import LocalReference
from monoidal.formats.read_options import ReadOptions
from monoidal.formats.readers.reader import Reader
from monoidal.formats.scan_hints import ScanHints
from monoidal.monoids.persistence.manifest import Manifest
from monoidal.storage import File

_CONTEXT_ATTRIBUTE = "_monoidal_context"


class ProgressListener(Protocol):
    """Notified of reads by the driver and by worker threads, but not by other processes."""

    def add_input(self, total_bytes: int) -> None:
        """Record that one more input, with this stored size, will be read."""

    def advance(self, byte_count: int, row_count: int) -> None:
        """Record that this many more bytes and rows have been read."""


class BoundRead(NamedTuple):
    """A `Read`, with the requirements of its consumers pushed down."""

    files: Sequence[File]
    reader: Reader
    hints: ScanHints
    split_bytes: int


class AppliedRead(NamedTuple):
    """One application of a `Read`, for a consumer that reads its files itself."""

    files: Sequence[File]
    options: ReadOptions
    #: Call it at serialization, when all consumers have been applied.
    bind: Callable[[], BoundRead]


@dataclass
class TableMetadata:
    """What the producer of a PCollection records for the transforms that consume it."""

    #: For the output of a sort: the same rows, as batches whose positions give the order.
    sorted_batches: beam.PCollection | None = None
    #: For a table of states: one manifest for each source. A key repeats only across manifests.
    manifests: Sequence[Manifest] | None = None
    #: The output of a step that raises if the table is invalid. Sinks commit only after it.
    validation: beam.PCollection | None = None
    #: For the output of a `Read`: its inferences that another input may contradict.
    inferences: beam.PCollection | None = None
    #: For the output of a `Read`.
    applied_read: AppliedRead | None = None
    #: Whether a step stores or validates `inferences`. Consumers set it, unlike the other fields.
    needs_inferences: bool = False
    #: For states that were aggregated in this pipeline: the id of their save.
    save_id: str | None = None


@dataclass
class JobContext:
    """Lives on the driver for as long as its pipeline."""

    #: Must be set before the `Read` transforms are applied.
    progress_listener: ProgressListener | None = None
    #: The files of each `Read`.
    input_files: list[Sequence[File]] = field(default_factory=list)
    #: The existing files of each output path.
    output_files: dict[str, set[File]] = field(default_factory=dict)
    #: The name of the sink that writes each canonical path.
    sink_names: dict[str, str] = field(default_factory=dict)
    #: Pairs of deferred sources and the sources that they wait for; see `try_defer_read`.
    deferred_reads: list[tuple[set[beam.PCollection], set[beam.PCollection]]] = field(
        default_factory=list
    )
    table_metadata: defaultdict[beam.PCollection, TableMetadata] = field(
        default_factory=lambda: defaultdict(TableMetadata)
    )
    _shared_objects: list[object] = field(default_factory=list)

    def share[T](self, target: T) -> LocalReference[T]:
        """Keep `target` alive with the pipeline, and return a reference for worker threads."""
        self._shared_objects.append(target)
        return LocalReference.create(target)


def get_job_context(pipeline: beam.Pipeline) -> JobContext:
    """Return the context of `pipeline`, creating it on first use."""
    # The context refers to the pipeline, so a weak-key dictionary would never free either.
    context: JobContext = vars(pipeline).setdefault(_CONTEXT_ATTRIBUTE, JobContext())
    return context


def get_table_metadata(table: beam.PCollection) -> TableMetadata:
    """Return the mutable metadata of `table`."""
    return get_job_context(table.pipeline).table_metadata[table]
