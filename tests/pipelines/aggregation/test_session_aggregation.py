"""`Aggregate(gap=)` against brute force and DuckDB."""

from collections import Counter, defaultdict, namedtuple
from datetime import UTC, date, datetime, timedelta
from random import Random

import apache_beam as beam
import duckdb
import numpy as np
import polars as pl
import pytest

import monoidal as m
from monoidal import pipelines as mp
from monoidal.catalog.registry import REGISTRY
from monoidal.catalog.specs import parse_spec
from tests.support.pipelines import collect_case, collect_cases, collect_outputs
from tests.support.tables import make_random_frame

START = datetime(2024, 1, 1)
GAP = timedelta(minutes=3)
STATS = m.Record(n=m.Count(), total=m.Sum("x"), values=m.CountDistinct("x"), top=m.TopK("x", 2))
Event = namedtuple("Event", "user time")


def make_events(seed, row_count=600):
    """Return rows with a hot key, null keys and times, ties, and gaps of exactly `GAP`."""
    rng = np.random.default_rng(seed)
    keys = rng.choice(["hot", "a", "b", None], row_count, p=[0.85, 0.05, 0.05, 0.05])
    minutes = rng.integers(0, row_count, row_count).tolist()
    times = [START + timedelta(minutes=minute) if minute % 50 else None for minute in minutes]
    return pl.DataFrame({"k": keys.tolist(), "t": times, "x": rng.integers(0, 9, row_count) / 10})


def create_batches(frame, rows_per_batch=170):
    return [mp.Batch(part) for part in frame.iter_slices(rows_per_batch)]


def aggregate_by_brute_force(rows, aggregator, by):
    sessions = defaultdict(list)
    current_sessions = {}
    for row in sorted(rows, key=lambda row: row["t"] or START):
        key = tuple(row[name] for name in by)
        session = current_sessions.get(key)
        if row["t"] is None:
            session = None, *key
        elif session is None or row["t"] - sessions[session][-1]["t"] >= GAP:
            session = current_sessions[key] = row["t"], *key
        sessions[session].append(row)
    return [
        (start, start and items[-1]["t"] + GAP, *key, *aggregator(items).values())
        for (start, *key), items in sessions.items()
    ]


def count_rows(tuples):
    return Counter(map(repr, tuples))


@pytest.mark.parametrize("workers", [1, 3])
def test_sessions_match_brute_force(workers):
    events = make_events(workers)
    cases = {
        (by, partitions): (
            create_batches(events),
            mp.Aggregate(STATS, by, time="t", gap="3m", partitions=partitions),
        )
        for by, partitions in [(("k",), None), (("k",), 40), ((), 7)]
    }
    actual = {case: count_rows(out.tuples) for case, out in collect_cases(cases, workers).items()}
    assert actual == {
        case: count_rows(aggregate_by_brute_force(events.to_dicts(), STATS, case[0]))
        for case in cases
    }


def test_sessions_match_duckdb():
    events = make_events(5, 5000).drop_nulls("t")
    query = """
        select min(t), max(t) + interval 3 minute, k, count(*) from (
            select *, sum(is_new) over (partition by k order by t) as session from (
                select *, (t - lag(t) over (partition by k order by t) >= interval 3 minute
                    is not false)::int as is_new
                from events
            )
        ) group by k, session"""
    aggregate = mp.Aggregate(m.Count(), "k", time="t", gap="3m", partitions=16)
    actual = collect_case(create_batches(events, 2000), aggregate).tuples
    assert Counter(actual) == Counter(duckdb.sql(query).fetchall())


def test_every_registered_aggregator():
    minutes = [0, 1, 2, 4, 10, 20, 21]
    events = make_random_frame(
        Random(4),
        40,
        t=(pl.Datetime("us"), [START + timedelta(minutes=minute) for minute in minutes]),
        x=(pl.Float64, [0.1, 0.7, 2.5, 1e9]),
        y=(pl.Float64, [0.3, 1.0, 4.0]),
        i=(pl.Int64, range(1, 9)),
        s=(pl.String, "abc"),
        b=(pl.Boolean, [False, True]),
        v=(pl.List(pl.Float64), [[1.0, 2.0], [0.5, 0.1]]),
    )
    aggregators = {f"_{name}": parse_spec(entry.example) for name, entry in REGISTRY.items()}
    stats = m.Record(**{name: value for name, value in aggregators.items() if value.commutative})
    output = collect_case([mp.Batch(events)], mp.Aggregate(stats, time="t", gap="3m", partitions=3))
    expected = aggregate_by_brute_force(events.to_dicts(), stats, by=())
    assert {row[0]: row for row in output.tuples} == {row[0]: row for row in expected}


def test_empty_table_has_columns_and_no_sessions():
    aggregate = mp.Aggregate(STATS, ["k", "window_start"], time="t", gap="3m")
    (batch,) = collect_case([mp.Batch(make_events(0).clear())], aggregate).elements
    assert batch.frame.columns == ["k", "window_start", "window_end", *STATS.names]
    assert batch.frame.is_empty()


