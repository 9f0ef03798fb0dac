"""The sink of states: workers spool encoded states, and later steps assemble a file or shards."""

import json
import os
import zlib
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import apache_beam as beam
import polars as pl
from apache_beam.pvalue import AsList, AsSingleton
from apache_beam.transforms.window import GlobalWindow
from apache_beam.utils.windowed_value import WindowedValue

from monoidal._internal.errors import MonoidalError
from monoidal._internal.object_size import slice_frame
from monoidal._internal.validation import validate_integer
from monoidal.catalog.plugins import CATALOG
from monoidal.formats.state_files.state_target import PendingFile, StateSpool, StateTarget
from monoidal.monoids.aggregator import runs_user_code
from monoidal.monoids.persistence.manifest import ColumnId, Manifest
from monoidal.monoids.persistence.state_headers import (
    StateColumnCodec,
    StateHeader,
    build_header,
    serialize_type_families,
)
from monoidal.pipelines.aggregation.inference_tracking import ResolveInferences
from monoidal.pipelines.aggregation.rollup import Rollup, flatten_states, get_manifests
from monoidal.pipelines.batch import Batch
from monoidal.pipelines.io.input_files import format_step_label
from monoidal.pipelines.io.overlap import register_sink
from monoidal.pipelines.io.sink import Sink
from monoidal.pipelines.io.storage_factory import get_storage_for_path
from monoidal.pipelines.metrics import increment_counters
from monoidal.pipelines.rows import emit_at_window_end
from monoidal.pipelines.stages.frame_transforms import ThreadedDoFn
from monoidal.pipelines.stages.materialization import wait_for_validation
from monoidal.storage.paths import get_canonical_path, is_directory_path
from monoidal.storage.temporary_names import create_token

SHARD_BYTES = 256 << 20
_MAX_SPOOL_BYTES = 32 << 20


class _SpooledBatch(NamedTuple):
    spool: StateSpool
    type_families: dict[ColumnId, int]


class WriteStates(Sink):
    """Store states as Parquet: one file, or a directory of shards if they are large.

    >>> import tempfile
    >>> import polars as pl
    >>> from monoidal import Count
    >>> from monoidal.pipelines import Aggregate
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     with beam.Pipeline(runner="FnApiRunner") as p:
    ...         states = p | beam.Create([{"k": "a"}] * 3) | Aggregate(Count(), by="k").states()
    ...         _ = states | WriteStates(f"{directory}/day.state")
    ...     pl.read_parquet(f"{directory}/day.state").rows()
    [('a', 3)]

    The input is one table of states, or a tuple of them, which are merged. The job may also read
    `path`: at every moment it contains either the old state or the new one.

    Args:
        path: A local path or a URL. If it ends with `/`, the state is a directory at any size.
        shard_bytes: The approximate maximum size of one file, before compression.

    Returns:
        A PCollection of one element, the path, which is emitted after the commit.

    Raises:
        MonoidalError: If the states are unbounded or in Beam windows, `path` exists and is not a
            state, another job changes it meanwhile, or another sink has the same path.
    """

    def __init__(self, path: str | os.PathLike[str], *, shard_bytes: int = SHARD_BYTES) -> None:
        super().__init__()
        self._path = os.fspath(path)
        self._shard_bytes = validate_integer("shard_bytes", shard_bytes)

    def default_label(self) -> str:
        return format_step_label("WriteStates", [self._path])

    def expand(self, inputs: Any) -> beam.PCollection:  # Beam logs a warning for a union.
        states = flatten_states(inputs)
        if len(get_manifests(states)) > 1:
            states |= Rollup().states()
        if not states.is_bounded or not states.windowing.is_default():
            raise MonoidalError(
                f"cannot write {self._path}: states must be bounded and in Beam's global window;"
                " Aggregate(time=, window=) makes the window a key"
            )
        (manifest,) = get_manifests(states)
        register_sink(states.pipeline, self._path.rstrip("/"), "WriteStates")
        header = build_header(manifest, os.path.basename(get_canonical_path(self._path)), CATALOG)
        # Only the commit needs the saves, which may be megabytes. A shard has none.
        packed_saves = zlib.compress(json.dumps(header["saves"]).encode(), 1)
        target = self._create_target(manifest, header | {"saves": []})
        spool = beam.ParDo(_SpoolStates(manifest, target)).with_output_types(Any)
        batches = AsList(states | "Spool" >> spool)
        # A side input is complete, and safe from retries, before the step that reads it starts.
        trigger = wait_for_validation(states)
        shards = (
            trigger
            | "Plan" >> beam.FlatMap(_plan_shards, target, batches)
            | "Distribute" >> beam.Reshuffle()
            | "Shard" >> beam.ParDo(_WriteShard(), target, batches).with_output_types(Any)
        )
        inferences = AsSingleton(states | ResolveInferences(manifest))
        commit = beam.Map(_commit_state, target, batches, AsList(shards), inferences, packed_saves)
        committed = trigger | "Commit" >> commit
        return trigger | "Tidy" >> beam.Map(_clean_up, target, AsList(committed))

    def _create_target(self, manifest: Manifest, header: StateHeader) -> StateTarget:
        storage = get_storage_for_path(self._path)
        path = get_canonical_path(self._path)
        if not os.path.isdir(path):
            storage.resolve(path)  # This rejects a pipe or a device.
        target = StateTarget(
            storage,
            path,
            requires_directory=is_directory_path(self._path),
            shard_bytes=self._shard_bytes,
            token=create_token(),
            header=header,
            dtypes=StateColumnCodec(manifest, header).dtypes,
            expected_checksum=manifest.checksums.get(path),
        )
        target.validate_replaceable()
        self._add_target(target)
        return target


