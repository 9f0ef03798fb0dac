"""Conversion of a manifest to the header of a state file, and of states to its columns.

docs/states.md specifies the format.
"""

from collections.abc import Mapping
from typing import Any

import polars as pl
from msgspec.structs import replace

from monoidal._internal.errors import MonoidalError, UnsuitableValueError
from monoidal.monoids.accumulator import validate_state
from monoidal.monoids.aggregator import Aggregator
from monoidal.monoids.aggregators.record import Record
from monoidal.monoids.builtin_aggregator import Registry
from monoidal.monoids.execution.windows import WINDOW_START, Windows
from monoidal.monoids.persistence.definitions import (
    POLARS_DIGEST,
    UnregisteredAggregatorError,
    deserialize_definition,
    serialize_definition,
)
from monoidal.monoids.persistence.input_types import repeat_families
from monoidal.monoids.persistence.manifest import (
    FIELD,
    KEY,
    ROW_COUNT,
    ColumnId,
    Manifest,
    ObservedTypes,
    TimeSpec,
    get_aggregates,
    get_descriptions,
    validate_descriptions,
)
from monoidal.monoids.persistence.saves import deserialize_saves, serialize_saves
from monoidal.monoids.state_codecs import decode_states, encode_states, upgrade_states
from monoidal.values.columns.conversion import freeze_key_column
from monoidal.values.columns.type_families import get_family_names, parse_family_names

HASH_ALGORITHM = "MurmurHash3 x64 128, seed 9001"
PANE_START = "pane_start"

StateHeader = dict[str, Any]


def build_header(manifest: Manifest, file_name: str, registry: Registry) -> StateHeader:
    """Return the header without its `kinds` entry, which depends on the states."""
    for aggregate in get_aggregates(manifest.aggregator).values():
        if not aggregate.storable:
            raise MonoidalError(
                f"cannot save {aggregate}: its function needs a name=, by which states are compared"
            )
    time = manifest.time
    used_names = set(manifest.keys)
    key_columns = {key: key for key in manifest.keys}
    if time and time.windows.is_overlapping:
        key_columns[WINDOW_START] = _reserve_name(PANE_START, used_names)
    return {
        "hash": HASH_ALGORITHM,
        "keys": [{"name": key, "column": column} for key, column in key_columns.items()],
        "record": isinstance(manifest.aggregator, Record),
        "aggregates": _build_aggregate_entries(manifest, used_names, registry),
        "row_count": _reserve_name("rows", used_names) if manifest.has_hidden_row_count else None,
        "time": time and {"column": time.column, **time.windows.arguments},
        "saves": serialize_saves(manifest.saves, file_name),
        "polars": pl.__version__,
    }


def _build_aggregate_entries(
    manifest: Manifest, used_names: set[str], registry: Registry
) -> list[StateHeader]:
    """A shared accumulator has one column, named after the first aggregate that uses it."""
    column_names: dict[int, str] = {}
    entries = []
    for name, aggregate in get_aggregates(manifest.aggregator).items():
        indices = manifest.accumulator_indices[name]
        for position, index in enumerate(indices):
            if index not in column_names:
                preferred_name = f"{name}_{position}" if len(indices) > 1 else name
                column_names[index] = _reserve_name(preferred_name, used_names)
        entries.append(
            {
                "name": name,
                "description": aggregate.description,
                "recipe": serialize_definition(aggregate, registry),
                "columns": [column_names[index] for index in indices],
            }
        )
    return entries


def _reserve_name(name: str, used_names: set[str]) -> str:
    """Make `name` unique with trailing underscores, and add it to `used_names`."""
    while name in used_names:
        name += "_"
    used_names.add(name)
    return name


def serialize_type_families(families_by_column: Mapping[ColumnId, int]) -> StateHeader:
    """Return the header's `kinds` entry."""
    entry: StateHeader = {KEY: {}, FIELD: {}}
    for (role, name), families in families_by_column.items():
        entry[role][name] = get_family_names(families)
    return entry


def is_self_contained(header: StateHeader, registry: Registry) -> bool:
    """Return whether the aggregator can be restored from `header` and `registry` alone."""
    return all(_restore_if_defined(entry, registry) for entry in header["aggregates"])


def _restore_if_defined(entry: StateHeader, registry: Registry) -> Aggregator | None:
    if entry["recipe"] is None:
        return None
    try:
        return deserialize_definition(entry["recipe"], registry)
    except UnregisteredAggregatorError:
        return None


def parse_header(
    header: StateHeader, origin: str, aggregator: Aggregator | None, registry: Registry
) -> Manifest:
    """Return the manifest of the file `origin`. A supplied `aggregator` must match `header`.

    `header` may be corrupt in any way, so call this function inside `wrap_decode_errors`.
    """
    if header["hash"] != HASH_ALGORITHM:
        raise MonoidalError(
            f"it was made with the hash {header['hash']!r:.80}; expected {HASH_ALGORITHM}"
        )
    aggregator = _resolve_aggregator(header, aggregator, registry)
    keys = tuple(key["name"] for key in header["keys"])
    validate_state(all(type(key) is str for key in keys), "the names of keys")
    validate_state(len(set(keys)) == len(keys), "distinct keys")
    time = header["time"]
    if time is not None:
        validate_state(WINDOW_START in keys, f"the key {WINDOW_START}")
        time = TimeSpec(time["column"], Windows.parse(time["window"], time["every"], time["tz"]))
    stored_types = {
        (role, name): ObservedTypes(parse_family_names(family_names), origin)
        for role in (KEY, FIELD)
        for name, family_names in header["kinds"][role].items()
    }
    saves = deserialize_saves(header["saves"])
    counts_rows = header.get("row_count") or ROW_COUNT in aggregator.plan.accumulators
    if header["version"] == 1 and len(saves) > 1 and not counts_rows:
        saves = [replace(save, is_uncounted=True) for save in saves]
    origins = dict.fromkeys(saves, origin)
    inferences = header.get("inferences", {})
    manifest = Manifest(
        aggregator, keys, time, origins, origin, stored_types, inferences=inferences
    )
    manifest.validate_inferences()  # A corrupt entry must fail here, inside `wrap_decode_errors`.
    return manifest


