"""`Aggregator`: prepare each item, combine the states in a monoid, and present the result."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from itertools import chain, starmap
from typing import Any, NoReturn, Self, cast, overload

import polars as pl

from monoidal._internal.errors import MonoidalError, UnsuitableValueError
from monoidal._internal.threads import parallel_map
from monoidal.monoids import envelope
from monoidal.monoids.accumulator import (
    UNCOUNTED_SIGN,
    Accumulator,
    MonoidAccumulator,
    StateMonoid,
    make_uncounted_error,
)
from monoidal.monoids.bound_accumulator import BoundAccumulator, InputTransform
from monoidal.monoids.fixed_width import FixedWidthAccumulator
from monoidal.monoids.inputs.items import Items, chunk_items
from monoidal.monoids.inputs.selectors import (
    Column,
    Field,
    IdentitySelector,
    describe_parameter,
    is_function,
)
from monoidal.monoids.inputs.tables import Table, is_table_type
from monoidal.monoids.monoid import Monoid
from monoidal.monoids.plan import AggregationPlan
from monoidal.monoids.result_expression import ResultExpression
from monoidal.monoids.small_inputs import MIN_VECTORIZED_ITEMS, SmallInputAggregator
from monoidal.values.columns.conversion import to_column, to_values
from monoidal.values.columns.grouping import Groups
from monoidal.values.columns.nested_columns import describe_fields
from monoidal.values.columns.ranges import Ranges
from monoidal.values.fields import FieldValidator

_MERGE_FAN_IN = 8


class Aggregator[In = Any, S = Any, Out = Any]:
    """Reduces items of type `In` to a result of type `Out`, through states of type `S`.

    >>> greatest = Monoid(zero=lambda: 0, plus=max, commutative=True)
    >>> longest = Aggregator(greatest, prepare=len)
    >>> longest(["a", "abc", None])
    3

    Args:
        monoid: Combines the states. An `Accumulator` without `prepare` adds the items itself, on
            its vectorized path if it has one.
        prepare: Converts a non-null item to a state. By default the item is the state. If
            `monoid` has a `dtype`, it is compiled, and takes a number or a tuple of numbers.
        present: Converts a state to the result. By default the state is the result.
        name: Identifies these functions in stored states, which merge only if their names match.

    Raises:
        MonoidalError: If `monoid` is not a `Monoid`.
    """

    plan: AggregationPlan
    #: The class, fields and parameters. States merge only if their descriptions are equal.
    description: str
    #: Whether `description` identifies the aggregator, so that its states may be saved in files.
    storable: bool
    #: The keys of the result if it is a record, which become columns in a table.
    names: tuple[str, ...] | None = None
    _present: Callable[[S], Out] | None = None

    @overload
    def __init__(
        self: Aggregator[In, S, S],
        monoid: Monoid[S],
        prepare: Callable[[In], S] | None = None,
        *,
        name: str | None = None,
    ) -> None: ...

    @overload
    def __init__(
        self,
        monoid: Monoid[S],
        prepare: Callable[[In], S] | None = None,
        present: Callable[[S], Out] | None = None,
        *,
        name: str | None = None,
    ) -> None: ...

    def __init__(
        self,
        monoid: Monoid[S],
        prepare: Callable[[In], S] | None = None,
        present: Callable[[S], Out] | None = None,
        *,
        name: str | None = None,
    ) -> None:
        if not isinstance(monoid, Monoid):
            raise UnsuitableValueError(f"expected a Monoid; got {monoid!r:.60}")
        if isinstance(monoid, Accumulator) and prepare is None:
            accumulator = monoid
        elif monoid.compiled is not None:
            accumulator = FixedWidthAccumulator(monoid, prepare)
        else:
            accumulator = MonoidAccumulator(monoid, prepare)
        self.plan = AggregationPlan((BoundAccumulator(accumulator, (IdentitySelector(),)),))
        self._present = present
        dtype_argument = "" if monoid.compiled is None else f", dtype={monoid.dtype!r}"
        self.description = f"Aggregator({_describe_argument(prepare, name)}{dtype_argument})"
        self.storable = name is not None

    def __repr__(self) -> str:
        return self.description

    def __call__(self, items: Iterable[In | Table | None] | Table) -> Out:
        """Return the result for an iterable, an array or a table.

        Raises:
            MonoidalError: If no item has a field that is read, or a value has an unsupported type.
        """
        # The general path raises the error again, with the name of the column.
        with suppress(UnsuitableValueError):
            if (states := self._small_inputs.aggregate(items)) is not None:
                return self.finalize(*states)
        validator = FieldValidator(self.plan.columns or ())
        chunks = _observe_fields(chunk_items(items, self.plan.columns), validator)
        first_chunk = next(chunks, Items([]))
        chunks = chain([first_chunk], chunks)
        is_large = len(first_chunk) >= MIN_VECTORIZED_ITEMS
        if is_large and self.plan.grows and not self.plan.runs_user_code:
            columns = self._aggregate_vectorized(chunks)
            validator.validate()
            return cast("Out", to_values(self.compute_results(columns))[0])
        state = self._add_chunks(self.zero(), chunks)
        validator.validate()
        return self.result(state)

    @cached_property
    def _small_inputs(self) -> SmallInputAggregator:
        return SmallInputAggregator(self.plan)

    def _aggregate_vectorized(self, chunks: Iterable[Items]) -> list[pl.Series]:
        """Merge the chunks' states in a balanced tree, to copy each item only log n times."""
        stack: list[list[pl.Series]] = []
        for count, columns in enumerate(parallel_map(self._update_single_group, chunks), 1):
            stack.append(columns)
            while count % _MERGE_FAN_IN == 0:
                stack[-_MERGE_FAN_IN:] = [self._merge_single_group(stack[-_MERGE_FAN_IN:])]
                count //= _MERGE_FAN_IN
        return stack[0] if len(stack) == 1 else self._merge_single_group(stack)

    def _update_single_group(self, items: Items) -> list[pl.Series]:
        return self.plan.update_groups(items, Groups.create_single(len(items)))

    def _merge_single_group(self, parts: Sequence[list[pl.Series]]) -> list[pl.Series]:
        return self.plan.merge_groups(parts, Groups.create_single(len(parts)))

    @property
    def commutative(self) -> bool:
        """Whether the result is independent of the order of the items."""
        return self.plan.commutative

    @property
    def presents_with_user_code(self) -> bool:
        """Whether `finalize` calls a user's function."""
        return self._present is not None

    @property
    def has_inverse(self) -> bool:
        """Whether states can be subtracted."""
        return self.plan.has_inverse

    @property
    def monoid(self) -> Monoid[S]:
        """The monoid of the states. Its `plus` mutates neither argument."""
        match [bound.accumulator for bound in self.plan.accumulators]:
            case [MonoidAccumulator(monoid)] | [StateMonoid() as monoid]:
                return monoid
            case [accumulator] if accumulator.inputs_are_states:
                return StateMonoid(accumulator)
        inverse = self.plan.invert if self.has_inverse else None
        return Monoid(self.zero, self._plus, commutative=self.commutative, inverse=inverse)

    def _plus(self, a: S, b: S) -> S:
        return self.merge(self.merge(self.zero(), a), b)

    def prepare(self, item: In | None) -> S:
        """Return the state of `item` alone."""
        return self.add(self.zero(), item)

    def present(self, state: S) -> Out:
        """Return `result(state)`."""
        return self.result(state)

    def zero(self) -> S:
        """Return a new state of no items."""
        return self.plan.zero()  # type: ignore[no-any-return]

    def add(self, state: S, item: In | Table | None) -> S:
        """Return `merge(state, prepare(item))`. May mutate `state`. A table adds its rows."""
        if type(item) is not dict and is_table_type(type(item)):
            return self.add_all(state, cast("Table", item))
        return self.plan.add(state, item)  # type: ignore[no-any-return]

    def add_all(self, state: S, items: Iterable[In | Table | None] | Table) -> S:
        """Return `state` after `add` of each item or row in order. May mutate `state`."""
        return self._add_chunks(state, chunk_items(items, self.plan.columns))

    def _add_chunks(self, state: S, chunks: Iterable[Items]) -> S:
        map_chunks = map if self.plan.runs_user_code else parallel_map
        for chunk_state in map_chunks(self._aggregate_chunk, chunks):
            state = self.merge(state, chunk_state)
        return state

    def _aggregate_chunk(self, items: Items) -> Any:
        if items.is_columnar or len(items) >= MIN_VECTORIZED_ITEMS:
            return self.plan.to_states(self._update_single_group(items))[0]
        state = self.zero()
        add = self.plan.add
        for item in items.values:
            state = add(state, item)
        return state

    def merge(self, state: S, other: S) -> S:
        """Return the merged state. May mutate `state`; never mutates or retains `other`.

        Raises:
            MonoidalError: If `other` has the wrong type or parameters for this aggregator.
        """
        return self.plan.merge(state, other)  # type: ignore[no-any-return]

    def subtract(self, state: S, other: S) -> S:
        """Return the state of the items of `state` that are not in `other`. May mutate `state`.

        It undoes `merge(state, other)` exactly. After an error, `state` has its original value.

        >>> from monoidal import Count
        >>> count = Count()
        >>> count.subtract(count.add_all(count.zero(), "abc"), count.prepare("b"))
        2

        Args:
            state: The state to subtract from.
            other: The state of some of the items of `state`. It is neither mutated nor retained.

        Raises:
            MonoidalError: If the aggregator has no inverse, or the difference is below zero.
        """
        self.validate_inverse()
        other = self.merge(self.zero(), other)  # Rejects the state of another aggregator.
        accumulators = [bound.accumulator for bound in self.plan.accumulators]
        inverses = []
        for index, part in enumerate(self.plan.split_state(other)):
            with self._name_part_in_errors(index):
                inverses.append(accumulators[index].invert(part))
        difference = self.merge(state, self.plan.join_states(inverses))
        try:
            self._validate_parts(self.plan.split_state(difference))
        except MonoidalError:
            self.merge(difference, other)  # Restores the parts that were mutated.
            raise
        return difference

    def invert_groups(self, states: Sequence[pl.Series]) -> list[pl.Series]:
        """Return `plan.invert_groups(states)`, with errors that name the aggregator."""
        self.validate_inverse()
        inverses = []
        for index, bound in enumerate(self.plan.accumulators):
            with self._name_part_in_errors(index):
                inverses.append(bound.invert_groups(states[index]))
        return inverses

    def validate_inverse(self) -> Self:
        """Return `self`, or raise an error that names the part of it that has no inverse."""
        for index, bound in enumerate(self.plan.accumulators):
            if not bound.accumulator.has_inverse:
                with self._name_part_in_errors(index):
                    raise MonoidalError("it has no inverse")
        return self

    def validate_not_below_zero(self, states: Sequence[pl.Series]) -> None:
        """Raise if a row of `states`, the columns of `plan.merge_groups`, is below zero."""
        for index in self.plan.inverse_indices:
            signs = self.plan.accumulators[index].compare_groups_to_zero(states[index])
            if signs.min(initial=0) < 0:
                self._raise_below_zero(index, signs.min())

    def _validate_parts(self, parts: Sequence[Any]) -> None:
        """The scalar `validate_not_below_zero`."""
        for index in self.plan.inverse_indices:
            sign = self.plan.accumulators[index].accumulator.compare_to_zero(parts[index])
            if sign < 0:
                self._raise_below_zero(index, sign)

    def _raise_below_zero(self, index: int, sign: int) -> NoReturn:
        if sign == UNCOUNTED_SIGN:
            with self._name_part_in_errors(index):
                raise make_uncounted_error()
        raise MonoidalError(
            f"the state of {self.describe_part(index)} is below zero:"
            " items were subtracted that had not been added"
        )

    @contextmanager
    def _name_part_in_errors(self, index: int) -> Iterator[None]:
        try:
            yield
        except MonoidalError as error:
            part = self.describe_part(index)
            raise MonoidalError(f"cannot subtract from {part}: {error}") from None

    def describe_part(self, index: int) -> str:
        """Return the description of the innermost aggregator that has accumulator `index`."""
        return self.description

    def result(self, state: S) -> Out:
        """Return the result of `state`, without mutating it.

        Raises:
            MonoidalError: If `state` is below zero, as an inverse is.
        """
        parts = self.plan.split_state(state)
        self._validate_parts(parts)
        return self.finalize(*parts)

    def finalize(self, *states: Any) -> Out:
        """Return the result from one state per accumulator of `plan`. Subclasses override it."""
        return states[0] if self._present is None else self._present(states[0])

    def finalize_groups(self, *states: pl.Series) -> pl.Series | None:
        """Vectorize `finalize` over columns of states, or return None to run it for each row."""
        accumulator = self.plan.accumulators[0].accumulator
        is_identity = self._present is None and type(self).finalize is Aggregator.finalize
        if is_identity and isinstance(accumulator, FixedWidthAccumulator):
            return accumulator.to_results(states[0])
        return None

    def finalize_windows(self, *states: pl.Series, ranges: Ranges) -> pl.Series | None:
        """Return the result of each of the sliding `ranges` of `states`, or None.

        It is an optional kernel for a state that is much larger than its result. Without it, the
        merged state of each range is built and finalized.
        """
        return None

    def compute_results(self, states: Sequence[pl.Series]) -> pl.Series:
        """Return one result per row of `states`, the columns of `AggregationPlan.update_groups`."""
        is_vectorized = all(column.dtype not in (pl.Object, pl.Null) for column in states)
        results = self.finalize_groups(*states) if is_vectorized else None
        return self.compute_scalar_results(states) if results is None else results

    def compute_scalar_results(self, states: Sequence[pl.Series]) -> pl.Series:
        rows = map(self.plan.split_state, self.plan.to_states(states))
        return to_column(list(starmap(self.finalize, rows)))

    def compute_result_columns(self, states: Sequence[pl.Series]) -> list[pl.Series]:
        """Return the results as the named columns of a table."""
        return [self.compute_results(states).alias("value")]

    def dumps(self, state: S) -> bytes:
        """Return portable bytes that depend on the items, and not on their order or grouping.

        Raises:
            MonoidalError: If the state is not made of built-in values and its monoid has no codec.
        """
        return envelope.dumps(self.description, self.plan.serialize(state))

    def loads(self, data: bytes) -> S:
        """Return the state that `dumps` encoded as `data`. No code in `data` is executed.

        Raises:
            MonoidalError: If `data` is corrupt or was written by a different aggregator.
        """
        return envelope.loads(self.description, data, self.plan.deserialize, self.plan.upgrade)  # type: ignore[no-any-return]

    def where(
        self, condition: str | pl.Expr | Callable[[In], object], *, name: str | None = None
    ) -> Aggregator[In, S, Out]:
        """Return an aggregator of only the items that satisfy `condition`.

        >>> from monoidal import Count
        >>> Count().where("delay > 15")([{"delay": 20}, {"delay": 5}, {"delay": None}])
        1

        Args:
            condition: SQL, a Polars expression, or a function of the item. Null counts as false.
            name: Identifies a function in stored states.
        """
        return MappedInputAggregator(self, condition, name, is_filter=True)

    def map_input[T = Any](
        self,
        transform: str | pl.Expr | tuple[Column, ...] | Callable[[T], In | None],
        *,
        name: str | None = None,
    ) -> Aggregator[T, S, Out]:
        """Return an aggregator of the values that `transform` computes from the items.

        >>> from monoidal import Sum
        >>> Sum().map_input("price * units")([{"price": 3, "units": 2}])
        6

        Args:
            transform: SQL, a Polars expression, or a function of the item. A tuple of field names
                or Polars expressions selects the tuple of their values.
            name: Identifies a function in stored states.
        """
        return MappedInputAggregator(self, transform, name, is_filter=False)

    def map_output[T = Any](
        self, transform: str | pl.Expr | Callable[[Out], T], *, name: str | None = None
    ) -> Aggregator[In, S, T]:
        """Return an aggregator that applies `transform` to the result.

        >>> from monoidal import Max, Min, Record, ToSet
        >>> ToSet().map_output(sorted)("banana")
        ['a', 'b', 'n']
        >>> Record(low=Min(), high=Max()).map_output("high - low")([4, 9, 2])
        7

        Args:
            transform: A function of the result, SQL or a Polars expression. The columns of an
                expression are the names of a `Record`, or `value` for any other aggregator.
            name: Identifies a function in stored states.
        """
        return MappedOutputAggregator(self, transform, name)

    def validate_commutative(self) -> Self:
        """Return `self`, or raise if it needs ordered items, which no engine guarantees."""
        if not self.commutative:
            raise MonoidalError(
                f"{self} depends on the order of its items, which an engine does not preserve;"
                " set order_by= on Concat, or use a commutative monoid"
            )
        return self


