"""Queries on stored states: a filter on keys, computed keys, other windows and fewer aggregates."""

import secrets
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import polars as pl

from monoidal._internal.errors import (
    MonoidalError,
    make_unknown_name_error,
    prefix_errors_with_path,
)
from monoidal._internal.validation import to_name_list
from monoidal.monoids.aggregator import Aggregator
from monoidal.monoids.aggregators.record import Record
from monoidal.monoids.bound_accumulator import InputTransform
from monoidal.monoids.execution.windows import WINDOW_START, Windows
from monoidal.monoids.inputs.items import Items
from monoidal.monoids.inputs.key_text import create_key_selectors
from monoidal.monoids.inputs.selectors import (
    ExpressionSelector,
    Field,
    FieldSelector,
    Selector,
    describe_selector,
    describe_selectors,
)
from monoidal.monoids.persistence.cancellation import validate_inverse
from monoidal.monoids.persistence.manifest import (
    KEY,
    Manifest,
    TimeSpec,
    get_aggregates,
    merge_manifests,
    merge_stored_types,
)
from monoidal.monoids.persistence.saves import KeyQuery
from monoidal.values.expressions.constraints import derive_constraint

type Keys = str | Iterable[str] | Mapping[str, Field] | None


class StateQuery:
    """The arguments of `Rollup` that select states and change their keys, bound to its inputs.

    Attributes:
        manifest: Describes the merged result.
        keeps_all_keys: Whether distinct keys of one source remain distinct.
    """

    def __init__(
        self,
        sources: Sequence[Manifest],
        by: Keys = None,
        *,
        where: Field = None,
        window: str | None = None,
        every: str | None = None,
        only: str | Iterable[str] | None = None,
        assume_disjoint: bool = False,
    ) -> None:
        first = sources[0]
        self._filter = None if where is None else InputTransform.from_source(where, is_filter=True)
        selectors = create_key_selectors(by, first.keys.__contains__)
        names = None if by is None else list(selectors)
        self._computed_keys = {
            name: selector
            for name, selector in selectors.items()
            if selector != FieldSelector(name)
        }
        if first.time and WINDOW_START in self._computed_keys:
            raise MonoidalError(f"the key {WINDOW_START!r} cannot be computed; set `window`")
        self._time = _parse_time(first, window, every)
        if self._time and names is not None and WINDOW_START not in names:
            names.insert(0, WINDOW_START)
        self._only = None if only is None else to_name_list(only)

        self._read_keys = self._find_read_keys(first)
        manifests = list(map(self._transform_manifest, sources))
        if any(source.is_subtracted for source in sources):
            validate_inverse(manifests[0].aggregator)
        merge_stored_types(sources, self._read_keys, includes_fields=False)
        self.manifest = merge_manifests(manifests, names, assume_disjoint=assume_disjoint)
        self.keeps_all_keys = (
            not self._computed_keys
            and (self._time is None or all(source.time == self._time for source in sources))
            and all(len(source.keys) == len(self.manifest.keys) for source in sources)
        )

    @property
    def has_filter(self) -> bool:
        return self._filter is not None

    @property
    def runs_user_code(self) -> bool:
        return any(selector.runs_user_code for selector in self._selectors)

    @property
    def _selectors(self) -> list[Selector]:
        return [*self._computed_keys.values(), *([self._filter.selector] if self._filter else [])]

    def transform_frame(self, labeled: pl.DataFrame) -> pl.DataFrame:
        """Convert a labeled frame of a source to one of `manifest`, in which keys may repeat."""
        if self._filter and labeled.height:
            labeled = labeled.filter(self._filter.compute_mask(self._get_keys(labeled)))
        keys = self._get_keys(labeled)
        columns = {
            name: keys.select(selector).column if labeled.height else pl.Series(dtype=pl.Null)
            for name, selector in self._computed_keys.items()
        }
        if self._time:
            panes = labeled[f"{KEY} {WINDOW_START}"]
            columns[WINDOW_START] = self._time.windows.compute_pane_starts(panes)
        return labeled.with_columns(
            column.alias(f"{KEY} {name}") for name, column in columns.items()
        )

    def _get_keys(self, labeled: pl.DataFrame) -> Items:
        columns = {}
        for name in self._read_keys:
            column = labeled[f"{KEY} {name}"]
            # A file stores a key that has only nulls as text.
            is_untyped = column.null_count() == len(column)
            columns[name] = pl.Series(dtype=pl.Null).clear(len(column)) if is_untyped else column
        return Items(pl.DataFrame(columns or None, height=labeled.height))

    def _find_read_keys(self, first: Manifest) -> list[str]:
        """A function may read any key."""
        names: set[str] = set()
        for selector in self._selectors:
            names.update(first.keys if selector.columns is None else selector.columns)
        return sorted(names)

    def _transform_manifest(self, source: Manifest) -> Manifest:
        with prefix_errors_with_path(source.origin):
            for name in self._read_keys:
                if name not in source.keys:
                    raise make_unknown_name_error("key", name, source.keys)
            if self._time:
                _validate_time(source.time, self._time)
            aggregator = select_aggregates(source.aggregator, self._only)
        saves = source.saves
        for query in self._describe_queries(source):
            saves = {save.add_query(query): origin for save, origin in saves.items()}
        return replace(
            source,
            aggregator=aggregator,
            keys=tuple(dict.fromkeys([*source.keys, *self._computed_keys])),
            time=self._time or source.time,
            saves=saves,
            stored_types={
                (role, name): types
                for (role, name), types in source.stored_types.items()
                if role != KEY or name not in self._computed_keys
            },
        )

    def _describe_queries(self, source: Manifest) -> Iterable[KeyQuery]:
        # A pane's start selects other rows if the panes have another length.
        scope = f"{source.time} " if source.time and WINDOW_START in self._read_keys else ""
        # A function may return anything, so no two uses of one are recorded as equal.
        suffix = f" #{secrets.token_hex(4)}" if self.runs_user_code else ""
        if self._filter:
            selector = self._filter.selector
            text = f"where {describe_selector(selector)}{suffix}"
            if isinstance(selector, ExpressionSelector):
                yield KeyQuery(text, derive_constraint(selector.expression.tree, scope))
            else:
                yield KeyQuery(text)
        if self._computed_keys:
            yield KeyQuery(f"by {describe_selectors(self._computed_keys)}{suffix}")


