"""Misra-Gries: the most frequent values."""
