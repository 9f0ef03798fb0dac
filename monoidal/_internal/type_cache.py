"""A cache for functions of a class, which are called for each value."""

from collections.abc import Callable
from functools import lru_cache


def cache_by_type[T](function: Callable[[type], T]) -> Callable[[type], T]:
    """Apply `lru_cache`, whose own signature makes mypy reject a class as not hashable."""
    return lru_cache(maxsize=1024)(function)
