"""Conversion between files and Polars frames. It does not import Beam."""
