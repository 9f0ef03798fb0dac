"""Defers items that arrive one at a time for many states, to add them in bulk.

One vectorized update costs as much as several thousand scalar ones, and few states receive that
many items. The states therefore share a buffer, and one grouped update serves all of them.

Only the values that the plan reads are retained, and never an object that the caller can mutate.
"""

import pickle
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from operator import itemgetter
from types import NoneType
from typing import Any

from monoidal._internal.errors import MonoidalError
from monoidal.monoids.aggregator import Aggregator
from monoidal.monoids.execution.bulk_update import BulkUpdater
from monoidal.monoids.inputs.tables import is_table_type
from monoidal.values.equality import to_builtin
from monoidal.values.fields import get_field, has_nested_names, make_field_getter

#: The maximum number of buffered values. A long value counts once per `_VALUE_LENGTH`.
CAPACITY = 1 << 17
_VALUE_LENGTH = 64
#: The immutable types whose size is negligible.
_SMALL_TYPES = frozenset({NoneType, bool, int, float, Decimal, date, datetime, time, timedelta})
#: After a flush that saved no time, this many times its number of values bypass the buffer.
_BYPASS_FACTOR = 32
#: So many items of each state bypass the buffer, which is no gain for a key with only these.
_DIRECT_COUNT = 4
_ABSENT = object()


