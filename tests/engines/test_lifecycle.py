"""An engine listens only on loopback, prints nothing, and exits with its driver."""

import contextlib
import ipaddress
import os
import signal
import subprocess
import sys

import psutil
import pytest

from tests.support.polling import wait_until

# Blocks in a step after a shuffle, when every service is running, until the test releases it.
DRIVER_SCRIPT = """
import logging, pathlib, sys, time
logging.disable()  # Beam warns as it loads
import apache_beam as beam
logging.disable(logging.NOTSET)
from monoidal.runners import pipeline

def wait_for_release(_):
    pathlib.Path("working").touch()
    while not pathlib.Path("released").exists():
        time.sleep(0.05)

with pipeline(sys.argv[1], workers=2) as p:
    p | beam.Create([(1, 2)]) | beam.GroupByKey() | beam.Map(wait_for_release)
"""


def is_alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


class Driver:
    """A driver program whose job is running, and its descendant processes."""

    def __init__(self, runner, directory):
        self.directory = directory
        self.scratch_directory = directory / "scratch"
        self.scratch_directory.mkdir()
        self.process = psutil.Popen(
            [sys.executable, "-c", DRIVER_SCRIPT, runner],
            cwd=directory,
            env=os.environ | {"TMPDIR": str(self.scratch_directory)},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        working = directory / "working"
        wait_until(lambda: working.exists() or self.process.poll() is not None, 180)
        self.children = self.process.children(recursive=True)

    def find_engine(self):
        (engine,) = (child for child in self.children if child.name() in ("java", "prism"))
        return engine

    def read_output(self):
        return self.process.communicate(timeout=60)[0]

    def assert_cleaned_up(self):
        assert wait_until(lambda: not any(map(is_alive, self.children)), 15)
        assert not list(self.scratch_directory.glob("monoidal-*"))


@pytest.fixture
def driver(runner, tmp_path, no_engine_running):
    driver = Driver(runner, tmp_path)
    try:
        assert (tmp_path / "working").exists(), driver.read_output()
        yield driver
    finally:
        for process in filter(is_alive, [driver.process, *driver.children]):
            process.kill()


def test_job_listens_only_on_loopback_and_prints_nothing(driver):
    addresses_by_process = {
        process: [socket.laddr.ip for socket in process.net_connections("inet") if not socket.raddr]
        for process in [driver.process, *driver.children]
    }
    assert addresses_by_process[driver.process]  # the worker pool
    assert addresses_by_process[driver.find_engine()]
    for process, addresses in addresses_by_process.items():
        for address in addresses:
            assert ipaddress.ip_address(address.removeprefix("::ffff:")).is_loopback, process

    (driver.directory / "released").touch()
    assert driver.read_output() == ""
    assert driver.process.returncode == 0
    driver.assert_cleaned_up()


@pytest.mark.parametrize(
    "stop_signal", [signal.SIGINT, signal.SIGKILL], ids=lambda stop_signal: stop_signal.name
)
def test_no_process_outlives_interrupted_or_killed_driver(driver, stop_signal):
    os.killpg(driver.process.pid, stop_signal)  # as a terminal or `timeout` sends it
    driver.read_output()
    assert driver.process.returncode == -stop_signal
    driver.assert_cleaned_up()


def test_killed_engine_raises_engine_error(driver, runner):
    driver.find_engine().kill()
    assert f"EngineError: {runner} stopped" in driver.read_output().splitlines()[-1]
    driver.assert_cleaned_up()
