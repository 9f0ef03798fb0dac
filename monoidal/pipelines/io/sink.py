"""The base class of the transforms that write files."""

from contextlib import suppress

import apache_beam as beam

from monoidal._internal.errors import MonoidalError
from monoidal.formats.state_files.state_target import StateTarget
from monoidal.formats.writers.output_target import OutputTarget


class Sink(beam.PTransform):
    def __init__(self) -> None:
        super().__init__()
        self._targets: list[OutputTarget | StateTarget] = []

    def discard(self) -> None:
        """Remove the temporary files of a failed job. Do not call this while the job runs."""
        for target in self._targets:
            with suppress(MonoidalError):
                target.remove_scratch()

    def _add_target(self, target: OutputTarget | StateTarget) -> None:
        target.remove_abandoned()
        self._targets.append(target)
