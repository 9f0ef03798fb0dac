"""The highest-revenue item of each store and day: python best_sellers.py sales.csv best.csv"""

import sys

import polars as pl

import monoidal as m
from monoidal import pipelines as mp
from monoidal.patterns import Top
from monoidal.runners import pipeline


def find_best_sellers(sales):
    """Aggregate, then rank, by compound keys, so that no reducer buffers all of a store's sales."""
    revenue = m.Record(revenue=m.Sum(pl.col("quantity") * pl.col("price")))
    item_revenues = sales | mp.Aggregate(revenue, by=["store", "day", "item"])
    return item_revenues | Top(1, order="revenue:desc", by=["store", "day"])


if __name__ == "__main__":
    with pipeline("direct") as p:
        sales = p | mp.Read(sys.argv[1])
        find_best_sellers(sales) | mp.Write(sys.argv[2])
