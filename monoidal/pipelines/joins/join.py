"""The `Join` transform: its arguments, its dispatch to a strategy, and its pushdown rules."""

import functools
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import apache_beam as beam

from monoidal._internal.errors import MonoidalError, make_unknown_name_error
from monoidal.beam_compat.embedded_runner import has_one_worker
from monoidal.formats.column_names import normalize_name
from monoidal.formats.readers.reader import Reader
from monoidal.pipelines.joins.adaptive_join import apply_adaptive_join
from monoidal.pipelines.joins.asof_join import AsofSpec, apply_asof_join
from monoidal.pipelines.joins.bloom_join import apply_bloom_join
from monoidal.pipelines.joins.broadcast_join import apply_broadcast_join
from monoidal.pipelines.joins.join_inputs import JoinInputs
from monoidal.pipelines.joins.join_plan import (
    JOIN_TYPES,
    LEFT,
    RIGHT,
    SIDES,
    JoinKeys,
    JoinSpec,
    find_natural_keys,
    get_other_side,
)
from monoidal.pipelines.joins.join_schema import derive_join_schema
from monoidal.pipelines.joins.local_join import JoinColumns, apply_local_join
from monoidal.pipelines.joins.lookup_join import apply_lookup_join, find_fact_side, validate_lookup
from monoidal.pipelines.joins.merge_join import apply_merge_join, find_co_partitioning
from monoidal.pipelines.joins.shuffle_join import apply_shuffle_join
from monoidal.pipelines.joins.skew_join import apply_skew_join
from monoidal.pipelines.joins.strategy_selection import STRATEGIES, select_strategy, should_merge
from monoidal.pipelines.pushdown.outline import TableOutline, get_outline
from monoidal.pipelines.pushdown.projection import RequiredColumns, get_required_columns
from monoidal.pipelines.pushdown.type_propagation import SourceTypes
from monoidal.pipelines.relational.operands import (
    PAIR_NAMES,
    Operand,
    Tables,
    create_operands,
    emit_results,
    name_operands,
)
from monoidal.pipelines.schemas.table_schema import TableSchema
from monoidal.pipelines.schemas.table_transform import TableTransform
from monoidal.pipelines.shuffle.exchange import validate_partition_count
from monoidal.values.column_uses import ColumnUses, Use
from monoidal.values.columns.observed_schema import validate_column_names

type _KeyArgument = str | Iterable[str | tuple[str, str]] | Mapping[str, str] | None


