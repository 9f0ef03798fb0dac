"""The directory through which the driver and workers exchange Arrow IPC and JSON files."""

import io
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import polars as pl
import pyarrow as pa

from monoidal._internal.errors import MonoidalError, prefix_errors_with_path
from monoidal.pipelines.io.storage_factory import get_storage_for_path
from monoidal.storage import Storage
from monoidal.storage.directory_lock import lock_directory
from monoidal.storage.errors import wrap_write_errors
from monoidal.storage.local import UnsyncedLocalStorage
from monoidal.storage.paths import is_remote


@dataclass(frozen=True)
class WorkDirectory:
    """Files are written atomically and never modified. A retried step skips an existing file."""

    storage: Storage
    path: str

    @classmethod
    def from_path(cls, path: str, is_durable: bool) -> WorkDirectory:
        can_skip_sync = not is_durable and not is_remote(path)
        storage = UnsyncedLocalStorage() if can_skip_sync else get_storage_for_path(path)
        with wrap_write_errors(path):
            path = storage.resolve(path.rstrip("/") + "/").rstrip("/")
            storage.validate_writable(path)
        return cls(storage, path)

    def __truediv__(self, name: str) -> WorkDirectory:
        return WorkDirectory(self.storage, f"{self.path}/{name}")

    def create_private(self) -> None:
        with wrap_write_errors(self.path):
            self.storage.create_private_directory(self.path)

    @contextmanager
    def acquire_lock(self) -> Iterator[None]:
        """Exclude other drivers, if the file system has locks. Process exit releases the lock."""
        if not is_remote(self.path):
            with wrap_write_errors(self.path):
                os.makedirs(self.path, exist_ok=True)
        with lock_directory(self.path, blocking=False):
            yield

    def has_file(self, name: str) -> bool:
        with prefix_errors_with_path(self.path):
            return self.storage.is_file(f"{self.path}/{name}")

    def write_frame(self, name: str, frame: pl.DataFrame) -> int:
        """Return the number of bytes written."""
        buffer = io.BytesIO()
        frame.rechunk().write_ipc_stream(buffer)
        return self._write_bytes(name, buffer.getvalue())

    def write_json(self, name: str, data: object) -> None:
        self._write_bytes(name, json.dumps(data).encode())

    def read_frame(self, name: str) -> pl.DataFrame:
        with self._wrap_read_errors(name) as path, self.storage.open(path) as file:
            return pl.read_ipc_stream(file.read())

    def map_frame(self, name: str) -> pl.DataFrame:
        """Like `read_frame`, but memory-map a local file, so that only the used pages are read."""
        if is_remote(self.path):
            return self.read_frame(name)
        with self._wrap_read_errors(name) as path:
            return pl.DataFrame(pa.ipc.open_stream(pa.memory_map(path)).read_all())

    def read_json(self, name: str) -> Any:
        with self._wrap_read_errors(name) as path, self.storage.open(path) as file:
            return json.loads(file.read())

    def remove_file(self, name: str) -> None:
        with wrap_write_errors(self.path):
            self.storage.remove(f"{self.path}/{name}")

    def remove(self) -> None:
        with wrap_write_errors(self.path):
            self.storage.remove_directory(self.path)

    def _write_bytes(self, name: str, data: bytes) -> int:
        if not self.has_file(name):
            with self.storage.open_replacement(f"{self.path}/{name}") as file:
                file.write(data)
        return len(data)

    @contextmanager
    def _wrap_read_errors(self, name: str) -> Iterator[str]:
        path = f"{self.path}/{name}"
        try:
            yield path
        except (OSError, ValueError, pl.exceptions.PolarsError) as error:
            if self.has_file(name):
                raise MonoidalError(f"{path} is damaged or unreadable: {error}") from None
            raise MonoidalError(
                f"{path} is missing; the driver and all workers must share the work directory"
                " (`scratch` or `work_dir`), and nothing else may modify it"
            ) from None
