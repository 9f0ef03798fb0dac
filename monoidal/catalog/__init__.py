"""The built-in and the registered aggregators by name, and the syntax that constructs them."""

from monoidal.catalog.plugins import register_aggregator

__all__ = ["register_aggregator"]
