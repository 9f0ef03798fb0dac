"""A pipeline that removes its temporary files when its job fails."""

import functools
import os
import shutil
from typing import Any, Protocol, runtime_checkable

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.runner import PipelineResult, PipelineRunner

from monoidal.beam_compat.pipeline_graph import get_root_step, iter_steps
from monoidal.storage.scratch import create_temporary_directory


@runtime_checkable
class Discardable(Protocol):
    def discard(self) -> None:
        """Remove the temporary files of a failed job."""


class CleanupPipeline(beam.Pipeline):
    """Needs a runner that blocks until the job ends, so that no worker writes during cleanup."""

    def __init__(self, runner: PipelineRunner, options: PipelineOptions) -> None:
        super().__init__(runner, options)
        os.rmdir(self.local_tempdir)  # Beam's directory would leak if the process were killed.
        del self.local_tempdir

    @functools.cached_property
    def local_tempdir(self) -> str:
        """Created on demand: only cross-language transforms put files there."""
        return create_temporary_directory("pipeline")

    def __exit__(self, *exception_info: object) -> None:
        try:
            super().__exit__(*exception_info)
        finally:  # Beam removes this directory only if the pipeline runs.
            shutil.rmtree(self.local_tempdir, ignore_errors=True)

    def run(self, *args: object, **kwargs: object) -> PipelineResult:
        try:
            return super().run(*args, **kwargs)
        except BaseException:
            for transform in find_transforms(self, Discardable):
                transform.discard()
            raise


def find_transforms(pipeline: beam.Pipeline, protocol: type) -> list[Any]:
    """Return Monoidal's transforms that implement `protocol`. `pipelines` is not imported here."""
    transforms = (step.transform for step in iter_steps(get_root_step(pipeline)))
    return [
        transform
        for transform in transforms
        if type(transform).__module__.startswith("monoidal.") and isinstance(transform, protocol)
    ]
