"""Equality, order, encoding and hashing of values. Subpackages apply them to columns."""
