import errno
import io

import pytest

from monoidal._internal.errors import MonoidalError
from monoidal._internal.spill_file import SpillFile


class FullDisk(io.RawIOBase):
    def readable(self):
        return True

    writable = seekable = readable

    def seek(self, offset, whence=0):
        return 0

    def write(self, data):
        raise OSError(errno.ENOSPC, "No space left on device")


def test_append_after_read_preserves_records():
    with SpillFile() as file:
        extents = [file.append(b"first"), file.append(b"second")]
        assert file.read(extents[0]) == b"first"
        extents.append(file.append(b"third"))
        assert list(map(file.read, extents)) == [b"first", b"second", b"third"]


def test_clear_restarts_at_offset_zero():
    with SpillFile() as file:
        file.append(b"first")
        file.clear()
        assert file.append(b"second") == (0, 6)


@pytest.mark.parametrize("size", [1, 1 << 20], ids=["buffered", "unbuffered"])
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, r"\(No space left on device\); set TMPDIR to another directory$"),
        ({"directory": "scratch"}, r"scratch \(No space left on device\); free disk space$"),
        ({"alternative": "use Flink"}, "set TMPDIR to another directory, or use Flink$"),
    ],
)
def test_full_disk_error_names_cause_and_remedy(monkeypatch, options, message, size):
    monkeypatch.setattr("tempfile.TemporaryFile", lambda dir: io.BufferedRandom(FullDisk()))
    with pytest.raises(MonoidalError, match=message), SpillFile(**options) as file:
        file.append(bytes(size))
