"""The base class of transforms that output a table, which makes them honor an output type."""

from collections.abc import Callable
from typing import Any

import apache_beam as beam

from monoidal.beam_compat.multi_input import MultiInputTransform
from monoidal.pipelines.schemas.row_conversion import convert_to_row_type, is_row_type


class TableTransform(MultiInputTransform):
    def with_output_types(self, type_hint: Any, **tagged_type_hints: Any) -> beam.PTransform:
        """Return a transform that outputs instances of `type_hint`, if that is a row type.

        Args:
            type_hint: A NamedTuple or a dataclass, as for `ToRows(schema=)`. Any other hint is only
                declared, as it is for Beam's own transforms.
            **tagged_type_hints: As for Beam's own transforms.
        """
        if tagged_type_hints or not is_row_type(type_hint):
            return super().with_output_types(type_hint, **tagged_type_hints)
        return ConvertedOutput(self, lambda table: convert_to_row_type(table, type_hint))


class ConvertedOutput(MultiInputTransform):
    """Applies `transform`, and then `convert`.

    It is a separate composite, since what `transform` declares for pushdown holds only for its own
    output, before the conversion.
    """

    def __init__(
        self, transform: beam.PTransform, convert: Callable[[beam.PCollection], beam.PCollection]
    ) -> None:
        super().__init__(transform.label)
        self._transform = transform
        self._convert = convert

    def expand(self, inputs: Any) -> beam.PCollection:
        return self._convert(inputs | self._transform)
