"""The metadata of a table of states, and the rules for which tables may be merged."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import polars as pl

from monoidal._internal.errors import (
    MonoidalError,
    format_argument,
    make_unknown_name_error,
    prefix_errors_with_path,
)
from monoidal.monoids.aggregator import Aggregator
from monoidal.monoids.aggregators.count import CountAccumulator
from monoidal.monoids.aggregators.record import Record
from monoidal.monoids.bound_accumulator import BoundAccumulator
from monoidal.monoids.execution.state_table import StateTable
from monoidal.monoids.execution.windows import WINDOW_START, Windows
from monoidal.monoids.persistence.double_counting import merge_saves
from monoidal.monoids.persistence.input_types import (
    TEXT_FAMILY,
    CountedTypeTracker,
    create_type_trackers,
    merge_families,
    repeat_families,
)
from monoidal.monoids.persistence.saves import Save
from monoidal.monoids.plan import AggregationPlan
from monoidal.values.columns.type_families import get_family_names, get_type_families
from monoidal.values.inferences import Inferences, validate_inferences

KEY = "key"
FIELD = "field"
#: The role of an input column, which is `KEY` or `FIELD`, and its name.
type ColumnId = tuple[str, str]

#: The origin of states that this pipeline computes, in error messages.
_NEW_STATES = "the new states"
#: Distinguishes a key with no rows left from one whose values are all null.
ROW_COUNT = BoundAccumulator(CountAccumulator(), ())
#: The label of a column that marks a frame as one to subtract.
SUBTRACTED = "subtracted"


class TimeSpec(NamedTuple):
    column: str
    windows: Windows

    def __str__(self) -> str:
        return f"{self.windows} on {self.column}"


class ObservedTypes(NamedTuple):
    """The type families of a column, as a bit set, and one file that has them."""

    families: int
    origin: str


@dataclass(frozen=True)
class Manifest:
    """Describes a table of states at pipeline construction time, before any row is read.

    Between transforms, states are labeled frames: their columns are identified by name, so tables
    with different column orders can be merged. If windows overlap, the key `window_start` is the
    start of a pane.
    """

    aggregator: Aggregator
    keys: tuple[str, ...]
    time: TimeSpec | None
    #: The saves that the table includes, each with the file that it was read from.
    saves: Mapping[Save, str]
    origin: str = _NEW_STATES
    #: The type families that the headers of state files record.
    stored_types: Mapping[ColumnId, ObservedTypes] = field(default_factory=dict)
    #: The checksum of each state that was read, by canonical path.
    checksums: Mapping[str, str] = field(default_factory=dict)
    #: By save id. Those of new states are known only when the pipeline runs.
    inferences: Mapping[str, Inferences] = field(default_factory=dict)
    #: Whether a merge subtracts the table. Its frames then have the column `SUBTRACTED`.
    is_subtracted: bool = False

    @classmethod
    def create(
        cls,
        aggregator: Aggregator,
        keys: Iterable[str],
        time: TimeSpec | None,
        save: Save | None = None,
    ) -> Manifest:
        """Return the manifest of a new aggregation of raw rows, by default of unknown ones."""
        return cls(aggregator, tuple(keys), time, {save or Save.create(): _NEW_STATES})

    def __getstate__(self) -> dict[str, Any]:
        """Workers get no saves: Beam compresses each step's pickle, and a total may have years."""
        flags = {"has_change_log": self.has_change_log, "is_change_log": self.is_change_log}
        return vars(self) | flags | {"saves": {}, "inferences": {}}

    @cached_property
    def has_change_log(self) -> bool:
        return any(save.sign is not None for save in self.saves)

    @cached_property
    def is_change_log(self) -> bool:
        """Whether it has only change logs, and so may be below zero."""
        return self.has_change_log and all(save.sign is not None for save in self.saves)

    @cached_property
    def has_hidden_row_count(self) -> bool:
        """Whether an aggregate can be subtracted, and none counts the rows."""
        has_inverse = any(field.has_inverse for field in get_aggregates(self.aggregator).values())
        return has_inverse and ROW_COUNT not in self.aggregator.plan.accumulators

    @cached_property
    def type_trackers(self) -> dict[str, BoundAccumulator]:
        return create_type_trackers(self.aggregator.plan)

    @cached_property
    def plan(self) -> AggregationPlan:
        """The accumulators of `aggregator`, then a hidden row count, then the type trackers."""
        hidden = [ROW_COUNT] if self.has_hidden_row_count else []
        trackers = self.type_trackers.values()
        return AggregationPlan((*self.aggregator.plan.accumulators, *hidden, *trackers))

    @property
    def state_table(self) -> StateTable:
        return StateTable(self.plan, len(self.keys))

    @cached_property
    def accumulator_indices(self) -> dict[str, list[int]]:
        """For each aggregate's name, the indices of its accumulators in `plan`."""
        return {
            name: list(map(self.plan.accumulators.index, aggregate.plan.accumulators))
            for name, aggregate in get_aggregates(self.aggregator).items()
        }

    @cached_property
    def _indices_by_label(self) -> dict[str, int]:
        indices = {
            f"state {position} {name}": index
            for name, aggregate_indices in self.accumulator_indices.items()
            for position, index in enumerate(aggregate_indices)
        }
        accumulators = self.plan.accumulators
        if ROW_COUNT in accumulators:
            indices["row count"] = accumulators.index(ROW_COUNT)
        first_tracker_index = len(accumulators) - len(self.type_trackers)
        for index, name in enumerate(self.type_trackers, first_tracker_index):
            indices[f"{FIELD} {name}"] = index
        return indices

    def label_columns(self, keys: Sequence[pl.Series], states: Sequence[pl.Series]) -> pl.DataFrame:
        """Return the labeled frame of `keys` and of one state column per accumulator of `plan`."""
        columns = {f"{KEY} {name}": key for name, key in zip(self.keys, keys, strict=True)}
        columns |= {label: states[index] for label, index in self._indices_by_label.items()}
        return pl.DataFrame(columns)

    def split_columns(self, labeled: pl.DataFrame) -> tuple[list[pl.Series], list[pl.Series]]:
        """Invert `label_columns`. Keys of `labeled` that are not in `keys` are dropped."""
        labels = {index: label for label, index in self._indices_by_label.items()}
        # A plan may list an accumulator twice. Only its first index has a label.
        indices = map(self.plan.accumulators.index, self.plan.accumulators)
        keys = [labeled[f"{KEY} {name}"] for name in self.keys]
        return keys, [labeled[labels[index]] for index in indices]

    def add_missing_trackers(self, labeled: pl.DataFrame) -> pl.DataFrame:
        """A table with more aggregates may sum a field, and so not track it."""
        labels = {f"{FIELD} {name}" for name in self.type_trackers}.difference(labeled.columns)
        unknown = repeat_families(0, labeled.height)
        return labeled.with_columns(unknown.alias(label) for label in sorted(labels))

    def get_type_families(self, labeled: pl.DataFrame) -> dict[ColumnId, int]:
        """Return the type families of each key and of each tracked field."""
        families = {(KEY, name): get_type_families(labeled[f"{KEY} {name}"]) for name in self.keys}
        for name in self.type_trackers:
            families[FIELD, name] = merge_families(labeled[f"{FIELD} {name}"])
        return families

    def validate_type_families(self, labeled: pl.DataFrame) -> None:
        """Compare the types of new states, which are known only at run time, with stored types."""
        if not self.stored_types:
            return
        for column, families in self.get_type_families(labeled).items():
            stored = self.stored_types.get(column)
            if stored is None or stored.families.bit_count() != 1:
                continue
            added = ObservedTypes(families & ~stored.families, _NEW_STATES)
            if added.families:
                self.validate_type_change(column, stored, added)

    def validate_type_change(
        self, column: ColumnId, left: ObservedTypes, right: ObservedTypes
    ) -> None:
        """Raise an error if merging these unequal types of `column` could change a result."""
        role, name = column
        tracker = self.type_trackers.get(name) if role == FIELD else None
        is_only_counted = tracker and isinstance(tracker.accumulator, CountedTypeTracker)
        if is_only_counted and not (left.families ^ right.families) & TEXT_FAMILY:
            return
        left_names = " and ".join(get_family_names(left.families))
        right_names = " and ".join(get_family_names(right.families))
        has_text = name != WINDOW_START and (left.families | right.families) & TEXT_FAMILY
        argument = format_argument("types", {name: "text"}) if has_text else "`types`"
        raise MonoidalError(
            f"{left.origin}: its {role} {name!r} has {left_names}; expected {right_names},"
            f" as in {right.origin}; read the rows of both as one type, as with {argument}"
        )

    def validate_inferences(self) -> None:
        """Raise an error if the saves may have read a column differently from a single job."""
        validate_inferences(
            [(origin, self.inferences.get(save.id, {})) for save, origin in self.saves.items()]
        )


