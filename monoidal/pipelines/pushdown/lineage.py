"""Which rows of which files a table is computed from, propagated downstream from its sources."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain, zip_longest
from typing import Any, NamedTuple, Protocol, runtime_checkable

import apache_beam as beam

from monoidal.beam_compat.multi_input import MultiInputTransform
from monoidal.beam_compat.pipeline_graph import Step, find_outermost_producer, get_producer
from monoidal.formats.scan_hints import RowFilters
from monoidal.monoids.persistence.saves import Input, InputFile, Save
from monoidal.values.expressions import Expression
from monoidal.values.expressions.constraints import (
    UNCONSTRAINED,
    compute_node_digest,
    derive_constraint,
    intersect_constraints,
)


class InputIdentity(NamedTuple):
    """The identity of the files of one `Read`."""

    files: tuple[InputFile, ...]
    #: A digest of their paths and contents.
    id: str
    #: A digest of the reader's options, and of the versions of files that are only sampled.
    fingerprint: str


class IdentifiesInput(Protocol):
    def identify_input(self, filters: RowFilters) -> InputIdentity:
        """Identify the files in which a row can pass `filters`."""


class _Filter(NamedTuple):
    #: None for a Python function.
    condition: Expression | None
    #: See `Lineage.scope`.
    scope: str


class _Source(NamedTuple):
    read: IdentifiesInput
    filters: tuple[_Filter, ...] = ()


@dataclass(frozen=True)
class Lineage:
    #: The sources of each joined table. Without a join there is one table.
    tables: tuple[tuple[_Source, ...], ...] = ()
    #: Identifies the steps that may have changed columns. It is empty for the columns of the files.
    scope: str = ""
    #: A digest of all steps, or None if the files and that digest would not determine the rows.
    definition: str | None = None

    @classmethod
    def from_read(cls, read: IdentifiesInput) -> Lineage:
        return cls(((_Source(read),),), definition="")

    @classmethod
    def concat(cls, lineages: Sequence[Lineage]) -> Lineage:
        """Return the lineage of the rows of all `lineages`."""
        aligned_tables = zip_longest(*(lineage.tables for lineage in lineages), fillvalue=())
        tables = tuple(tuple(dict.fromkeys(chain(*tables))) for tables in aligned_tables)
        scopes = sorted({lineage.scope for lineage in lineages})
        definitions = [lineage.definition for lineage in lineages]
        return cls(
            tables,
            scopes[0] if len(scopes) == 1 else compute_digest(scopes),
            compute_digest(definitions) if definitions and None not in definitions else None,
        )

    def add_filter(self, condition: Expression | None) -> Lineage:
        row_filter = _Filter(condition, self.scope)
        tables = tuple(
            tuple(_Source(read, (*filters, row_filter)) for read, filters in table)
            for table in self.tables
        )
        definition = None
        if condition is not None and self.definition is not None:
            definition = compute_digest([self.definition, compute_node_digest(condition.tree)])
        return Lineage(tables, self.scope, definition)

    def add_step(self, description: str) -> Lineage:
        """Add a step that may change columns and drop rows."""
        return Lineage(self.tables, compute_digest([self.scope, description]))


@runtime_checkable
class TracesLineage(Protocol):
    def trace_lineage(self, *inputs: Lineage) -> Lineage:
        """Return the lineage of the transform's output."""


def compute_digest(values: Iterable[Any]) -> str:
    """Return 128 bits in hexadecimal, for values whose `repr` is the same in every process."""
    return hashlib.sha256(repr(list(values)).encode(errors="backslashreplace")).hexdigest()[:32]


def create_save(table: beam.PCollection, parameters: str, sign: str | None) -> Save:
    """Return the save of an aggregation of `table`. `parameters` describes the computed keys."""
    lineage = _trace_lineage(table)
    identities = {
        source: source.read.identify_input(_get_file_filters(source))
        for source in chain(*lineage.tables)
    }
    tables = tuple(
        tuple(_build_input(identities[source].files, source.filters) for source in sources)
        for sources in lineage.tables
    )
    has_rows = any(identity.files for identity in identities.values())
    if lineage.definition is None or not has_rows:  # Two days may both have an empty file.
        return Save.create(tables=tables, sign=sign)
    ids = [identity.id for identity in identities.values()]
    fingerprints = [identity.fingerprint for identity in identities.values()]
    return Save.create(
        compute_digest([lineage.definition, *ids]),
        fingerprint=compute_digest([parameters, sign, *fingerprints]),
        tables=tables,
        sign=sign,
    )


def _get_file_filters(source: _Source) -> RowFilters:
    return (tuple(condition for condition, scope in source.filters if condition and not scope),)


def _build_input(files: tuple[InputFile, ...], filters: Sequence[_Filter]) -> Input:
    constraint = UNCONSTRAINED
    for condition, scope in filters:
        if condition is not None:
            implied = derive_constraint(condition.tree, scope and f"{scope}.")
            constraint = intersect_constraints(constraint, implied)
    where = tuple(condition.text if condition else "<function>" for condition, _ in filters)
    return Input(files, where, constraint)


def _trace_lineage(table: beam.PCollection) -> Lineage:
    """Iterative, because the rounds of a graph algorithm would exceed the recursion limit."""
    lineages: dict[beam.PCollection, Lineage] = {}
    pending = [table]
    while pending:
        current = pending[-1]
        step = find_outermost_producer(current, _is_traced) or get_producer(current)
        inputs = step.inputs if step else []
        if untraced_inputs := [source for source in inputs if source not in lineages]:
            pending += untraced_inputs
            continue
        input_lineages = [lineages[source] for source in inputs]
        lineages[pending.pop()] = _trace_step(step, input_lineages) if step else Lineage()
    return lineages[table]


def _is_traced(transform: object) -> bool:
    return isinstance(transform, TracesLineage | MultiInputTransform)


def _trace_step(step: Step, inputs: Sequence[Lineage]) -> Lineage:
    transform = step.transform
    if isinstance(transform, TracesLineage):
        return transform.trace_lineage(*inputs)
    lineage = Lineage.concat(inputs)
    if isinstance(transform, beam.Flatten):
        return lineage
    if isinstance(transform, MultiInputTransform):
        tables = dict.fromkeys(chain(*(source.tables for source in inputs)))
        lineage = replace(lineage, tables=tuple(tables))
    return lineage.add_step(type(transform).__name__)
