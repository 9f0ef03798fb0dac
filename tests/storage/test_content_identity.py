"""The identity of a file's contents."""

import pytest

from monoidal.storage import File, LocalStorage
from monoidal.storage.content_identity import MAX_FULLY_HASHED_BYTES, compute_content_identity

LINES = [b"%d,%d\n" % (index, index * index) for index in range(200_000)]


@pytest.fixture
def identify(tmp_path):
    def write_and_identify(data, storage=None):
        (tmp_path / "file").write_bytes(data)
        file = File(str(tmp_path / "file"), len(data))
        return compute_content_identity(storage or LocalStorage(), file)

    return write_and_identify


@pytest.mark.parametrize(
    ("size", "offset"),
    [(1, 0), (MAX_FULLY_HASHED_BYTES, 300_000), *((2_000_000, at) for at in (0, 10**6, -1))],
)
def test_changed_byte_changes_digest(identify, size, offset):
    data = bytearray(size)
    original = identify(data)
    assert identify(data) == original
    data[offset] = 1
    assert identify(data).digest != original.digest


@pytest.mark.parametrize("line_count", [0, 1, 2, 9, 100, 100_000])
def test_appending_extends_prefix_checksums(identify, line_count):
    original = identify(b"".join(LINES[:line_count]).rstrip())
    assert identify(b"".join(LINES)).prefix_checksums.startswith(original.prefix_checksums)
    other_rows = identify(b"".join([LINES[0], *LINES[2:]]))
    assert other_rows.prefix_checksums.startswith(original.prefix_checksums) == (line_count < 2)


def test_large_file_is_only_sampled(identify):
    request_sizes = []

    class RecordingStorage(LocalStorage):
        def read_range(self, path, start, stop):
            request_sizes.append(stop - start)
            return super().read_range(path, start, stop)

    identify(b"".join(LINES), RecordingStorage())
    assert request_sizes == [64 << 10] * 3
