"""Waits for a condition that another process makes true."""

import time


def wait_until(condition, timeout_seconds):
    """Poll `condition()` until it is true or the timeout expires. Return its last value."""
    deadline = time.monotonic() + timeout_seconds
    while not (value := condition()) and time.monotonic() < deadline:
        time.sleep(0.1)
    return value
