"""Transforms that process the rows of each key in the order of their times."""
