"""Digests that name cache entries. Each covers everything that its entry depends on."""

import dataclasses
import dis
import enum
import functools
import hashlib
import pickle
import re
import site
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from importlib import metadata, resources
from pathlib import Path
from types import CodeType, FunctionType, ModuleType, NoneType
from typing import Any

import polars as pl
import pyarrow as pa

from monoidal._internal.errors import MonoidalError
from monoidal._internal.kernel_cache import is_versioned_module, walk_code
from monoidal.values.expressions import Expression

type _Code = FunctionType | type

_PICKLE_PROTOCOL = 4
_ADDRESS = re.compile(r" at 0x[0-9a-f]+")
_INSTALLATION_DIRECTORIES = (*site.getsitepackages(), site.getusersitepackages())
_PYTHON_CALLS = frozenset(["AnonymousFunction"])
#: `get_code_version` identifies their code.
_VERSIONED_PACKAGES = ("monoidal", "polars", "pyarrow")


def compute_digest(*parts: object) -> str:
    """Return 32 hexadecimal digits for `parts`, whose `repr` must be complete and stable."""
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:32]


def compute_fingerprint(*values: object) -> str:
    """Return a digest of the parameters and of the users' code in `values`, in any process."""
    return compute_digest(*_Describer().describe_all(values))


@functools.cache
def get_code_version() -> str:
    """Include Monoidal's source, because the commits between two releases share a number."""
    digest = hashlib.sha256()
    for path in sorted(Path(str(resources.files("monoidal"))).rglob("*.py")):
        digest.update(path.read_bytes())
    versions = metadata.version("monoidal"), pl.__version__, pa.__version__
    return compute_digest(versions, digest.digest())


class _Describer:
    """Describes values, and all of the users' code and constants that their functions can reach."""

    def __init__(self) -> None:
        #: Functions and classes are described after the values, so each is described once.
        self._code_objects: list[_Code] = []
        self._code_indices: dict[int, int] = {}
        #: The package of the code that is being described.
        self._referring_package: str | None = None

    def describe_all(self, values: object) -> Iterator[object]:
        yield from self._describe_value(values, ())
        for code in self._code_objects:  # The list grows during the loop.
            self._referring_package = _get_package(code.__module__)
            if isinstance(code, FunctionType):
                yield list(self._describe_function(code))
            else:
                yield list(self._describe_value([code.__bases__, _get_members(code)], ()))

    def _describe_value(self, value: Any, ancestor_ids: tuple[int, ...]) -> Iterator[object]:
        if type(value) in (NoneType, bool, int, float, str):
            yield value
        elif type(value) is bytes:
            yield hashlib.sha256(value).digest()
        elif id(value) in ancestor_ids:
            yield "cycle", ancestor_ids.index(id(value))
        elif isinstance(value, ModuleType):
            yield value.__name__, self._get_library_version(value.__name__)
        elif isinstance(value, FunctionType | type):
            yield self._register_code(value)
        else:
            ancestor_ids += (id(value),)
            parts = [list(self._describe_value(part, ancestor_ids)) for part in _get_parts(value)]
            yield self._register_code(type(value))
            is_unordered = isinstance(value, set | frozenset | Mapping)
            yield sorted(parts, key=ascii) if is_unordered else parts

    def _register_code(self, code: _Code) -> object:
        """Return a reference to `code`, and queue its description unless a version covers it."""
        if (version := self._get_library_version(code.__module__)) is not None:
            return code.__module__, code.__qualname__, version
        if id(code) not in self._code_indices:
            self._code_indices[id(code)] = len(self._code_objects)
            self._code_objects.append(code)
        return code.__module__, code.__qualname__, self._code_indices[id(code)]

    def _get_library_version(self, module_name: str) -> str | None:
        """Return None for a module that is identified by its contents, such as a plugin."""
        package = _get_package(module_name)
        if package in _VERSIONED_PACKAGES or is_versioned_module(package):
            return ""
        attributes = getattr(sys.modules.get(package), "__dict__", {})
        is_installed = str(attributes.get("__file__")).startswith(_INSTALLATION_DIRECTORIES)
        is_dependency = self._referring_package not in (None, package)
        has_version = is_installed and is_dependency and "__version__" in attributes
        return str(attributes["__version__"]) if has_version else None

    def _describe_function(self, function: FunctionType) -> Iterator[object]:
        variables = [function.__kwdefaults__, *(function.__defaults__ or ())]
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # The variable is not assigned.
                variables.append(cell.cell_contents)
        names: list[str] = []
        for code in walk_code(function.__code__):
            constants = [value for value in code.co_consts if not isinstance(value, CodeType)]
            yield code.co_code, code.co_argcount, code.co_varnames, code.co_names
            yield list(self._describe_value(constants, ()))
            names += code.co_names
            variables += _import_modules(code, function.__globals__.get("__package__"))
        variables += _look_up_names(function.__globals__, names)
        visited_modules = set()
        for variable in variables:  # The attributes of modules are appended during the loop.
            yield list(self._describe_value(variable, ()))
            if isinstance(variable, ModuleType) and variable not in visited_modules:
                visited_modules.add(variable)
                if self._get_library_version(variable.__name__) is None:
                    variables += _look_up_names(vars(variable), names)