def get_aggregates(aggregator: Aggregator) -> Mapping[str, Aggregator]:
    """Return the aggregator of each result column, by name."""
    return aggregator.fields if isinstance(aggregator, Record) else {"value": aggregator}


def get_descriptions(aggregator: Aggregator) -> dict[str, str]:
    return {name: aggregate.description for name, aggregate in get_aggregates(aggregator).items()}


def validate_descriptions(
    actual: Mapping[str, str], expected: Mapping[str, str], expected_origin: str, remedy: str = ""
) -> None:
    """Raise an error unless both have the same aggregates, in any order."""

    def describe(descriptions: Mapping[str, str], name: str) -> str:
        return f"{name}={descriptions[name]:.200}" if name in descriptions else f"no {name}"

    for name in {**actual, **expected}:
        if actual.get(name) != expected.get(name):
            raise MonoidalError(
                f"it has {describe(actual, name)}; expected {describe(expected, name)},"
                f" as in {expected_origin}{remedy}"
            )


def merge_manifests(
    manifests: Sequence[Manifest], by: Sequence[str] | None, *, assume_disjoint: bool = False
) -> Manifest:
    """Return the manifest of the tables merged by the keys `by`, or by all keys if that is None.

    Raise an error if the tables are incompatible.
    """
    first = manifests[0]
    keys = first.keys if by is None else tuple(dict.fromkeys(by))
    descriptions = get_descriptions(first.aggregator)
    shared = set(descriptions.items())
    for manifest in manifests:
        shared &= get_descriptions(manifest.aggregator).items()
    shared_names = [name for name, text in descriptions.items() if (name, text) in shared]
    remedy = f"; {format_argument('only', shared_names)} merges the rest" if shared else ""
    checksums: dict[str, str] = {}
    inferences: dict[str, Inferences] = {}
    for manifest in manifests:
        with prefix_errors_with_path(manifest.origin):
            actual = get_descriptions(manifest.aggregator)
            validate_descriptions(actual, descriptions, first.origin, remedy)
            _validate_keys(manifest, first, keys, requires_all_keys=by is None)
        checksums |= manifest.checksums
        inferences |= manifest.inferences
    stored_types = merge_stored_types(manifests, keys, includes_fields=True)
    saves = merge_saves(
        [manifest.saves for manifest in manifests if not manifest.is_subtracted],
        [manifest.saves for manifest in manifests if manifest.is_subtracted],
        assume_disjoint,
    )
    inferences = {save.id: inferences[save.id] for save in saves if save.id in inferences}
    time = first.time if WINDOW_START in keys else None
    return Manifest(
        first.aggregator, keys, time, saves, first.origin, stored_types, checksums, inferences
    )


