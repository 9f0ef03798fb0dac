"""A few rounds of each strategy. Each round is a job, and all of them share the running engine."""

import numpy as np
import polars as pl

_COMMON_FLAGS = "--partitions=3", "--iterations=2"

COMMANDS = {
    "pagerank-naive": ["pagerank", "graph.csv", "--strategy=naive", *_COMMON_FLAGS],
    "pagerank-schimmy": [
        "pagerank",
        "graph.csv",
        "--strategy=schimmy",
        "--partitioning=range",
        *_COMMON_FLAGS,
    ],
    "sssp-timr": ["sssp", "graph.csv", "--source=0", "--paths", "--strategy=timr", *_COMMON_FLAGS],
}


def write_inputs(directory):
    rng = np.random.default_rng(0)
    sources, targets = (rng.random((2, 5000)) ** 2 * [[400], [500]]).astype(int)
    edges = pl.DataFrame({"source": sources, "target": targets, "weight": rng.random(5000)})
    edges.write_csv(directory / "graph.csv")
