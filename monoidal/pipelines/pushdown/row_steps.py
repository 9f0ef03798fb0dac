"""Row-wise steps that a consumer can apply itself, if it reads the files of a `Read` itself."""

from collections.abc import Callable, Mapping
from typing import NamedTuple, Protocol, runtime_checkable

import apache_beam as beam
import polars as pl

from monoidal.beam_compat.pipeline_graph import Step
from monoidal.monoids.inputs.items import Items
from monoidal.monoids.inputs.selectors import Selector
from monoidal.pipelines.pushdown.upstream import UpstreamAnalysis


class RowStep(NamedTuple):
    transform_name: str
    #: With `transform_name`, they determine the result.
    selectors: Mapping[str, Selector | None]
    #: Takes a frame and its rows.
    transform_frame: Callable[[pl.DataFrame, Items], pl.DataFrame]


@runtime_checkable
class DeclaresRowStep(Protocol):
    def get_row_step(self) -> RowStep: ...


@runtime_checkable
class MayReadFiles(Protocol):
    def reads_files_itself(self) -> bool:
        """Return whether the transform ignores the elements of its input."""


def are_rows_needed(table: beam.PCollection) -> bool:
    """Return whether any consumer uses the elements of `table`."""
    analysis = UpstreamAnalysis((DeclaresRowStep, MayReadFiles), _needs_input_rows, any, True)
    return analysis.analyze(table)


def _needs_input_rows(step: Step, downstream: bool) -> list[bool]:
    if isinstance(step.transform, MayReadFiles):
        return [not step.transform.reads_files_itself()]
    return [downstream]
