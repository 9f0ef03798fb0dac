"""The memory that this process can allocate before Linux kills it or an allocation fails."""

import math
import os
import re
from collections.abc import Iterator
from pathlib import Path

from monoidal._internal.errors import MonoidalError

ROOT = Path("/")
BOUNDED_STATE_ADVICE = (
    "use an aggregator with a bounded state, such as approx_distinct, quantile or sample(x, by=id)"
)
_MIN_CHECKED_BYTES = 32 << 20
#: Without a limit, cgroup v1 reports nearly 2**63.
_UNLIMITED_BYTES = 1 << 62
#: For cgroup v2 and v1, by controller name: the mount point, the limit file, and the statistics of
#: unreclaimable usage. psutil reports the host's memory, but not a container's.
_CGROUP_LAYOUTS = {
    "": ("sys/fs/cgroup", "memory.max", "anon|shmem"),
    "memory": ("sys/fs/cgroup/memory", "memory.limit_in_bytes", "total_rss|total_shmem"),
}
#: The limits of `ulimit -d` and `ulimit -v`, each with the size that counts against it.
_PROCESS_LIMITS = {"Max data size": "VmData:", "Max address space": "VmSize:"}


def get_available_memory() -> float:
    """Return the bytes available to the host, the cgroups and `ulimit`; infinite if not Linux."""
    host_headroom = [1024 * size for size in _read_integers(ROOT / "proc/meminfo", "MemAvailable:")]
    headrooms = [*host_headroom, *_iter_cgroup_headroom(), *_list_process_headroom()]
    return min(headrooms, default=math.inf)


def fit_to_memory(max_bytes: int) -> int:
    """Return a buffer size of at most `max_bytes` and an eighth of the remaining memory."""
    return int(max(1, min(max_bytes, get_available_memory() / 8)))


def require_memory(byte_count: int) -> None:
    """Raise unless `byte_count` bytes are available: Polars aborts if an allocation fails."""
    if byte_count < _MIN_CHECKED_BYTES:
        return
    available_bytes = get_available_memory()
    if available_bytes < byte_count:
        raise MonoidalError(
            f"one key or partition needs {byte_count / 1e6:,.0f} MB more memory, and"
            f" {available_bytes / 1e6:,.0f} MB is available; increase the memory limit or"
            f" `partitions`, or {BOUNDED_STATE_ADVICE}"
        )


def avoid_arrow_reservation() -> None:
    """Under `ulimit`, select Arrow's system allocator: the default reserves 1 GiB of the limit.

    This has an effect only before PyArrow is imported.
    """
    if _list_process_headroom():
        os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")


def _list_process_headroom() -> list[int]:
    """Return half of each limit's headroom, because the allocators' free lists count too."""
    return [
        (limit - 1024 * sum(_read_integers(ROOT / "proc/self/status", usage_name))) // 2
        for limit_name, usage_name in _PROCESS_LIMITS.items()
        for limit in _read_integers(ROOT / "proc/self/limits", limit_name)
    ]


def _iter_cgroup_headroom() -> Iterator[int]:
    memberships = re.findall(r"(?m)^\d+:(|memory):/(.*)", _read_text(ROOT / "proc/self/cgroup"))
    for controller, path in memberships:
        mount_point, limit_file, usage_pattern = _CGROUP_LAYOUTS[controller]
        for cgroup in (Path(path), *Path(path).parents):
            directory = ROOT / mount_point / cgroup
            for limit in _read_integers(directory / limit_file, ""):
                if limit < _UNLIMITED_BYTES:
                    yield limit - sum(_read_integers(directory / "memory.stat", usage_pattern))


def _read_integers(path: Path, label_pattern: str) -> list[int]:
    """Return the integer after each label that starts a line and matches `label_pattern`."""
    return list(map(int, re.findall(rf"(?m)^(?:{label_pattern})[ \t]*(\d+)", _read_text(path))))


def _read_text(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""
