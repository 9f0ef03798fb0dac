"""What remains of a state frame after inverses were merged into it."""

import numpy as np
import polars as pl

from monoidal._internal.errors import MonoidalError, prefix_errors_with_path
from monoidal._internal.jit import Array
from monoidal.monoids.aggregator import Aggregator
from monoidal.monoids.persistence.manifest import ROW_COUNT, Manifest
from monoidal.monoids.plan import AggregationPlan
from monoidal.values.columns.conversion import to_values


def validate_inverse(aggregator: Aggregator) -> None:
    """Raise an error that names the part without an inverse, and the alternative."""
    try:
        aggregator.validate_inverse()
    except MonoidalError as error:
        raise MonoidalError(
            f"{error}; to delete or correct rows, aggregate their files with `incremental`"
        ) from None


def invert_states(manifest: Manifest, states: list[pl.Series]) -> list[pl.Series]:
    """Return the inverse of `states`, the columns of `manifest.plan`. Type trackers are kept."""
    count = len(manifest.aggregator.plan.accumulators)
    inverses = [*manifest.aggregator.invert_groups(states[:count]), *states[count:]]
    row_count_index = manifest.plan.accumulators.index(ROW_COUNT)
    inverses[row_count_index] = ROW_COUNT.invert_groups(states[row_count_index])
    return inverses


def compare_rows_to_zero(manifest: Manifest, states: list[pl.Series]) -> Array:
    """Return 1 for each key that has rows, 0 if it has none, and less if it is below zero."""
    plan = AggregationPlan(manifest.aggregator.plan.accumulators)
    signs = plan.compare_groups_to_zero(states[: len(plan.accumulators)])
    row_counts = states[manifest.plan.accumulators.index(ROW_COUNT)]
    row_signs = ROW_COUNT.compare_groups_to_zero(row_counts)
    # An update of a row that was never added leaves a value without a row.
    is_below_zero = (signs < 0) | ((signs > 0) & (row_signs == 0) & manifest.has_change_log)
    return np.where(is_below_zero, -1, row_signs)


def remove_cancelled_keys(
    manifest: Manifest, frame: pl.DataFrame, *, allows_below_zero: bool, has_subtotals: bool
) -> pl.DataFrame:
    """Remove the keys with no rows from a state frame. A grand total remains, as in SQL."""
    states = frame.get_columns()[-len(manifest.plan.accumulators) :]
    signs = compare_rows_to_zero(manifest, states)
    if not allows_below_zero and signs.min(initial=0) < 0:
        _raise_below_zero(manifest, frame.slice(int(signs.argmin()), 1))
    key_count = len(manifest.keys)
    if not key_count:
        return frame
    is_kept = pl.Series(signs != 0)
    if has_subtotals:
        is_kept |= frame.to_series(key_count) == key_count
    return frame.filter(is_kept)


def _raise_below_zero(manifest: Manifest, row: pl.DataFrame) -> None:
    columns = row.get_columns()
    keys = zip(manifest.keys, columns, strict=False)
    key = ", ".join(f"{name}={to_values(column)[0]!r:.60}" for name, column in keys)
    with prefix_errors_with_path(key or "the total"):
        manifest.aggregator.validate_not_below_zero(columns[-len(manifest.plan.accumulators) :])
        raise MonoidalError("its rows are below zero: rows were subtracted that had not been added")
