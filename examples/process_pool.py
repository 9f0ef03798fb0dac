"""Aggregate files on all cores: python process_pool.py a.parquet b.parquet ..."""

import functools
import multiprocessing
import sys

import polars as pl

import monoidal as m

DELAYS = m.ByKey("carrier", m.Record(flights=m.Count(), delay=m.Mean("dep_delay")))


def aggregate_file(path):
    return DELAYS.add_all(DELAYS.zero(), pl.scan_parquet(path))


if __name__ == "__main__":
    # A forked child would inherit Polars' locks without the threads that hold them.
    with multiprocessing.get_context("spawn").Pool() as pool:
        states = pool.imap_unordered(aggregate_file, sys.argv[1:])
        merged_state = functools.reduce(DELAYS.merge, states, DELAYS.zero())
        print(DELAYS.result(merged_state))
