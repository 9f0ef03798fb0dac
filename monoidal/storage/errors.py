"""Storage errors. A remote file system raises the same `OSError` subclasses as a local disk."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager

from monoidal._internal.errors import MonoidalError

ERRNO_BY_HTTP_STATUS = {401: errno.EACCES, 403: errno.EACCES, 404: errno.ENOENT}


class StorageError(OSError):
    """A request to a remote file system failed. `strerror` is the cause, in one line."""


class MissingPathError(StorageError, FileNotFoundError):
    pass


class AccessDeniedError(StorageError, PermissionError):
    pass


def make_storage_error(code: int, path: str, cause: object = None) -> StorageError:
    """Return the error for the `errno` value `code`. Its message is `cause`'s first line."""
    error_types = {errno.ENOENT: MissingPathError, errno.EACCES: AccessDeniedError}
    message = os.strerror(code) if cause is None else get_first_line(cause)
    return error_types.get(code, StorageError)(code, message, path)


def get_first_line(cause: object) -> str:
    return str(cause).strip().partition("\n")[0] or type(cause).__name__


@contextmanager
def wrap_write_errors(path: str) -> Iterator[None]:
    """Raise an `OSError` of the block as a `MonoidalError` that names the output `path`."""
    try:
        yield
    except OSError as error:
        cause = get_first_line(error.strerror or error)
        raise MonoidalError(f"cannot write {path}: {cause}") from error
