import itertools

import polars as pl
import pytest

from monoidal.storage import LocalStorage
from monoidal.storage.matching import find_files
from tests.support.reading import run_reader


@pytest.fixture
def read_results(tmp_path):
    """Write each of `contents` to a file, and read the files with `run_reader`."""
    directory_indices = itertools.count()

    def read_results(*contents, suffix=".csv", **options):
        directory = tmp_path / str(next(directory_indices))
        directory.mkdir()
        for index, content in enumerate(contents):
            data = content.encode() if isinstance(content, str) else content
            (directory / f"{index:03}{suffix}").write_bytes(data)
        return run_reader(find_files(LocalStorage(), str(directory)), **options)

    return read_results


@pytest.fixture
def read_frame(read_results):
    """Like `read_results`, but return all rows as one frame."""

    def read_frame(*contents, **options):
        return pl.concat(result.frame for result in read_results(*contents, **options))

    return read_frame


@pytest.fixture
def read_with_bad_rows(read_results):
    """Like `read_results`, but return the valid rows and the rejected rows."""

    def read_with_bad_rows(*contents, **options):
        results = read_results(*contents, collects_bad_rows=True, **options)
        rows = [row for result in results for row in result.frame.rows()]
        return rows, [row for result in results for row in result.bad_rows]

    return read_with_bad_rows
