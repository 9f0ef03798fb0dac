"""Replacing the report that Rust prints to file descriptor 2 when Polars panics or aborts."""

import ctypes
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

_STDERR = 2


class _PanicMuter:
    """Redirects file descriptor 2 and handles SIGABRT while any thread is in `mute`."""

    def __init__(self, report_error: Callable[[str], object]) -> None:
        self.stderr_descriptor = os.dup(_STDERR)
        self._report_error = report_error
        self._lock = threading.Lock()
        self._active_inputs: list[str] = []
        # A handler of the `signal` module would run only after `abort` has ended the process.
        self._abort_handler = ctypes.CFUNCTYPE(None, ctypes.c_int)(self._report_abort)
        self._previous_handler = None
        self._set_handler = ctypes.CDLL(None).signal
        self._set_handler.argtypes = ctypes.c_int, ctypes.c_void_p
        self._set_handler.restype = ctypes.c_void_p

    @contextmanager
    def mute(self, panic_type: type[BaseException], input_name: str) -> Iterator[None]:
        self._acquire(input_name)
        try:
            yield
        except panic_type:
            self._acquire(input_name)  # It is never released.
            raise
        finally:
            self._release(input_name)

    def _acquire(self, input_name: str) -> None:
        with self._lock:
            if not self._active_inputs:
                with open(os.devnull, "wb") as null_device:
                    os.dup2(null_device.fileno(), _STDERR)
                self._previous_handler = self._set_handler(signal.SIGABRT, self._abort_handler)
            self._active_inputs.append(input_name)

    def _release(self, input_name: str) -> None:
        with self._lock:
            self._active_inputs.remove(input_name)
            if not self._active_inputs:
                os.dup2(self.stderr_descriptor, _STDERR)
                self._set_handler(signal.SIGABRT, self._previous_handler)

    def _report_abort(self, signal_number: int) -> None:
        input_names = " or ".join(dict.fromkeys(self._active_inputs))
        try:
            self._report_error(
                f"Polars aborted while decoding {input_names}; the file is damaged, or decoding "
                "it needs more memory than is available"
            )
        finally:
            os._exit(1)


#: File descriptors and signal handlers belong to the process, so there is at most one.
_muter: _PanicMuter | None = None


def enable_panic_muting(report_error: Callable[[str], object]) -> None:
    """Move `sys.stderr` to its own descriptor. Only a program may do this, not a library.

    After an abort inside `mute_panics`, `report_error` gets a message and the exit status is 1.
    """
    global _muter
    stream = sys.__stderr__
    if stream is not None and stream is sys.stderr:
        _muter = _PanicMuter(report_error)
        encoding, errors = stream.encoding, stream.errors
        sys.stderr = os.fdopen(_muter.stderr_descriptor, "w", 1, encoding, errors, closefd=False)


def mute_panics(panic_type: type[BaseException], input_name: str) -> AbstractContextManager[None]:
    """Discard native error output in the block, if `enable_panic_muting` was called.

    After a `panic_type` it stays discarded, because Polars' other threads may still panic.
    `input_name` describes what the block decodes, for the message after an abort.
    """
    return nullcontext() if _muter is None else _muter.mute(panic_type, input_name)
