"""Pipeline options that parse their flags once per process.

Beam builds an argument parser for each `view_as` call and for each run, which takes a third of the
time of a small job.
"""

import copy
import functools
from argparse import Namespace
from typing import Any

from apache_beam.options.pipeline_options import PipelineOptions


class CachedOptions(PipelineOptions):
    """Requires a list of flags: None, which selects `sys.argv`, is not supported."""

    @functools.lru_cache(64)  # noqa: B019 (the bound limits how many instances stay alive)
    def view_as[T: PipelineOptions](self, cls: type[T]) -> T:
        parsed_flags = _parse_flags(cls, tuple(self._flags))  # type: ignore[arg-type]
        for name, value in vars(parsed_flags).items():
            if name not in self._all_options:
                self._all_options[name] = _copy_value(value)
        view = object.__new__(cls)
        view._flags = self._flags
        view._visible_options = parsed_flags
        view._all_options = self._all_options
        return view

    def get_all_options(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        if args or kwargs != {"retain_unknown_options": True, "display_warnings": True}:
            return super().get_all_options(*args, **kwargs)  # type: ignore[no-any-return]
        values = _parse_all_flags(tuple(PipelineOptions.__subclasses__()), tuple(self._flags))
        return {name: _copy_value(value) for name, value in values.items()} | self._all_options  # type: ignore[no-any-return]


class _ParsedFlags(Namespace):
    def __dir__(self) -> list[str]:
        """Beam filters this list on each access to an option."""
        return list(vars(self))


@functools.lru_cache(256)
def _parse_flags(options_class: type[PipelineOptions], flags: tuple[str, ...]) -> _ParsedFlags:
    return _ParsedFlags(**vars(options_class(list(flags))._visible_options))


@functools.lru_cache(16)
def _parse_all_flags(options_classes: tuple[type, ...], flags: tuple[str, ...]) -> dict[str, Any]:
    """`options_classes` is only a cache key: defining a subclass adds options."""
    options = PipelineOptions(list(flags))
    return dict(options.get_all_options(retain_unknown_options=True, display_warnings=True))


def _copy_value(value: object) -> object:
    """Runners append to list options, such as `experiments`."""
    return copy.copy(value) if isinstance(value, list | dict) else value
