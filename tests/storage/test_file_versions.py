"""Detecting changed files, on every file system."""

import os
import time

import pytest

from monoidal import MonoidalError
from monoidal.pipelines.io.storage_factory import get_storage_for_path
from monoidal.storage import file_versions
from monoidal.storage.file_versions import compute_content_digest, get_file_versions


def get_version(path):
    return get_file_versions(get_storage_for_path, [path])[path]


def test_versions_are_those_of_the_requested_files(store):
    sizes = {"a.csv": 1, "a.csv.gz": 2, "b.csv": 0, "x/a.csv": 4}
    store.write({name: bytes(size) for name, size in sizes.items()} | {"ab.csv": b"other"})
    expected = {f"{store.root}/{name}": size for name, size in sizes.items()}
    versions = get_file_versions(get_storage_for_path, expected)
    assert {path: version.size for path, version in versions.items()} == expected
    assert get_version(f"{store.root}/a.csv").tag == versions[f"{store.root}/a.csv"].tag


def test_rewrite_of_equal_size_changes_the_tag_or_the_digest_of_a_racy_file(store):
    path = f"{store.root}/a.csv"
    store.write({"a.csv": b"1"})
    version = get_version(path)
    digest = compute_content_digest(store.storage, path)
    store.write({"a.csv": b"2"})
    assert version.is_racy or get_version(path).tag != version.tag
    assert compute_content_digest(store.storage, path) != digest


def test_missing_file_is_an_error(store):
    store.write({"a.csv": b"1"})
    with pytest.raises(MonoidalError, match=r"b\.csv was removed while the job ran"):
        get_version(f"{store.root}/b.csv")


def test_restoring_the_mtime_does_not_hide_a_rewrite(tmp_path):
    path = tmp_path / "a.csv"
    path.write_text("1")
    os.utime(path, (0, 0))
    version = get_version(str(path))
    assert version.is_racy
    time.sleep(0.02)  # One tick of the kernel's coarse clock.
    path.write_text("2")
    os.utime(path, (0, 0))
    assert get_version(str(path)).tag != version.tag


def test_old_file_is_not_racy(tmp_path, monkeypatch):
    (tmp_path / "a.csv").write_text("1")
    monkeypatch.setattr(file_versions, "RACY_SECONDS", -1)
    assert not get_version(str(tmp_path / "a.csv")).is_racy
