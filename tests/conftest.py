"""Fixtures for every test directory."""

import functools

import pytest

from tests.support.commands import run_in_process


@pytest.fixture
def run_command(capfdbinary):
    """`run_command("select a.csv --where", "x > 1")` runs in process; returns a `CommandResult`."""
    return functools.partial(run_in_process, capfdbinary)


@pytest.fixture
def working_directory(tmp_path, monkeypatch):
    """`tmp_path`, as the current directory for the duration of the test."""
    monkeypatch.chdir(tmp_path)
    return tmp_path
