"""Aggregation by key as Beam transforms."""
