"""Replacing the expansion of Beam's `CombinePerKey` and `CombineValues` for some `CombineFn`s."""

import copy
from collections.abc import Callable
from functools import wraps
from typing import Any

import apache_beam as beam
from apache_beam.transforms.combiners import SingleInputTupleCombineFn, TupleCombineFn
from apache_beam.transforms.core import _CombinePerKeyWithHotKeyFanout

#: Applies the original transform to its input, with another `CombineFn`.
type Combine = Callable[[beam.CombineFn], beam.PCollection]
#: The indices that select one `CombineFn`'s result from that of nested tuple combiners.
type ResultPath = tuple[int, ...]
#: Returns the output for a `CombineFn` and an input, or None to keep Beam's expansion.
type _Expander = Callable[[beam.CombineFn, beam.PCollection, Combine], beam.PCollection | None]


def install_combine_per_key_hook(expander: _Expander) -> None:
    """Call `expander` whenever `CombineValues` or `CombinePerKey`, also with fanout, is applied."""
    _wrap_transform(beam.CombinePerKey, "fn", expander)
    _wrap_transform(beam.CombineValues, "fn", expander)
    _wrap_transform(_CombinePerKeyWithHotKeyFanout, "_combine_fn", expander)


def replace_combine_fns(
    fn: beam.CombineFn,
    replace: Callable[[beam.CombineFn, ResultPath], beam.CombineFn],
    path: ResultPath = (),
) -> beam.CombineFn:
    """Apply `replace` to each part of a tuple combiner, or else to `fn`.

    Return `fn` itself if `replace` returns all of its arguments.
    """
    if type(fn) not in (TupleCombineFn, SingleInputTupleCombineFn):
        return replace(fn, path)
    original_parts = fn._combiners
    parts = [
        replace_combine_fns(part, replace, (*path, index))
        for index, part in enumerate(original_parts)
    ]
    if parts == original_parts:
        return fn
    replacement = copy.copy(fn)
    replacement._combiners = parts
    return replacement


def _wrap_transform(combiner_type: Any, fn_attribute: str, expander: _Expander) -> None:
    original_expand = combiner_type.expand
    original_serialize = combiner_type.to_runner_api_parameter

    @wraps(original_expand)
    def expand(combiner: beam.PTransform, pairs: beam.PCollection) -> Any:
        def combine(fn: beam.CombineFn) -> beam.PCollection:
            inner_combiner = copy.copy(combiner)
            setattr(inner_combiner, fn_attribute, fn)
            return pairs | "Combine" >> inner_combiner

        output = expander(getattr(combiner, fn_attribute), pairs, combine)
        combiner._is_replaced = output is not None
        return original_expand(combiner, pairs) if output is None else output

    @wraps(original_serialize)
    def serialize(combiner: beam.PTransform, context: object) -> Any:
        if getattr(combiner, "_is_replaced", False):
            # As an ordinary composite, whose parts no runner replaces.
            return beam.PTransform.to_runner_api_parameter(combiner, context)
        return original_serialize(combiner, context)

    combiner_type.expand = expand
    combiner_type.to_runner_api_parameter = serialize
