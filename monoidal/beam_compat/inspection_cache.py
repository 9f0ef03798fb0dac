"""Caches Beam's inspection of functions and DoFns. Importing this module installs the caches.

For each step, Beam reads the source of `process` and inspects the signature of every method about
eight times, which is over half of the CPU time of a small job. Users' DoFns are never cached.
"""

import sys
import traceback
from collections.abc import Callable
from itertools import islice
from types import FunctionType, MethodType, SimpleNamespace
from typing import Any

import apache_beam as beam
from apache_beam.transforms import core, userstate
from apache_beam.typehints import decorators
from apache_beam.typehints.decorators import IOTypeHints

type _Specs = tuple[set[userstate.StateSpec], set[userstate.TimerSpec]]

_inspect_dofn = userstate.get_dofn_specs
_MAX_CACHED_STACKS = 1024
_stacks_by_location: dict[object, list[str]] = {}
_specs_by_class: dict[type, _Specs] = {}


def _get_dofn_specs(dofn: beam.DoFn) -> _Specs:
    if not _has_specs_of_its_class(dofn):
        return _inspect_dofn(dofn)  # type: ignore[no-any-return]
    if type(dofn) not in _specs_by_class:
        _specs_by_class[type(dofn)] = _inspect_dofn(dofn)
    state_specs, timer_specs = _specs_by_class[type(dofn)]
    return set(state_specs), set(timer_specs)


def _has_specs_of_its_class(dofn: beam.DoFn) -> bool:
    """Other classes may delegate to a wrapped DoFn, and Beam also inspects bound methods."""
    if type(dofn) is not core.CallableWrapperDoFn:
        return type(dofn).__module__.startswith("monoidal.")
    methods = [value for value in vars(dofn).values() if isinstance(value, MethodType)]
    return all(method.__module__.startswith("monoidal.") for method in methods)


def _cache_by_function[T](inspect_callable: Callable[[Any], T]) -> Callable[[Any], T]:
    results: dict[tuple[object, bool], T] = {}

    def get_result(target: Any) -> T:
        is_bound = isinstance(target, MethodType)
        function = target.__func__ if is_bound else target
        if not _is_library_function(function):
            return inspect_callable(target)
        if (function, is_bound) not in results:
            results[function, is_bound] = inspect_callable(target)
        return results[function, is_bound]

    return get_result


def _is_library_function(function: object) -> bool:
    """Closures are excluded: there is no bound on their number, and wrappers copy users' names."""
    if not isinstance(function, FunctionType) or "<" in function.__code__.co_qualname:
        return False
    return str(function.__module__).startswith(("monoidal.", "apache_beam."))


_get_cached_parameters = _cache_by_function(core.get_function_args_defaults)


def _get_parameters(target: Any) -> tuple[list[str], list[object]]:
    names, defaults = _get_cached_parameters(target)
    return list(names), list(defaults)


def _format_stack(limit: int) -> list[str]:
    """Beam records the origin of each type hint. Formatting it parses the source of each frame."""
    caller = sys._getframe(1)
    frames = islice(traceback.walk_stack(caller), limit)
    locations = tuple((frame.f_code.co_filename, line) for frame, line in frames)
    stack = _stacks_by_location.get(locations) or traceback.format_stack(caller, limit)
    if len(_stacks_by_location) < _MAX_CACHED_STACKS:
        _stacks_by_location[locations] = stack
    return list(stack)


decorators.traceback = SimpleNamespace(format_stack=_format_stack)
userstate.get_dofn_specs = _get_dofn_specs
core.get_function_args_defaults = _get_parameters
core._check_fn_use_yield_and_return = _cache_by_function(core._check_fn_use_yield_and_return)
IOTypeHints.from_callable = staticmethod(_cache_by_function(IOTypeHints.from_callable))