def _get_package(module_name: str | None) -> str:
    return str(module_name).partition(".")[0]


def _look_up_names(namespace: Mapping[str, object], names: list[str]) -> list[object]:
    return [namespace[name] for name in dict.fromkeys(names) if name in namespace]


def _import_modules(code: CodeType, package: str | None) -> list[ModuleType]:
    """Run the import statements of `code` as it would, except those that fail."""
    modules = []
    instructions = [item for item in dis.get_instructions(code) if item.opname != "EXTENDED_ARG"]
    for level, names, statement in zip(
        instructions, instructions[1:], instructions[2:], strict=False
    ):
        if statement.opname == "IMPORT_NAME":
            namespace = {"__package__": package}
            with suppress(ImportError):
                modules.append(
                    __import__(statement.argval, namespace, None, names.argval, level.argval)
                )
    return modules


def _get_members(owner: type) -> dict[str, object]:
    """Omit what Python records about a class, such as its line number and its annotations."""
    return {
        name: member
        for name, member in vars(owner).items()
        if not name.startswith("__")
        or (isinstance(member, FunctionType) and not name.startswith("__annotate"))
    }


def _get_parts(value: Any) -> list[object]:
    """Return what constitutes `value`. A dataclass's cached properties are not part of it."""
    if isinstance(value, tuple | list | set | frozenset):
        return list(value)
    if isinstance(value, Mapping):
        return list(value.items())
    if isinstance(value, enum.Enum):
        return [value.name, value.value]
    if isinstance(value, property):
        return [value.fget]
    if dataclasses.is_dataclass(value):
        return [getattr(value, field.name, None) for field in dataclasses.fields(value)]
    if isinstance(value, Expression) and value.tree.contains_operation(_PYTHON_CALLS):
        raise MonoidalError(
            f"`incremental` cannot detect a change of the Python function in {value.text:.60};"
            " use SQL or Polars' own functions"
        )
    if isinstance(value, re.Pattern):
        return [value.pattern, value.flags]
    # As for `functools.cache`, `staticmethod` and Numba, which would pickle a random id.
    if is_versioned_module(type(value).__module__) and hasattr(value, "__wrapped__"):
        return [value.__wrapped__]
    try:
        # An expression includes its tree, which has the value of `current_date`.
        reduced = value.__reduce_ex__(_PICKLE_PROTOCOL)
    except TypeError, pickle.PicklingError:  # Such as a lock or a connection.
        return [_ADDRESS.sub("", repr(value))]
    if isinstance(reduced, str):
        return [reduced]
    return [list(part) if isinstance(part, Iterator) else part for part in reduced]