class Join(TableTransform):
    """Join two tables of batches or rows. The output has the left columns, then the right ones.

    >>> with beam.Pipeline(runner="FnApiRunner") as p:
    ...     flights = p | "Flights" >> beam.Create([{"carrier": "AA", "delay": 4}])
    ...     airlines = p | "Airlines" >> beam.Create([{"carrier": "AA", "name": "American"}])
    ...     _ = (flights, airlines) | Join(on="carrier") | beam.Map(print)
    {'carrier': 'AA', 'delay': 4, 'name': 'American'}

    If only one table is windowed or unbounded, the other is broadcast to each of its windows.

    Args:
        on: The key columns, or a mapping from left to right column names. The default is all
            columns that the tables share, or none with `asof`. A null key matches nothing.
        how: inner, left, right, full, semi, anti or cross.
        asof: A time column, or a pair of a left and a right one. Each left row then matches one
            right row of its key: the latest at or before its time. `how` must be inner or left.
        direction: With `asof`, "forward" matches the earliest row at or after the time instead.
        tolerance: With `asof`, the maximum distance of a match, such as "5s".
        tz: With `asof`, the time zone of dates and of timestamps that have none.
        epoch: With `asof`, the unit of times that are numbers: "s", "ms", "us" or "ns".
        strategy: auto, adaptive, shuffle, broadcast, bloom, skew or merge, with equal output rows.
        suffix: Appended to the name of a right column that the left table also has.
        partitions: The number of shuffle partitions. With `asof`, the default depends on the input.

    Raises:
        MonoidalError: If an argument is invalid, a key column is absent or has incomparable types,
            `strategy` cannot join the tables, or both are unbounded or in different windows.
    """

    def __init__(
        self,
        on: _KeyArgument = None,
        how: str = "inner",
        *,
        asof: str | tuple[str, str] | None = None,
        direction: str | None = None,
        tolerance: str | None = None,
        tz: str | None = None,
        epoch: str | None = None,
        strategy: str = "auto",
        suffix: str = "_right",
        partitions: int | None = None,
    ) -> None:
        super().__init__()
        if how not in JOIN_TYPES:
            raise make_unknown_name_error("join type", how, JOIN_TYPES)
        if strategy not in STRATEGIES:
            raise make_unknown_name_error("strategy", strategy, STRATEGIES)
        if not suffix:
            raise MonoidalError("`suffix` must not be empty")
        self._keys = _parse_keys(on)
        if how == "cross" and self._keys:
            raise MonoidalError("a cross join takes no keys; omit `on`")
        self._join_type = how
        self._strategy = strategy
        self._suffix = suffix
        self._partitions = validate_partition_count(partitions)
        self._requested_partitions = partitions
        self._asof = self._parse_asof(
            asof, direction=direction, tolerance=tolerance, tz=tz, epoch=epoch
        )

    def _parse_asof(self, asof: object, **options: str | None) -> AsofSpec | None:
        set_options = {name: value for name, value in options.items() if value is not None}
        if asof is None:
            if set_options:
                raise MonoidalError(f"`{min(set_options)}` needs `asof`")
            return None
        if self._join_type not in ("inner", "left"):
            raise MonoidalError(
                f"with `asof`, `how` must be inner or left; got {self._join_type!r}"
            )
        if self._strategy != "auto":
            raise MonoidalError(f"with `asof`, `strategy` must be auto; got {self._strategy!r}")
        columns = _parse_key_pair(asof)
        for column, keys in zip(columns, self._keys or ((), ()), strict=True):
            if column in keys:
                raise MonoidalError(f"{column!r} cannot be both a key and the `asof` column")
        return AsofSpec.parse(columns, **set_options)

    def __repr__(self) -> str:
        key_pairs = zip(*self._keys, strict=True) if self._keys else ()
        keys = [left if left == right else (left, right) for left, right in key_pairs]
        method = f"asof={self._asof.columns}" if self._asof else f"strategy={self._strategy!r}"
        return f"Join({keys or None}, {self._join_type!r}, {method})"

    def strategy_for(self, tables: Tables) -> str:
        """Return the name of the strategy that would join `tables`, with `auto` resolved.

        For an as-of join, it is "asof".

        Raises:
            MonoidalError: If applying the transform to `tables` would raise.
        """
        inputs = self._create_inputs(tables)
        if self._asof is not None:
            return "asof"
        if self._find_fact_side(inputs.operands) is not None:
            return "broadcast"
        strategy, _ = select_strategy(self._strategy, inputs.spec, inputs.operands)
        return strategy

    def expand(self, tables: Any) -> beam.PCollection:
        inputs = self._create_inputs(tables)
        for side, operand in enumerate(inputs.operands):
            time_columns = [self._asof.columns[side]] if self._asof else []
            operand.validate_fields([*(self._keys[side] if self._keys else ()), *time_columns])
        if (fact_side := self._find_fact_side(inputs.operands)) is not None:
            return apply_lookup_join(inputs.spec, inputs.operands, fact_side)
        if self._asof is not None:
            return apply_asof_join(inputs, self._asof, self._requested_partitions)
        strategy, small_side = select_strategy(self._strategy, inputs.spec, inputs.operands)
        match strategy:
            case "merge":
                return self._expand_merge_join(inputs)
            case "adaptive" | "broadcast" if has_one_worker(inputs.operands[LEFT].table.pipeline):
                return self._expand_local_join(inputs, small_side)
            case "broadcast":
                results = apply_broadcast_join(inputs, small_side)
            case "adaptive":
                results = apply_adaptive_join(inputs, small_side)
            case "bloom":
                results = apply_bloom_join(inputs, small_side)
            case "skew":
                results = apply_skew_join(inputs)
            case _:
                results = apply_shuffle_join(inputs)
        return emit_results(results, inputs.operands)

    def _create_inputs(self, tables: Tables) -> JoinInputs:
        left, right = operands = name_operands("Join", tables, arity=2)
        spec = self._create_spec(left.outline, right.outline)
        if (fact_side := self._find_fact_side(operands)) is None:
            operands = create_operands("Join", tables)
        else:
            validate_lookup(spec, self._strategy, operands[fact_side].table, fact_side)
        return JoinInputs(spec, operands, self._partitions)

    def _find_fact_side(self, operands: list[Operand]) -> int | None:
        return None if self._asof else find_fact_side([operand.table for operand in operands])

    def _create_spec(self, left: TableOutline, right: TableOutline) -> JoinSpec:
        keys = self._keys
        if keys is None and (self._join_type == "cross" or self._asof is not None):
            keys = (), ()
        if keys is None and left.columns is not None and right.columns is not None:
            keys = find_natural_keys(left.columns, right.columns)
        for side, outline in enumerate([left, right]):
            if keys is not None and outline.columns is not None:
                validate_column_names(keys[side], outline.columns, PAIR_NAMES[side])
        return JoinSpec(self._join_type, keys, self._suffix)

    def _expand_local_join(self, inputs: JoinInputs, small_side: int) -> beam.PCollection:
        left, right = (operand.outline for operand in inputs.operands)
        output_names = self.derive_outline(left, right).columns

        def get_columns() -> JoinColumns:
            # This runs when the pipeline is complete, so all consumers of `output` are known.
            downstream = get_required_columns(output)
            input_columns = self._find_required_columns(downstream, left, right)
            is_known = output_names is not None and (downstream or set()) <= set(output_names)
            return JoinColumns(input_columns, downstream if is_known else None)

        can_partition = self._strategy != "broadcast" and self._join_type != "cross"
        output = apply_local_join(inputs, small_side, get_columns, can_partition=can_partition)
        return output

    def _expand_merge_join(self, inputs: JoinInputs) -> beam.PCollection:
        left, right = (operand.outline for operand in inputs.operands)

        @functools.cache
        def create_readers(downstream: RequiredColumns) -> list[Reader]:
            readers = []
            columns_by_side = self._find_required_columns(downstream, left, right)
            for outline, required in zip([left, right], columns_by_side, strict=True):
                assert outline.read is not None
                columns = outline.columns if required is None else tuple(sorted(required))
                readers.append(outline.read.create_reader(columns))
            return readers

        def get_readers() -> list[Reader]:
            # This runs when the pipeline is complete, so all consumers of `output` are known.
            return create_readers(get_required_columns(output))

        partitioning = find_co_partitioning(inputs.spec.keys, left, right)
        assert partitioning is not None
        pipeline = inputs.operands[LEFT].table.pipeline
        results = apply_merge_join(pipeline, inputs.spec, partitioning, get_readers)
        output = emit_results(results, inputs.operands)
        return output

    def derive_schema(self, left: TableSchema, right: TableSchema) -> TableSchema:
        outlines = (
            TableOutline(side.names if side.is_complete else None) for side in (left, right)
        )
        return derive_join_schema(self._create_spec(*outlines), left, right)

    def derive_outline(self, left: TableOutline, right: TableOutline) -> TableOutline:
        spec = self._create_spec(left, right)
        if spec.is_filter:
            return replace(left, read=None, is_sparse=False)
        # Most joins match each row of the larger table with one row of the smaller.
        size = None if left.size is None or right.size is None else max(left.size, right.size)
        if spec.keys is None or left.columns is None or right.columns is None:
            return TableOutline(size=size, is_size_estimated=True)
        output_names = spec.rename_right_columns(left.columns, right.columns, spec.keys)
        right_sources = {output_name: name for name, output_name in output_names.items()}

        def get_match_use(name: str) -> Use:
            if name in right_sources:
                return right.get_match_use(right_sources[name])
            return left.get_match_use(name)

        columns = *left.columns, *output_names.values()
        return TableOutline(columns, size, is_size_estimated=True, get_match_use=get_match_use)

    def trace_source_types(self, left: SourceTypes, right: SourceTypes) -> SourceTypes:
        suffixed = {normalize_name(name + self._suffix): right[name] for name in right}
        return suffixed | right | left

    def get_required_input_columns(
        self, downstream: RequiredColumns, left: TableOutline, right: TableOutline
    ) -> list[RequiredColumns]:
        if self._asof is not None:
            required = self._find_required_columns(downstream, left, right)
            return self._asof.add_required_columns(required, right.columns)
        if should_merge(self._strategy, self._create_spec(left, right), left, right):
            return [frozenset(), frozenset()]  # The merge join reads the shards itself.
        return self._find_required_columns(downstream, left, right)

    def _find_required_columns(
        self, downstream: RequiredColumns, left: TableOutline, right: TableOutline
    ) -> list[RequiredColumns]:
        spec = self._create_spec(left, right)
        if spec.keys is None:
            return [None, None]
        output_columns = self.derive_outline(left, right).columns
        if downstream and output_columns is not None and not downstream.issubset(output_columns):
            downstream = None  # The error can then suggest the closest of all column names.
        columns_by_side: list[RequiredColumns] = []
        for side, outline in enumerate([left, right]):
            keys = frozenset(spec.keys[side])
            if outline.columns is not None and spec.is_filter and side == RIGHT:
                columns_by_side.append(keys)
            elif outline.columns is None or downstream is None:
                columns_by_side.append(None)
            else:
                source_names = self._add_unsuffixed_names(downstream)
                columns_by_side.append(keys | source_names.intersection(outline.columns))
        return columns_by_side

    def get_input_uses(self, downstream: ColumnUses, *tables: beam.PCollection) -> list[ColumnUses]:
        outlines = list(map(get_outline, tables))
        spec = self._create_spec(*outlines)
        uses = [downstream, ColumnUses() if spec.is_filter else self._get_right_uses(downstream)]
        for side in SIDES:
            other_side = get_other_side(side)
            other = outlines[other_side]
            if spec.keys is None:  # Any column may turn out to be a key of the natural join.
                uses[side] |= ColumnUses(common=Use.KEY)
                key_pairs = [(name, name) for name in other.columns or ()]
            else:
                key_pairs = list(zip(spec.keys[side], spec.keys[other_side], strict=True))
            for key, other_key in key_pairs:
                uses[side] |= ColumnUses({key: Use.KEY | other.get_match_use(other_key)})
            if self._asof is not None:
                uses[side] |= ColumnUses({self._asof.columns[side]: Use.ORDERED})
        return uses

    def _get_right_uses(self, downstream: ColumnUses) -> ColumnUses:
        uses = downstream
        for name, use in downstream.by_name.items():
            uses |= ColumnUses.from_names(self._add_unsuffixed_names([name]), use)
        return uses

    def _add_unsuffixed_names(self, names: Iterable[str]) -> frozenset[str]:
        """A suffixed output name arises only if both tables keep the unsuffixed column."""
        all_names = set()
        for name in names:
            while name not in all_names:
                all_names.add(name)
                name = name.removesuffix(self._suffix)
        return frozenset(all_names)


def _parse_keys(on: _KeyArgument) -> JoinKeys | None:
    keys: Iterable[object]
    if on is None:
        keys = []
    elif isinstance(on, Mapping):
        keys = on.items()
    elif isinstance(on, Iterable) and not isinstance(on, str):
        keys = on
    else:
        keys = [on]
    key_pairs = dict.fromkeys(map(_parse_key_pair, keys))
    if not key_pairs:
        return None
    return tuple(left for left, _ in key_pairs), tuple(right for _, right in key_pairs)


def _parse_key_pair(key: object) -> tuple[str, str]:
    pair = (key, key) if isinstance(key, str) else key
    if not isinstance(pair, tuple | list) or list(map(type, pair)) != [str, str]:
        raise MonoidalError(f"a key must be a column name or a pair of names; got {pair!r:.60}")
    return pair[0], pair[1]
