"""The files of a cache. Each is replaced atomically, and one that fails its checksum is a miss."""

import hashlib
import os
import re
from dataclasses import dataclass

from monoidal.storage import Storage
from monoidal.storage.errors import wrap_write_errors
from monoidal.storage.interface import EntryType
from monoidal.storage.temporary_names import is_abandoned

#: A hidden name, so that no reader takes the cache for input.
SUBDIRECTORY_NAME = "_monoidal-cache"
INDEX_NAME = "index"
STATES_SUFFIX = ".states"
_STATES_NAME = re.compile(r"[0-9a-f]{32}\.states")
_TEMPORARY_NAME = re.compile(rf"\.({INDEX_NAME}|{_STATES_NAME.pattern})\.monoidal-.*")
_CHECKSUM_BYTES = hashlib.sha256().digest_size


@dataclass(frozen=True)
class CacheDirectory:
    storage: Storage
    #: The user's directory, as a canonical path.
    parent: str
    #: Part of every checksum, so that no entry of another version is decoded.
    code_version: str

    @property
    def path(self) -> str:
        return os.path.join(self.parent, SUBDIRECTORY_NAME)

    def validate_writable(self) -> None:
        with wrap_write_errors(self.parent):
            self.storage.validate_writable(self.path)

    def read(self, name: str) -> bytes | None:
        """Return the payload of the entry `name`, or None if it is missing or damaged."""
        try:
            with self.storage.open(f"{self.path}/{name}") as file:
                content = file.read()
        except OSError:
            return None
        checksum, payload = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
        return payload if checksum == self._compute_checksum(name, payload) else None

    def write(self, name: str, payload: bytes) -> None:
        content = self._compute_checksum(name, payload) + payload
        self.storage.replace(f"{self.path}/{name}", content)

    def list_removable(self) -> set[str]:
        """Return the names of all states, and of the temporary files of killed runs."""
        with wrap_write_errors(self.parent):
            entries = self.storage.list_directory(self.path)
        names = (entry.name for entry in entries if entry.type is EntryType.FILE)
        return set(filter(_is_removable, names))

    def remove(self, names: list[str]) -> None:
        with wrap_write_errors(self.parent):
            paths = (f"{self.path}/{name}" for name in names)
            self.storage.run_requests(self.storage.remove, paths)

    def _compute_checksum(self, name: str, payload: bytes) -> bytes:
        digest = hashlib.sha256(f"{self.code_version}/{name}".encode())
        digest.update(payload)
        return digest.digest()


def _is_removable(name: str) -> bool:
    if _STATES_NAME.fullmatch(name):
        return True
    return _TEMPORARY_NAME.fullmatch(name) is not None and is_abandoned(name)
