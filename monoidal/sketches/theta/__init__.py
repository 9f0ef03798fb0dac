"""Theta sketches: approximate distinct counts with set operations."""
