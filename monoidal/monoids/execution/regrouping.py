"""Maps the keys of states to the keys of results: panes to windows, and keys to subtotals."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import polars as pl

from monoidal._internal.errors import MonoidalError
from monoidal.monoids.aggregator import Aggregator
from monoidal.monoids.execution.pane_table import PaneTable
from monoidal.monoids.execution.state_table import StateTable
from monoidal.monoids.execution.windows import WINDOW_START, Windows
from monoidal.monoids.inputs.event_times import from_microseconds, to_microseconds
from monoidal.monoids.plan import AggregationPlan
from monoidal.values.columns.conversion import to_column, to_values

#: The number of trailing keys that a subtotal omits. It distinguishes a subtotal from a null key.
ROLLED_UP = "rolled_up"


@dataclass(frozen=True)
class Regrouping:
    """Assigns each state, whose key columns are `keys`, to the results that include it."""

    keys: tuple[str, ...]
    windows: Windows | None = None
    subtotals: bool = False

    @property
    def output_keys(self) -> tuple[str, ...]:
        return (*self.keys, ROLLED_UP) if self.subtotals else self.keys

    @property
    def has_fan_out(self) -> bool:
        """Whether one state contributes to several results."""
        return self.subtotals or bool(self.windows and self.windows.is_overlapping)

    @property
    def _overlapping_windows(self) -> Windows | None:
        has_panes = self.windows and self.windows.is_overlapping and WINDOW_START in self.keys
        return self.windows if has_panes else None

    def create_table(self, plan: AggregationPlan) -> StateTable:
        """Return the layout of the regrouped states. Overlapping windows remain panes in it."""
        key_count = len(self.output_keys)
        if windows := self._overlapping_windows:
            return PaneTable(plan, key_count + 1, windows, self.keys.index(WINDOW_START))
        return StateTable(plan, key_count)

    def validate_names(self, aggregator: Aggregator) -> None:
        """Raise an error if two output columns would have the same name."""
        result_names = aggregator.names or ["value"]
        if self.subtotals and ROLLED_UP in (*self.keys, *result_names):
            raise MonoidalError(f"subtotals add the column {ROLLED_UP!r}, and that name is taken")
        if duplicates := set(self.keys).intersection(result_names):
            raise MonoidalError(f"{min(duplicates)!r} is the name of both a key and an aggregate")

    def get_grand_total_keys(self) -> list[pl.Series] | None:
        """Return the keys of the row that is output even for empty input, or None if none is."""
        if self.subtotals:
            blocks = [pl.Series([0])] if self._overlapping_windows else []
            return [*self._pad_keys([], 1), *blocks]
        return None if self.keys else []

    def iter_output_keys(self, key: Sequence[object]) -> Iterator[tuple[object, ...]]:
        """Yield the key of each result that includes the state of `key`."""
        for columns in self._iter_prefixes([to_column([value]) for value in key], 1):
            values = [to_values(column)[0] for column in columns]
            windows = self._overlapping_windows
            index = self.keys.index(WINDOW_START) if windows else 0
            if windows is None or values[index] is None:
                yield tuple(values)
                continue
            pane = columns[index]
            for starts, _ in windows.iter_windows(to_microseconds(pane), pane.dtype):
                for start in to_values(from_microseconds(starts, pane.dtype)):
                    yield *values[:index], start, *values[index + 1 :]

    def regroup_states(
        self,
        table: StateTable,
        keys: Sequence[pl.Series],
        states: Sequence[pl.Series],
        *,
        are_keys_distinct: bool,
    ) -> Iterator[pl.DataFrame]:
        """Yield state frames of `table`, from `create_table`. No key repeats within a frame."""
        for omitted_count, prefix in enumerate(self._iter_prefixes(keys, len(states[0]))):
            if isinstance(table, PaneTable):
                frames = list(table.assign_blocks(prefix, states))
            else:
                frames = [table.build_state_frame(prefix, states)]
            if are_keys_distinct and not omitted_count:
                yield from frames
            else:
                yield table.merge(frames)

    def _iter_prefixes(
        self, keys: Sequence[pl.Series], row_count: int
    ) -> Iterator[list[pl.Series]]:
        """Yield `keys`, and for subtotals also each shorter prefix, padded to `output_keys`."""
        lengths = range(len(keys), -1, -1) if self.subtotals else [len(keys)]
        return (self._pad_keys(keys[:length], row_count) for length in lengths)

    def _pad_keys(self, prefix: Sequence[pl.Series], row_count: int) -> list[pl.Series]:
        """For subtotals, append a null column per omitted key, and the `ROLLED_UP` column."""
        if not self.subtotals:
            return list(prefix)
        omitted_count = len(self.keys) - len(prefix)
        nulls = pl.Series(dtype=pl.Null).clear(row_count)
        rolled_up = pl.repeat(omitted_count, row_count, dtype=pl.Int64, eager=True)
        return [*prefix, *[nulls] * omitted_count, rolled_up]
