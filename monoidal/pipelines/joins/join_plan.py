"""The semantics of a join, whatever its strategy: its keys and its output columns."""

from collections.abc import Iterable, Sequence, Set
from dataclasses import dataclass

import polars as pl

from monoidal._internal.errors import MonoidalError
from monoidal.pipelines.batch import Batch, make_batch
from monoidal.pipelines.key_types import validate_comparable
from monoidal.pipelines.schema_observation import should_output_rows
from monoidal.values.columns.observed_schema import ObservedSchema, build_frame
from monoidal.values.fields import get_root_name

LEFT, RIGHT = SIDES = 0, 1
JOIN_TYPES = ("inner", "left", "right", "full", "semi", "anti", "cross")

#: The key columns of the left table, and those of the right table.
type JoinKeys = tuple[tuple[str, ...], tuple[str, ...]]


def get_other_side(side: int) -> int:
    return RIGHT if side == LEFT else LEFT


@dataclass(frozen=True)
class JoinSpec:
    join_type: str
    #: None for a natural join of tables whose columns are not known yet.
    keys: JoinKeys | None
    suffix: str

    @property
    def is_filter(self) -> bool:
        """Whether the output is rows of the left table rather than pairs of rows."""
        return self.join_type in ("semi", "anti")

    def keeps_unmatched(self, side: int) -> bool:
        if side == LEFT:
            return self.join_type in ("left", "full", "anti")
        return self.join_type in ("right", "full")

    def outputs_unpaired(self, side: int) -> bool:
        """Whether rows of `side` are output alone, depending on whether they have any match."""
        return self.keeps_unmatched(side) or (self.is_filter and side == LEFT)

    def resolve_keys(
        self, left_schemas: Iterable[ObservedSchema], right_schemas: Iterable[ObservedSchema]
    ) -> JoinKeys:
        if self.keys is not None:
            return self.keys
        left = ObservedSchema.merge(left_schemas)
        right = ObservedSchema.merge(right_schemas)
        if left.is_known and right.is_known:
            return find_natural_keys(left.names, right.names)
        return (), ()  # One table is empty, so no row matches whatever the keys are.

    def rename_right_columns(
        self, left_names: Sequence[str], right_names: Sequence[str], keys: JoinKeys
    ) -> dict[str, str]:
        """Return the output name of each right column that is output, in the table's order."""
        if self.is_filter:
            return {}
        used_names = {*left_names, *right_names}
        output_names = {}
        for name in sorted(
            set(right_names).difference(_get_shared_keys(keys, left_names, right_names))
        ):
            output_name = name
            while name in left_names and output_name in used_names:
                output_name += self.suffix
            used_names.add(output_name)
            output_names[name] = output_name
        return {name: output_names[name] for name in right_names if name in output_names}


def _get_shared_keys(
    keys: JoinKeys, left_names: Sequence[str], right_names: Sequence[str]
) -> list[str]:
    """Return the keys that have the same name in both tables. The output has them once."""
    shared_keys = [left for left, right in zip(*keys, strict=True) if left == right]
    # A nested field is not an output column.
    return [key for key in shared_keys if get_root_name(key, left_names or right_names) == key]


def select_columns(frame: pl.DataFrame, names: Set[str] | None) -> pl.DataFrame:
    """Return the columns of `frame` that are or contain `names`, or all of them for None."""
    if names is None or names >= set(frame.columns):
        return frame
    roots = {get_root_name(name, frame.columns) for name in names}
    return build_frame({name: frame[name] for name in frame.columns if name in roots}, frame.height)


def find_natural_keys(left_names: Sequence[str], right_names: Sequence[str]) -> JoinKeys:
    shared_names = tuple(name for name in left_names if name in right_names)
    if not shared_names:
        raise MonoidalError(
            "the tables have no column in common"
            f" ({', '.join(left_names):.80}; {', '.join(right_names):.80});"
            " name the keys, as with `on={'id': 'customer_id'}`, or set `how='cross'`"
        )
    return shared_names, shared_names


class JoinPlan:
    """A `JoinSpec` that has been validated against both schemas. It builds the output batches."""

    def __init__(
        self,
        spec: JoinSpec,
        left: ObservedSchema,
        right: ObservedSchema,
        *,
        output_columns: Set[str] | None = None,
    ) -> None:
        self.spec = spec
        self.keys = spec.resolve_keys([left], [right])
        left.validate_columns(self.keys[LEFT], "left")
        right.validate_columns(self.keys[RIGHT], "right")
        for left_key, right_key in zip(*self.keys, strict=True):
            validate_comparable(left, left_key, right, right_key)
        self._left_schema = left
        self._right_schema = right
        self._shared_keys = _get_shared_keys(self.keys, left.names, right.names)
        self._left_names = left.names if left.is_known else self._shared_keys
        self._right_names = spec.rename_right_columns(self._left_names, right.names, self.keys)
        self._from_rows = should_output_rows([left, right])
        if output_columns is not None:
            self._shared_keys = [name for name in self._shared_keys if name in output_columns]
            self._left_names = [name for name in self._left_names if name in output_columns]
            self._right_names = {
                name: output_name
                for name, output_name in self._right_names.items()
                if output_name in output_columns
            }

    def select_output_sources(self, side: int, frame: pl.DataFrame) -> pl.DataFrame:
        """Drop the columns of `side` that no output column is copied from."""
        if side == LEFT:
            return select_columns(frame, set(self._left_names))
        shared_keys = self._shared_keys if self.spec.keeps_unmatched(RIGHT) else ()
        return select_columns(frame, {*self._right_names, *shared_keys})

    def make_pair_batch(self, left: pl.DataFrame, right: pl.DataFrame) -> Batch:
        """Pair each row of `left` with the row of `right` at the same index."""
        columns = {name: self._left_schema.get_column(left, name) for name in self._left_names}
        for name, output_name in self._right_names.items():
            columns[output_name] = self._right_schema.get_column(right, name)
        return make_batch(build_frame(columns, left.height), from_rows=self._from_rows)

    def make_unpaired_batch(self, side: int, rows: pl.DataFrame) -> Batch:
        """Return `rows` of `side`, with nulls in any output columns of the other side."""
        no_columns = pl.DataFrame(height=rows.height)
        if side == LEFT:
            return self.make_pair_batch(rows, no_columns)
        columns = self.make_pair_batch(no_columns, rows).frame.to_dict()
        columns |= {name: self._right_schema.get_column(rows, name) for name in self._shared_keys}
        return make_batch(build_frame(columns, rows.height), from_rows=self._from_rows)

    def make_empty_batch(self) -> Batch:
        """Return a batch that carries the output schema even if no row matches."""
        return self.make_pair_batch(pl.DataFrame(), pl.DataFrame())
