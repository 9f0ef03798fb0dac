import calendar
from datetime import UTC, date, datetime, timedelta
from random import Random
from zoneinfo import ZoneInfo

import apache_beam as beam
import polars as pl
import pytest

import monoidal as m
from monoidal import pipelines as mp
from monoidal._internal.errors import MonoidalError
from monoidal.catalog.registry import REGISTRY
from monoidal.catalog.specs import parse_spec
from monoidal.pipelines.pushdown.projection import get_required_columns
from monoidal.pipelines.pushdown.uses import get_column_uses
from monoidal.pipelines.temporal import time_shuffle
from monoidal.values.column_uses import Use
from tests.support.pipelines import collect_case, collect_outputs, make_beam_pipeline
from tests.support.tables import make_random_frame, query_duckdb, to_multiset

START = datetime(2024, 1, 1)
HOUR = timedelta(hours=1)
#: With ties, and with gaps that are longer than the windows.
TIMES = [START + hours * HOUR for hours in [*range(60), *range(200, 260)]]
KEYS = pl.String, ["hot"] * 20 + ["a", "b", "z"]
STATS = m.Record(n=m.Count(), total=m.Sum("x"), high=m.Max("x"))
#: `Concat` makes the plan's state grow, and shows exactly which rows a window has.
IDS = m.Record(ids=m.Concat("id", order_by="id"))


def make_table(seed, row_count=400, times=TIMES, zone=None):
    columns = {"k": KEYS, "t": (pl.Datetime("us", zone), times), "x": (pl.Int64, range(50))}
    frame = make_random_frame(Random(seed), row_count, **columns)
    return frame.with_columns(id=pl.int_range(row_count))


