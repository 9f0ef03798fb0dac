"""The outputs in docs/recipes.md are DuckDB's. `test_docs.py` checks that they are printed."""

import duckdb
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from tests.test_docs import BLOCK, COMMAND, ROOT

ACTIVE_USERS = (
    "select date_trunc('{}', t) window_start, count(distinct u) users from events"
    " group by 1 order by 1"
)
#: In the order of the page.
QUERIES = {
    "daily": f"{ACTIVE_USERS.format('day')} limit 3",
    "weekly": ACTIVE_USERS.format("week"),
    "monthly": ACTIVE_USERS.format("month"),
    "busiest": """
        select window_start, count(distinct u) users
        from range(timestamp '2024-01-01', timestamp '2024-03-01', interval 1 day)
            days(window_start)
        join events on t >= window_start and t < window_start + interval 7 day
        group by 1 order by 2 desc, 1 limit 2""",
    "retention": """
        with weeks as (select distinct u, date_trunc('week', t)::date as week from events),
            ages as (select *, min(week) over (partition by u) cohort, week - cohort age from weeks)
        select cohort, count_if(age = 0)::int users,
            count_if(age = 7) / users week_1,
            count_if(age = 14) / users week_2
        from ages group by 1 order by 1""",
    "sessions": """
        with gaps as (select *, t - lag(t) over (partition by u order by t) gap from events),
            numbered as (
                select *, count(*) filter (gap >= interval 30 minute)
                    over (partition by u order by t) number
                from gaps),
            sessions as (
                select count(*) n, epoch(max(t) - min(t)) length from numbered group by u, number)
        select count(*) sessions, median(length) median_seconds,
            round_even(avg((n = 1)::int), 2) bounce_rate
        from sessions""",
    "funnel": """
        with firsts as (select u, event, min(t) t from events group by all)
        select count(*) viewed, count(c.t) carted, count(b.t) bought,
            round_even(bought / viewed, 2) "conversion"
        from firsts v
        left join firsts c on c.u = v.u and c.event = 'cart' and c.t > v.t
        left join firsts b on b.u = c.u and b.event = 'buy' and b.t > c.t
        where v.event = 'view'""",
    "latency": """
        select event, count(*) n, quantile_cont(latency, 0.5) ms_p50,
            quantile_cont(latency, 0.95) ms_p95, quantile_cont(latency, 0.99) ms_p99
        from events group by 1 having n >= 10 order by ms_p99 desc""",
}
OUTPUTS = [
    output
    for _, code in BLOCK.findall((ROOT / "docs" / "recipes.md").read_text())
    for command, output in COMMAND.findall(code)
    if command.startswith("monoidal") and output
]


@pytest.mark.parametrize(
    ("query", "output"), list(zip(QUERIES.values(), OUTPUTS, strict=True)), ids=list(QUERIES)
)
def test_documented_output_matches_duckdb(query, output):
    with duckdb.connect() as connection:
        path = ROOT / "examples" / "events.csv"
        connection.execute(f"""create view events as select *, "user" u from '{path}'""")
        expected = pl.DataFrame(connection.sql(query))
    actual = pl.read_csv(output.encode(), try_parse_dates=True)
    assert_frame_equal(actual, expected, check_dtypes=False, rel_tol=1e-12)
