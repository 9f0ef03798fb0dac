"""TPC-H queries 2 to 22 as pipelines with default settings. Subqueries are joins and aggregates.

No join names a strategy, and no `Read` names its columns. The order of the joins is explicit.
"""

import monoidal as m
from examples.tpch import DISCOUNTED_PRICE
from monoidal import pipelines as mp

REVENUE = m.Sum().map_input(DISCOUNTED_PRICE)

Q19_ITEM_CONDITION = "l_shipmode in ('AIR', 'AIR REG') and l_shipinstruct = 'DELIVER IN PERSON'"
Q19_PART_CONDITION = "p_brand in ('Brand#12', 'Brand#23', 'Brand#34') and p_size between 1 and 15"
Q19_JOIN_CONDITION = """
    p_brand = 'Brand#12' and p_size <= 5 and l_quantity between 1 and 11
        and p_container in ('SM CASE', 'SM BOX', 'SM PACK', 'SM PKG')
    or p_brand = 'Brand#23' and p_size <= 10 and l_quantity between 10 and 20
        and p_container in ('MED BAG', 'MED BOX', 'MED PKG', 'MED PACK')
    or p_brand = 'Brand#34' and l_quantity between 20 and 30
        and p_container in ('LG CASE', 'LG BOX', 'LG PACK', 'LG PKG')"""
COUNTRY_CODE = "left(c_phone, 2)"
Q22_CUSTOMER_CONDITION = f"{COUNTRY_CODE} in ('13', '31', '23', '29', '30', '18', '17')"


def join_tables(left, right, how="inner", **keys):
    """Join on `left_column="right_column"` pairs, under a step label that names them."""
    return (left, right) | f"Join {how} {' '.join(keys)}" >> mp.Join(keys or None, how)


def aggregate_table(table, keys="", **aggregators):
    """Aggregate by the space-separated `keys`, under a step label that names the results."""
    record = m.Record(**aggregators)
    return table | f"Aggregate {' '.join(aggregators)}" >> mp.Aggregate(record, by=keys.split())


def format_date_range(column, start, end):
    return f"{column} >= '{start}' and {column} < '{end}'"


def read_region_nations(read_table, region_name):
    region = read_table("region", where=f"r_name = '{region_name}'")
    nations = read_table("nation")
    return join_tables(nations, region, "semi", n_regionkey="r_regionkey")


def read_nation_suppliers(read_table, nation_name):
    nation = read_table("nation", where=f"n_name = '{nation_name}'")
    suppliers = read_table("supplier")
    return join_tables(suppliers, nation, "semi", s_nationkey="n_nationkey")


def build_q2(read_table):
    nations = read_region_nations(read_table, "EUROPE")
    suppliers = join_tables(read_table("supplier"), nations, s_nationkey="n_nationkey")
    parts = read_table("part", where="p_size = 15 and p_type like '%BRASS'")
    offers = read_table("partsupp")
    offers = join_tables(offers, parts, ps_partkey="p_partkey")
    offers = join_tables(offers, suppliers, ps_suppkey="s_suppkey")
    minimums = aggregate_table(offers, "p_partkey", min_cost=m.Min("ps_supplycost"))
    offers = join_tables(offers, minimums, "semi", p_partkey="p_partkey", ps_supplycost="min_cost")
    return offers | mp.Project(
        "s_acctbal", "s_name", "n_name", "p_partkey", "p_mfgr", "s_address", "s_phone", "s_comment"
    )


def build_q3(read_table):
    customers = read_table("customer", where="c_mktsegment = 'BUILDING'")
    orders = read_table("orders", where="o_orderdate < '1995-03-15'")
    orders = join_tables(orders, customers, "semi", o_custkey="c_custkey")
    items = read_table("lineitem", where="l_shipdate > '1995-03-15'")
    items = join_tables(items, orders, l_orderkey="o_orderkey")
    return aggregate_table(items, "l_orderkey o_orderdate o_shippriority", revenue=REVENUE)


def build_q4(read_table):
    in_quarter = format_date_range("o_orderdate", "1993-07-01", "1993-10-01")
    orders = read_table("orders", where=in_quarter)
    late_items = read_table("lineitem", where="l_commitdate < l_receiptdate")
    orders = join_tables(orders, late_items, "semi", o_orderkey="l_orderkey")
    return aggregate_table(orders, "o_orderpriority", order_count=m.Count())


