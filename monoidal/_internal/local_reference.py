"""References that survive pickling, for objects that a driver shares with its worker threads."""

import secrets
from dataclasses import dataclass
from typing import Any
from weakref import WeakValueDictionary

# Per process, because an unpickled reference has only its key. Keys are random and entries are
# weak, so jobs cannot see or outlive each other's objects.
_TARGETS: WeakValueDictionary[str, Any] = WeakValueDictionary()


@dataclass(frozen=True)
class LocalReference[T]:
    """A weak reference that resolves only in the process that created it."""

    key: str

    @staticmethod
    def create[Target](target: Target) -> LocalReference[Target]:
        key = secrets.token_hex(8)
        _TARGETS[key] = target
        return LocalReference(key)

    def get(self) -> T | None:
        """Return the target, or None in another process or after the target was freed."""
        return _TARGETS.get(self.key)

    def resolve(self) -> T:
        """Return the target, which must exist."""
        target: T = _TARGETS[self.key]
        return target
