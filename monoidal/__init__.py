"""Algebraic aggregation: the same result on any engine, in any order, at columnar speed.

>>> import monoidal as m
>>> m.Record(n=m.Count(), mean=m.Mean())([1, 2, 6])
{'n': 3, 'mean': 3.0}

Names are imported on first use, so that importing this package is fast.
"""

import sys as _sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

from monoidal._internal.errors import MonoidalError as MonoidalError
from monoidal.beam_compat.combiner_hook import install_combiner_hook as _install_combiner_hook

if TYPE_CHECKING:
    from monoidal import laws as laws
    from monoidal.catalog import register_aggregator as register_aggregator
    from monoidal.monoids import *  # noqa: F403
    from monoidal.sketches import *  # noqa: F403
else:
    _SUBMODULES = (
        "catalog",
        "cli",
        "formats",
        "laws",
        "monoids",
        "patterns",
        "pipelines",
        "runners",
        "sketches",
    )

    def _load_exports() -> dict[str, Any]:
        packages = [
            import_module(f"monoidal.{name}") for name in ("monoids", "sketches", "catalog")
        ]
        return {name: getattr(package, name) for package in packages for name in package.__all__}

    def __getattr__(name: str) -> Any:
        if name in _SUBMODULES:
            return import_module(f"monoidal.{name}")
        if name == "__all__":
            return [*_load_exports(), "MonoidalError"]
        if not name.startswith("_"):
            globals().update(_load_exports())
        if name not in globals():
            raise AttributeError(f"module 'monoidal' has no attribute {name!r}")
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted({*globals(), *_load_exports()})


def _to_combine_fn(fn: object) -> object | None:
    if "monoidal.monoids" not in _sys.modules:  # No aggregator can exist yet.
        return None
    from monoidal.monoids import Aggregator, Monoid

    if not isinstance(fn, Aggregator | Monoid):
        return None
    from monoidal.pipelines import combine_fn

    converted: object = combine_fn(fn)
    return converted


_install_combiner_hook(_to_combine_fn)
