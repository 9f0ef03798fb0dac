"""A transform that accepts its input PCollections as a list."""

from typing import Any

import apache_beam as beam


class MultiInputTransform(beam.PTransform):
    """Treats a list of PCollections as a tuple. Beam would run a pipeline on the list as data."""

    def _extract_input_pvalues(self, inputs: object) -> Any:
        if isinstance(inputs, list) and beam.PCollection in map(type, inputs):
            inputs = tuple(inputs)
        return super()._extract_input_pvalues(inputs)