def select_aggregates(aggregator: Aggregator, names: Sequence[str] | None) -> Aggregator:
    """Return the record of the aggregates `names`, or `aggregator` for None."""
    if names is None:
        return aggregator
    if not names:
        raise MonoidalError("`only` must name at least one aggregate")
    aggregates = get_aggregates(aggregator)
    for name in names:
        if name not in aggregates:
            raise make_unknown_name_error("aggregate", name, aggregates)
    return Record(**{name: aggregates[name] for name in names})


def _parse_time(first: Manifest, window: str | None, every: str | None) -> TimeSpec | None:
    if window is None:
        if every is not None:
            raise MonoidalError(f"`every` requires `window`; got {every!r} and no `window`")
        return None
    if first.time is None:
        return TimeSpec("", Windows.parse(window, every))
    time_zone = first.time.windows.arguments["tz"]
    return TimeSpec(first.time.column, Windows.parse(window, every, time_zone))


def _validate_time(stored: TimeSpec | None, requested: TimeSpec) -> None:
    if stored is None:
        raise MonoidalError("it has no windows; save it with `time` and `window`")
    if (stored.column, stored.windows.time_zone) != (requested.column, requested.windows.time_zone):
        raise MonoidalError(f"it has {stored}; expected the column and time zone of {requested}")
    if not stored.windows.has_boundaries_of(requested.windows):
        raise MonoidalError(
            f"its {stored.windows} do not add up to {requested.windows};"
            " save shorter windows, whose boundaries include those"
        )
