"""The aggregator of (key, item) pairs with equal keys, whose result is the key to show."""

from typing import Any

from monoidal.monoids import Aggregator, Monoid
from monoidal.values.keys import choose_key, get_flat_signature, normalize_key

#: One key, or none for a pane without items.
type _State = tuple[Any, ...]


def _prepare_key(pair: tuple[Any, Any]) -> _State:
    return (pair[0],)


def _merge_keys(left: _State, right: _State) -> _State:
    if not (left and right):
        return left or right
    signature = get_flat_signature(left[0])
    if signature is not None and signature == get_flat_signature(right[0]):
        return left
    return (choose_key(normalize_key(left[0]), normalize_key(right[0])),)


def _present_keys(state: _State) -> list[Any]:
    return list(map(normalize_key, state))


REPRESENTATIVE_KEY = Aggregator(
    Monoid(tuple, _merge_keys, commutative=True), _prepare_key, _present_keys
)
