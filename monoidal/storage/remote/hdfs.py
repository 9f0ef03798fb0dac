"""HDFS, through its WebHDFS service."""

import errno
import functools
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO, Any, NamedTuple

import hdfs
import requests
import urllib3

from monoidal._internal.errors import MonoidalError
from monoidal.storage.errors import make_storage_error
from monoidal.storage.interface import Entry, EntryType
from monoidal.storage.remote.base import RemoteStorage

_DEFAULT_PORT = 9870
_ROOT_DIRNAME = "hdfs:"  # what `os.path.dirname` makes of the root
_TIMEOUT_SECONDS = 60
_UPLOAD_CHUNK_BYTES = 1 << 20
_ERRNO_BY_EXCEPTION = {
    "FileNotFoundException": errno.ENOENT,
    "AccessControlException": errno.EACCES,
    "SecurityException": errno.EACCES,
}


class HdfsSettings(NamedTuple):
    host: str | None
    port: int | str | None
    user: str | None
    #: Whether a URL is `hdfs://SERVER/PATH` and not `hdfs://PATH`.
    full_urls: bool


@dataclass(frozen=True)
class HdfsStorage(RemoteStorage):
    #: Called in the process that makes the request.
    get_settings: Callable[[], HdfsSettings]

    def get_entry(self, path: str) -> Entry | None:
        try:
            with self._request(path) as (client, name):
                return _make_entry(path, client.status(name))
        except FileNotFoundError:
            return None

    def list_directory(self, directory: str, name_prefix: str = "") -> list[Entry]:
        if not self.is_directory(directory):
            return []
        parent = "hdfs://" if directory == _ROOT_DIRNAME else directory
        with self._request(directory) as (client, name):
            return [
                _make_entry(os.path.join(parent, child), status)
                for child, status in client.list(name, status=True)
                if child.startswith(name_prefix)
            ]

    def get_size(self, path: str) -> int:
        entry = self.get_entry(path)
        if entry is None or entry.type is not EntryType.FILE:
            raise make_storage_error(errno.ENOENT, path)
        return entry.size

    def fetch_range(self, path: str, start: int, stop: int) -> bytes:
        with (
            self._request(path) as (client, name),
            client.read(name, offset=start, length=stop - start) as body,
        ):
            return bytes(body.read())

    def upload(self, source: IO[bytes], path: str) -> None:
        with self._request(path) as (client, name):
            client.write(name, iter(functools.partial(source.read, _UPLOAD_CHUNK_BYTES), b""))

    def move(self, source: str, target: str) -> None:
        with self._request(source) as (client, name):
            target_name = self._parse_path(target)
            client.makedirs(os.path.dirname(target_name))
            client.replace(name, target_name)

    def remove(self, path: str) -> None:
        with self._request(path) as (client, name):
            client.delete(name)

    def remove_directory(self, directory: str) -> None:
        with self._request(directory) as (client, name):
            client.delete(name, recursive=True)

    def _parse_path(self, path: str) -> str:
        name = "" if path == _ROOT_DIRNAME else path.removeprefix("hdfs://")
        server, _, remainder = name.partition("/")
        if self.get_settings().full_urls:
            name = remainder
        elif ":" in server:
            raise MonoidalError(
                f"a URL with the server {server} needs Beam's option `hdfs_full_urls`"
            )
        return "/" + name.lstrip("/")

    @contextmanager
    def _request(self, path: str) -> Iterator[tuple[Any, str]]:
        host, port, user, _ = self.get_settings()
        if host is None:
            raise MonoidalError(
                "HDFS needs the name node's WebHDFS address in Beam's options"
                " `hdfs_host` and `hdfs_port`"
            )
        url = f"http://{host}:{port or _DEFAULT_PORT}"
        name = self._parse_path(path)
        try:
            yield _create_client(os.getpid(), url, user), name
        except hdfs.HdfsError as error:
            code = _ERRNO_BY_EXCEPTION.get(error.exception, errno.EIO)
            raise make_storage_error(code, path, None if code == errno.ENOENT else error) from None
        except (requests.RequestException, urllib3.exceptions.HTTPError) as error:
            cause = f"the request to HDFS at {url} failed ({type(error).__name__})"
            raise make_storage_error(errno.EIO, path, cause) from None


class _Client(hdfs.InsecureClient):  # type: ignore[misc]
    def replace(self, source: str, target: str) -> None:
        """Overwrite `target` atomically, which `rename` does not do."""
        self._rename(source, destination=target, renameoptions="OVERWRITE")

    def resolve(self, hdfs_path: str) -> str:
        """Skip the base class's expansion of relative paths and of `#LATEST`."""
        return os.path.normpath(hdfs_path)


@functools.lru_cache(8)
def _create_client(pid: int, url: str, user: str | None) -> _Client:
    """`pid` is a cache key: sockets must not be shared with a forked process."""
    return _Client(url, user, timeout=_TIMEOUT_SECONDS)


def _make_entry(path: str, status: dict[str, Any]) -> Entry:
    entry_type = EntryType.DIRECTORY if status["type"] == "DIRECTORY" else EntryType.FILE
    version = f"{status['fileId']}-{status['modificationTime']}"  # A rewrite is a new file.
    return Entry(path, entry_type, status["length"], version)
