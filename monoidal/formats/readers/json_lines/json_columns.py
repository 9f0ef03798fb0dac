"""Transposing JSON records to columns, and the column options that both JSON parsers apply."""

from collections.abc import Iterable
from itertools import chain, repeat

import polars as pl
import pyarrow as pa

from monoidal.formats.column_names import normalize_name
from monoidal.formats.inference.types.digits import Rounding, needs_every_digit
from monoidal.formats.read_options import ReadOptions
from monoidal.formats.readers.json_lines.json_records import (
    InvalidLineError,
    InvalidValue,
    PartlyInvalidRecord,
    Record,
)
from monoidal.values.column_uses import Use
from monoidal.values.columns.arrow_trees import ArrowType

type ValuesByKey = dict[str, list[object]]

_ARROW_TYPES = {
    frozenset(): pa.null(),
    frozenset([int]): pa.int64(),
    frozenset([float]): pa.float64(),
    frozenset([int, float]): pa.float64(),
    frozenset([bool]): pa.bool_(),
    frozenset([str]): pa.string(),
}


def transpose_records(records: list[Record], keys: Iterable[str] | None = None) -> ValuesByKey:
    """Return the values of `keys`, or by default of all keys, with None where one is absent."""
    keys = dict.fromkeys(chain.from_iterable(records)) if keys is None else keys
    return {key: list(map(dict.get, records, repeat(key))) for key in keys}


def transpose_selected(records: list[Record], options: ReadOptions) -> ValuesByKey:
    """Transpose the selected keys, calling `select_keys` only if a key needs renaming."""
    keys = dict.fromkeys(chain.from_iterable(records))
    names = options.columns
    if names is None and options.preferred_names.issuperset(keys):
        return transpose_records(records, keys)
    if names:
        other_keys = set(map(normalize_name, keys.keys() - names))
        if other_keys.isdisjoint(map(normalize_name, names)):
            return transpose_records(records, [name for name in names if name in keys])
    return transpose_records([select_keys(record, options) for record in records])


def select_keys(record: Record, options: ReadOptions) -> Record:
    """Return the selected values. An exact key precedes one that differs in case or spaces."""
    names = options.columns
    row = record
    if names is not None:
        row = {name: record[name] for name in names if name in record}
        if len(row) < len(names):
            others = {normalize_name(key): record[key] for key in record if key not in row}
            matches = (name for name in names if normalize_name(name) in others)
            row = {name: others[normalize_name(name)] for name in matches} | row
    elif not options.preferred_names.issuperset(record):
        row = dict(zip(options.apply_preferred_names(record), record.values(), strict=True))
    if isinstance(record, PartlyInvalidRecord):
        for name, value in row.items():
            if isinstance(value, InvalidValue):
                raise InvalidLineError(str(value), name)
    return row


def infer_arrow_type(values: Iterable[object]) -> ArrowType | None:
    """Return the type of `values`, or None if they are nested or mixed."""
    return _ARROW_TYPES.get(frozenset(map(type, values)) - {type(None)})


def build_column(name: str, values: list[object], keeps_objects: bool) -> pl.Series:
    arrow_type = infer_arrow_type(values)
    if arrow_type is not None and not keeps_objects:
        try:
            return pl.Series(name, pa.array(values, arrow_type))
        except pa.ArrowInvalid, OverflowError:  # The type would round an integer.
            pass
    return pl.Series(name, values, dtype=pl.Object)


def needs_number_text(name: str, options: ReadOptions) -> bool:
    """Whether the declared type of a column distinguishes 1 from 1.0, which Float64 does not."""
    return options.get_declared_type(name) not in (None, "float")


def get_min_rounding(options: ReadOptions) -> Rounding:
    """Return the minimum rounding that makes a number a decimal. Users' functions expect floats."""
    uses = options.uses
    all_uses = [uses.common, *map(uses.get_use, uses.by_name)]
    if any(map(needs_every_digit, all_uses)) and not any(Use.OPAQUE in use for use in all_uses):
        return Rounding.LAST_DIGIT
    return Rounding.SIGNIFICANT
