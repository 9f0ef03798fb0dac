"""Combining in session windows, with the same sessions on every engine.

In Beam's model, adjacent sessions that do not overlap stay separate, but Prism merges them. Each
state therefore keeps its time interval, and only overlapping intervals are merged.
"""

from collections.abc import Iterable, Iterator
from operator import itemgetter
from typing import Any

import apache_beam as beam
from apache_beam.transforms.window import IntervalWindow, Sessions, TimestampCombiner
from apache_beam.utils.timestamp import Timestamp
from apache_beam.utils.windowed_value import PaneInfo, WindowedValue

#: States or results by the start and end of their session, in microseconds.
type _ByInterval = dict[tuple[int, int], Any]


def has_default_sessions(elements: beam.PCollection) -> bool:
    """Return whether the windows are `Sessions`, with the default trigger and timestamps."""
    windowing = elements.windowing
    return (
        type(windowing.windowfn) is Sessions
        and isinstance(windowing.triggerfn, beam.trigger.DefaultTrigger)
        and windowing.timestamp_combiner in (None, TimestampCombiner.OUTPUT_AT_EOW)
    )


def emit_in_session(value: object, start: int, end: int, pane: PaneInfo) -> WindowedValue:
    """Return `value` at the end of the window from `start` to `end`, in microseconds."""
    window = IntervalWindow(Timestamp(micros=start), Timestamp(micros=end))
    timestamp = Timestamp(micros=end - 1_000)  # Engines have millisecond precision.
    return WindowedValue(value, timestamp, (window,), pane)


def combine_per_key(pairs: beam.PCollection, fn: beam.CombineFn) -> beam.PCollection:
    """Apply `CombinePerKey`, and keep adjacent `Sessions` with default settings separate."""
    if not has_default_sessions(pairs):
        return pairs | "Combine" >> beam.CombinePerKey(fn)
    return (
        pairs
        | "AttachInterval" >> beam.Map(_attach_interval)
        | "Combine" >> beam.CombinePerKey(_SessionCombineFn(fn))
        | "SplitSessions" >> beam.FlatMap(_split_sessions).with_output_types(tuple[Any, Any])
    )


def _attach_interval(pair: Any, window: Any = beam.DoFn.WindowParam) -> tuple[Any, Any]:
    key, item = pair
    return key, ((window.start.micros, window.end.micros), item)


def _split_sessions(pair: Any, pane: Any = beam.DoFn.PaneInfoParam) -> Iterator[Any]:
    key, results = pair
    for (start, end), result in results.items():
        yield emit_in_session((key, result), start, end, pane)


class _SessionCombineFn(beam.CombineFn):
    """Applies `fn` to each session of (interval, item) elements."""

    def __init__(self, fn: beam.CombineFn) -> None:
        super().__init__()
        self._fn = fn

    def create_accumulator(self) -> _ByInterval:
        return {}

    def add_input(self, states: _ByInterval, element: Any) -> _ByInterval:
        interval, item = element
        state = states[interval] if interval in states else self._fn.create_accumulator()
        states[interval] = self._fn.add_input(state, item)
        return states

    def merge_accumulators(self, accumulators: Iterable[_ByInterval]) -> _ByInterval:
        entries = [entry for states in accumulators for entry in states.items()]
        entries.sort(key=itemgetter(0))
        starts: list[int] = []
        ends: list[int] = []
        session_states: list[list[Any]] = []
        for (start, end), state in entries:
            if ends and start < ends[-1]:
                ends[-1] = max(end, ends[-1])
                session_states[-1].append(state)
            else:
                starts.append(start)
                ends.append(end)
                session_states.append([state])
        return {
            (start, end): self._fn.merge_accumulators(states) if len(states) > 1 else states[0]
            for start, end, states in zip(starts, ends, session_states, strict=True)
        }

    def extract_output(self, states: _ByInterval) -> _ByInterval:
        sessions = self.merge_accumulators([states])
        return {interval: self._fn.extract_output(state) for interval, state in sessions.items()}
