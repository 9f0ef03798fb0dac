"""Readers: input files to frames."""
