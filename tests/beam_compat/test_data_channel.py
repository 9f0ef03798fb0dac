"""The patch works on the installed Beam's own channel, in a fresh process."""

import sys

from tests.support.commands import run_python

WORKER_PROGRAM = """
import resource
from apache_beam.runners.worker.data_plane import _GrpcDataChannel

def get_peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> (10 if is_linux else 20)

def make_element(number):
    return number.to_bytes(2) * 600_000

channel = _GrpcDataChannel()
import monoidal.pipelines  # A worker may open its channel before it unpickles a transform.
initial_megabytes = get_peak_megabytes()
messages = channel._write_outputs()
for count in (500, 200):  # Nothing reads until the bundle is done.
    stream = channel.output_stream("bundle", "step")
    for number in range(count):
        stream.write(make_element(number))
        stream.maybe_flush()
    stream.close()
    for number in range(count):
        assert [part.data for part in next(messages).data] == [make_element(number)]
    assert next(messages).data[0].is_last
channel.close()
assert not list(messages)
assert get_peak_megabytes() - initial_megabytes < 350  # of the 600 MB that were written
"""


def test_unread_output_spills_to_disk_and_keeps_its_order():
    program = f"is_linux = {sys.platform == 'linux'}{WORKER_PROGRAM}"
    run_python("-c", program, timeout=120).assert_success()
