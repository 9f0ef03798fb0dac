"""What only a local disk provides: atomic replacement under faults, directory swaps and locks."""

import errno
import os
import signal

import pytest

from monoidal._internal.errors import MonoidalError
from monoidal.storage import LocalStorage
from monoidal.storage.directory_lock import lock_directory
from monoidal.storage.directory_swap import stage_directory
from tests.support.commands import run_python


def test_replacement_keeps_permissions_and_symbolic_links(tmp_path):
    target, link = tmp_path / "target", tmp_path / "link"
    target.write_text("old")
    target.chmod(0o600)
    link.symlink_to("target")
    with LocalStorage().open_replacement(str(link)) as file:
        file.write(b"new")
    assert link.is_symlink() and target.read_text() == "new"
    assert target.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("function_name", ["fsync", "replace"])
def test_failed_sync_or_rename_raises_and_keeps_the_old_file(function_name, tmp_path, monkeypatch):
    def raise_no_space(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    (tmp_path / "out").write_text("old")
    monkeypatch.setattr(os, function_name, raise_no_space)
    with (
        pytest.raises(MonoidalError, match=r"cannot write .*out: No space left"),
        LocalStorage().open_replacement(str(tmp_path / "out")) as file,
    ):
        file.write(b"new")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("out", "old")]


def test_kill_during_replacement_keeps_the_old_file(tmp_path):
    (tmp_path / "out").write_text("old")
    script = """
import os, signal, sys
from monoidal.storage import LocalStorage
with LocalStorage().open_replacement(sys.argv[1]) as file:
    file.write(b"half")
    file.flush()
    os.kill(os.getpid(), signal.SIGKILL)
"""
    assert run_python("-c", script, tmp_path / "out").exit_code == -signal.SIGKILL
    assert (tmp_path / "out").read_text() == "old"


def test_staging_keeps_the_directory_and_concurrent_writes(tmp_path, monkeypatch):
    directory = tmp_path / "out"
    directory.mkdir()
    (directory / "edited").write_text("old")
    (directory / "link").symlink_to("nowhere")
    monkeypatch.chdir(directory)
    with stage_directory(str(directory), "a") as staged_path:
        assert staged_path != str(directory)
        LocalStorage().replace(f"{directory}/edited", b"new")
        (directory / "added").mkdir()
    assert os.getcwd() == str(directory) and os.listdir(tmp_path) == ["out"]
    assert sorted(os.listdir()) == ["added", "edited", "link"]
    assert (directory / "edited").read_text() == "new"


def test_lock_excludes_other_holders_until_it_is_released(tmp_path):
    with (
        lock_directory(str(tmp_path)),
        pytest.raises(MonoidalError, match="another run is working"),
        lock_directory(str(tmp_path), blocking=False),
    ):
        pytest.fail("the lock was acquired twice")
    with lock_directory(str(tmp_path), blocking=False):
        pass
