import functools

import pytest

from tests.support.incremental import assert_equals_full_run


@pytest.fixture
def input_directory(tmp_path):
    (tmp_path / "input").mkdir()
    return tmp_path / "input"


@pytest.fixture
def cache_directory(tmp_path):
    return tmp_path / "cache"


@pytest.fixture
def write_files(input_directory):
    def write_files(texts_by_name):
        for name, text in texts_by_name.items():
            (input_directory / name).parent.mkdir(parents=True, exist_ok=True)
            (input_directory / name).write_text(text)

    return write_files


@pytest.fixture
def check_run(input_directory, cache_directory):
    """Runs an aggregation of `input_directory` both ways, and returns the incremental counters."""
    return functools.partial(assert_equals_full_run, input_directory, cache_directory)
