"""The base class of remote file systems: reads by byte range, and uploads on close."""

import errno
import functools
import io
import os
import tempfile
from abc import abstractmethod
from collections.abc import Buffer, Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import IO, ClassVar, cast

from monoidal.storage.errors import make_storage_error
from monoidal.storage.interface import ByteRange, File, Storage
from monoidal.storage.scratch import temporary_directory

MAX_CONCURRENT_REQUESTS = 8
_MAX_REQUEST_BYTES = 16 << 20
MAX_UPLOAD_MEMORY_BYTES = 32 << 20


class RemoteStorage(Storage):
    #: Fetching this many more bytes costs less than another request.
    min_request_bytes: ClassVar[int] = 128 << 10

    @abstractmethod
    def get_size(self, path: str) -> int:
        """Return the size of a file, in one request."""

    @abstractmethod
    def fetch_range(self, path: str, start: int, stop: int) -> bytes:
        """Return the bytes of a non-empty range, in one request."""

    @abstractmethod
    def upload(self, source: IO[bytes], path: str) -> None:
        """Store the contents of `source` at `path`."""

    def is_file(self, path: str) -> bool:
        try:
            self.get_size(path)
        except FileNotFoundError:
            return False
        return True

    def run_requests[T](self, request: Callable[[T], object], arguments: Iterable[T]) -> None:
        with ThreadPoolExecutor(MAX_CONCURRENT_REQUESTS) as threads:
            list(threads.map(request, arguments))

    def read_range(self, path: str, start: int, stop: int) -> bytes:
        data = self.fetch_range(path, start, stop)
        if len(data) != stop - start:
            raise make_storage_error(errno.EIO, path, "the file changed while it was read")
        return data

    def open(self, path: str) -> IO[bytes]:
        read_range = functools.partial(self.read_range, path)
        return io.BufferedReader(
            _RangeReader(read_range, self.get_size(path), self.min_request_bytes)
        )

    @contextmanager
    def stage_ranges(self, file: File, ranges: Iterable[ByteRange]) -> Iterator[str]:
        def download(byte_range: ByteRange) -> None:
            data = self.read_range(file.path, *byte_range)
            with open(staged_path, "r+b") as staged:
                staged.seek(byte_range[0])
                staged.write(data)

        with temporary_directory("download") as directory:
            staged_path = os.path.join(directory, "sparse")
            with open(staged_path, "xb") as staged:
                staged.truncate(file.size)
            self.run_requests(download, plan_requests(ranges, file.size, self.min_request_bytes))
            yield staged_path

    def create(self, path: str, permissions_from: str | None = None) -> IO[bytes]:
        return cast(IO[bytes], _PendingUpload(functools.partial(self.upload, path=path)))


def plan_requests(
    ranges: Iterable[ByteRange], file_size: int, max_gap_bytes: int
) -> list[ByteRange]:
    """Merge ranges at most `max_gap_bytes` apart, and split those too large for one request.

    >>> plan_requests([(500_000, 900_000), (0, 10), (20, 30)], file_size=600_000, max_gap_bytes=10)
    [(0, 30), (500000, 600000)]
    """
    merged: list[ByteRange] = []
    for start, stop in sorted(ranges):
        if merged and start <= merged[-1][1] + max_gap_bytes:
            previous_start, previous_stop = merged.pop()
            merged.append((previous_start, max(previous_stop, stop)))
        else:
            merged.append((max(start, 0), stop))
    return [
        (offset, min(offset + _MAX_REQUEST_BYTES, stop, file_size))
        for start, stop in merged
        for offset in range(start, min(stop, file_size), _MAX_REQUEST_BYTES)
    ]


class _RangeReader(io.RawIOBase):
    """The read-ahead size doubles while reads are sequential, and is reset by a seek."""

    def __init__(
        self, read_range: Callable[[int, int], bytes], size: int, min_request_bytes: int
    ) -> None:
        self._min_request_bytes = min_request_bytes
        self._read_range = read_range
        self._size = size
        self._position = 0
        self._cache_start = 0
        self._cache = memoryview(b"")

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + (0, self._position, self._size)[whence]
        if position < 0:
            raise OSError(errno.EINVAL, os.strerror(errno.EINVAL))
        self._position = position
        return position

    def readall(self) -> bytes:
        buffer = bytearray(max(self._size - self._position, 0))
        filled_bytes = 0
        while byte_count := self.readinto(memoryview(buffer)[filled_bytes:]):
            filled_bytes += byte_count
        return bytes(buffer)

    def readinto(self, buffer: Buffer) -> int:
        target = memoryview(buffer)
        byte_count = min(len(target), self._size - self._position)
        if byte_count <= 0:
            return 0
        offset = self._position - self._cache_start
        if not 0 <= offset < len(self._cache):
            is_sequential = offset == len(self._cache)
            read_ahead = min(2 * len(self._cache), _MAX_REQUEST_BYTES) if is_sequential else 0
            stop = self._position + max(byte_count, read_ahead, self._min_request_bytes)
            self._cache = memoryview(self._read_range(self._position, min(stop, self._size)))
            self._cache_start = self._position
            offset = 0
        data = self._cache[offset : offset + byte_count]
        target[: len(data)] = data
        self._position += len(data)
        return len(data)


class _PendingUpload(tempfile.SpooledTemporaryFile[bytes]):
    """Uploaded by `close`. After an error in its `with` block, or if never closed, it is not."""

    def __init__(self, upload: Callable[[IO[bytes]], None]) -> None:
        super().__init__(MAX_UPLOAD_MEMORY_BYTES)
        self._upload: Callable[[IO[bytes]], None] | None = upload

    def close(self) -> None:
        upload = self._upload
        self._upload = None
        try:
            if upload is not None:
                self.seek(0)
                upload(cast(IO[bytes], self))
        finally:
            super().close()

    def __exit__(self, error_type: object, *_: object) -> None:
        if error_type is not None:
            self._upload = None
        self.close()

    def __del__(self) -> None:
        super().close()
