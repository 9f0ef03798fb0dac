"""The `monoidal` command. Nothing here loads Beam, Polars or Numba until a command runs."""

from monoidal.cli.app import main

__all__ = ["main"]