def build_q5(read_table):
    nations = read_region_nations(read_table, "ASIA")
    customers = read_table("customer")
    customers = join_tables(customers, nations, c_nationkey="n_nationkey")
    in_year = format_date_range("o_orderdate", "1994-01-01", "1995-01-01")
    orders = read_table("orders", where=in_year)
    orders = join_tables(orders, customers, o_custkey="c_custkey")
    items = read_table("lineitem")
    items = join_tables(items, orders, l_orderkey="o_orderkey")
    suppliers = read_table("supplier")
    items = join_tables(items, suppliers, "semi", l_suppkey="s_suppkey", c_nationkey="s_nationkey")
    return aggregate_table(items, "n_name", revenue=REVENUE)


def build_q6(read_table):
    in_year = format_date_range("l_shipdate", "1994-01-01", "1995-01-01")
    condition = f"{in_year} and l_discount between 0.05 and 0.07 and l_quantity < 24"
    items = read_table("lineitem", where=condition)
    return aggregate_table(items, revenue=m.Sum().map_input("l_extendedprice * l_discount"))


def build_q7(read_table):
    nations = read_table("nation", where="n_name in ('FRANCE', 'GERMANY')")
    suppliers = read_table("supplier")
    suppliers = join_tables(suppliers, nations, s_nationkey="n_nationkey")
    suppliers |= "Supplier nation" >> mp.Project("s_suppkey", supp_nation="n_name")
    customers = read_table("customer")
    customers = join_tables(customers, nations, c_nationkey="n_nationkey")
    customers |= "Customer nation" >> mp.Project("c_custkey", cust_nation="n_name")
    orders = read_table("orders")
    orders = join_tables(orders, customers, o_custkey="c_custkey")
    in_period = format_date_range("l_shipdate", "1995-01-01", "1997-01-01")
    items = read_table("lineitem", where=in_period)
    items = join_tables(items, suppliers, l_suppkey="s_suppkey")
    items = join_tables(items, orders, l_orderkey="o_orderkey")
    items |= mp.Select("supp_nation <> cust_nation")
    items |= mp.Project("*", l_year="extract(year from l_shipdate)")
    return aggregate_table(items, "supp_nation cust_nation l_year", revenue=REVENUE)


def build_q8(read_table):
    parts = read_table("part", where="p_type = 'ECONOMY ANODIZED STEEL'")
    items = read_table("lineitem")
    items = join_tables(items, parts, "semi", l_partkey="p_partkey")
    nations = read_region_nations(read_table, "AMERICA")
    customers = read_table("customer")
    customers = join_tables(customers, nations, "semi", c_nationkey="n_nationkey")
    in_period = format_date_range("o_orderdate", "1995-01-01", "1997-01-01")
    orders = read_table("orders", where=in_period)
    orders = join_tables(orders, customers, "semi", o_custkey="c_custkey")
    items = join_tables(orders, items, o_orderkey="l_orderkey")
    suppliers = read_table("supplier")
    items = join_tables(items, suppliers, l_suppkey="s_suppkey")
    all_nations = read_table("nation")
    items = join_tables(items, all_nations, s_nationkey="n_nationkey")
    items |= "Year" >> mp.Project("*", o_year="extract(year from o_orderdate)")
    brazil_revenue = REVENUE.where("n_name = 'BRAZIL'")
    volumes = aggregate_table(items, "o_year", brazil=brazil_revenue, total=REVENUE)
    return volumes | mp.Project("o_year", mkt_share="coalesce(brazil, 0) / total")


def build_q9(read_table):
    parts = read_table("part", where="p_name like '%green%'")
    items = join_tables(read_table("lineitem"), parts, "semi", l_partkey="p_partkey")
    nations = read_table("nation")
    suppliers = read_table("supplier")
    suppliers = join_tables(suppliers, nations, s_nationkey="n_nationkey")
    offers = read_table("partsupp")
    offers = join_tables(offers, parts, "semi", ps_partkey="p_partkey")
    offers = join_tables(offers, suppliers, ps_suppkey="s_suppkey")
    items = join_tables(items, offers, l_partkey="ps_partkey", l_suppkey="ps_suppkey")
    amount = f"{DISCOUNTED_PRICE} - ps_supplycost * l_quantity"
    items |= "Amount" >> mp.Project("l_orderkey", "n_name", amount=amount)
    orders = read_table("orders")
    items = join_tables(orders, items, o_orderkey="l_orderkey")
    items |= "Year" >> mp.Project("*", o_year="extract(year from o_orderdate)")
    return aggregate_table(items, "n_name o_year", sum_profit=m.Sum("amount"))


