"""The built-in graph algorithms."""