def get_plan(aggregator: object, name: str = "aggregator") -> AggregationPlan:
    """Return the plan of the argument for the parameter `name`, which must be an aggregator."""
    if not isinstance(aggregator, Aggregator):
        raise UnsuitableValueError(f"{name}={aggregator!r:.60} is not an aggregator")
    return aggregator.plan


def _observe_fields(chunks: Iterable[Items], validator: FieldValidator) -> Iterator[Items]:
    for items in chunks:
        if isinstance(items.source, pl.DataFrame):
            validator.observe_rows([describe_fields(items.source, validator.unseen_names)])
        elif not items.is_columnar:
            validator.observe_rows(items.values)
        yield items


def _describe_argument(argument: object, name: str | None) -> str:
    return describe_parameter(argument) if name is None else f"name={name!r}"


class DelegatingAggregator(Aggregator):
    """Computes its results as `inner` does."""

    inner: Aggregator

    @property
    def presents_with_user_code(self) -> bool:
        return self.inner.presents_with_user_code

    def describe_part(self, index: int) -> str:
        return self.inner.describe_part(index)

    def finalize(self, *states: object) -> object:
        return self.inner.finalize(*states)

    def compute_results(self, states: Sequence[pl.Series]) -> pl.Series:
        return self.inner.compute_results(states)

    def compute_result_columns(self, states: Sequence[pl.Series]) -> list[pl.Series]:
        return self.inner.compute_result_columns(states)


