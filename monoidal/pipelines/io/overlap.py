"""Rejecting paths of one pipeline that conflict, while the pipeline is built.

Two sinks may not have the same path, and a source may not mix an earlier output of the pipeline
with other files.
"""

from collections.abc import Sequence
from contextlib import suppress

import apache_beam as beam

from monoidal._internal.errors import MonoidalError
from monoidal.formats.shard_names import is_shard
from monoidal.formats.state_files.state_target import is_state_shard
from monoidal.pipelines.io.storage_factory import get_storage_for_path
from monoidal.pipelines.job_context import get_job_context
from monoidal.storage import File
from monoidal.storage.errors import wrap_write_errors
from monoidal.storage.interface import EntryType
from monoidal.storage.paths import get_canonical_path


def register_input(pipeline: beam.Pipeline, files: Sequence[File]) -> None:
    context = get_job_context(pipeline)
    context.input_files.append(files)
    for output_path, output_files in context.output_files.items():
        _validate_overlap(files, output_path, output_files)


def register_output(pipeline: beam.Pipeline, path: str) -> None:
    """Declare an output. Calling this before the sink is applied rejects an overlap earlier."""
    context = get_job_context(pipeline)
    if path in context.output_files:
        return
    context.output_files[path] = _list_earlier_output(path)
    for input_files in context.input_files:
        _validate_overlap(input_files, path, context.output_files[path])


def register_sink(pipeline: beam.Pipeline, path: str, sink_name: str) -> None:
    """Declare an output, and raise if another sink of `pipeline` has the same path."""
    add_sink_name(get_job_context(pipeline).sink_names, path, f"`{sink_name}`")
    register_output(pipeline, path)


def add_sink_name(sink_names: dict[str, str], path: str, sink_name: str) -> None:
    """Add `sink_name` under the canonical form of `path`, and raise if that has a name already."""
    canonical_path = get_canonical_path(path)
    if canonical_path in sink_names:
        raise MonoidalError(
            f"{sink_names[canonical_path]} and {sink_name} both name {path}, so one output"
            " would replace the other; use different paths"
        )
    sink_names[canonical_path] = sink_name


def _list_earlier_output(path: str) -> set[File]:
    """Return the files that writing to `path` replaces. A missing bucket is an error here."""
    storage = get_storage_for_path(path)
    entries = []
    # The driver may lack the workers' permissions, but then it cannot list the input there either.
    with wrap_write_errors(path), suppress(PermissionError):
        output = storage.get_entry(path)
        if output and output.type is EntryType.DIRECTORY:
            entries = [
                entry
                for entry in storage.walk(path)
                if is_shard(entry.path) or is_state_shard(entry.name)
            ]
        elif output:
            entries = [output]
    return {File(get_canonical_path(entry.path), entry.size) for entry in entries}


def _validate_overlap(
    input_files: Sequence[File], output_path: str, output_files: set[File]
) -> None:
    """An input that consists only of the output is an in-place update, which is safe."""
    output_sizes = {file.size for file in output_files}  # Resolving every path would be slow.
    shared_paths = [
        file.path
        for file in input_files
        if file.size in output_sizes
        and File(get_canonical_path(file.path), file.size) in output_files
    ]
    if 0 < len(shared_paths) < len(input_files):
        raise MonoidalError(
            f"the input includes {shared_paths[0]}, the earlier output at {output_path},"
            " whose rows would count twice; write the output outside the input"
        )
