"""Parsing and classifying paths, by the same rules on every file system."""

import os
import re

_URL = re.compile(r"([A-Za-z][-A-Za-z0-9+.]*)://")
# A copy that `hdfs dfs -put` has not finished, and Hadoop's directory marker in an object store.
_HIDDEN_SUFFIXES = ("._COPYING_", "_$folder$")


def get_scheme(path: str) -> str | None:
    """Return the URL scheme of `path`, or None if it is local.

    >>> get_scheme("s3://bucket/key"), get_scheme("exports/a.csv")
    ('s3', None)
    """
    url = _URL.match(path)
    return url[1] if url else None


def is_remote(path: str) -> bool:
    return get_scheme(path) is not None


def is_directory_path(path: str) -> bool:
    return path.endswith(("/", os.sep))


def is_hidden(name: str) -> bool:
    """Return whether `name` is that of a metadata or temporary file, which readers skip.

    >>> [is_hidden(name) for name in ("_SUCCESS", ".crc", "_region=eu", "a.csv")]
    [True, True, False, False]
    """
    is_metadata = name.startswith("_") and "=" not in name
    return is_metadata or name.startswith(".") or name.endswith(_HIDDEN_SUFFIXES)


def is_partition_directory(name: str) -> bool:
    return "=" in name[1:] and not is_hidden(name)


def get_canonical_path(path: str) -> str:
    """Return `path` with symbolic links resolved and no trailing slash."""
    return path.rstrip("/") if is_remote(path) else os.path.realpath(path)
