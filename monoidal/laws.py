"""The public location of `check`, which tests the laws of an aggregator."""

from monoidal.monoids.laws.checks import check

__all__ = ["check"]
