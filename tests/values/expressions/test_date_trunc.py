import pickle
import random
from datetime import UTC, date, datetime, timedelta

import duckdb
import polars as pl
import pytest

from monoidal._internal.errors import MonoidalError
from monoidal.values.expressions import Expression

UNITS = [
    "microsecond", "millisecond", "second", "minute", "hour", "day", "week", "month", "quarter",
    "year", "decade", "DAYS",
]  # fmt: skip
generator = random.Random(1)
TIMES = pl.Series(
    [
        None,
        datetime(1969, 12, 31, 23, 59, 59, 999_999),
        datetime(2024, 2, 29),
        datetime(9999, 12, 31, 23, 59, 59),
        *(
            datetime(1001, 1, 1) + timedelta(microseconds=generator.randrange(4 * 10**16))
            for _ in range(200)
        ),
    ]
)
RECENT_TIMES = TIMES.filter(TIMES.dt.year().is_between(2000, 2250))
COLUMNS = {
    "timestamp": TIMES,
    "few days": pl.Series(
        [None, *(datetime(1969, 11, 29) + timedelta(hours=5 * index) for index in range(400))]
    ),
    "date": TIMES.dt.date(),
    "instant": TIMES.dt.replace_time_zone("UTC"),
    "milliseconds": TIMES.dt.cast_time_unit("ms"),
    "nanoseconds": RECENT_TIMES.dt.cast_time_unit("ns"),
}


@pytest.fixture(scope="module")
def connection():
    with duckdb.connect() as connection:
        yield connection


@pytest.mark.parametrize("unit", UNITS)
@pytest.mark.parametrize("column_name", COLUMNS)
def test_both_paths_match_duckdb(unit, column_name, connection):
    sql = f"date_trunc('{unit}', t)"
    frame = COLUMNS[column_name].to_frame("t")
    is_instant = column_name == "instant"
    connection.register("times", TIMES.to_frame("t") if is_instant else frame)
    expected = [value for (value,) in connection.sql(f"select {sql} from times").fetchall()]
    if is_instant:
        expected = [value and value.replace(tzinfo=UTC) for value in expected]
    expression = Expression(sql)
    evaluate_scalar = expression.compile_row_evaluator(dict.get)
    assert expression.evaluate(frame).to_list() == expected
    assert list(map(evaluate_scalar, frame.to_dicts())) == expected


@pytest.mark.parametrize(
    ("zone", "unit", "instant", "expected"),
    [
        ("Europe/Paris", "day", "2024-06-30T22:30Z", "2024-06-30T22:00Z"),
        ("Europe/Paris", "hour", "2024-10-27T00:30Z", "2024-10-27T00:00Z"),
        ("Europe/Paris", "hour", "2024-10-27T01:30Z", "2024-10-27T01:00Z"),
        ("America/Sao_Paulo", "day", "2018-11-04T15:00Z", "2018-11-04T03:00Z"),
    ],
)
def test_instant_is_truncated_in_its_zone(zone, unit, instant, expected):
    times = pl.Series([datetime.fromisoformat(instant)] * 2).dt.convert_time_zone(zone)
    expression = Expression(f"date_trunc('{unit}', t)")
    results = expression.evaluate(times.to_frame("t"))[0], expression.evaluate_row({"t": times[0]})
    assert [result.astimezone(UTC) for result in results] == [datetime.fromisoformat(expected)] * 2


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("cast(DATE_TRUNC ('week', t) as date)", date(2024, 5, 13)),
        ("datetrunc('week', date_trunc('month', t + interval '1 month'))", datetime(2024, 5, 27)),
        ("date_trunc('month', t) = '2024-05-01'", True),
        ("t > date_trunc('year', date '2024-12-31')", True),
        ("date_trunc('year', date '2024-12-31')", datetime(2024, 1, 1)),
        ("date_trunc('day', cast(s as timestamp))", datetime(2024, 1, 2)),
        ("coalesce(date_trunc('day', null), date_trunc('day', t))", datetime(2024, 5, 17)),
        ("'date_trunc(' || s", "date_trunc(2024-01-02T03:04"),
    ],
)
def test_call_composes_with_other_sql(sql, expected):
    row = {"t": datetime(2024, 5, 17, 9), "s": "2024-01-02T03:04"}
    expression = pickle.loads(pickle.dumps(Expression(sql)))
    assert expression.evaluate_row(row) == expected
    assert expression.evaluate(pl.DataFrame([row, row])).to_list() == [expected] * 2


@pytest.mark.parametrize("dtype", [pl.Datetime("ns", "UTC"), pl.Datetime("ms")])
def test_dense_column_keeps_its_type(dtype):
    times = pl.Series([datetime(2024, 1, 31, 23), datetime(2024, 2, 1), None] * 9).cast(dtype)
    actual = Expression("date_trunc('month', t)").evaluate(times.to_frame("t"))
    assert actual.equals(times.dt.truncate("1mo"), check_dtypes=True)


def test_polars_truncation_keeps_a_date():
    truncated = Expression(pl.col("t").dt.truncate("1mo")).evaluate_row({"t": date(2024, 5, 17)})
    assert repr(truncated) == repr(date(2024, 5, 1))


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("date_trunc('mnth', t)", "did you mean 'month'"),
        ("date_trunc(t, 'month')", "takes a unit and a time"),
        ("date_trunc('month')", "takes a unit and a time"),
        ("date_trunc('month', s)", "takes a date or a timestamp; got String"),
    ],
)
def test_invalid_call_is_rejected(sql, message):
    with pytest.raises(MonoidalError, match=message):
        Expression(sql).evaluate_row({"t": date(2024, 5, 17), "s": "x"})