class _SpoolStates(ThreadedDoFn):
    def __init__(self, manifest: Manifest, target: StateTarget) -> None:
        self._manifest = manifest
        self._target = target
        self._codec = StateColumnCodec(manifest, target.header)
        self.runs_user_code = runs_user_code(manifest.aggregator)

    def process(self, batch: Batch) -> Iterator[WindowedValue]:
        increment_counters(rows_written=len(batch))
        for frame in slice_frame(batch.frame, min(self._target.shard_bytes, _MAX_SPOOL_BYTES)):
            yield from self.submit(emit_at_window_end(GlobalWindow()), self._spool_frame(frame))

    def _spool_frame(self, frame: pl.DataFrame) -> Iterator[_SpooledBatch]:
        spool = self._target.write_spool(self._codec.encode_frame(frame))
        yield _SpooledBatch(spool, self._manifest.get_type_families(frame))


class _WriteShard(ThreadedDoFn):
    def process(
        self, spools: list[StateSpool], target: StateTarget, batches: list[_SpooledBatch]
    ) -> Iterator[WindowedValue]:
        # Side inputs are read on the DoFn's own thread.
        all_spools = [batch.spool for batch in batches]
        extra_header = _build_type_header(batches) | {"shard": True}

        def write_shard() -> Iterator[PendingFile]:
            yield target.write_file(spools, all_spools, extra_header)

        return self.submit(emit_at_window_end(GlobalWindow()), write_shard())


def _build_type_header(batches: list[_SpooledBatch]) -> dict[str, object]:
    type_families: dict[ColumnId, int] = defaultdict(int)
    for batch in batches:
        for column_id, families in batch.type_families.items():
            type_families[column_id] |= families
    return {"kinds": serialize_type_families(type_families)}


def _plan_shards(
    _: bytes, target: StateTarget, batches: list[_SpooledBatch]
) -> list[list[StateSpool]]:
    return target.plan_shards([batch.spool for batch in batches])


def _commit_state(
    _: bytes,
    target: StateTarget,
    batches: list[_SpooledBatch],
    shards: list[PendingFile],
    inferences: object,
    packed_saves: bytes,
) -> bool:
    extra_header = _build_type_header(batches) | {
        "saves": json.loads(zlib.decompress(packed_saves))
    }
    if inferences:
        extra_header["inferences"] = inferences
    target.commit([batch.spool for batch in batches], shards, extra_header)
    return True


def _clean_up(_: bytes, target: StateTarget, _committed: list[bool]) -> str:
    target.remove_scratch()
    return target.path