def build_q10(read_table):
    in_quarter = format_date_range("o_orderdate", "1993-10-01", "1994-01-01")
    orders = read_table("orders", where=in_quarter)
    items = read_table("lineitem", where="l_returnflag = 'R'")
    items = join_tables(items, orders, l_orderkey="o_orderkey")
    revenues = aggregate_table(items, "o_custkey", revenue=REVENUE)
    customers = join_tables(read_table("customer"), revenues, c_custkey="o_custkey")
    nations = read_table("nation")
    customers = join_tables(customers, nations, c_nationkey="n_nationkey")
    return customers | mp.Project(
        "c_custkey", "c_name", "revenue", "c_acctbal", "n_name", "c_address", "c_phone", "c_comment"
    )


def build_q11(read_table):
    suppliers = read_nation_suppliers(read_table, "GERMANY")
    stock = read_table("partsupp")
    stock = join_tables(stock, suppliers, "semi", ps_suppkey="s_suppkey")
    stock_value = m.Sum().map_input("ps_supplycost * ps_availqty")
    parts = aggregate_table(stock, "ps_partkey", stock_value=stock_value)
    total = aggregate_table(parts, total_value=m.Sum("stock_value"))
    return (
        join_tables(parts, total, "cross")
        | mp.Select("stock_value > total_value * 0.0001")
        | mp.Project("ps_partkey", "stock_value")
    )


def build_q12(read_table):
    in_year = format_date_range("l_receiptdate", "1994-01-01", "1995-01-01")
    is_late = "l_commitdate < l_receiptdate and l_shipdate < l_commitdate"
    condition = f"l_shipmode in ('MAIL', 'SHIP') and {is_late} and {in_year}"
    items = read_table("lineitem", where=condition)
    orders = read_table("orders")
    return aggregate_table(
        join_tables(orders, items, o_orderkey="l_orderkey"),
        "l_shipmode",
        high_line_count=m.Count().where("o_orderpriority in ('1-URGENT', '2-HIGH')"),
        low_line_count=m.Count().where("o_orderpriority not in ('1-URGENT', '2-HIGH')"),
    )


def build_q13(read_table):
    orders = read_table("orders", where="o_comment not like '%special%requests%'")
    order_counts = aggregate_table(orders, "o_custkey", order_count=m.Count())
    customers = read_table("customer")
    customers = join_tables(customers, order_counts, "left", c_custkey="o_custkey")
    customers |= mp.Project(c_count="coalesce(order_count, 0)")
    return aggregate_table(customers, "c_count", custdist=m.Count())


def build_q14(read_table):
    in_month = format_date_range("l_shipdate", "1995-09-01", "1995-10-01")
    items = read_table("lineitem", where=in_month)
    items = join_tables(read_table("part"), items, p_partkey="l_partkey")
    revenues = aggregate_table(items, promo=REVENUE.where("p_type like 'PROMO%'"), total=REVENUE)
    return revenues | mp.Project(promo_revenue="100 * promo / total")


def build_q15(read_table):
    in_quarter = format_date_range("l_shipdate", "1996-01-01", "1996-04-01")
    items = read_table("lineitem", where=in_quarter)
    revenues = aggregate_table(items, "l_suppkey", total_revenue=REVENUE)
    maximum = aggregate_table(revenues, max_revenue=m.Max("total_revenue"))
    revenues = join_tables(revenues, maximum, "semi", total_revenue="max_revenue")
    suppliers = read_table("supplier")
    suppliers = join_tables(suppliers, revenues, s_suppkey="l_suppkey")
    return suppliers | mp.Project("s_suppkey", "s_name", "s_address", "s_phone", "total_revenue")


def build_q16(read_table):
    condition = """p_brand <> 'Brand#45' and p_type not like 'MEDIUM POLISHED%'
        and p_size in (49, 14, 23, 45, 19, 3, 36, 9)"""
    parts = read_table("part", where=condition)
    excluded = read_table("supplier", where="s_comment like '%Customer%Complaints%'")
    offers = read_table("partsupp")
    offers = join_tables(offers, parts, ps_partkey="p_partkey")
    offers = join_tables(offers, excluded, "anti", ps_suppkey="s_suppkey")
    supplier_count = m.CountDistinct("ps_suppkey")
    return aggregate_table(offers, "p_brand p_type p_size", supplier_cnt=supplier_count)