def create_table(p, label, table):
    """A frame becomes three batches, and a list is used as it is."""
    if isinstance(table, pl.DataFrame):
        table = list(map(mp.Batch, table.iter_slices(len(table) // 3 + 1))) or [mp.Batch(table)]
    return p | label >> beam.Create(table, reshuffle=False)


def run_cases(cases, workers=1):
    """Run all cases in one pipeline. Each is its tables, followed by a transform."""

    def build(p):
        return {
            name: tuple(create_table(p, f"Source {name} {i}", t) for i, t in enumerate(tables))
            | name >> transform
            for name, (*tables, transform) in cases.items()
        }

    return collect_outputs(build, workers)


def run_rolling(*tables, aggregator=STATS, time="t", **options):
    return run_cases({"case": (*tables, mp.Rolling(aggregator, time=time, **options))})["case"]


def is_in_window(time, start, end, closed):
    is_after_start = start is None or time > start or (time == start and closed in ("left", "both"))
    return is_after_start and (time < end or (time == end and closed in ("right", "both")))


def compute_expected(labels, events, aggregator, get_starts, closed, keys=("k",)):
    """`get_starts` has a function from a window's end to its start, for each column suffix."""
    events = [event for event in events if event["t"] is not None]
    rows = []
    for label in labels:
        row = dict(label)
        candidates = [event for event in events if all(event[key] == row[key] for key in keys)]
        for suffix, get_start in get_starts.items():
            results = dict.fromkeys(aggregator.names)
            if (end := row["t"]) is not None:
                start = get_start(end)
                window = [e for e in candidates if is_in_window(e["t"], start, end, closed)]
                results = aggregator(window)
            row |= {name + suffix: value for name, value in results.items()}
        rows.append(row)
    return rows


def sort_by_id(rows):
    return sorted(rows, key=lambda row: row["id"])


EVENTS = make_table(1, 250)
LABELS = make_table(2, 80).drop("x")
GET_STARTS = {
    "_3h": lambda end: end - 3 * HOUR,
    "_1d": lambda end: end - 24 * HOUR,
    "_all": lambda end: None,
}
#: The table count, `closed`, the keys, the aggregator and the partition count.
EDGE_CASES = {
    "default": (1, None, ["k"], STATS, 16),
    "left": (1, "left", ["k"], IDS, 16),
    "both without keys": (1, "both", [], STATS, 16),
    "none in one range": (1, "none", ["k"], STATS, None),
    "labels default": (2, None, ["k"], STATS, 16),
    "labels right": (2, "right", ["k"], STATS, 100),
    "labels none without keys": (2, "none", [], IDS, 16),
}


@pytest.fixture(scope="module")
def edge_outputs():
    cases = {}
    for name, (table_count, closed, keys, aggregator, partitions) in EDGE_CASES.items():
        options = {"window": ["3h", "1d", "all"], "closed": closed, "partitions": partitions}
        tables = [LABELS, EVENTS][-table_count:]
        cases[name] = *tables, mp.Rolling(aggregator, keys, time="t", **options)
    return run_cases(cases, workers=2)


@pytest.mark.parametrize("name", EDGE_CASES)
def test_results_equal_brute_force(edge_outputs, name):
    table_count, closed, keys, aggregator, _ = EDGE_CASES[name]
    labels = (EVENTS if table_count == 1 else LABELS).to_dicts()
    closed = closed or ("right" if table_count == 1 else "left")
    expected = compute_expected(labels, EVENTS.to_dicts(), aggregator, GET_STARTS, closed, keys)
    actual = sort_by_id(edge_outputs[name].rows)
    assert actual == expected
    assert list(actual[0]) == list(expected[0])


def test_output_is_sorted_by_key_time_and_other_columns(edge_outputs):
    expected = EVENTS.sort("k", "t", "x", "id", nulls_last=True)
    assert [row["id"] for row in edge_outputs["default"].rows] == expected["id"].to_list()


def test_results_equal_duckdb():
    events = make_table(3, 3000).drop_nulls("t")
    stats = m.Record(total=m.Sum("x"), unique=m.CountDistinct("x"), middle=m.Median("x"))
    output = run_rolling(events, aggregator=stats, by="k", window="5h", closed="both", partitions=9)
    query = """
        select *, sum(x) over w::bigint as total, count(distinct x) over w as "unique",
            median(x) over w as middle
        from events window w as (partition by k order by t range interval 5 hours preceding)
    """
    assert to_multiset(output.rows) == to_multiset(query_duckdb(query, events=events))


def test_every_registered_aggregator():
    random = Random(4)
    events = make_random_frame(
        random,
        24,
        t=(pl.Datetime("us"), TIMES[:16]),
        x=(pl.Float64, [0.1, 0.7, 2.5, 1e9]),
        y=(pl.Float64, [0.3, 1.0, 4.0]),
        i=(pl.Int64, range(1, 9)),
        s=(pl.String, "abc"),
        b=(pl.Boolean, [False, True]),
        v=(pl.List(pl.Float64), [[1.0, 2.0], [0.5, 0.1]]),
    ).with_columns(id=pl.int_range(24))
    aggregators = {f"_{name}": parse_spec(entry.example) for name, entry in REGISTRY.items()}
    stats = m.Record(**{name: value for name, value in aggregators.items() if value.commutative})
    output = run_rolling(events, aggregator=stats, window="3h", partitions=2)
    rows = events.to_dicts()
    expected = compute_expected(rows, rows, stats, {"": GET_STARTS["_3h"]}, "right", keys=())
    assert sort_by_id(output.rows) == expected


def test_sparse_rows_with_user_functions():
    rows = make_table(5, 60).drop_nulls("t").to_dicts()
    sparse_rows = [{name: v for name, v in row.items() if v is not None} for row in rows]
    lengths = m.Aggregator(m.Monoid(frozenset, frozenset.union, commutative=True), present=len)
    stats = m.Record(size=lengths.map_input(lambda row: frozenset([row["x"]])))
    options = {"by": "k", "window": "all", "partitions": 8}
    output = run_rolling(sparse_rows, aggregator=stats, time=lambda row: row["t"], **options)
    assert sort_by_id(output.elements) == compute_expected(
        rows, rows, stats, {"": lambda end: None}, "right"
    )


def to_instant(local_time, zone):
    """Return the first occurrence of `local_time`, or the change of offset that skips it."""
    while local_time.replace(tzinfo=zone).astimezone(UTC).astimezone(zone).hour != local_time.hour:
        local_time = local_time.replace(minute=0) + HOUR
    return local_time.replace(tzinfo=zone, fold=0).astimezone(UTC)


def subtract_month(time):
    year, month = divmod(time.year * 12 + time.month - 2, 12)
    day = min(time.day, calendar.monthrange(year, month + 1)[1])
    return time.replace(year=year, month=month + 1, day=day)


def test_calendar_lengths_follow_local_time():
    zone = ZoneInfo("America/New_York")
    days = [(2, 28), (2, 29), (3, 9), (3, 10), (3, 11), (3, 29), (3, 30), (3, 31)]
    days += [(11, 2), (11, 3), (11, 4)]
    times = [datetime(2024, *day, 5, tzinfo=UTC) + i * HOUR / 2 for day in days for i in range(6)]
    events = make_table(6, 300, times, "UTC")

    def shift_local_time(shift):
        return lambda end: to_instant(shift(end.astimezone(zone).replace(tzinfo=None)), zone)

    get_starts = {
        "_24h": lambda end: end - 24 * HOUR,
        "_1d": shift_local_time(lambda time: time - 24 * HOUR),
        "_1mo": shift_local_time(subtract_month),
    }
    options = {"window": ["24h", "1d", "1mo"], "tz": zone.key, "partitions": 6}
    output = run_rolling(events, by="k", **options)
    rows = events.to_dicts()
    assert sort_by_id(output.rows) == compute_expected(rows, rows, STATS, get_starts, "right")


SECOND = 10**9
NANOSECONDS = pl.Series([-1, 0, 1, SECOND - 1, SECOND, SECOND + 1])
#: The times, the options, and the row count of each window.
TIME_CASES = {
    "nanoseconds": (NANOSECONDS.cast(pl.Datetime("ns")), {}, [1, 2, 3, 3, 3, 3]),
    "epoch nanoseconds": (NANOSECONDS, {"epoch": "ns"}, [1, 2, 3, 3, 3, 3]),
    "epoch floats": ([0.25, 1.0, 1.25, float("nan")], {"epoch": "s"}, [1, 2, 2, None]),
    "text": (["2024-01-01T01:00:00+01:00", "2024-01-01T00:00:00.000000001Z"], {}, [1, 2]),
    "extreme years": ([datetime.min, datetime.max], {"window": "100y"}, [1, 1]),
    "skipped midnight": (
        [date(2018, 11, 3), date(2018, 11, 4), date(2018, 11, 5)],
        {"window": "1d", "tz": "America/Sao_Paulo", "closed": "both"},
        [1, 2, 2],
    ),
    "skipped hour": (
        [datetime(2024, 3, 31, 1, 45), datetime(2024, 3, 31, 2, 30), datetime(2024, 3, 31, 3)],
        {"window": "30m", "tz": "Europe/Paris"},
        [1, 3, 3],
    ),
    "all null": ([None, None], {}, [None, None]),
}


@pytest.fixture(scope="module")
def time_outputs():
    cases = {}
    for name, (times, options, _) in TIME_CASES.items():
        rolling = mp.Rolling(m.Count(), time="t", **{"window": "1s", **options})
        cases[name] = pl.DataFrame({"t": times}), rolling
    return run_cases(cases)


@pytest.mark.parametrize("name", TIME_CASES)
def test_time_types(time_outputs, name):
    frames = [batch.frame for batch in time_outputs[name].elements]
    assert pl.concat(frames)["value"].to_list() == TIME_CASES[name][2]


def test_label_never_sees_its_own_instant():
    labels = pl.DataFrame({"k": [1.0, 2.0], "at": pl.Series([1, 1], dtype=pl.Datetime("us"))})
    events = pl.DataFrame({"k": 1, "t": pl.Series([999, 1000, 1001], dtype=pl.Datetime("ns"))})
    output = run_rolling(labels, events, aggregator=m.Count(), by="k", at_time="at", window="1h")
    assert [row["value"] for row in output.rows] == [1, 0]


def test_names_are_not_patterns():
    times = [START, START, None, START + HOUR]
    events = pl.DataFrame({"": [1, 2, 4, 8], "*": "a", "^t$": times})
    stats = m.Record(**{"^a$": m.Sum(""), "^b$": m.Count()})
    output = run_rolling(events, aggregator=stats, by="*", time="^t$", window="1d", partitions=4)
    assert list(output.rows[0]) == [*events.columns, *stats.names]
    assert [row["^a$"] for row in output.rows] == [3, 3, 11, None]


def test_empty_tables():
    rolling = mp.Rolling(STATS, "k", time="t", window="1d")
    cases = {"labels": (LABELS[:0], EVENTS), "events": (LABELS, EVENTS[:0]), "rows": (LABELS, [])}
    outputs = run_cases({name: (*tables, rolling) for name, tables in cases.items()})
    (batch,) = outputs["labels"].elements
    assert batch.frame.columns == [*LABELS.columns, *STATS.names]
    expected = compute_expected(LABELS.to_dicts(), [], STATS, {"": lambda end: None}, "left")
    assert sort_by_id(outputs["events"].rows) == sort_by_id(outputs["rows"].rows) == expected


def test_beam_windows_are_separate():
    rows = [{"t": START + index * HOUR, "index": index} for index in range(6)]
    output = collect_case(
        rows,
        beam.Map(lambda row: beam.window.TimestampedValue(row, row["index"])),
        beam.WindowInto(beam.window.FixedWindows(3)),
        mp.Rolling(m.Count(), time="t", window="all", partitions=3),
    )
    assert sorted((row["index"], row["value"]) for row in output.rows) == list(
        enumerate([1, 2, 3, 1, 2, 3])
    )


@pytest.mark.parametrize("window", ["1m", "all"])
def test_largest_range_does_not_grow_with_history(monkeypatch, window):
    range_rows = 4000
    monkeypatch.setattr(time_shuffle, "MIN_RANGE_BYTES", 24 * range_rows)
    events = pl.select(t=pl.int_range(100_000)).with_columns(
        k=(pl.col("t") % 10 == 0) * pl.col("t")
    )
    rolling = mp.Rolling(m.Count(), "k", time="t", window=window, epoch="s")
    outputs = run_cases({"case": (events, rolling)})
    assert outputs.get_counter("case", "rows_out") == len(events)
    assert outputs.get_partition_rows("case").max < 1.5 * range_rows


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"window": "7"}, "cannot parse the duration '7'"),
        ({"window": 7}, "cannot parse the duration 7"),
        ({"window": []}, "`window` must be one or more distinct lengths"),
        ({"window": ["1h", "1h"]}, "`window` must be one or more distinct lengths"),
        ({"closed": "rigth"}, "did you mean 'right'"),
        ({"time": None}, "`time` must be set"),
        ({"tz": "Paris"}, "no time zone 'Paris'"),
        ({"epoch": "h"}, "no epoch unit 'h'"),
        ({"by": {"a": "b"}}, "`by` must be column names"),
        ({"aggregator": m.Concat("x")}, "depends on the order of its items"),
        ({"aggregator": sum}, "is not an aggregator"),
    ],
)
def test_invalid_arguments(options, message):
    with pytest.raises(MonoidalError, match=message):
        mp.Rolling(**{"aggregator": STATS, "time": "t", "window": "1h", **options})


