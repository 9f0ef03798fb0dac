"""The 22 TPC-H queries with their validation parameters, on decimal columns.

`scale` is the scale factor. The SQL has explicit joins and decorrelated scalar subqueries, so that
the peers get the manual rewrites that the pipelines have. Q11 keeps the fraction of scale factor 1,
and Q3, Q10, Q11 and Q18 have an extra sort key that breaks ties. The times are therefore not
comparable to published TPC-H results.
"""

import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import polars as pl

from benchmarks.public import tpch_pipelines as pipelines
from benchmarks.public.definitions import Query, Suite, write_table
from benchmarks.public.executors import DAFT
from examples.tpch import DISCOUNTED_PRICE, build_q1


def write_tables(directory, scale):
    generator = Path(sys.executable).with_name("tpchgen-cli")
    options = [f"--scale-factor={scale}", f"--output-dir={directory}", "--quiet"]
    subprocess.run([generator, "parquet", *options], check=True)
    for path in directory.glob("*.parquet"):
        # Daft rejects the view types in the generator's Arrow schema.
        write_table(pl.read_parquet(path), path)


QUERIES = (
    Query(
        "q1",
        "pricing summary",
        f"""select l_returnflag, l_linestatus, sum(l_quantity) as sum_qty,
            sum(l_extendedprice) as sum_base_price, sum({DISCOUNTED_PRICE}) as sum_disc_price,
            sum({DISCOUNTED_PRICE} * (1 + l_tax)) as sum_charge, avg(l_quantity) as avg_qty,
            avg(l_extendedprice) as avg_price, avg(l_discount) as avg_disc, count(*) as count_order
        from lineitem where l_shipdate <= date '1998-09-02'
        group by l_returnflag, l_linestatus""",
        build_q1,
        order=["l_returnflag", "l_linestatus"],
    ),
    Query(
        "q2",
        "minimum cost supplier",
        """with offers as (
            select * from partsupp join supplier on ps_suppkey = s_suppkey
            join nation on s_nationkey = n_nationkey join region on n_regionkey = r_regionkey
            join part on ps_partkey = p_partkey
            where r_name = 'EUROPE' and p_size = 15 and p_type like '%BRASS'
        ), minimums as (
            select p_partkey as min_partkey, min(ps_supplycost) as min_cost
            from offers group by p_partkey
        )
        select s_acctbal, s_name, n_name, p_partkey, p_mfgr, s_address, s_phone, s_comment
        from offers join minimums on p_partkey = min_partkey and ps_supplycost = min_cost""",
        pipelines.build_q2,
        order=["s_acctbal:desc", "n_name", "s_name", "p_partkey"],
        limit=100,
    ),
    Query(
        "q3",
        "shipping priority",
        f"""select l_orderkey, sum({DISCOUNTED_PRICE}) as revenue, o_orderdate, o_shippriority
        from customer join orders on c_custkey = o_custkey join lineitem on o_orderkey = l_orderkey
        where c_mktsegment = 'BUILDING'
            and o_orderdate < date '1995-03-15' and l_shipdate > date '1995-03-15'
        group by l_orderkey, o_orderdate, o_shippriority""",
        pipelines.build_q3,
        order=["revenue:desc", "o_orderdate", "l_orderkey"],
        limit=10,
    ),
    Query(
        "q4",
        "order priority",
        """select o_orderpriority, count(*) as order_count from orders
        where o_orderdate >= date '1993-07-01' and o_orderdate < date '1993-10-01' and exists (
            select * from lineitem where l_orderkey = o_orderkey and l_commitdate < l_receiptdate
        )
        group by o_orderpriority""",
        pipelines.build_q4,
        order=["o_orderpriority"],
    ),
    Query(
        "q5",
        "local supplier volume",
        f"""select n_name, sum({DISCOUNTED_PRICE}) as revenue
        from region join nation on r_regionkey = n_regionkey
        join customer on n_nationkey = c_nationkey join orders on c_custkey = o_custkey
        join lineitem on o_orderkey = l_orderkey
        join supplier on l_suppkey = s_suppkey and c_nationkey = s_nationkey
        where r_name = 'ASIA'
            and o_orderdate >= date '1994-01-01' and o_orderdate < date '1995-01-01'
        group by n_name""",
        pipelines.build_q5,
        order=["revenue:desc"],
    ),
    Query(
        "q6",
        "revenue change forecast",
        """select sum(l_extendedprice * l_discount) as revenue from lineitem
        where l_shipdate >= date '1994-01-01' and l_shipdate < date '1995-01-01'
            and l_discount between 0.05 and 0.07 and l_quantity < 24""",
        pipelines.build_q6,
    ),
    Query(
        "q7",
        "volume shipping",
        f"""select supp_nation, cust_nation, l_year, sum(volume) as revenue from (
            select n1.n_name as supp_nation, n2.n_name as cust_nation,
                extract(year from l_shipdate) as l_year, {DISCOUNTED_PRICE} as volume
            from supplier join nation n1 on s_nationkey = n1.n_nationkey
            join lineitem on s_suppkey = l_suppkey join orders on l_orderkey = o_orderkey
            join customer on o_custkey = c_custkey join nation n2 on c_nationkey = n2.n_nationkey
            where n1.n_name in ('FRANCE', 'GERMANY') and n2.n_name in ('FRANCE', 'GERMANY')
                and n1.n_name <> n2.n_name
                and l_shipdate between date '1995-01-01' and date '1996-12-31'
        ) shipping
        group by supp_nation, cust_nation, l_year""",
        pipelines.build_q7,
        order=["supp_nation", "cust_nation", "l_year"],
    ),
    Query(
        "q8",
        "national market share",
        f"""select o_year,
            sum(case when supp_nation = 'BRAZIL' then volume else 0 end) / sum(volume) as mkt_share
        from (
            select extract(year from o_orderdate) as o_year, {DISCOUNTED_PRICE} as volume,
                n2.n_name as supp_nation
            from part join lineitem on p_partkey = l_partkey join orders on l_orderkey = o_orderkey
            join customer on o_custkey = c_custkey join nation n1 on c_nationkey = n1.n_nationkey
            join region on n1.n_regionkey = r_regionkey join supplier on l_suppkey = s_suppkey
            join nation n2 on s_nationkey = n2.n_nationkey
            where r_name = 'AMERICA' and p_type = 'ECONOMY ANODIZED STEEL'
                and o_orderdate between date '1995-01-01' and date '1996-12-31'
        ) volumes
        group by o_year""",
        pipelines.build_q8,
        order=["o_year"],
    ),
    Query(
        "q9",
        "product type profit",
        f"""select n_name, o_year, sum(amount) as sum_profit from (
            select n_name, extract(year from o_orderdate) as o_year,
                {DISCOUNTED_PRICE} - ps_supplycost * l_quantity as amount
            from part join partsupp on p_partkey = ps_partkey
            join supplier on ps_suppkey = s_suppkey join nation on s_nationkey = n_nationkey
            join lineitem on ps_partkey = l_partkey and ps_suppkey = l_suppkey
            join orders on l_orderkey = o_orderkey
            where p_name like '%green%'
        ) profit
        group by n_name, o_year""",
        pipelines.build_q9,
        order=["n_name", "o_year:desc"],
    ),
    Query(
        "q10",
        "returned items",
        f"""select c_custkey, c_name, sum({DISCOUNTED_PRICE}) as revenue, c_acctbal, n_name,
            c_address, c_phone, c_comment
        from orders join lineitem on o_orderkey = l_orderkey join customer on o_custkey = c_custkey
        join nation on c_nationkey = n_nationkey
        where o_orderdate >= date '1993-10-01' and o_orderdate < date '1994-01-01'
            and l_returnflag = 'R'
        group by c_custkey, c_name, c_acctbal, c_phone, n_name, c_address, c_comment""",
        pipelines.build_q10,
        order=["revenue:desc", "c_custkey"],
        limit=20,
    ),
    Query(
        "q11",
        "important stock",
        """with stock as (
            select ps_partkey, ps_supplycost * ps_availqty as cost
            from nation join supplier on n_nationkey = s_nationkey
            join partsupp on s_suppkey = ps_suppkey where n_name = 'GERMANY'
        )
        select ps_partkey, stock_value
        from (select ps_partkey, sum(cost) as stock_value from stock group by ps_partkey) parts
        where stock_value > (select sum(cost) * 0.0001 from stock)""",
        pipelines.build_q11,
        order=["stock_value:desc", "ps_partkey"],
    ),
    Query(
        "q12",
        "shipping modes",
        """select l_shipmode,
            sum(case when o_orderpriority in ('1-URGENT', '2-HIGH') then 1 else 0 end)
                as high_line_count,
            sum(case when o_orderpriority in ('1-URGENT', '2-HIGH') then 0 else 1 end)
                as low_line_count
        from orders join lineitem on o_orderkey = l_orderkey
        where l_shipmode in ('MAIL', 'SHIP')
            and l_commitdate < l_receiptdate and l_shipdate < l_commitdate
            and l_receiptdate >= date '1994-01-01' and l_receiptdate < date '1995-01-01'
        group by l_shipmode""",
        pipelines.build_q12,
        order=["l_shipmode"],
    ),
    Query(
        "q13",
        "customer distribution",
        """select c_count, count(*) as custdist from (
            select c_custkey, count(o_orderkey) as c_count from customer left join (
                select o_orderkey, o_custkey from orders
                where o_comment not like '%special%requests%'
            ) ordinary_orders on c_custkey = o_custkey
            group by c_custkey
        ) order_counts
        group by c_count""",
        pipelines.build_q13,
        order=["custdist:desc", "c_count:desc"],
    ),
    Query(
        "q14",
        "promotion effect",
        f"""select 100.00 * sum(case when p_type like 'PROMO%' then {DISCOUNTED_PRICE} else 0 end)
            / sum({DISCOUNTED_PRICE}) as promo_revenue
        from lineitem join part on l_partkey = p_partkey
        where l_shipdate >= date '1995-09-01' and l_shipdate < date '1995-10-01'""",
        pipelines.build_q14,
    ),
    Query(
        "q15",
        "top supplier",
        f"""with revenues as (
            select l_suppkey, sum({DISCOUNTED_PRICE}) as total_revenue from lineitem
            where l_shipdate >= date '1996-01-01' and l_shipdate < date '1996-04-01'
            group by l_suppkey
        )
        select s_suppkey, s_name, s_address, s_phone, total_revenue
        from supplier join revenues on s_suppkey = l_suppkey
        where total_revenue = (select max(total_revenue) from revenues)""",
        pipelines.build_q15,
        order=["s_suppkey"],
    ),
    Query(
        "q16",
        "parts and suppliers",
        """select p_brand, p_type, p_size, count(distinct ps_suppkey) as supplier_cnt
        from partsupp join part on ps_partkey = p_partkey
        where p_brand <> 'Brand#45' and p_type not like 'MEDIUM POLISHED%'
            and p_size in (49, 14, 23, 45, 19, 3, 36, 9) and ps_suppkey not in (
                select s_suppkey from supplier where s_comment like '%Customer%Complaints%'
            )
        group by p_brand, p_type, p_size""",
        pipelines.build_q16,
        order=["supplier_cnt:desc", "p_brand", "p_type", "p_size"],
    ),
    Query(
        "q17",
        "small-quantity orders",
        """with items as (
            select l_partkey, l_quantity, l_extendedprice
            from lineitem join part on l_partkey = p_partkey
            where p_brand = 'Brand#23' and p_container = 'MED BOX'
        ), means as (
            select l_partkey as mean_partkey, avg(l_quantity) as mean_quantity
            from items group by l_partkey
        )
        select sum(l_extendedprice) / 7.0 as avg_yearly
        from items join means on l_partkey = mean_partkey where l_quantity < 0.2 * mean_quantity""",
        pipelines.build_q17,
    ),
    Query(
        "q18",
        "large volume customers",
        """select c_name, c_custkey, o_orderkey, o_orderdate, o_totalprice, quantity
        from (
            select l_orderkey, sum(l_quantity) as quantity from lineitem group by l_orderkey
        ) quantities
        join orders on l_orderkey = o_orderkey join customer on o_custkey = c_custkey
        where quantity > 300""",
        pipelines.build_q18,
        order=["o_totalprice:desc", "o_orderdate", "o_orderkey"],
        limit=100,
    ),
    Query(
        "q19",
        "discounted revenue",
        f"""select sum({DISCOUNTED_PRICE}) as revenue
        from lineitem join part on l_partkey = p_partkey
        where {pipelines.Q19_ITEM_CONDITION} and {pipelines.Q19_PART_CONDITION}
            and ({pipelines.Q19_JOIN_CONDITION})""",
        pipelines.build_q19,
    ),
    Query(
        "q20",
        "potential part promotion",
        """with shipments as (
            select l_partkey, l_suppkey, sum(l_quantity) as quantity
            from lineitem join part on l_partkey = p_partkey
            where p_name like 'forest%'
                and l_shipdate >= date '1994-01-01' and l_shipdate < date '1995-01-01'
            group by l_partkey, l_suppkey
        )
        select s_name, s_address from supplier join nation on s_nationkey = n_nationkey
        where n_name = 'CANADA' and s_suppkey in (
            select ps_suppkey
            from partsupp join shipments on ps_partkey = l_partkey and ps_suppkey = l_suppkey
            where ps_availqty > 0.5 * quantity
        )""",
        pipelines.build_q20,
        order=["s_name"],
    ),
    Query(
        "q21",
        "suppliers who delayed orders",
        """select s_name, count(*) as numwait
        from nation join supplier on n_nationkey = s_nationkey
        join lineitem l1 on s_suppkey = l1.l_suppkey join orders on l1.l_orderkey = o_orderkey
        where n_name = 'SAUDI ARABIA' and o_orderstatus = 'F'
            and l1.l_receiptdate > l1.l_commitdate
            and exists (
                select * from lineitem l2
                where l2.l_orderkey = l1.l_orderkey and l2.l_suppkey <> l1.l_suppkey
            )
            and not exists (
                select * from lineitem l3
                where l3.l_orderkey = l1.l_orderkey and l3.l_suppkey <> l1.l_suppkey
                    and l3.l_receiptdate > l3.l_commitdate
            )
        group by s_name""",
        pipelines.build_q21,
        order=["numwait:desc", "s_name"],
        limit=100,
        # Daft cannot decorrelate an inequality.
        sql_by_peer={
            DAFT: """select s_name, sum(late_item_count) as numwait from (
                select l_orderkey, min(l_suppkey) as min_supplier, max(l_suppkey) as max_supplier,
                    min(late_supplier) as min_late, max(late_supplier) as max_late,
                    count(late_supplier) as late_item_count
                from (
                    select l_orderkey, l_suppkey,
                        case when l_receiptdate > l_commitdate then l_suppkey else null end
                            as late_supplier
                    from lineitem
                ) items
                group by l_orderkey
            ) order_suppliers
            join supplier on min_late = s_suppkey join nation on s_nationkey = n_nationkey
            join orders on l_orderkey = o_orderkey
            where n_name = 'SAUDI ARABIA' and o_orderstatus = 'F'
                and min_supplier <> max_supplier and min_late = max_late
            group by s_name"""
        },
    ),
    Query(
        "q22",
        "global sales opportunity",
        f"""with candidates as (
            select c_custkey, c_acctbal, {pipelines.COUNTRY_CODE} as cntrycode from customer
            where {pipelines.Q22_CUSTOMER_CONDITION}
        )
        select cntrycode, count(*) as numcust, sum(c_acctbal) as totacctbal from candidates
        where c_acctbal > (select avg(c_acctbal) from candidates where c_acctbal > 0)
            and not exists (select * from orders where o_custkey = c_custkey)
        group by cntrycode""",
        pipelines.build_q22,
        order=["cntrycode"],
    ),
)

#: Daft rejects decimal arithmetic whose result type has over 38 digits, so these queries cast
#: `DISCOUNTED_PRICE`: to a narrower decimal, or to a float if its sums are divided.
DAFT_PRICE_TYPES = {"q1": "decimal(15, 4)", "q8": "double", "q9": "decimal(15, 4)", "q14": "double"}


def add_daft_cast(query):
    if query.name not in DAFT_PRICE_TYPES:
        return query
    cast_sql = f"cast({DISCOUNTED_PRICE} as {DAFT_PRICE_TYPES[query.name]})"
    return replace(query, sql_by_peer={DAFT: query.sql.replace(DISCOUNTED_PRICE, cast_sql)})


SUITE = Suite("tpch", write_tables, tuple(map(add_daft_cast, QUERIES)), max_ratio=2.0, goal=1.3)
