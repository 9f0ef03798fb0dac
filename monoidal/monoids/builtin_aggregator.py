"""The base class of built-in aggregators, and the declaration of their parameters."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from monoidal.monoids.accumulator import Accumulator
from monoidal.monoids.aggregator import Aggregator
from monoidal.monoids.bound_accumulator import BoundAccumulator
from monoidal.monoids.inputs.selectors import (
    Field,
    create_selector,
    describe_parameter,
    is_function,
)
from monoidal.monoids.plan import AggregationPlan
from monoidal.monoids.registered_aggregator import AggregatorFactory

#: The constructors of aggregators by their name in specs and state files.
type Registry = Mapping[str, type[BuiltinAggregator] | AggregatorFactory]


@dataclass(frozen=True)
class Parameter:
    """A constructor parameter, as specs, `monoidal list` and stored definitions see it."""

    name: str
    #: `Field` if the argument selects a value from each item; otherwise the constant's type.
    type: object
    default: object = None
    #: Whether the constructor has no default for it.
    is_required: bool = False

    @property
    def is_field(self) -> bool:
        return self.type is Field

    def __str__(self) -> str:
        return self.name if self.default is None else f"{self.name}={self.default!r}"


FIELD_PARAMETER = Parameter("field", Field)


class BuiltinAggregator[In = Any, S = Any, Out = Any](Aggregator[In, S, Out]):
    """An aggregator that its class and its arguments describe completely.

    A subclass declares `example` and `parameters`, passes its accumulators and its validated
    arguments to `__init__`, and defines `finalize` and optionally `finalize_groups`. An entry in
    `monoidal.catalog.registry` makes it available to specs and state files.
    """

    #: A spec over the columns `x` and `y` (numbers), `i` (integers), `s` (strings), `b` (Booleans),
    #: `t` (timestamps) and `v` (lists of numbers).
    example: ClassVar[str]
    #: The constructor's parameters in order, without `name`. A test compares the two.
    parameters: ClassVar[tuple[Parameter, ...]] = (FIELD_PARAMETER,)
    #: Whether a spec must set `field`, because the aggregator cannot aggregate entire rows.
    requires_field: ClassVar[bool] = True

    def __init__(
        self, *accumulators: BoundAccumulator, arguments: Sequence[object], name: str | None
    ) -> None:
        """`arguments` has one value per parameter, normalized so that equal values print alike."""
        self.plan = AggregationPlan(accumulators)
        parameter_names = [parameter.name for parameter in self.parameters]
        pairs = [*zip(parameter_names, arguments, strict=True), ("name", name)]
        #: The keyword arguments that construct an equal aggregator.
        self.arguments: dict[str, Any] = {key: value for key, value in pairs if value is not None}
        formatted_arguments = [
            describe_parameter(value) if key == "field" else f"{key}={describe_parameter(value)}"
            for key, value in self.arguments.items()
            if name is None or not is_function(value)  # `name` stands for the functions.
        ]
        self.description = f"{type(self).__name__}({', '.join(formatted_arguments)})"
        self.storable = name is not None or all(map(_is_storable, arguments))


def _is_storable(argument: object) -> bool:
    return argument.storable if isinstance(argument, Aggregator) else not is_function(argument)


def bind_accumulator(accumulator: Accumulator[Any], *fields: Field) -> BoundAccumulator:
    """Return `accumulator` with one input per field."""
    return BoundAccumulator(accumulator, tuple(map(create_selector, fields)))
