"""Control of the cycle collector, which repeatedly traverses containers as they are created."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def pause_gc() -> Iterator[None]:
    """Disable the cycle collector during a short block that creates no cycles.

    If several threads overlap, the one that entered first enables it again.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