def merge_stored_types(
    manifests: Sequence[Manifest], keys: Collection[str], *, includes_fields: bool
) -> dict[ColumnId, ObservedTypes]:
    """Return the types of `keys` and of the tracked fields. Raise an error if they conflict."""
    first = manifests[0]
    names = {KEY: keys, FIELD: first.type_trackers if includes_fields else ()}
    stored_types: dict[ColumnId, ObservedTypes] = {}
    for manifest in manifests:
        for column, current in manifest.stored_types.items():
            role, name = column
            if name not in names[role]:
                continue
            previous = stored_types.setdefault(column, current)
            if current.families & ~previous.families:
                if previous.families & ~current.families:  # Neither is a subset of the other.
                    first.validate_type_change(column, current, previous)
                stored_types[column] = current
    return stored_types


def _validate_keys(
    manifest: Manifest, first: Manifest, keys: Sequence[str], requires_all_keys: bool
) -> None:
    if requires_all_keys and set(manifest.keys) != set(keys):
        actual = ", ".join(manifest.keys) or "no key"
        expected = ", ".join(first.keys) or "no key"
        raise MonoidalError(
            f"it is grouped by {actual}; expected {expected}, as in {first.origin};"
            " name the keys to keep with `by`"
        )
    for key in keys:
        if key not in manifest.keys:
            raise make_unknown_name_error("key", key, manifest.keys)
    if WINDOW_START in keys and manifest.time != first.time:
        raise MonoidalError(
            f"it has {manifest.time or 'no windows'}; expected {first.time or 'no windows'},"
            f" as in {first.origin}"
        )
