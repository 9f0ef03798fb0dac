"""SIGINT and SIGTERM end a command with status 130, after its cleanup code has run."""

import logging
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

INTERRUPTED_STATUS = 130
_RETRY_SECONDS = 0.05


@contextmanager
def exit_on_interrupt() -> Iterator[None]:
    """Raise `KeyboardInterrupt` for either signal, and exit quietly whatever error that causes.

    Beam, Numba and Polars may each convert the exception to another type.
    """
    is_interrupted = False
    default_hook = sys.unraisablehook

    def handle_signal(number: int, _frame: object) -> None:
        nonlocal is_interrupted
        # `timeout` sends SIGTERM twice, and the second must not abort the cleanup.
        if is_interrupted and number == signal.SIGTERM and sys.exception() is not None:
            return
        is_interrupted = True
        logging.disable()  # Workers log the errors that the interruption causes.
        raise KeyboardInterrupt

    def handle_unraisable(event: sys.UnraisableHookArgs) -> None:
        """Python discards an exception in a finalizer or a C callback, so signal again."""
        if event.exc_type is KeyboardInterrupt:
            threading.Timer(_RETRY_SECONDS, os.kill, (os.getpid(), signal.SIGTERM)).start()
        elif not is_interrupted:
            default_hook(event)

    signal.signal(signal.SIGTERM, handle_signal)
    if signal.getsignal(signal.SIGINT) is not signal.SIG_IGN:  # As in a shell's background job.
        signal.signal(signal.SIGINT, handle_signal)
    sys.unraisablehook = handle_unraisable
    try:
        yield
    except BaseException:
        if not is_interrupted:
            raise
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        sys.exit(INTERRUPTED_STATUS)
    finally:
        sys.unraisablehook = default_hook
