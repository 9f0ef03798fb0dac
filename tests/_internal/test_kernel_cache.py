"""The disk cache of kernels, on a two-module package that each test imports afresh."""

import errno
import importlib
import os
import sys
from pathlib import Path

import numba
import pytest
from numba.core.codegen import JITCPUCodegen

from tests.support.commands import run_python

CALLEE = """
import numpy as np
from monoidal._internal.jit import jit_inline

OFFSET = 100
TABLE = np.array([1000])

@jit_inline
def scale(x):
    return 2 * x
"""
CALLER = """
import cached_callee
from cached_callee import OFFSET, scale
from monoidal._internal.jit import jit_kernel

@jit_kernel
def compute(x):
    return scale(x) + OFFSET + cached_callee.TABLE[0]
"""


@pytest.fixture(autouse=True)
def source_directory(tmp_path, monkeypatch):
    (tmp_path / "cached_callee.py").write_text(CALLEE)
    (tmp_path / "cached_caller.py").write_text(CALLER)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "user_cache"))
    monkeypatch.setenv("HOME", str(tmp_path))


def run_kernel(argument=1):
    """Return the result of a new import of the kernel, and whether it came from the cache."""
    compute = importlib.import_module("cached_caller").compute
    result = compute(argument)
    del sys.modules["cached_caller"], sys.modules["cached_callee"]
    return result, bool(compute.stats.cache_hits)


def fail_writes(monkeypatch, error_number):
    def write_partially(path, content):
        with path.open("wb") as file:
            file.write(content[:100])
        raise OSError(error_number, os.strerror(error_number))

    monkeypatch.setattr(Path, "write_bytes", write_partially)


def test_each_signature_is_compiled_once():
    results = [run_kernel(argument) for argument in (1, 0.25, 1, 0.25)]
    assert results == [(1102, False), (1100.5, False), (1102, True), (1100.5, True)]


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [("2 * x", "3 * x", 1103), ("= 100", "= 200", 1202), ("[1000]", "[2000]", 2102)],
    ids=["function", "constant", "array"],
)
def test_change_in_another_module_invalidates_entry(tmp_path, old, new, expected):
    run_kernel()
    (tmp_path / "cached_callee.py").write_text(CALLEE.replace(old, new))
    assert [run_kernel(), run_kernel()] == [(expected, False), (expected, True)]
    assert len(list(tmp_path.rglob("*.nbc"))) == 1


@pytest.mark.parametrize(
    "corrupt",
    [lambda _: b"", lambda data: data[:-100], lambda data: data[:500] + bytes(500) + data[1000:]],
    ids=["empty", "truncated", "zeroed"],
)
def test_corrupt_entry_is_replaced(tmp_path, corrupt):
    run_kernel()
    (entry,) = tmp_path.rglob("*.nbc")
    entry.write_bytes(corrupt(entry.read_bytes()))
    assert [run_kernel(), run_kernel()] == [(1102, False), (1102, True)]


def test_full_disk_leaves_no_file(tmp_path, monkeypatch):
    fail_writes(monkeypatch, errno.ENOSPC)
    assert [run_kernel(), run_kernel()] == [(1102, False), (1102, False)]
    assert {path.suffix for path in tmp_path.rglob("*") if path.is_file()} == {".py"}


def test_read_only_cache_is_used_until_it_is_stale(tmp_path, monkeypatch):
    run_kernel()
    fail_writes(monkeypatch, errno.EROFS)
    assert run_kernel() == (1102, True)
    (tmp_path / "cached_callee.py").write_text(CALLEE.replace("2 * x", "3 * x"))
    assert run_kernel() == (1103, False)


def test_unwritable_source_directory_falls_back_to_user_cache(tmp_path):
    (tmp_path / "__pycache__").touch()
    assert [run_kernel(), run_kernel()] == [(1102, False), (1102, True)]


def test_configured_directory_is_used(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "configured"))
    run_kernel()
    (entry,) = tmp_path.rglob("*.nbc")
    assert entry.is_relative_to(tmp_path / "configured")


def test_each_cpu_has_its_own_entry(tmp_path, monkeypatch):
    run_kernel()
    (entry,) = tmp_path.rglob("*.nbc")
    with monkeypatch.context() as other_cpu:
        other_cpu.setattr(JITCPUCodegen, "magic_tuple", lambda _: ("triple", "other", "+other"))
        assert run_kernel() == (1102, False)
        (other_entry,) = set(tmp_path.rglob("*.nbc")) - {entry}
        other_entry.write_bytes(entry.read_bytes())
        assert run_kernel() == (1102, False)
    assert run_kernel() == (1102, True)


def test_fingerprints_of_all_kernels_are_equal_across_processes():
    script = """
import gc, numba, monoidal.patterns, monoidal.sketches
kernels = [item for item in gc.get_objects() if type(item) is numba.core.registry.CPUDispatcher]
for kernel in kernels:
    if hasattr(kernel._cache, "_fingerprint"):
        print(kernel.__module__, kernel.__name__, kernel._cache._fingerprint.hex())
"""
    first, second = (set(run_python("-c", script).assert_success().splitlines()) for _ in range(2))
    assert len(first) > 20
    assert first == second
