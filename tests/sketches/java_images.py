"""Sketches written by Apache DataSketches for Java, which hold the integers below their `n`."""

from pathlib import Path

import pytest

IMAGE_DIRECTORY = Path(__file__).parents[3] / "shared" / "data" / "datasketches"
SIZES = [0, 1, 10, 100, 1000, 100_000]


def read_java_image(sketch_type, n):
    if not IMAGE_DIRECTORY.is_dir():
        pytest.skip("DataSketches' own files are not in ../shared/data/datasketches")
    return (IMAGE_DIRECTORY / f"{sketch_type}_n{n}_java.sk").read_bytes()
