"""Runs the `monoidal` command, in this process or in a subprocess."""

import contextlib
import io
import os
import subprocess
import sys
from typing import NamedTuple
from unittest import mock

import pytest

from monoidal.cli import main

_COMMANDS_WITHOUT_RUNNER = {"list", "stream"}


class CommandResult(NamedTuple):
    """The streams are `str`, or `bytes` if the command ran with `text=False`."""

    exit_code: int
    stdout: str | bytes
    stderr: str | bytes

    def assert_success(self):
        """Assert that the exit code is 0, and return `stdout`."""
        assert self.exit_code == 0, self.stderr
        return self.stdout

    def assert_error(self):
        """Assert that the command failed and printed only one line, and return that line."""
        message = os.fsdecode(self.stderr)
        assert self.exit_code != 0, message
        assert not self.stdout, self.stdout
        assert message.count("\n") == 1, message
        return message


def build_arguments(command_line, *arguments, runner="direct", beam_args=()):
    """Return the words of `command_line`, then each of `arguments` unsplit, then `beam_args`.

    `--runner` directly follows the subcommand, so a `--runner` in the arguments overrides it.
    """
    command, *options = command_line.split()
    if command not in _COMMANDS_WITHOUT_RUNNER:
        options = ["--runner", runner, *options]
    options += map(str, arguments)
    if beam_args:
        options += ["--", *beam_args]
    return [command, *options]


def run_in_process(capfdbinary, *arguments, stdin=None, text=True, **options):
    """Call `main` with `build_arguments(*arguments, **options)` and the bytes `stdin`.

    Tests use the `run_command` fixture, which supplies `capfdbinary`.
    """
    with contextlib.ExitStack() as stack:
        if stdin is not None:
            stack.enter_context(mock.patch("sys.stdin", io.TextIOWrapper(io.BytesIO(stdin))))
        with pytest.raises(SystemExit) as exit_info:
            main(build_arguments(*arguments, **options))
    return _build_result(exit_info.value.code or 0, *capfdbinary.readouterr(), text)


def build_subprocess_arguments(*arguments):
    """Return the arguments that start the command with `subprocess.Popen`."""
    return [sys.executable, "-m", "monoidal", *build_arguments(*arguments)]


def run_in_subprocess(*arguments, **options):
    """Run the command in a new interpreter. `options` are those of `run_python`."""
    return run_python("-m", "monoidal", *build_arguments(*arguments), **options)


def run_python(*arguments, stdin=None, text=True, directory=None, environment=None, timeout=None):
    """Run a new interpreter in `directory` with the bytes `stdin`.

    `environment` overrides inherited variables; a value of None unsets one.
    """
    variables = os.environ | (environment or {})
    process = subprocess.run(
        [sys.executable, *arguments],
        input=stdin,
        cwd=directory,
        env={name: value for name, value in variables.items() if value is not None},
        timeout=timeout,
        capture_output=True,
    )
    return _build_result(process.returncode, process.stdout, process.stderr, text)


def _build_result(exit_code, stdout, stderr, text):
    if text:
        return CommandResult(exit_code, stdout.decode(), stderr.decode())
    return CommandResult(exit_code, stdout, stderr)
