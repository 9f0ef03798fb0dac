"""TPC-H queries 1, 3 and 18, with the specification's validation parameters.

tpchgen-cli parquet -s 1 --tables customer,orders,lineitem -o tpch
python tpch.py q3 tpch q3.csv
"""

import sys

import monoidal as m
from monoidal import pipelines as mp
from monoidal.patterns import Sort, Top
from monoidal.runners import pipeline

DISCOUNTED_PRICE = "l_extendedprice * (1 - l_discount)"


def build_q1(read_table):
    """Pricing summary: a selection and an aggregation."""
    summary = m.Record(
        sum_qty=m.Sum("l_quantity"),
        sum_base_price=m.Sum("l_extendedprice"),
        sum_disc_price=m.Sum("discounted"),
        sum_charge=m.Sum("charge"),
        avg_qty=m.Mean("l_quantity"),
        avg_price=m.Mean("l_extendedprice"),
        avg_disc=m.Mean("l_discount"),
        count_order=m.Count(),
    )
    return (
        read_table("lineitem")
        | mp.Select("l_shipdate <= '1998-09-02'")
        | mp.Project("*", discounted=DISCOUNTED_PRICE, charge=f"{DISCOUNTED_PRICE} * (1 + l_tax)")
        | mp.Aggregate(summary, by=["l_returnflag", "l_linestatus"])
    )


def build_q3(read_table):
    """Shipping priority: the ten unshipped orders of one market segment with the most revenue."""
    customers = read_table("customer") | "Market" >> mp.Select("c_mktsegment = 'BUILDING'")
    orders = read_table("orders") | "Ordered" >> mp.Select("o_orderdate < '1995-03-15'")
    items = read_table("lineitem") | "Unshipped" >> mp.Select("l_shipdate > '1995-03-15'")
    orders = (orders, customers) | "Market orders" >> mp.Join({"o_custkey": "c_custkey"}, "semi")
    revenue = m.Record(revenue=m.Sum().map_input(DISCOUNTED_PRICE))
    return (
        (items, orders)
        | mp.Join({"l_orderkey": "o_orderkey"})
        | mp.Aggregate(revenue, by=["l_orderkey", "o_orderdate", "o_shippriority"])
        | mp.Project("l_orderkey", "revenue", "o_orderdate", "o_shippriority")
        | Top(10, ["revenue:desc", "o_orderdate"])
        | Sort(["revenue:desc", "o_orderdate"])
    )


def build_q18(read_table, quantity_threshold=300):
    """Large volume customers: the orders whose items exceed `quantity_threshold` in total."""
    large_orders = (
        read_table("lineitem")
        | mp.Aggregate(m.Record(quantity=m.Sum("l_quantity")), by="l_orderkey")
        | mp.Select(f"quantity > {quantity_threshold}")
    )
    orders = (read_table("orders"), large_orders) | "Orders" >> mp.Join(
        {"o_orderkey": "l_orderkey"}
    )
    return (
        (read_table("customer"), orders)
        | "Customers" >> mp.Join({"c_custkey": "o_custkey"})
        | mp.Project("c_name", "c_custkey", "o_orderkey", "o_orderdate", "o_totalprice", "quantity")
        | Top(100, ["o_totalprice:desc", "o_orderdate"])
        | Sort(["o_totalprice:desc", "o_orderdate"])
    )


QUERIES = {"q1": build_q1, "q3": build_q3, "q18": build_q18}


def run_query(query_name, input_directory, output_path, **parameters):
    with pipeline("direct") as p:

        def read_table(table_name):
            return p | mp.Read(f"{input_directory}/{table_name}.parquet")

        result = QUERIES[query_name](read_table, **parameters)
        result | mp.Write(output_path)


if __name__ == "__main__":
    query_name, input_directory, output_path = sys.argv[1:]
    run_query(query_name, input_directory, output_path)
