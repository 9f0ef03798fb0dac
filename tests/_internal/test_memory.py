import math

import pytest

from monoidal._internal import memory

HOST_FILES = {"proc/meminfo": "MemTotal: 9000 kB\nMemFree: 10 kB\nMemAvailable:    8000 kB\n"}


@pytest.mark.parametrize(
    ("files", "expected_bytes"),
    [
        ({}, math.inf),
        (HOST_FILES, 8000 * 1024),
        (
            HOST_FILES
            | {
                "proc/self/cgroup": "0::/pod/job\n",
                "sys/fs/cgroup/pod/job/memory.max": "max\n",
                "sys/fs/cgroup/pod/memory.max": "5000\n",
                "sys/fs/cgroup/pod/memory.stat": "anon 1000\nfile 3000\nshmem 200\nanon_thp 7\n",
            },
            3800,
        ),
        (
            HOST_FILES
            | {
                "proc/self/cgroup": "5:cpu:/\n4:memory:/docker/seen-only-from-outside\n",
                "sys/fs/cgroup/memory/memory.limit_in_bytes": "5000\n",
                "sys/fs/cgroup/memory/memory.stat": "rss 9\ntotal_rss 1000\ntotal_rss_huge 7\n",
            },
            4000,
        ),
        (
            HOST_FILES
            | {
                "proc/self/limits": "Max data size  4096  unlimited  bytes\n"
                "Max address space  unlimited  unlimited  bytes\n",
                "proc/self/status": "VmSize:\t  9 kB\nVmData:\t  3 kB\n",
            },
            512,
        ),
    ],
)
def test_available_memory_is_the_lowest_headroom(files, expected_bytes, tmp_path, monkeypatch):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(memory, "ROOT", tmp_path)
    assert memory.get_available_memory() == expected_bytes