def _resolve_aggregator(
    header: StateHeader, supplied: Aggregator | None, registry: Registry
) -> Aggregator:
    """Restore the stored aggregator, or validate `supplied` against it."""
    aggregates = {}
    descriptions = {}
    for entry in header["aggregates"]:
        name = entry["name"]
        if supplied is None and entry["recipe"] is not None:
            aggregate: Aggregator | None = deserialize_definition(entry["recipe"], registry)
        else:  # A worker is supplied with the aggregator, and has not registered its parts.
            aggregate = _restore_if_defined(entry, registry)
        if aggregate is None:
            descriptions[name] = entry["description"]
        else:
            aggregates[name] = aggregate
            # The stored description may have the wording of an earlier release.
            descriptions[name] = aggregate.description
    if supplied is None:
        if undefined_names := descriptions.keys() - aggregates.keys():
            name = min(undefined_names)
            raise MonoidalError(
                f"{name}={descriptions[name]:.200} is made with code, which no file holds;"
                " load it in Python, with ReadStates(paths, aggregator)"
            )
        return Record(**aggregates) if header["record"] else aggregates["value"]
    expected = get_descriptions(supplied)
    if header["polars"] != pl.__version__:
        descriptions = _remove_polars_digests(descriptions)
        expected = _remove_polars_digests(expected)
    validate_descriptions(descriptions, expected, "the aggregator given")
    return supplied


def _remove_polars_digests(descriptions: Mapping[str, str]) -> dict[str, str]:
    return {name: POLARS_DIGEST.sub("", text) for name, text in descriptions.items()}


class StateColumnCodec:
    """Converts between the labeled frames of `manifest` and the frames of a file with `header`."""

    def __init__(self, manifest: Manifest, header: StateHeader) -> None:
        self._manifest = manifest
        self._is_version_1 = header.get("version") == 1
        self._accumulators = manifest.aggregator.plan.accumulators
        self._key_names = [key["column"] for key in header["keys"]]
        columns_by_aggregate = {entry["name"]: entry["columns"] for entry in header["aggregates"]}
        names_by_index = {
            index: columns_by_aggregate[name][position]
            for name, indices in manifest.accumulator_indices.items()
            for position, index in enumerate(indices)
        }
        first_indices = map(self._accumulators.index, self._accumulators)
        self._state_names = [names_by_index[index] for index in first_indices]
        if manifest.has_hidden_row_count and header.get("row_count"):
            self._accumulators += (ROW_COUNT,)
            self._state_names.append(header["row_count"])
        #: The dtype of each column of the file, or None if it depends on the values.
        self.dtypes: dict[str, type[pl.DataType] | None] = dict.fromkeys(self._key_names)
        for name, bound in zip(self._state_names, self._accumulators, strict=True):
            self.dtypes[name] = bound.accumulator.state_codec.dtype

    def encode_frame(self, labeled: pl.DataFrame) -> pl.DataFrame:
        keys, states = self._manifest.split_columns(labeled)
        columns = dict(zip(self._key_names, map(freeze_key_column, keys), strict=True))
        # `states` ends with the type trackers, which are stored in the header instead.
        for name, bound, column in zip(self._state_names, self._accumulators, states, strict=False):
            try:
                columns[name] = encode_states(bound, column)
            except UnsuitableValueError as error:
                raise UnsuitableValueError(
                    f"cannot save {name}: {error}; give its Monoid a codec="
                ) from None
        return pl.DataFrame(columns)

    def decode_frame(self, frame: pl.DataFrame, *, allows_below_zero: bool = False) -> pl.DataFrame:
        validate_state(self.dtypes.keys() <= set(frame.columns), "the columns that it lists")
        cells = map(frame.get_column, self._state_names)
        states = list(map(decode_states, self._accumulators, cells, strict=True))
        if self._is_version_1:
            states = list(map(upgrade_states, self._accumulators, states, strict=True))
        if not allows_below_zero:
            self._manifest.aggregator.validate_not_below_zero(states)
        if self._manifest.has_hidden_row_count and ROW_COUNT not in self._accumulators:
            # In version 1, a key counts once in each save, which a subtraction of that save undoes.
            states.append(pl.repeat(1, frame.height, dtype=pl.Int64, eager=True))
        for name in self._manifest.type_trackers:
            stored = self._manifest.stored_types.get((FIELD, name))
            states.append(repeat_families(stored.families if stored else 0, frame.height))
        return self._manifest.label_columns(list(map(frame.get_column, self._key_names)), states)
