"""The source of states: stored state files to a table of states."""

import os
import pickle
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import apache_beam as beam
import polars as pl
from apache_beam.transforms.window import GlobalWindow
from apache_beam.utils.windowed_value import WindowedValue

from monoidal._internal.errors import MonoidalError, prefix_errors_with_path
from monoidal.catalog.plugins import CATALOG
from monoidal.formats.state_files.state_file import StateFile
from monoidal.formats.state_files.state_target import INDEX_NAME, is_state_shard
from monoidal.monoids.accumulator import validate_state
from monoidal.monoids.aggregator import Aggregator, runs_user_code
from monoidal.monoids.envelope import wrap_decode_errors
from monoidal.monoids.persistence.manifest import SUBTRACTED, Manifest
from monoidal.monoids.persistence.state_headers import StateColumnCodec, StateHeader, parse_header
from monoidal.pipelines.aggregation.mappers import BlockTag
from monoidal.pipelines.aggregation.rollup import attach_manifests
from monoidal.pipelines.batch import Batch, make_batch
from monoidal.pipelines.io.input_files import (
    PathLike,
    find_input_files,
    format_step_label,
    to_path_list,
)
from monoidal.pipelines.io.storage_factory import get_storage_for_path
from monoidal.pipelines.metrics import increment_counters
from monoidal.pipelines.rows import emit_at_window_end
from monoidal.pipelines.stages.frame_transforms import ThreadedDoFn
from monoidal.storage.paths import get_canonical_path

_SINGLE_SHARD_MESSAGE = "it is only a part of a sharded state; name its directory"


class StoredState(NamedTuple):
    """A state whose header has been read."""

    #: The path as the user wrote it, for messages.
    name: str
    canonical_path: str
    header: StateHeader
    checksum: str
    #: The checksum of every file with rows, by its suffix to the state's path: "" or "/NAME".
    files: dict[str, str]


class _ReadTask(NamedTuple):
    name: str
    path: str
    checksum: str
    aggregator_description: str
    #: The header of a shard has no saves, which would show this.
    is_change_log: bool
    is_subtracted: bool


class ReadStates(beam.PTransform):
    """Read the states that `WriteStates` stored, as input for `Rollup` or `WriteStates`.

    >>> import tempfile
    >>> from monoidal import Sum
    >>> from monoidal.pipelines import Aggregate, Rollup, ToRows, WriteStates
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     for day in 1, 2:
    ...         with beam.Pipeline(runner="FnApiRunner") as p:
    ...             states = p | beam.Create([{"x": day}]) | Aggregate(Sum("x")).states()
    ...             _ = states | WriteStates(f"{directory}/day{day}.state")
    ...     with beam.Pipeline(runner="FnApiRunner") as p:
    ...         _ = p | ReadStates(f"{directory}/*.state") | Rollup() | ToRows() | beam.Map(print)
    {'value': 3}

    Args:
        paths: A state, a directory of states or a glob, or several of these.
        aggregator: The aggregator that produced the states. It is required only if it contains
            user-defined functions.
        subtract: States, given like `paths`, that the following merge takes out of the others.
            Those must include each of their saves, and each aggregate needs an inverse.

    Raises:
        MonoidalError: If a file is not a state, is damaged, or does not match `aggregator`.
    """

    def __init__(
        self,
        paths: PathLike | Iterable[PathLike],
        aggregator: Aggregator[Any, Any, Any] | None = None,
        *,
        subtract: PathLike | Iterable[PathLike] = (),
    ) -> None:
        super().__init__()
        self._patterns = to_path_list(paths)
        self._subtracted_patterns = to_path_list(subtract)
        self._aggregator = aggregator
        if not self._patterns:
            raise MonoidalError("there are no states to read")

    def default_label(self) -> str:
        return format_step_label("ReadStates", self._patterns)

    @cached_property
    def stored_states(self) -> list[StoredState]:
        """The header of every state, in the order of `paths`."""
        return _read_stored_states(self._patterns)

    @cached_property
    def manifests(self) -> list[Manifest]:
        """The parsed header of every state, followed by those of the subtracted states."""
        return [self._parse_header(*state) for state in self._signed_states]

    @property
    def aggregator(self) -> Aggregator[Any, Any, Any]:
        """The aggregator that produced the first state."""
        return self.manifests[0].aggregator

    @property
    def total_bytes(self) -> int:
        return sum(file.size for file in find_input_files(self._patterns))

    def expand(self, begin: beam.pvalue.PBegin) -> beam.PCollection:
        aggregators: dict[str, Aggregator] = {}
        pickled_tasks = []
        for (state, is_subtracted), manifest in zip(
            self._signed_states, self.manifests, strict=True
        ):
            description = manifest.aggregator.description
            aggregators.setdefault(description, manifest.aggregator)
            for suffix, checksum in state.files.items():
                paths = state.name + suffix, state.canonical_path + suffix
                task = _ReadTask(
                    *paths, checksum, description, manifest.is_change_log, is_subtracted
                )
                pickled_tasks.append(pickle.dumps(task))
        tasks = begin | "Plan" >> beam.Create(pickled_tasks, reshuffle=len(pickled_tasks) > 1)
        states = tasks | "Read" >> beam.ParDo(_ReadStateFile(aggregators))
        return attach_manifests(states, self.manifests)

    @cached_property
    def _signed_states(self) -> list[tuple[StoredState, bool]]:
        """Every state, and whether it is subtracted."""
        subtracted = _read_stored_states(self._subtracted_patterns)
        added = [(state, False) for state in self.stored_states]
        return added + [(state, True) for state in subtracted]

    def _parse_header(self, state: StoredState, is_subtracted: bool) -> Manifest:
        with prefix_errors_with_path(state.name), wrap_decode_errors():
            manifest = parse_header(state.header, state.name, self._aggregator, CATALOG)
            StateColumnCodec(manifest, state.header)  # The constructor validates the header.
        checksums = {state.canonical_path: state.checksum}
        return replace(manifest, checksums=checksums, is_subtracted=is_subtracted)


