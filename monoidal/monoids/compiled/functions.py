"""Compilation of plain Python functions, once per process however often they are unpickled."""

import hashlib
import threading
from collections.abc import Callable
from types import CellType, FunctionType, ModuleType
from typing import Any

import numba
import numpy as np

from monoidal._internal.kernel_cache import (
    KernelCache,
    fingerprint_function,
    is_versioned_module,
    walk_code,
)
from monoidal.monoids.compiled import integer_rules, intrinsics

#: A fingerprint covers neither the compiler options nor the code of intrinsics.
_SOURCE_DIGEST = hashlib.sha256(
    b"".join(
        __loader__.get_data(path)  # type: ignore[name-defined]
        for path in (__file__, intrinsics.__file__, integer_rules.__file__)
    )
).digest()

_dispatchers: dict[bytes, Any] = {}
_dispatchers_lock = threading.Lock()


def jit_closure(function: Callable[..., Any], *, is_kernel: bool, caches_on_disk: bool) -> Any:
    """Return one dispatcher for all closures with the code and the captured values of `function`.

    A kernel releases the GIL. Any other function is inlined into the kernels that call it.
    """
    fingerprint = fingerprint_function(function)
    with _dispatchers_lock:
        if fingerprint not in _dispatchers:
            # The name determines the cache file and the linker symbol, so it must be unique.
            function.__name__ += f"_{fingerprint.hex()[:16]}"
            function.__qualname__ = function.__name__
            dispatcher = numba.njit(
                function,
                error_model="numpy",
                nogil=is_kernel,
                forceinline=not is_kernel,
                no_cfunc_wrapper=True,
            )
            if caches_on_disk:
                dispatcher._cache = KernelCache(function, _SOURCE_DIGEST)
            _dispatchers[fingerprint] = dispatcher
        return _dispatchers[fingerprint]


def make_inlinable(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return an equivalent of `function` that compiled code can call.

    A plain function is copied with the current values of the variables that it reads, and so are
    the plain functions among those values. Numba already knows any other callable, or rejects it.
    """
    return _FunctionCopier().copy_value(function, ())  # type: ignore[no-any-return]


class _FunctionCopier:
    def __init__(self) -> None:
        self._copies: dict[FunctionType, object] = {}

    def copy_value(self, value: Any, names: tuple[str, ...]) -> Any:
        """`names` are the attributes that the referring code may read if `value` is a module."""
        if isinstance(value, FunctionType) and not is_versioned_module(value.__module__):
            return self._copies.get(value) or self._copy_function(value)
        if isinstance(value, ModuleType) and not is_versioned_module(value.__name__):
            module = ModuleType(value.__name__)
            vars(module).update(self._copy_namespace(vars(value), names))
            return module
        return value.copy() if isinstance(value, np.ndarray) else value

    def _copy_namespace(self, namespace: dict[str, Any], names: tuple[str, ...]) -> dict[str, Any]:
        copies = {}
        for name in names:
            if name in namespace:
                other_names = tuple(other for other in names if other != name)  # Ends cycles.
                copies[name] = self.copy_value(namespace[name], other_names)
        return copies

    def _copy_function(self, function: FunctionType) -> object:
        original_cells = function.__closure__ or ()
        cells = tuple(CellType() for _ in original_cells)
        # Numba imports a function's module, which a worker lacks if it was pickled by value.
        namespace = {"__name__": __name__}
        copy = FunctionType(function.__code__, namespace, None, function.__defaults__, cells)
        copy.__kwdefaults__ = function.__kwdefaults__
        # Recorded before the variables are copied, because a recursive function reads itself.
        self._copies[function] = numba.njit(
            copy,
            error_model="numpy",
            boundscheck=True,
            forceinline=True,
            no_cpython_wrapper=True,
            no_cfunc_wrapper=True,
            pipeline_class=integer_rules.IntegerRuleCompiler,
        )
        names = tuple(name for code in walk_code(function.__code__) for name in code.co_names)
        namespace |= self._copy_namespace(function.__globals__, names)
        for cell, original_cell in zip(cells, original_cells, strict=True):
            cell.cell_contents = self.copy_value(original_cell.cell_contents, names)
        return self._copies[function]
