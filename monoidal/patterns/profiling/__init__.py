"""A summary of every column of a table, in one pass."""