INSTANTS = EVENTS.with_columns(pl.col("t").dt.replace_time_zone("UTC"))


@pytest.mark.parametrize(
    ("tables", "options", "message"),
    [
        ([EVENTS], {"aggregator": m.Record(x=m.Count())}, "the result 'x' has the name of a col"),
        ([EVENTS], {"time": "tt"}, "the input table has no column 'tt'; did you mean 't'"),
        ([EVENTS], {"time": "id"}, "name their unit with `epoch`"),
        ([EVENTS], {"at_time": "t"}, "`at_time` is the time of a table of labels"),
        ([EVENTS, LABELS], {}, "the event table has no column 'x'"),
        ([LABELS, INSTANTS], {}, "name the zone of the latter with `tz`"),
        ([LABELS.with_columns(k=1), EVENTS], {"by": "k"}, "so no values can be equal"),
        ([[mp.Batch(EVENTS), mp.Batch(INSTANTS)]], {}, "mixes times with and without a time zone"),
        ([EVENTS] * 3, {}, r"one table, or to \(labels, events\)"),
    ],
)
def test_invalid_tables(tables, options, message):
    with pytest.raises(MonoidalError, match=message):
        run_rolling(*tables, window="1h", **options)


def test_reads_receive_required_columns_and_uses(tmp_path):
    EVENTS.with_columns(unused=0).write_parquet(tmp_path / "table.parquet")
    p = make_beam_pipeline()
    labels, events = (p | name >> mp.Read(tmp_path / "table.parquet") for name in "ab")
    results = (labels, events) | mp.Rolling(m.Record(total=m.Sum("x")), "k", time="t", window="1h")
    _ = results | mp.Aggregate(m.Max("total"), by="id")
    assert get_required_columns(labels) == {"k", "t", "id"}
    assert get_required_columns(events) == {"k", "t", "x"}
    uses = get_column_uses(events)
    assert list(map(uses.get_use, "ktx")) == [Use.KEY | Use.TEXT_KEY, Use.ORDERED, Use.NUMERIC]