class _WrappingAggregator(DelegatingAggregator):
    """The result of calling `method_name` on `inner` with `argument`."""

    def __init__(
        self, inner: Aggregator, method_name: str, argument: object, name: str | None
    ) -> None:
        self.inner = inner
        self.plan = inner.plan
        self.description = f"{inner}.{method_name}({_describe_argument(argument, name)})"
        self.storable = inner.storable and (name is not None or not is_function(argument))


class MappedInputAggregator(_WrappingAggregator):
    def __init__(
        self,
        inner: Aggregator,
        source: Field | tuple[Column, ...],
        name: str | None,
        is_filter: bool,
    ) -> None:
        super().__init__(inner, "where" if is_filter else "map_input", source, name)
        self.names = inner.names
        transform = InputTransform.from_source(source, is_filter)
        accumulators = [bound.prepend_transform(transform) for bound in inner.plan.accumulators]
        self.plan = AggregationPlan(tuple(accumulators))


class MappedOutputAggregator(_WrappingAggregator):
    def __init__(
        self, inner: Aggregator, transform: str | pl.Expr | Callable[[Any], Any], name: str | None
    ) -> None:
        super().__init__(inner, "map_output", transform, name)
        if isinstance(transform, str | pl.Expr):
            transform = ResultExpression(transform, inner.names)
        self.transform = transform

    @property
    def presents_with_user_code(self) -> bool:
        is_expression = isinstance(self.transform, ResultExpression)
        return not is_expression or self.inner.presents_with_user_code

    def finalize(self, *states: object) -> object:
        return self.transform(self.inner.finalize(*states))

    def compute_results(self, states: Sequence[pl.Series]) -> pl.Series:
        return self.map_results(self.inner.compute_results(states))

    def map_results(self, inner_results: pl.Series) -> pl.Series:
        if isinstance(self.transform, ResultExpression):
            return self.transform.evaluate_column(inner_results)
        return to_column(list(map(self.transform, to_values(inner_results))))

    compute_result_columns = Aggregator.compute_result_columns  # One column, even for a record.


def runs_user_code(aggregator: Aggregator) -> bool:
    """Return whether updating, merging or finalizing may call a user's function."""
    return aggregator.plan.runs_user_code or aggregator.presents_with_user_code
