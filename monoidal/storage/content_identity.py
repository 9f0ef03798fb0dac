"""Identifies the contents of a file, at a cost that is independent of its size."""

import hashlib
import zlib
from typing import NamedTuple

from monoidal.storage.interface import ByteRange, File, Storage

#: Up to this size, one request for all bytes costs less than a request for each sample.
MAX_FULLY_HASHED_BYTES = 1 << 20
#: The hexadecimal digits of each checksum in `ContentIdentity.prefix_checksums`.
CHECKSUM_LENGTH = 8
_SAMPLE_BYTES = 64 << 10
_PREFIX_LINE_COUNTS = (1, 2, 3, 4, 5, 6, 7, 8, 16, 64, 256)
#: Parquet and Arrow. Files with different rows may start with the same schema or dictionary.
_COLUMNAR_MAGIC_BYTES = (b"PAR1", b"ARROW1", b"\xff\xff\xff\xff")


class ContentIdentity(NamedTuple):
    """It is the same for a copy of the file in any storage."""

    #: Of the size and the bytes. Above `MAX_FULLY_HASHED_BYTES`, of the start, middle and end only.
    digest: str
    #: The concatenated checksums of ever more leading lines. Appending to the file extends it.
    prefix_checksums: str


def compute_content_identity(storage: Storage, file: File) -> ContentIdentity:
    """Read at most `MAX_FULLY_HASHED_BYTES` of `file`, in at most three requests."""
    samples = [storage.read_range(file.path, *sample) for sample in _plan_samples(file.size)]
    digest = hashlib.sha256(file.size.to_bytes(8))
    for sample in samples:
        digest.update(sample)
    head = samples[0][:_SAMPLE_BYTES] if samples else b""
    return ContentIdentity(digest.hexdigest(), _compute_prefix_checksums(head))


def _plan_samples(size: int) -> list[ByteRange]:
    if size <= MAX_FULLY_HASHED_BYTES:
        return [(0, size)] if size else []
    starts = 0, (size - _SAMPLE_BYTES) // 2, size - _SAMPLE_BYTES
    return [(start, start + _SAMPLE_BYTES) for start in starts]


def _compute_prefix_checksums(head: bytes) -> str:
    if head.startswith(_COLUMNAR_MAGIC_BYTES):
        return ""
    lines = head.splitlines()
    prefixes = (b"\n".join(lines[:count]) for count in _PREFIX_LINE_COUNTS if count <= len(lines))
    return "".join(f"{zlib.crc32(prefix):0{CHECKSUM_LENGTH}x}" for prefix in prefixes)
