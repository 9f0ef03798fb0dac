"""GCS, Azure and any other object store for which Beam has a file system."""

import errno
import glob
import math
import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import IO

from apache_beam.io.filesystem import BeamIOError, CompressionTypes, FileMetadata, FileSystem
from apache_beam.io.filesystems import FileSystems

from monoidal.beam_compat.file_system_options import get_file_system_options
from monoidal.storage.errors import ERRNO_BY_HTTP_STATUS, make_storage_error
from monoidal.storage.interface import Entry, EntryType
from monoidal.storage.remote.object_store import ObjectStorage


class BeamStorage(ObjectStorage):
    min_request_bytes = 16 << 20  # Beam's GCS and Azure readers never fetch less

    def get_size(self, path: str) -> int:
        with _request(path) as file_system:
            size = file_system.metadata(path).size_in_bytes if file_system.exists(path) else None
        if size is None:
            raise make_storage_error(errno.ENOENT, path)
        return int(size)

    def fetch_range(self, path: str, start: int, stop: int) -> bytes:
        with (
            _request(path) as file_system,
            file_system.open(path, compression_type=CompressionTypes.UNCOMPRESSED) as file,
        ):
            file.seek(start)
            return bytes(file.read(stop - start))

    def upload(self, source: IO[bytes], path: str) -> None:
        with (
            _request(path) as file_system,
            file_system.create(path, compression_type=CompressionTypes.UNCOMPRESSED) as file,
        ):
            shutil.copyfileobj(source, file)

    def list_objects(self, prefix: str, *, recursive: bool) -> list[Entry]:
        with _request(prefix) as file_system:
            [match] = file_system.match([f"{glob.escape(prefix)}**"])
        return list(map(_make_entry, match.metadata_list))

    def move(self, source: str, target: str) -> None:
        with _request(source) as file_system:
            file_system.rename([source], [target])

    def remove(self, path: str) -> None:
        if self.is_file(path):
            super().remove(path)

    def remove_objects(self, paths: Sequence[str]) -> None:
        if not paths:
            return
        with _request(paths[0]) as file_system:
            # GCS treats the paths as patterns.
            file_system.delete(
                [glob.escape(path) if file_system.scheme() == "gs" else path for path in paths]
            )


def _make_entry(file: FileMetadata) -> Entry:
    update_time = file.last_updated_in_seconds or math.inf  # Beam reports an unknown time as 0.
    # Beam converts it with `mktime`, so it is too early during daylight saving time.
    change_time = update_time + abs(time.timezone - time.altzone)
    return Entry(file.path, EntryType.FILE, file.size_in_bytes, str(update_time), change_time)


@contextmanager
def _request(path: str) -> Iterator[FileSystem]:
    get_file_system_options()
    try:
        yield FileSystems.get_filesystem(path)
    except Exception as error:  # each client library has its own base class
        cause = _unwrap_error(error)
        status = getattr(cause, "status_code", None) or getattr(cause, "code", None)
        if isinstance(cause, int):  # A batch reports each failure as its HTTP status.
            status = cause
            cause = f"HTTP status {status}"
        code = ERRNO_BY_HTTP_STATUS.get(status or 0) or getattr(cause, "errno", None)
        raise make_storage_error(code or errno.EIO, path, cause) from None


def _unwrap_error(error: object) -> object:
    """Beam wraps the error of every path in a batch, at up to two levels."""
    details = error.exception_details if isinstance(error, BeamIOError) else None
    if isinstance(details, dict) and details:
        return _unwrap_error(next(iter(details.values())))
    return error
