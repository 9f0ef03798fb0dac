"""The `CombineFn`s of an aggregator."""

from collections.abc import Callable, Iterable
from functools import reduce
from typing import Any

import apache_beam as beam

from monoidal.monoids import Aggregator
from monoidal.monoids.execution.input_buffer import BufferedState, InputBuffer

_NO_STATE = object()


class AggregatorCombineFn(beam.CombineFn):
    """Adds each input immediately. Its accumulators are the aggregator's states.

    Combining state needs this: threads share its `CombineFn`, and the caller of `add` may handle
    the error for an invalid element.
    """

    def __init__(self, aggregator: Aggregator) -> None:
        super().__init__()
        self.aggregator = aggregator

    def default_label(self) -> str:
        return type(self.aggregator).__name__.lstrip("_")

    def create_accumulator(self) -> Any:
        return self.aggregator.plan.zero()

    @property
    def add_input(self) -> Callable[[Any, Any], Any]:
        return self.aggregator.add  # A method would add one call per element.

    def merge_accumulators(self, states: Iterable[Any]) -> Any:
        plan = self.aggregator.plan
        return reduce(plan.merge, states, plan.zero())

    def extract_output(self, state: Any) -> Any:
        return self.aggregator.result(state)


class BufferedCombineFn(beam.CombineFn):
    """Defers the inputs in `buffer`. Each operation of a runner unpickles its own instance."""

    def __init__(self, buffer: InputBuffer) -> None:
        super().__init__()
        self._buffer = buffer
        self._aggregator = buffer.aggregator

    def create_accumulator(self) -> BufferedState:
        return BufferedState(self._aggregator.plan.zero(), self._buffer)

    @property
    def add_input(self) -> Callable[[Any, Any], Any]:
        return self._buffer.get_adder()

    def add_inputs(self, accumulator: Any, elements: Iterable[Any]) -> Any:
        return reduce(self.add_input, elements, accumulator)

    def compact(self, accumulator: Any) -> Any:
        return self._buffer.export_value(self._buffer.get_state(accumulator))

    def merge_accumulators(self, accumulators: Iterable[Any]) -> Any:
        states = map(self._buffer.get_state, accumulators)
        return self._buffer.export_value(_merge_states(self._aggregator, states))

    def extract_output(self, accumulator: Any) -> Any:
        state = self._buffer.get_state(accumulator)
        return self._buffer.export_value(self._aggregator.result(state))


def _merge_states(aggregator: Aggregator, states: Iterable[Any]) -> Any:
    """Merge into the first state, which Beam allows a `CombineFn` to mutate."""
    iterator = iter(states)
    first_state = next(iterator, _NO_STATE)
    if first_state is _NO_STATE:
        return aggregator.plan.zero()
    return reduce(aggregator.plan.merge, iterator, first_state)
