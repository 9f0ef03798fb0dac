"""Aggregation over sliding ranges of items or states, at a constant cost per range."""
