"""Iterative graph algorithms on Beam: one driver, and the algorithms that it runs."""
