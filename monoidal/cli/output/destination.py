"""The destination of a command's result: a file, a directory, a pipe or a terminal."""

import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import IO, TYPE_CHECKING, Any

from monoidal._internal.errors import MonoidalError
from monoidal.storage.scratch import make_scratch_path

if TYPE_CHECKING:
    from monoidal.monoids import Aggregator
    from monoidal.pipelines.io.write import Write


@contextmanager
def open_destination(
    output: str | None,
    format: str | None = None,
    *,
    order: str = "sorted",
    scratch: str | None = None,
    aggregator: Aggregator | None = None,
    print_result: Callable[[IO[bytes]], None] | None = None,
    **write_options: Any,
) -> Iterator[Write]:
    """Yield the `Write` for a command's result. The job must finish inside the block.

    >>> import apache_beam as beam
    >>> with open_destination(None) as write, beam.Pipeline(runner="FnApiRunner") as p:
    ...     _ = p | beam.Create([{"word": "to", "count": 2}]) | write
    word,count
    to,2

    Without `output`, the result is printed when the block ends. Until then it is stored under
    `scratch`, a directory that the workers share with this process (by default the system's
    temporary directory). On a terminal, the histograms of `aggregator` are shown as bar charts,
    unless `print_result` is set, which then prints the result from a Parquet file. With `format`,
    the result is printed in that format, and for "arrow" in its stream form.
    """
    from monoidal.pipelines.io.storage_factory import get_storage_for_path
    from monoidal.pipelines.io.write import Write

    if output is not None:
        write = Write(output, format=format, order=order, **write_options)
        try:
            yield write
        except BaseException:
            write.discard()
            raise
        return

    if sys.stdout is None:
        raise MonoidalError("standard output is closed; use -o FILE")
    prints_table = format is None and sys.stdout.isatty()
    parent_directory = scratch or tempfile.gettempdir()
    storage = get_storage_for_path(parent_directory)
    directory = make_scratch_path(storage, parent_directory, "result")
    path = f"{directory}/result"
    stored_format = "parquet" if prints_table else _resolve_stdout_format(format)
    write = Write(path, format=stored_format, order=order)
    try:
        if scratch is None:  # A cluster's workers may run as another user.
            storage.create_private_directory(directory)
        yield write
        if not storage.is_file(path):
            raise MonoidalError(
                f"the result is not in {directory}; set --scratch to a directory that workers share"
            )
        with storage.open(path) as file, handle_stdout_errors():
            if prints_table and print_result is not None:
                print_result(file)
            elif prints_table:
                from monoidal.cli.output.terminal_table import print_table

                print_table(file, aggregator)
            else:
                _print_bytes(file)
    finally:
        with suppress(OSError):
            storage.remove_directory(directory)


@contextmanager
def handle_stdout_errors() -> Iterator[None]:
    """Ignore a closed pipe, as after `| head`, and raise other write errors as `MonoidalError`."""
    try:
        yield
        sys.stdout.flush()
    except OSError as error:
        # Python flushes again at exit, which would print a second error.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if not isinstance(error, BrokenPipeError):
            raise MonoidalError(f"cannot print the result: {error.strerror or error}") from error


def _resolve_stdout_format(format: str | None) -> str:
    from monoidal.formats.writers.table_writer import TEXT_FORMATS, WRITERS

    if format in WRITERS and format not in TEXT_FORMATS and sys.stdout.isatty():
        raise MonoidalError(
            f"--output-format {format} is binary, and standard output is a terminal;"
            " redirect it, or use -o FILE"
        )
    return "arrows" if format == "arrow" else format or "csv"


def _print_bytes(file: IO[bytes]) -> None:
    sys.stdout.flush()
    if hasattr(sys.stdout, "buffer"):
        shutil.copyfileobj(file, sys.stdout.buffer, 2**20)
    else:
        sys.stdout.write(file.read().decode())
