"""Aggregation by key, independent of any engine."""
