"""Outputs of `DoFn.process` that keep exactly the windows they were given.

Beam repeats the windows of a `WindowedValue` output once for each window of the input element. That
duplicates the rows of a buffer whenever an element in several sliding windows flushes it.
"""

from collections.abc import Iterable, Iterator
from typing import Any

from apache_beam.utils.windowed_value import WindowedValue


class _UnrepeatedWindows(tuple[Any, ...]):
    __slots__ = ()

    def __imul__(self, _count: object) -> tuple[Any, ...]:
        return tuple(self)


def keep_windows(
    outputs: Iterable[WindowedValue], element: WindowedValue
) -> Iterable[WindowedValue]:
    """Return `outputs` in the form in which `process` must return them for `element`."""
    return outputs if len(element.windows) == 1 else _wrap_windows(outputs)


def _wrap_windows(outputs: Iterable[WindowedValue]) -> Iterator[WindowedValue]:
    for output in outputs:
        windows = _UnrepeatedWindows(output.windows)
        yield WindowedValue(output.value, output.timestamp, windows, output.pane_info)
