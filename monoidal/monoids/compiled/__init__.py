"""Compilation of a monoid's plain Python functions, for states of a fixed width."""
