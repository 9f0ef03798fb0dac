"""Propagates the `Inferences` of each `Read` to the steps that merge or store its states."""

from typing import Any

import apache_beam as beam

from monoidal.beam_compat.pipeline_graph import find_upstream_tables
from monoidal.monoids.persistence.manifest import Manifest
from monoidal.pipelines.job_context import get_table_metadata
from monoidal.values.inferences import validate_inferences


class ResolveInferences(beam.PTransform):
    """Outputs one element: the validated inferences of `manifest` and its new saves, by save id."""

    def __init__(self, manifest: Manifest) -> None:
        super().__init__()
        self._manifest = manifest

    def expand(self, states: beam.PCollection) -> beam.PCollection:
        sources = find_inference_sources(states)
        for table in find_upstream_tables(states):
            get_table_metadata(table).needs_inferences = True
        save_ids = [save_id for save_id, _ in sources]
        side_inputs = [beam.pvalue.AsList(source) for _, source in sources]
        stored = self._manifest.inferences
        # Saves without inferences that have one origin are interchangeable.
        origins = list(
            dict.fromkeys(
                (save.id if save.id in stored or save.id in save_ids else None, origin)
                for save, origin in self._manifest.saves.items()
            )
        )
        resolve = beam.Map(_resolve_inferences, stored, origins, save_ids, *side_inputs)
        return states.pipeline | beam.Impulse() | resolve


def find_inference_sources(states: beam.PCollection) -> list[tuple[str, beam.PCollection]]:
    """Return a save id and a PCollection of `Inferences` for each `Read` before `states`."""
    return [
        (save_id, inferences)
        for aggregated in find_upstream_tables(states)
        if (save_id := get_table_metadata(aggregated).save_id) is not None
        for table in find_upstream_tables(aggregated)
        if (inferences := get_table_metadata(table).inferences) is not None
    ]


def _resolve_inferences(_: bytes, stored: Any, origins: Any, save_ids: Any, *sources: Any) -> Any:
    by_save = dict(stored)
    for save_id, source in zip(save_ids, sources, strict=True):
        for inferences in source:
            by_save[save_id] = {**by_save.get(save_id, {}), **inferences}
    validate_inferences([(origin, by_save.get(save_id, {})) for save_id, origin in origins])
    return by_save
