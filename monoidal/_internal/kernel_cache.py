"""The disk cache of compiled kernels. Any error in it is a cache miss.

Numba's own cache ignores changes to inlined functions and constants of other modules, and raises on
a full disk or a truncated file. Its index file can also point at the code of another signature or
CPU after concurrent writes. Here each entry is one file with a checksum, and there is no index.
"""

import contextlib
import enum
import hashlib
import inspect
import pickle
import re
import sys
import uuid
from collections.abc import Callable, Iterator
from functools import cached_property
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path
from types import CodeType, FunctionType, ModuleType

import llvmlite
import numba
import numpy as np
from numba.core import caching, serialize
from numba.core.base import BaseContext
from numba.core.codegen import Codegen
from numba.core.compiler import CompileResult

_CHECKSUM_BYTES = hashlib.sha256().digest_size
#: Its intrinsics are covered by the `compiler_digest`.
_JIT_MODULE = "monoidal._internal.jit"
_ADDRESS = re.compile(r" at 0x[0-9a-f]+")
#: Packages that are identified by their version, not by their contents.
_VERSIONED_PACKAGES = {"numba", "numpy", *sys.stdlib_module_names}


class KernelCache(caching.NullCache):  # type: ignore[misc]
    """Stores `function`'s machine code. `compiler_digest` identifies the compiler options."""

    def __init__(self, function: Callable[..., object], compiler_digest: bytes) -> None:
        self._function = function
        self._compiler_digest = compiler_digest

    def load_overload(self, signature: object, target_context: BaseContext) -> CompileResult | None:
        target_context.refresh()
        for path in self._list_paths(signature, target_context.codegen()):
            try:
                content = path.read_bytes()
            except OSError:
                continue
            checksum, payload = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
            if checksum == self._compute_checksum(path, payload):
                return CompileResult._rebuild(target_context, *pickle.loads(payload))
        return None

    def save_overload(self, signature: object, compiled: CompileResult) -> None:
        if compiled.library.has_dynamic_globals:  # The code contains addresses of this process.
            return
        payload = serialize.dumps(compiled._reduce())
        for path in self._list_paths(signature, compiled.codegen):
            with contextlib.suppress(OSError):
                _write_atomically(path, self._compute_checksum(path, payload) + payload)
                return

    def _list_paths(self, signature: object, codegen: Codegen) -> list[Path]:
        """Return the entry's path in Numba's usual directory, and in the user's cache directory."""
        source_path = inspect.getfile(self._function)
        preferred = caching.InTreeCacheLocator
        if numba.config.CACHE_DIR:
            preferred = caching.UserProvidedCacheLocator
        # `magic_tuple` identifies the architecture, the CPU model and the CPU features, and
        # the extension suffix identifies the version and ABI of Python.
        key = repr((signature, codegen.magic_tuple(), EXTENSION_SUFFIXES[0]))
        key_digest = hashlib.sha256(key.encode()).hexdigest()[:32]
        filename = f"{Path(source_path).stem}.{self._function.__name__}.{key_digest}.nbc"
        return [
            Path(locator(self._function, source_path).get_cache_path(), filename)
            for locator in (preferred, caching.UserWideCacheLocator)
        ]

    def _compute_checksum(self, path: Path, payload: bytes) -> bytes:
        """Cover the code's fingerprint too, so that a stale entry fails like a corrupt one."""
        return hashlib.sha256(self._fingerprint + path.name.encode() + payload).digest()

    @cached_property
    def _fingerprint(self) -> bytes:
        versions = numba.__version__, llvmlite.__version__, np.__version__
        parts = [self._compiler_digest, versions, *_describe_value(self._function, (), set())]
        return hashlib.sha256(repr(parts).encode()).digest()


def fingerprint_function(function: Callable[..., object]) -> bytes:
    """Return a digest of the code of `function` and of the values that it captures or reads."""
    return hashlib.sha256(repr([*_describe_function(function, set())]).encode()).digest()


def is_versioned_module(name: str | None) -> bool:
    """Return whether the module is part of Python, NumPy or Numba."""
    return str(name).partition(".")[0] in _VERSIONED_PACKAGES


def _describe_value(value: object, names: tuple[str, ...], visited: set[int]) -> Iterator[object]:
    """Yield a process-independent description of what Numba compiles from `value`.

    `names` are the attributes that the referring code may read if `value` is a module.
    """
    if isinstance(value, numba.core.dispatcher.Dispatcher):
        yield from _describe_function(value.py_func, visited)
    elif isinstance(value, FunctionType):
        yield from _describe_function(value, visited)
    elif isinstance(value, ModuleType):
        yield value.__name__
        if not is_versioned_module(value.__name__):
            yield from _describe_namespace(vars(value), names, visited)
    elif isinstance(value, np.ndarray):
        yield value.dtype.str, value.shape, hashlib.sha256(value.tobytes()).digest()
    elif isinstance(value, tuple):
        yield len(value)
        for element in value:
            yield from _describe_value(element, names, visited)
    elif isinstance(value, numba.np.ufunc.dufunc.DUFunc):
        yield from _describe_function(value._dispatcher.py_func, visited)
    elif isinstance(value, numba.core.extending._Intrinsic) and value.__module__ != _JIT_MODULE:
        yield from _describe_function(value._defn, visited)
    elif isinstance(value, enum.EnumType):
        yield repr(value), repr(list(value))
    elif isinstance(value, type) and hasattr(value, "_fields"):  # A named tuple.
        yield repr(value), value._fields, getattr(value, "_field_defaults", None)
    else:
        yield _ADDRESS.sub("", repr(value))


def _describe_function(function: Callable[..., object], visited: set[int]) -> Iterator[object]:
    yield function.__module__, function.__qualname__
    if id(function) in visited:
        return
    visited.add(id(function))
    captured = tuple(cell.cell_contents for cell in function.__closure__ or ())
    for code in walk_code(function.__code__):
        constants = [value for value in code.co_consts if not isinstance(value, CodeType)]
        yield code.co_code, code.co_argcount, code.co_varnames, code.co_names, constants
        yield from _describe_namespace(function.__globals__, code.co_names, visited)
        yield from _describe_value((function.__defaults__, captured), code.co_names, visited)


def _describe_namespace(
    namespace: dict[str, object], names: tuple[str, ...], visited: set[int]
) -> Iterator[object]:
    for name in names:
        if name in namespace:
            other_names = tuple(other for other in names if other != name)  # Ends import cycles.
            yield name
            yield from _describe_value(namespace[name], other_names, visited)


def walk_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from walk_code(constant)


def _write_atomically(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_suffix(f".{uuid.uuid4().hex}.tmp")
    try:
        temporary_path.write_bytes(content)
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)
