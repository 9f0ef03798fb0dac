"""S3 and compatible stores, through boto3."""

import errno
import functools
import itertools
import os
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import IO, Any

import boto3
import botocore.exceptions
from boto3.exceptions import Boto3Error
from botocore.config import Config

from monoidal.storage.errors import (
    ERRNO_BY_HTTP_STATUS,
    make_storage_error,
    wrap_write_errors,
)
from monoidal.storage.interface import Entry, EntryType
from monoidal.storage.remote.base import MAX_CONCURRENT_REQUESTS, MAX_UPLOAD_MEMORY_BYTES
from monoidal.storage.remote.object_store import ObjectStorage

_MAX_KEYS_PER_DELETE = 1000
_DOWNLOAD_ATTEMPTS = 3
_INTERRUPTED_DOWNLOAD_ERRORS = (
    botocore.exceptions.IncompleteReadError,
    botocore.exceptions.ReadTimeoutError,
    botocore.exceptions.ResponseStreamingError,
)


@dataclass(frozen=True)
class S3Storage(ObjectStorage):
    #: Returns the keyword arguments of boto3's `client`, in the process that makes the request.
    get_client_settings: Callable[[], Mapping[str, Any]]

    def get_size(self, path: str) -> int:
        with self._request(path) as client:
            return int(client.head_object(**_parse_path(path))["ContentLength"])

    def fetch_range(self, path: str, start: int, stop: int) -> bytes:
        arguments = _parse_path(path) | {"Range": f"bytes={start}-{stop - 1}"}
        with self._request(path) as client:
            # botocore retries a request, but not an interrupted response.
            for _ in range(_DOWNLOAD_ATTEMPTS - 1):
                body = client.get_object(**arguments)["Body"]
                with suppress(*_INTERRUPTED_DOWNLOAD_ERRORS):
                    return bytes(body.read())
            return bytes(client.get_object(**arguments)["Body"].read())

    def upload(self, source: IO[bytes], path: str) -> None:
        with self._request(path) as client:
            client.upload_fileobj(source, **_parse_path(path))

    @contextmanager
    def open_replacement(self, path: str) -> Iterator[IO[bytes]]:
        """An upload is atomic, so it needs no temporary key."""
        with (
            wrap_write_errors(path),
            tempfile.SpooledTemporaryFile(MAX_UPLOAD_MEMORY_BYTES) as file,
        ):
            yield file
            file.seek(0)
            self.upload(file, path)

    def list_objects(self, prefix: str, *, recursive: bool) -> Iterator[Entry]:
        bucket, key = _parse_path(prefix).values()
        delimiter = {} if recursive else {"Delimiter": "/"}
        with self._request(prefix) as client:
            paginator = client.get_paginator("list_objects_v2")
            for page in paginator.paginate(Bucket=bucket, Prefix=key, **delimiter):
                for item in page.get("Contents", ()):
                    path = f"s3://{bucket}/{item['Key']}"
                    yield Entry(path, EntryType.FILE, item["Size"], item["ETag"])
                for item in page.get("CommonPrefixes", ()):
                    yield Entry(f"s3://{bucket}/{item['Prefix']}", EntryType.DIRECTORY)

    def move(self, source: str, target: str) -> None:
        with self._request(source) as client:
            client.copy(_parse_path(source), **_parse_path(target))
        self.remove(source)

    def remove_objects(self, paths: Sequence[str]) -> None:
        for batch in itertools.batched(paths, _MAX_KEYS_PER_DELETE, strict=False):
            keys = [{"Key": _parse_path(path)["Key"]} for path in batch]
            with self._request(batch[0]) as client:
                bucket = _parse_path(batch[0])["Bucket"]
                response = client.delete_objects(Bucket=bucket, Delete={"Objects": keys})
            if failures := response.get("Errors"):
                code = errno.EACCES if failures[0]["Code"] == "AccessDenied" else errno.EIO
                raise make_storage_error(code, batch[0], failures[0]["Message"])

    @contextmanager
    def _request(self, path: str) -> Iterator[Any]:
        try:
            environment = tuple(item for item in os.environ.items() if item[0].startswith("AWS_"))
            yield _create_client(os.getpid(), environment, **self.get_client_settings())
        except botocore.exceptions.ClientError as error:
            raise _convert_client_error(error, path) from None
        except botocore.exceptions.NoCredentialsError:
            cause = "no AWS credentials; set AWS_PROFILE, or AWS_ACCESS_KEY_ID and its secret"
            raise make_storage_error(errno.EACCES, path, cause) from None
        except botocore.exceptions.ParamValidationError as error:
            cause = " ".join(str(error).split()).partition(": Bucket name must")[0]
            raise make_storage_error(errno.EINVAL, path, cause) from None
        except (botocore.exceptions.BotoCoreError, Boto3Error, ValueError) as error:
            raise make_storage_error(errno.EIO, path, error) from None


@functools.lru_cache(8)
def _create_client(pid: int, environment: object, **settings: Any) -> Any:
    """`pid` and `environment` are cache keys: sockets must not be shared with a forked process."""
    config = Config(max_pool_connections=4 * MAX_CONCURRENT_REQUESTS, retries={"mode": "standard"})
    return boto3.session.Session().client("s3", config=config, **settings)


def _parse_path(path: str) -> dict[str, str]:
    bucket, _, key = path.removeprefix("s3://").partition("/")
    return {"Bucket": bucket, "Key": key}


def _convert_client_error(error: botocore.exceptions.ClientError, path: str) -> OSError:
    status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode")
    code = ERRNO_BY_HTTP_STATUS.get(status, errno.EIO)
    details = error.response.get("Error", {})
    if details.get("Code") == "NoSuchBucket":
        return make_storage_error(code, path, f"no bucket {_parse_path(path)['Bucket']!r}")
    if code == errno.ENOENT:
        return make_storage_error(code, path)
    cause = details.get("Message") or details.get("Code") or error
    return make_storage_error(code, path, f"access denied ({cause})" if status == 403 else cause)
