"""Benchmarks that compare Monoidal with its peers in one run: `python -m benchmarks --help`."""
