"""Every test here runs on real engines. A missing engine fails its tests."""

import importlib
import os
import shlex
import sys
import types
from pathlib import Path

import pytest
from apache_beam.utils.subprocess_server import JavaJarServer
from releases import get_class_path, get_runner, resolve_download

from monoidal.runners import stop_engine

ENGINES = ("prism", "flink", "spark")

# The checkout is off the import path, so that the wheel is tested. This exposes `tests` alone.
sys.modules["tests"] = types.ModuleType("tests")
sys.modules["tests"].__path__ = [str(Path(__file__).parents[1])]

# This directory is pytest's root, so the conftest.py above it is not loaded automatically.
run_command = importlib.import_module("tests.conftest").run_command

# Set before any test, so that no code path starts a download.
for release in ("prism", "flink-2.1", "spark-4", "hadoop"):
    os.environ.setdefault(f"MONOIDAL_{get_runner(release).upper()}", get_class_path(release))


@pytest.fixture(scope="session", params=ENGINES)
def runner(request):
    """Tests are grouped by engine, so that they share a started one."""
    yield request.param
    stop_engine()


@pytest.fixture
def no_engine_running():
    """For tests whose own processes start an engine: one JVM at a time is enough."""
    stop_engine()


@pytest.fixture
def use_release(monkeypatch):
    """A function that selects the jars of a release, and returns the name of its runner."""

    def use_release(release):
        runner = get_runner(release)
        monkeypatch.setenv(f"MONOIDAL_{runner.upper()}", get_class_path(release))
        return runner

    return use_release


@pytest.fixture
def local_downloads(monkeypatch):
    """Monoidal chooses the job server, as it does by default, and each download is a local file."""
    monkeypatch.setattr(JavaJarServer, "local_jar", resolve_download)
    monkeypatch.delenv("MONOIDAL_FLINK")
    monkeypatch.delenv("MONOIDAL_SPARK")


@pytest.fixture(scope="session")
def process_worker_flags(tmp_path_factory):
    """Beam's flags for workers that the engine starts itself, as a cluster's would be."""
    boot = tmp_path_factory.mktemp("worker") / "boot"
    python = shlex.join([sys.executable, "-I", str(Path(__file__).with_name("boot.py"))])
    boot.write_text(f'#!/bin/sh\ncd / && exec {python} "$@"\n')
    boot.chmod(0o755)
    return ["--environment_type=PROCESS", f"--environment_options=process_command={boot}"]