def test_session_of_a_frequent_key_is_spread_over_all_ranges():
    events = pl.select(t=pl.int_range(20_000)).with_columns(k=pl.col("t") % 10 == 0)
    aggregate = mp.Aggregate(m.Count(), "k", time="t", epoch="s", gap="1m", partitions=20)
    outputs = collect_outputs(
        lambda p: {"Sessions": p | beam.Create([mp.Batch(events)]) | "Sessions" >> aggregate}
    )
    assert sorted(row["value"] for row in outputs["Sessions"].rows) == [2_000, 18_000]
    assert outputs.get_counter("Sessions", "rows_out") == 2
    distributions = outputs.result.metrics().query()["distributions"]
    assert max(metric.result.max for metric in distributions) < 2_000


def test_functions_receive_the_original_rows():
    events = [Event("a", "2024-01-01T00:00"), Event("A", "2024-01-01T00:02")]
    users = m.ToSet(lambda event: event.user)
    keys = {"user": lambda event: event.user.lower()}
    aggregate = mp.Aggregate(users, keys, time=lambda event: event.time, gap="3m")
    end = START + timedelta(minutes=5)
    expected = {"window_start": START, "window_end": end, "user": "a", "value": {"a", "A"}}
    assert collect_case(events, aggregate).elements == [expected]


def test_times_of_every_type():
    def make_case(times, **options):
        aggregate = mp.Aggregate(m.Count(), time="t", **options)
        return [mp.Batch(pl.DataFrame({"t": times}))], aggregate

    def at_utc(*fields):
        return datetime(*fields, tzinfo=UTC)

    nanoseconds = pl.Series([1, 10**9, 2 * 10**9]).cast(pl.Datetime("ns"))
    # The clocks skip from 02:00 to 03:00, so these are 20 minutes apart.
    local_times = [datetime(2024, 3, 10, 1, 50), datetime(2024, 3, 10, 3, 10)]
    outputs = collect_cases(
        {
            "dates": make_case([date(2024, 1, day) for day in (1, 2, 4)], gap="2d"),
            "epoch": make_case([500, 1499, 2499], gap="1s", epoch="ms"),
            "zone": make_case(local_times, gap="30m", tz="America/New_York"),
            "nanoseconds": make_case(nanoseconds, gap="1s"),
        }
    )
    assert sorted(outputs["dates"].tuples) == [
        (date(2024, 1, 1), date(2024, 1, 4), 2),
        (date(2024, 1, 4), date(2024, 1, 6), 1),
    ]
    epoch_times = [at_utc(1970, 1, 1) + timedelta(milliseconds=ms) for ms in (500, 2499, 3499)]
    assert sorted(outputs["epoch"].tuples) == [(*epoch_times[:2], 2), (*epoch_times[1:], 1)]
    assert outputs["zone"].tuples == [(at_utc(2024, 3, 10, 6, 50), at_utc(2024, 3, 10, 7, 40), 2)]
    sessions = pl.concat(batch.frame for batch in outputs["nanoseconds"].elements).cast(pl.Int64)
    assert sorted(sessions.rows()) == [(1, 2 * 10**9, 2), (2 * 10**9, 3 * 10**9, 1)]


def test_each_session_has_its_own_representation_of_the_key():
    rows = [{"k": 1.0, "t": 0}, {"k": 1, "t": 1}, {"k": 1.0, "t": 9}]
    output = collect_case(rows, mp.Aggregate(m.Count(), "k", time="t", epoch="s", gap="2s"))
    assert sorted((row["value"], repr(row["k"])) for row in output.rows) == [(1, "1.0"), (2, "1")]


def test_field_that_no_row_has_is_an_error():
    with pytest.raises(m.MonoidalError, match="'tiem'"):
        collect_case([{"time": START}], mp.Aggregate(m.Count(), time="tiem", gap="1m"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"time": None}, "`time` and `gap` must both be set"),
        ({"window": "1h"}, "`gap` cannot be combined with `window`"),
        ({"every": "1h"}, "`gap` cannot be combined with `every`"),
        ({"rollup": True}, "`gap` cannot be combined with `rollup`"),
        ({"gap": "1mo"}, "fixed length"),
        ({"by": {"window_end": "x"}}, "'window_end', and that name is taken"),
    ],
)
def test_invalid_arguments(options, message):
    with pytest.raises(m.MonoidalError, match=message):
        mp.Aggregate(m.Count(), **{"time": "t", "gap": "1m", **options})


def test_sessions_have_no_stored_states():
    with pytest.raises(m.MonoidalError, match="states of sessions"):
        mp.Aggregate(m.Count(), time="t", gap="1m").states()


def test_beam_windows_are_rejected():
    windows = beam.WindowInto(beam.window.FixedWindows(5))
    with pytest.raises(m.MonoidalError, match="global window"):
        collect_case([{"t": START}], windows, mp.Aggregate(m.Count(), time="t", gap="1m"))


def test_command(run_command, tmp_path):
    path = tmp_path / "clicks.csv"
    path.write_text("user,t,unused\na,2024-01-01 10:00:00,1.10\na,2024-01-01 10:20:00,1.9\n")
    result = run_command("aggregate", path, "--by=user", "--time=t", "--gap=30m", "-a", "n=count()")
    assert result.stdout.splitlines() == [
        "window_start,window_end,user,n",
        "2024-01-01T10:00:00,2024-01-01T10:50:00,a,2",
    ]
