"""The names of the shards that `Write` creates."""

import os
import re
from collections.abc import Sequence

_SHARD_NAME = re.compile(r"part-\d+-[0-9a-f]+(?:\.keys-(?P<key_types>[a-z-]+))?\.\w+")


def format_shard_name(index: int, job_id: str, key_types: Sequence[str], format: str) -> str:
    """Return a shard's file name. In a Hive table it records the key types, which paths lack.

    >>> format_shard_name(3, "0a1b", ["int", "text"], "parquet")
    'part-00003-0a1b.keys-int-text.parquet'
    """
    key_suffix = f".keys-{'-'.join(key_types)}" if key_types else ""
    return f"part-{index:05}-{job_id}{key_suffix}.{format}"


def is_shard(path: str) -> bool:
    return _SHARD_NAME.fullmatch(os.path.basename(path)) is not None


def get_key_types(path: str) -> list[str]:
    """Return the types of a shard's innermost partition keys, or none for any other file."""
    match = _SHARD_NAME.fullmatch(os.path.basename(path))
    return match["key_types"].split("-") if match and match["key_types"] else []


def split_shard_path(path: str) -> tuple[str, str]:
    """Return the directory of a shard's table, and the shard's path within it.

    >>> split_shard_path("out/year=2024/part-00000-0a1b.keys-int.csv")
    ('out', 'year=2024/part-00000-0a1b.keys-int.csv')
    """
    directory, relative_path = os.path.split(path)
    for _ in get_key_types(path):
        directory, parent = os.path.split(directory)
        relative_path = f"{parent}/{relative_path}"
    return directory, relative_path
