"""Inferring the dialect, the header and the totals rows of delimited text."""