class BufferedState:
    """A state, and the values of the items that are still to be added to it.

    It is pickled and copied as the result of `export`.
    """

    __slots__ = ("buffer", "direct_count", "pending_values", "state")

    def __init__(self, state: Any, buffer: InputBuffer) -> None:
        self.state = state
        self.buffer = buffer
        self.pending_values: list[Any] = []
        #: How many more items are added without buffering.
        self.direct_count = buffer.direct_count

    def export(self) -> Any:
        """Return the state of all items, in a form that is independent of the buffer."""
        return self.buffer.export_value(self.buffer.get_state(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return itemgetter(0), ([self.export()],)


class InputBuffer:
    """Adds items to `BufferedState`s. One thread at a time may use it and its states.

    Items may be reordered, so `aggregator` must be commutative. An invalid value raises the error
    of `aggregator.add`, in the call that flushes it. Every method that takes a `BufferedState` also
    accepts an exported state.
    """

    def __init__(self, aggregator: Aggregator) -> None:
        self.aggregator = aggregator
        #: Whether `observe_item` is called for each item.
        self.is_observing = False
        self._updater = BulkUpdater(aggregator.plan)
        self.is_beneficial = self._updater.is_beneficial
        self.direct_count = 0 if self._updater.has_expression else _DIRECT_COUNT
        self._ignores_nulls = self._updater.ignores_nulls
        self._names = self._updater.names or []
        self._first_name = self._names[0] if self._names else None
        #: The first type of row whose fields are attributes.
        self._row_type: type | None = None
        self._add_to_plan = aggregator.plan.add
        self._pending_states: list[BufferedState] = []
        self._remaining_capacity = CAPACITY
        self._bypass_count = 0

    def __reduce__(self) -> tuple[Any, ...]:
        return InputBuffer, (self.aggregator,)

    def observe_item(self, item: object) -> None:
        """Receive each item while `is_observing` is true. For subclasses."""

    def export_value(self, value: Any) -> Any:
        """Return the form in which a state or a result leaves the buffer. For subclasses."""
        return value

    def import_state(self, exported: Any) -> Any:
        """Invert `export_value` for a state. For subclasses."""
        return exported

    def get_state(self, buffered: Any) -> Any:
        """Return the aggregator's state of all items that were added."""
        if type(buffered) is not BufferedState:
            return self.import_state(buffered)
        if buffered.buffer is not self:
            return self.import_state(buffered.export())
        if buffered.pending_values:
            self._flush()
        return buffered.state

    def get_adder(self) -> Callable[[Any, Any], BufferedState]:
        """Return the function that adds an item to a state.

        There are three, because a call or a branch that they shared would be a large part of their
        time. Each leaves every unusual case to `_add_any_item`.
        """
        if not self.is_beneficial:
            return self._add_unbuffered
        if has_nested_names(self._names):
            return self._add_any_item
        return self._add_fields if len(self._names) > 1 else self._add_value

    def _add_unbuffered(self, buffered: Any, item: Any) -> BufferedState:
        if type(buffered) is not BufferedState or self.is_observing:
            return self._add_any_item(buffered, item)
        add = self._add_to_plan if type(item) is dict else self.aggregator.add
        buffered.state = add(buffered.state, item)
        return buffered

    def _add_value(self, buffered: Any, item: Any) -> BufferedState:
        if type(buffered) is not BufferedState or self.is_observing:
            return self._add_any_item(buffered, item)
        if self._first_name is None:
            value = item
        elif type(item) is dict:
            value = item.get(self._first_name)
        elif type(item) is self._row_type:
            value = getattr(item, self._first_name, _ABSENT)
        else:
            return self._add_any_item(buffered, item)
        if value is None and self._ignores_nulls:
            return buffered
        if type(value) in _SMALL_TYPES:
            size = 1
        elif type(value) is str:
            size = 1 + len(value) // _VALUE_LENGTH
        else:
            return self._add_any_item(buffered, item)
        if self._bypass_count:
            self._bypass_count -= 1
            buffered.state = self._add_to_plan(buffered.state, item)
            return buffered
        pending_values = buffered.pending_values
        if not pending_values:
            if buffered.direct_count:
                buffered.direct_count -= 1
                buffered.state = self._add_to_plan(buffered.state, item)
                return buffered
            buffered.buffer._pending_states.append(buffered)
        pending_values.append(value)
        self._remaining_capacity -= size
        if self._remaining_capacity <= 0:
            self._flush()
        return buffered

    def _add_fields(self, buffered: Any, item: Any) -> BufferedState:
        if type(buffered) is not BufferedState or self.is_observing:
            return self._add_any_item(buffered, item)
        is_dict = type(item) is dict
        if not is_dict and type(item) is not self._row_type:
            return self._add_any_item(buffered, item)
        if self._bypass_count:
            self._bypass_count -= 1
            buffered.state = self._add_to_plan(buffered.state, item)
            return buffered
        if buffered.direct_count:
            buffered.direct_count -= 1
            buffered.state = self._add_to_plan(buffered.state, item)
            return buffered
        values = []
        size = 0
        for name in self._names:
            value = item.get(name) if is_dict else getattr(item, name, _ABSENT)
            if type(value) in _SMALL_TYPES:
                size += 1
            elif type(value) is str:
                size += 1 + len(value) // _VALUE_LENGTH
            else:
                return self._add_any_item(buffered, item)
            values.append(value)
        if not buffered.pending_values:
            buffered.buffer._pending_states.append(buffered)
        buffered.pending_values += values
        self._remaining_capacity -= size
        if self._remaining_capacity <= 0:
            self._flush()
        return buffered

    def _add_any_item(self, state: Any, item: Any) -> BufferedState:
        is_buffered = type(state) is BufferedState
        buffered = state if is_buffered else BufferedState(self.import_state(state), self)
        if self.is_observing:
            self.observe_item(item)
        is_row = item is not None and not is_table_type(type(item))
        is_new_type = is_row and self._row_type is None and type(item) is not dict and self._names
        if is_new_type and make_field_getter(item, self._names) is getattr:
            self._row_type = type(item)
        # Copying the values costs more than adding them, unless that calls Polars.
        snapshot = self._copy_values(item) if is_row and self._updater.has_expression else None
        if snapshot is None:
            buffered.state = self.aggregator.add(buffered.state, item)
            return buffered
        values, size = snapshot
        if not buffered.pending_values:
            buffered.buffer._pending_states.append(buffered)
        buffered.pending_values += values
        self._remaining_capacity -= size
        if self._remaining_capacity <= 0:
            self._flush()
        return buffered

    def _copy_values(self, item: object) -> tuple[list[Any], int] | None:
        """Return copies of the values to buffer and their size, or None if there can be none."""
        if not self.is_beneficial:
            return None
        try:
            values = [to_builtin(get_field(item, name)) for name in self._names] or [item]
            if _SMALL_TYPES.issuperset(map(type, values)):
                return values, len(values)
            data = pickle.dumps(values)
        except MonoidalError, pickle.PicklingError, TypeError:
            return None
        return pickle.loads(data), len(values) + len(data) // _VALUE_LENGTH

    def _flush(self) -> None:
        pending_states = self._pending_states
        states = [buffered.state for buffered in pending_states]
        value_lists = [buffered.pending_values for buffered in pending_states]
        if states and not self._updater.update_states(states, value_lists):
            self._bypass_count = _BYPASS_FACTOR * sum(map(len, value_lists))
        for buffered, state in zip(pending_states, states, strict=True):
            buffered.state = state
            buffered.pending_values.clear()
        pending_states.clear()
        self._remaining_capacity = CAPACITY
