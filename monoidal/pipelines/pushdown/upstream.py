"""The traversal that carries requirements from the consumers of a table to its source."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import apache_beam as beam

from monoidal.beam_compat.pipeline_graph import Step, get_graph_cache, iter_consumers


@dataclass(frozen=True)
class UpstreamAnalysis[T]:
    """Computes a requirement of type `T` for a table, once all its consumers have been applied.

    A composite that does not declare its requirement is searched for steps that do.
    """

    #: The protocols that a transform implements to declare its requirement.
    protocols: tuple[type, ...]
    #: Maps a declaring step and the requirement on its output to one for each of its inputs.
    transfer: Callable[[Step, T], Sequence[T]]
    #: Combines the requirements of any number of consumers.
    merge: Callable[[list[T]], T]
    #: The requirement of any other step, and on a table without consumers.
    unknown: T

    def analyze(self, table: beam.PCollection) -> T:
        cache_key = self.protocols, self.transfer
        requirements_by_step: dict[Step, Sequence[T]] = get_graph_cache(table.pipeline, cache_key)

        def merge_consumers(tables: list[beam.PCollection]) -> T:
            requirements = [item for table in tables for item in iter_requirements(table)]
            return self.merge(requirements) if requirements else self.unknown

        def iter_requirements(table: beam.PCollection) -> Iterator[T]:
            for step in iter_consumers(table, self._is_declaring):
                if step is None:
                    yield self.unknown
                    continue
                if step not in requirements_by_step:
                    requirements_by_step[step] = self.transfer(step, get_downstream(step, table))
                for source, requirement in zip(
                    step.inputs, requirements_by_step[step], strict=True
                ):
                    if source is table:
                        yield requirement

        def get_downstream(step: Step, table: beam.PCollection) -> T:
            new_outputs = [output for output in step.outputs if output is not table]
            if step.outputs and not new_outputs:
                return self.merge([])  # It returns `table`, whose consumers are counted already.
            return merge_consumers(new_outputs)

        return merge_consumers([table])

    def _is_declaring(self, transform: object) -> bool:
        return isinstance(transform, self.protocols)
