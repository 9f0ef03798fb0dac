"""Temporary storage for data that exceeds a memory budget."""

import contextlib
import os
import tempfile
from typing import IO, NamedTuple, Self

from monoidal._internal.errors import MonoidalError


class Extent(NamedTuple):
    """The byte range of one record in a `SpillFile`."""

    offset: int
    size: int


class SpillFile:
    """An anonymous, append-only temporary file, created by the first write. Not thread-safe.

    >>> with SpillFile() as file:
    ...     extents = [file.append(b"first"), file.append(b"second")]
    ...     file.read(extents[1])
    b'second'

    Args:
        directory: The directory of the file. The default is `TMPDIR`.
        alternative: Another remedy for the error message to suggest when a write fails.
    """

    def __init__(self, directory: str | None = None, alternative: str | None = None) -> None:
        self._directory = directory
        self._alternative = alternative
        self._file: IO[bytes] | None = None

    def append(self, data: bytes) -> Extent:
        """Write `data` at the end of the file. Raise `MonoidalError` if the disk is full."""
        try:
            if self._file is None:
                self._file = tempfile.TemporaryFile(dir=self._directory)  # noqa: SIM115
            offset = self._file.seek(0, os.SEEK_END)
            self._file.write(data)
            self._file.flush()  # Otherwise a later read would report the full disk.
        except OSError as error:
            raise self._make_write_error(error) from None
        return Extent(offset, len(data))

    def read(self, extent: Extent) -> bytes:
        assert self._file is not None
        self._file.seek(extent.offset)
        return self._file.read(extent.size)

    def clear(self) -> None:
        """Delete the file and invalidate all extents. The next write creates a new file."""
        if self._file is not None:
            with contextlib.suppress(OSError):  # Closing retries a flush that failed.
                self._file.close()
            self._file = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self.clear()

    def _make_write_error(self, error: OSError) -> MonoidalError:
        directory = self._directory or tempfile.gettempdir()
        remedy = "free disk space" if self._directory else "set TMPDIR to another directory"
        if self._alternative:
            remedy += f", or {self._alternative}"
        return MonoidalError(
            f"the data exceeds memory and cannot be spilled to {directory} ({error.strerror});"
            f" {remedy}"
        )