def build_q17(read_table):
    parts = read_table("part", where="p_brand = 'Brand#23' and p_container = 'MED BOX'")
    items = read_table("lineitem")
    items = join_tables(items, parts, "semi", l_partkey="p_partkey")
    means = aggregate_table(items, "l_partkey", mean_quantity=m.Mean("l_quantity"))
    items = join_tables(items, means, l_partkey="l_partkey")
    items |= mp.Select("l_quantity < 0.2 * mean_quantity")
    total = aggregate_table(items, total_price=m.Sum("l_extendedprice"))
    return total | mp.Project(avg_yearly="total_price / 7")


def build_q18(read_table):
    quantities = aggregate_table(read_table("lineitem"), "l_orderkey", quantity=m.Sum("l_quantity"))
    quantities |= mp.Select("quantity > 300")
    orders = read_table("orders")
    orders = join_tables(orders, quantities, o_orderkey="l_orderkey")
    orders = join_tables(read_table("customer"), orders, c_custkey="o_custkey")
    return orders | mp.Project(
        "c_name", "c_custkey", "o_orderkey", "o_orderdate", "o_totalprice", "quantity"
    )


def build_q19(read_table):
    parts = read_table("part", where=Q19_PART_CONDITION)
    items = read_table("lineitem", where=Q19_ITEM_CONDITION)
    items = join_tables(items, parts, l_partkey="p_partkey")
    items |= mp.Select(Q19_JOIN_CONDITION)
    return aggregate_table(items, revenue=REVENUE)


def build_q20(read_table):
    parts = read_table("part", where="p_name like 'forest%'")
    in_year = format_date_range("l_shipdate", "1994-01-01", "1995-01-01")
    items = read_table("lineitem", where=in_year)
    items = join_tables(items, parts, "semi", l_partkey="p_partkey")
    shipments = aggregate_table(items, "l_partkey l_suppkey", quantity=m.Sum("l_quantity"))
    stock = read_table("partsupp")
    stock = join_tables(stock, shipments, ps_partkey="l_partkey", ps_suppkey="l_suppkey")
    stock |= mp.Select("ps_availqty > 0.5 * quantity")
    suppliers = read_nation_suppliers(read_table, "CANADA")
    suppliers = join_tables(suppliers, stock, "semi", s_suppkey="ps_suppkey")
    return suppliers | mp.Project("s_name", "s_address")


def build_q21(read_table):
    """An order has several suppliers if their minimum and maximum keys differ."""
    is_late = "l_receiptdate > l_commitdate"
    orders = aggregate_table(
        read_table("lineitem"),
        "l_orderkey",
        min_supplier=m.Min("l_suppkey"),
        max_supplier=m.Max("l_suppkey"),
        min_late_supplier=m.Min("l_suppkey").where(is_late),
        max_late_supplier=m.Max("l_suppkey").where(is_late),
        late_item_count=m.Count().where(is_late),
    )
    orders |= mp.Select("min_supplier <> max_supplier and min_late_supplier = max_late_supplier")
    suppliers = read_nation_suppliers(read_table, "SAUDI ARABIA")
    orders = join_tables(orders, suppliers, min_late_supplier="s_suppkey")
    finished_orders = read_table("orders", where="o_orderstatus = 'F'")
    orders = join_tables(finished_orders, orders, o_orderkey="l_orderkey")
    return aggregate_table(orders, "s_name", numwait=m.Sum("late_item_count"))


def build_q22(read_table):
    customers = read_table("customer", where=Q22_CUSTOMER_CONDITION)
    customers |= mp.Project("c_custkey", "c_acctbal", cntrycode=COUNTRY_CODE)
    mean = aggregate_table(customers, mean_balance=m.Mean("c_acctbal").where("c_acctbal > 0"))
    customers = join_tables(customers, mean, "cross")
    customers |= mp.Select("c_acctbal > mean_balance")
    orders = read_table("orders")
    customers = join_tables(customers, orders, "anti", c_custkey="o_custkey")
    return aggregate_table(customers, "cntrycode", numcust=m.Count(), totacctbal=m.Sum("c_acctbal"))
