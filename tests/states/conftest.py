import shlex
from pathlib import Path

import pytest


@pytest.fixture
def run_line(run_command, working_directory):
    """Runs a command line with shell quoting, in `working_directory`."""
    return lambda line, **options: run_command(*shlex.split(line), **options)


@pytest.fixture
def write_file(working_directory):
    def write(name, text):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)

    return write
