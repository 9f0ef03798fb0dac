"""A signal during a step of the job, sent by the job itself so that its timing is exact."""

import os

import pytest

from tests.support.commands import run_python

PROGRAM = """
import os, signal, sys, time
from monoidal.cli import main
from monoidal.formats.writers.spools import SpoolWriter

def send_signal():
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(0.5)

def signal_twice():
    try:
        send_signal()
    finally:
        send_signal()

def convert_exception():
    try:
        send_signal()
    except KeyboardInterrupt:
        raise SystemError from None

def signal_in_finalizer():
    type("Finalized", (), {"__del__": lambda _: send_signal()})()
    time.sleep(30)

def open_spool(self, *args, original=SpoolWriter.__init__, **options):
    original(self, *args, **options)
    globals()[sys.argv[1]]()
    original(self, *args, **options)

SpoolWriter.__init__ = open_spool
try:
    main(["select", "in.csv", "-o", "out.csv", "--runner", "direct", "--workers", sys.argv[2]])
finally:
    time.sleep(0.6)  # A worker that is still running would now create its file.
"""


@pytest.mark.parametrize(
    ("scenario", "workers"),
    [("signal_twice", 1), ("send_signal", 2), ("convert_exception", 1), ("signal_in_finalizer", 1)],
)
def test_sigterm_during_a_step_exits_130_and_cleans_up(scenario, workers, tmp_path):
    (tmp_path / "in.csv").write_text("k\na\n")
    process = run_python(
        "-c",
        PROGRAM,
        scenario,
        str(workers),
        directory=tmp_path,
        environment={"TMPDIR": str(tmp_path)},
    )
    assert process == (130, "", "")
    assert os.listdir(tmp_path) == ["in.csv"]
