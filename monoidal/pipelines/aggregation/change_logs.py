"""Aggregation of a change log, whose rows are insertions or deletions.

The sign is one more key, so that both kinds of row take the usual vectorized path. It is not part
of the partition key, and the reducer subtracts each key's deletions from its insertions.
"""

from collections.abc import Mapping, Sequence

import apache_beam as beam
import numpy as np
import polars as pl

from monoidal._internal.errors import MonoidalError, UnsuitableValueError
from monoidal._internal.jit import Array
from monoidal.monoids import Aggregator
from monoidal.monoids.execution.regrouping import Regrouping
from monoidal.monoids.execution.state_table import StateTable
from monoidal.monoids.inputs.items import Items
from monoidal.monoids.inputs.selectors import FieldSelector, Selector
from monoidal.monoids.persistence.cancellation import (
    compare_rows_to_zero,
    invert_states,
    remove_cancelled_keys,
    validate_inverse,
)
from monoidal.monoids.persistence.manifest import Manifest
from monoidal.pipelines.aggregation.element_adapters import TableAdapter
from monoidal.pipelines.aggregation.rollup import attach_manifests, get_manifests, present_states
from monoidal.pipelines.batch import Batch, make_batch
from monoidal.pipelines.metrics import increment_counters
from monoidal.values.columns.conversion import to_values
from monoidal.values.columns.grouping import group_by_keys

_INSERTIONS = (1, "1", "+1")
_DELETIONS = (-1, "-1")


class SignedTable(StateTable):
    """The last key is the sign."""

    def get_partition_keys(self, frame: pl.DataFrame) -> list[pl.Series]:
        """Without other keys, the shuffle must have one partition."""
        keys = self.get_keys(frame)
        return keys[:-1] or keys


class ChangeLogAdapter(TableAdapter):
    def __init__(
        self,
        aggregator: Aggregator,
        keys: Mapping[str, Selector],
        regrouping: Regrouping,
        sign: str,
    ) -> None:
        if not isinstance(sign, str):
            raise MonoidalError(f"`sign` must be the name of a column; got {sign!r:.60}")
        super().__init__(aggregator, keys, regrouping, FieldSelector(sign))
        validate_inverse(aggregator)
        self.sign = sign

    def split_elements(self, elements: Items) -> tuple[Sequence[pl.Series], Items]:
        keys, items = super().split_elements(elements)
        return [*keys, elements.select(FieldSelector(self.sign)).column], items


def present_net_states(
    manifest: Manifest, sign: str, frame: pl.DataFrame, from_batches: bool
) -> list[Batch]:
    """Convert a state frame of a `SignedTable` to a labeled frame, which may be below zero."""
    table = manifest.state_table
    signs = frame.to_series(table.key_count)
    is_deletion = _find_deletions(signs, sign)
    frame = frame.drop(signs.name)
    insertions = frame.filter(~is_deletion)
    deletions = frame.filter(is_deletion)
    inverses = invert_states(manifest, table.get_states(deletions))
    parts = [insertions, table.build_state_frame(table.get_keys(deletions), inverses)]
    net = table.merge([part for part in parts if part.height] or [insertions])
    net = remove_cancelled_keys(manifest, net, allows_below_zero=True, has_subtotals=False)
    return present_states(manifest, net, from_batches)


def _find_deletions(signs: pl.Series, name: str) -> Array:
    groups, (distinct_signs,) = group_by_keys([signs], len(signs))
    values = to_values(distinct_signs)
    for value in values:
        if value not in (*_INSERTIONS, *_DELETIONS):
            actual = "a null" if value is None else f"{value!r:.60}"
            raise UnsuitableValueError(f"the `sign` column {name!r} must be 1 or -1; got {actual}")
    is_deletion: Array = np.array([value in _DELETIONS for value in values], bool)[groups.ids]
    return is_deletion


class OmitKeysBelowZero(beam.PTransform):
    """Keeps the states that have a result, and counts the others as `keys_below_zero`."""

    def expand(self, states: beam.PCollection) -> beam.PCollection:
        (manifest,) = get_manifests(states)
        return attach_manifests(states | beam.Map(_omit_keys_below_zero, manifest), [manifest])


def _omit_keys_below_zero(batch: Batch, manifest: Manifest) -> Batch:
    _, states = manifest.split_columns(batch.frame)
    is_below_zero = compare_rows_to_zero(manifest, states) < 0
    increment_counters(keys_below_zero=int(is_below_zero.sum()))
    return make_batch(batch.frame.filter(~is_below_zero), tag=batch.tag)
