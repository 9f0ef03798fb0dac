"""Patches the data channel of Beam's Python worker, so that sending output never blocks.

Flink and Spark accept 100 messages of a bundle's output, and read them only once the worker reports
that the bundle is done. A worker with more output blocks on its send queue, which is a deadlock.
Here the remaining output spills to disk. Messages are also smaller than Beam's 10 MB, of which the
JVM would buffer a gigabyte for each running task.

A worker imports this module when it unpickles a Monoidal transform or coder, whoever built the
pipeline. Its channel may be open by then, so the patch does not depend on its constructor.
"""

import threading
from typing import Any

from apache_beam.runners.worker import data_plane

from monoidal.beam_compat.spill_queue import SpillQueue

_MAX_MESSAGE_BYTES = 1 << 20

_Channel = data_plane._GrpcDataChannel
_enqueue_blocking = _Channel._enqueue_to_send
_open_stream = _Channel.output_stream
_queue_creation_lock = threading.Lock()


def _enqueue_or_spill(channel: Any, message: Any) -> None:
    with _queue_creation_lock:
        if not hasattr(channel, "_monoidal_spill_queue"):
            channel._monoidal_spill_queue = SpillQueue()
            threading.Thread(target=_drain_spill_queue, args=(channel,), daemon=True).start()
    channel._monoidal_spill_queue.put(message, channel._get_element_size_bytes(message))


def _drain_spill_queue(channel: Any) -> None:
    message = None
    while message is not channel._WRITES_FINISHED:
        message = channel._monoidal_spill_queue.get()
        _enqueue_blocking(channel, message)


def _open_small_message_stream(channel: Any, instruction_id: str, transform_id: str) -> Any:
    stream = _open_stream(channel, instruction_id, transform_id)
    stream._size_flush_threshold = _MAX_MESSAGE_BYTES
    return stream


_Channel._enqueue_to_send = _enqueue_or_spill
_Channel.output_stream = _open_small_message_stream
data_plane._DEFAULT_SIZE_FLUSH_THRESHOLD = _MAX_MESSAGE_BYTES
