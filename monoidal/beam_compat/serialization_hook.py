"""Giving a DoFn its reader when the pipeline is serialized."""

from collections.abc import Callable
from typing import Any

import apache_beam as beam


class WithReader(beam.ParDo):
    """Hands its DoFn the reader as late as can be, when every consumer has been applied."""

    def __init__(self, fn: beam.DoFn, reader: Callable[[], Any], *side_inputs: Any) -> None:
        super().__init__(fn, *side_inputs)
        self._reader = reader
        self._unwrapped_fn = self.fn  # `--runtime_type_check` replaces `fn` with a wrapper.

    def runner_api_requires_keyed_input(self) -> bool:
        # Beam asks this just before it serializes, and does not wrap an error raised here.
        self._reader()
        return False

    def to_runner_api_parameter(self, context: Any, **extras: Any) -> Any:
        self._unwrapped_fn.reader = self._reader()
        return super().to_runner_api_parameter(context, **extras)
