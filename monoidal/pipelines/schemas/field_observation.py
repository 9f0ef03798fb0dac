"""Detects misspelled fields that no schema shows, by observing all rows while the job runs."""

from collections.abc import Iterable, Iterator
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import AsList
from apache_beam.transforms.window import GlobalWindows
from apache_beam.utils.windowed_value import WindowedValue

from monoidal.monoids.inputs.items import iter_frames
from monoidal.monoids.inputs.tables import is_table_type
from monoidal.pipelines.job_context import get_table_metadata
from monoidal.values.columns.nested_columns import describe_fields
from monoidal.values.fields import FieldValidator


def require_fields(table: beam.PCollection, names: Iterable[str], label: str) -> None:
    """Fail the job, before a `Write` commits, if no row of a bounded `table` has one of `names`."""
    fields = frozenset(names)
    if fields and table.is_bounded:
        _ = table | label >> _RequireFields(fields)


class _RequireFields(beam.PTransform):
    def __init__(self, fields: frozenset[str]) -> None:
        super().__init__()
        self._fields = fields

    def expand(self, table: beam.PCollection) -> beam.PCollection:
        metadata = get_table_metadata(table)
        rows = table
        if not table.windowing.is_default():
            rows |= beam.WindowInto(GlobalWindows())
        names = AsList(rows | beam.ParDo(_ObserveFields(self._fields)).with_output_types(Any))
        earlier_steps = [] if metadata.validation is None else [AsList(metadata.validation)]
        validate = beam.Map(validate_observed_fields, self._fields, names, *earlier_steps)
        metadata.validation = table.pipeline | beam.Impulse() | "Check fields" >> validate
        return metadata.validation


class _ObserveFields(beam.DoFn):
    def __init__(self, fields: frozenset[str]) -> None:
        self._fields = fields

    def start_bundle(self) -> None:
        self._validator = FieldValidator(self._fields)

    def process(self, element: Any) -> None:
        validator = self._validator
        if not validator.unseen_names:
            return
        if is_table_type(type(element)):
            frames = iter_frames(element)
            validator.observe_rows(describe_fields(frame, self._fields) for frame in frames)
        else:
            validator.observe_rows([element])

    def finish_bundle(self) -> Iterator[WindowedValue]:
        yield GlobalWindows.windowed_value(list(map(str, self._validator.names)))


def validate_observed_fields(
    _: bytes, fields: frozenset[str], names_by_bundle: list[list[str]], *_awaited: Any
) -> None:
    validator = FieldValidator(fields)
    validator.observe_rows(list(map(dict.fromkeys, names_by_bundle)))
    validator.validate()