def _read_stored_states(patterns: Iterable[str]) -> list[StoredState]:
    return [
        _read_stored_state(name, is_directory)
        for pattern in patterns
        for name, is_directory in _find_states(pattern).items()
    ]


def _find_states(pattern: str) -> dict[str, bool]:
    """Return the path of every state that `pattern` matches, and whether it is a directory."""
    states = {}
    for file in find_input_files([pattern]):
        directory, name = os.path.split(file.path)
        if name != INDEX_NAME and not is_state_shard(name):
            states[file.path] = False
        elif os.path.dirname(pattern.rstrip("/")) == directory and not os.path.isdir(pattern):
            raise MonoidalError(f"{file.path}: {_SINGLE_SHARD_MESSAGE}")
        else:
            states[directory] = True
    return states


@contextmanager
def _open_state_file(path: str) -> Iterator[StateFile]:
    with get_storage_for_path(path).open(path) as file:
        yield StateFile(file)


def _read_stored_state(name: str, is_directory: bool) -> StoredState:
    path = get_canonical_path(name)
    header_path = f"{path}/{INDEX_NAME}" if is_directory else path
    with prefix_errors_with_path(name):
        if is_directory and not get_storage_for_path(path).is_file(header_path):
            raise MonoidalError(f"it has no {INDEX_NAME}; its save or its copy did not finish")
        with _open_state_file(header_path) as file, wrap_decode_errors():
            header = file.header
            if is_directory:
                validate_state(all(map(is_state_shard, header["shards"])), "the names of shards")
                files = {f"/{shard}": checksum for shard, checksum in header["shards"].items()}
            elif "shards" in header or header.get("shard"):
                raise MonoidalError(_SINGLE_SHARD_MESSAGE)
            else:
                files = {"": file.checksum}
            return StoredState(name, path, header, file.checksum, files)


class _ReadStateFile(ThreadedDoFn):
    def __init__(self, aggregators: dict[str, Aggregator]) -> None:
        self._aggregators = aggregators
        self.runs_user_code = any(map(runs_user_code, aggregators.values()))

    def process(self, pickled_task: bytes) -> Iterator[WindowedValue]:
        task: _ReadTask = pickle.loads(pickled_task)
        aggregator = self._aggregators[task.aggregator_description]
        with prefix_errors_with_path(task.name), _open_state_file(task.path) as file:
            if file.checksum != task.checksum:
                raise MonoidalError(
                    "it has been replaced since the state was saved or the job began"
                )
            with wrap_decode_errors():
                manifest = parse_header(file.header, task.name, aggregator, CATALOG)
                codec = StateColumnCodec(manifest, file.header)
            for frame in file.read_frames():
                increment_counters(rows_read=frame.height)
                batches = _decode_states(task, codec, frame)
                yield from self.submit(emit_at_window_end(GlobalWindow()), batches)


def _decode_states(
    task: _ReadTask, codec: StateColumnCodec, frame: pl.DataFrame
) -> Iterator[Batch]:
    with prefix_errors_with_path(task.name):
        states = codec.decode_frame(frame, allows_below_zero=task.is_change_log)
    if task.is_subtracted:
        states = states.with_columns(pl.repeat(True, states.height, eager=True).alias(SUBTRACTED))
    yield make_batch(states, tag=BlockTag.BATCHES.value)
