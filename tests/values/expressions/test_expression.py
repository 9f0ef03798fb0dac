import datetime as dt
import math
import operator
import pickle
from decimal import Decimal
from functools import partial
from zoneinfo import ZoneInfo

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from monoidal._internal.errors import MonoidalError
from monoidal.values.columns.conversion import to_column, to_values
from monoidal.values.expressions import Expression

a, b = pl.col("a"), pl.col("b")


def evaluate(source, **columns):
    frame = pl.DataFrame(
        [
            column.alias(name) if isinstance(column, pl.Series) else to_column(column, name)
            for name, column in columns.items()
        ]
    )
    return to_values(Expression(source).evaluate(frame))


def get_outcome(compute):
    """Return the `repr` of the result of `compute`, or "rejected" if it raises."""
    try:
        return repr(compute())
    except MonoidalError:
        return "rejected"


def replace_nans(values):
    return [value if value == value else "NaN" for value in values]


TABLE = pl.DataFrame(
    {
        "i": [7, -7, 3, 0, None, 2**40, 3],
        "j": [2, 2, 10, 5, 1, None, 0],
        "f": [3.0, math.nan, 0.3, -0.0, 2.5, None, math.inf],
        "s": ["a", "", "é", "Zz", None, "select", "it's"],
        "t": [True, False, None, True, False, None, True],
        "d": [dt.date(2020, 1, day) for day in range(1, 7)] + [None],
        "m": [Decimal(f"{n}.10") for n in range(6)] + [None],
    }
)


@pytest.mark.parametrize(
    "sql",
    [
        *("i + j", "i - j * 3", "i / j", "i / 10", "f / 10", "i / 1.5", "i % j", "i // j", "-i"),
        *("abs(i)", "f * 1.5 + i", "f > 1", "f = f", "f = 0.3", "i > 2.5", "i <> j", "f <= i"),
        *("t and i > 0", "t or f > 1", "not t", "t is true", "i is null", "i is distinct from j"),
        *("i in (3, 7)", "i not in (3, null)", "f in (0, 0.3)", "i in (3, 2.5)", "i in (j, 7)"),
        *("s in ('a', 'select')", "i between 0 and 5", "f not between 0 and 2.5", "s < 'b'"),
        *("s = 'it''s'", "s like 'Z%'", "s like '%t'", "s not like '%e%'", "s like '_z'"),
        *("upper(s) || '!'", "length(s) * 1000", "coalesce(i, j)"),
        *("case when i > 3 then i * 2 when t then j else 0 end", "nullif(i, 3)", "power(j, 3)"),
        *("d > '2020-01-03'", "d between '2020-01-02' and date '2020-01-04'", "greatest(i, j)"),
        *("d in ('2020-01-02', '2020-01-05')", "extract(day from d) * 100", "round(f * 1.31, 1)"),
        *("m * 1.1", "m + 0.1", "m = 2.1", "m in (2.1, 3.1)", "m / 4", "1 + 2", "null", "'x'"),
    ],
)
def test_both_paths_match_duckdb(sql):
    table = TABLE.to_arrow()
    oracle = duckdb.connect(config={"error_on_division_by_zero": False})
    expected = [row[0] for row in oracle.from_arrow(table).select(sql).fetchall()]
    expression = Expression(sql)
    scalar_results = list(map(expression.evaluate_row, TABLE.iter_rows(named=True)))
    assert replace_nans(to_values(expression.evaluate(TABLE))) == replace_nans(expected)
    assert replace_nans(scalar_results) == replace_nans(expected)


INTEGERS = st.sampled_from([0, 1, -1, 2, 3, 10, 2**31, 2**53 + 1, 2**63 - 1, -(2**63), 2**63])
FLOATS = st.sampled_from([0.0, -0.0, 0.3, 2.5, 3.0, 2.0**53, 1e308, math.inf, math.nan])
VALUES = st.one_of(INTEGERS, FLOATS, st.none(), st.booleans(), st.sampled_from(["", "a", "é"]))
NUMBERS = st.recursive(
    st.sampled_from(["a", "b", "a", "b", "0", "3", "10", "0.3", "1e0", "9007199254740993", "null"]),
    lambda inner: st.builds("({} {} {})".format, inner, st.sampled_from("+-*/"), inner),
    max_leaves=3,
)
OPERATORS = st.sampled_from(["=", "<>", "<", "<=", ">", ">="])
LISTS = st.sampled_from(["(0, 3)", "(0.3, 2)", "(1, null)", "('a', '')", "(9007199254740993)"])
CONDITIONS = st.recursive(
    st.one_of(
        st.builds("{} {} {}".format, NUMBERS, OPERATORS, NUMBERS),
        st.builds("a {} 'a'".format, OPERATORS),
        st.builds("{} in {}".format, st.sampled_from(["a", "a + b", "b / 1"]), LISTS),
        st.builds("{} between {} and {}".format, NUMBERS, NUMBERS, NUMBERS),
        st.builds("{} is null".format, NUMBERS),
        st.sampled_from(["a", "b"]),
    ),
    lambda inner: st.one_of(
        st.builds("({}) {} ({})".format, inner, st.sampled_from(["and", "or"]), inner),
        st.builds("not ({})".format, inner),
    ),
    max_leaves=3,
)
POLARS = st.sampled_from(
    [a.is_between(b, 3, closed) for closed in ("both", "left", "right", "none")]
    + [a != b, ~a, a / b, a * math.inf, a.is_in([0, 3]), a.is_in([0.3, math.nan]), a.is_not_null()]
)


@settings(max_examples=400, derandomize=True, deadline=None, database=None)
@given(NUMBERS | CONDITIONS | POLARS, st.lists(st.tuples(VALUES, VALUES), min_size=1, max_size=4))
def test_row_result_is_independent_of_batch(source, rows):
    expression = Expression(source)
    scalar_outcomes = []
    for x, y in rows:
        scalar_outcomes.append(
            get_outcome(lambda x=x, y=y: expression.evaluate_row({"a": x, "b": y}))
        )
        assert scalar_outcomes[-1] == get_outcome(
            lambda x=x, y=y: evaluate(source, a=[x], b=[y])[0]
        )
    batch_outcome = get_outcome(
        lambda: evaluate(source, a=[x for x, _ in rows], b=[y for _, y in rows])
    )
    if "rejected" in scalar_outcomes:
        assert batch_outcome == "rejected"
    elif all(None not in row for row in rows):  # A String null is an invalid operand of `+`.
        assert batch_outcome == f"[{', '.join(scalar_outcomes)}]"
    else:
        assert batch_outcome in ("rejected", f"[{', '.join(scalar_outcomes)}]")


FUNCTION_ARGUMENTS = [
    *(None, True, 0, -3, 2**30 - 1, 2**53 + 1, -(2**63)),
    *(-0.0, 2.5, math.nan, "Ba", "ß", 2**63),
]


@pytest.mark.parametrize(
    "sql",
    [
        *("abs(a)", "length(a)", "upper(a)", "lower(a) || b", "not a", "coalesce(a, b)"),
        *("coalesce(a, 0)", "case when a > 1 then a else b end", "case when a then 'x' end"),
        *("a::bigint", "a::double", "a::varchar", "a::boolean", "a like '%a'", "a >= 2.5", "a * b"),
        *("a % b", "a // b", "a % 7"),
    ],
)
@pytest.mark.parametrize("x", FUNCTION_ARGUMENTS, ids=repr)
def test_scalar_function_matches_vectorized_path(sql, x):
    expression = Expression(sql)
    b_values = FUNCTION_ARGUMENTS[::2] if "b" in expression.columns else [None]
    actual = [get_outcome(partial(expression.evaluate_row, {"a": x, "b": y})) for y in b_values]
    expected = [get_outcome(lambda y=y: evaluate(sql, a=[x], b=[y])[0]) for y in b_values]
    assert actual == expected


@pytest.mark.parametrize(
    ("sql", "row", "expected"),
    [
        ("a > 15 and not b in ('x', 'y')", (20, "z"), True),
        ("a / b between 0.5 and 2 or a is null", (1, 0), False),
        ("a * 2 - b", (np.int32(2**30), np.float32(0.5)), 2**31 - 0.5),
        (a.is_between(1, 2) & (b != "x"), (None, "x"), False),
        ("a like 'x%' and b like '%y%'", ("xa", "aya"), True),
        ("a is null and b is not null", (pd.NA, dt.time(12)), True),
    ],
)
def test_common_expressions_use_scalar_path(sql, row, expected, monkeypatch):
    expression = Expression(sql)
    monkeypatch.delattr(pl, "DataFrame")
    assert expression.evaluate_row(dict(zip("ab", row, strict=True))) == expected


TIME_LITERALS = ["2020-01-02", "2020-01-02 12:00", "2020-01-02T12:00+09:00", "x"]


@pytest.mark.parametrize(
    "sql",
    [
        *(f"a {operator} '{text}'" for operator in ">=" for text in TIME_LITERALS),
        *("extract(day from a)", "extract(hour from a)"),
    ],
)
@pytest.mark.parametrize("zone", ["date", None, dt.UTC, ZoneInfo("UTC"), ZoneInfo("Asia/Tokyo")])
@pytest.mark.parametrize("hours", [-12, 0, 3, 12, 36])
def test_scalar_time_operation_matches_vectorized_path(sql, zone, hours):
    time = dt.datetime(2020, 1, 2) + dt.timedelta(hours=hours)
    time = time.date() if zone == "date" else time.replace(tzinfo=zone)
    actual = get_outcome(lambda: Expression(sql).evaluate_row({"a": time}))
    assert actual == get_outcome(lambda: evaluate(sql, a=pl.Series([time]))[0])


def test_fallback_result_is_cached_and_copied(monkeypatch):
    words = Expression(a.str.split(" "))
    words.evaluate_row({"a": "x y"}).clear()
    monkeypatch.delattr(pl, "DataFrame")
    assert words.evaluate_row({"a": "x y"}) == ["x", "y"]


@pytest.mark.parametrize("dtype", [pl.Int8, pl.UInt8, pl.Int32, pl.UInt64, pl.Int128])
def test_integers_of_any_width_widen(dtype):
    column = pl.Series([100, None], dtype=dtype)
    assert evaluate("a * a * a * a * a", a=column) == [10**10, None]
    assert evaluate(1 - a, a=column) == [-99, None]
    assert evaluate(-a, a=column) == [-100, None]
    assert evaluate(a**9, a=column) == [10**18, None]
    assert evaluate(a.cast(pl.Int8) + a.cast(pl.Int8), a=column) == [200, None]
    narrow_sum = pl.sum_horizontal(a.cast(pl.Int8), b.cast(pl.Int8))
    assert evaluate(narrow_sum, a=column, b=column)[0] == 200


def test_results_of_functions_widen():
    assert evaluate(a.dt.hour() * 60, a=[dt.datetime(2020, 1, 1, 23)]) == [1380]
    assert evaluate(a.str.len_chars() - 5, a=["ab"]) == [-3]
    int32_lists = pl.Series([[2**31 - 1] * 2], dtype=pl.List(pl.Int32))
    assert evaluate(a.list.sum(), a=int32_lists) == [2**32 - 2]
    assert evaluate("a % 10", a=pl.Series([2**64 - 1], dtype=pl.UInt64)) == [5]


@pytest.mark.parametrize(
    ("source", "value"),
    [
        ("a + a", 2**62),
        ("a * a * a * a * a", 2**32),
        ("a * a", 2**64),
        ("-a", -(2**63)),
        ("abs(a)", -(2**63)),
        ("a // -1", -(2**63)),
        ("power(a, 128)", 2),
        (a**63, 2),
        (-a, -(2**63)),
        (a + pl.lit(2**62) * 4, 0),
        (pl.sum_horizontal(a, a.alias("again")), 2**62),
        (a.list.sum(), [2**62, 2**62]),
    ],
)
def test_overflow_is_an_error(source, value):
    with pytest.raises(MonoidalError, match="overflows 64 bits"):
        evaluate(source, a=pl.Series([value]))
    if isinstance(value, int):
        with pytest.raises(MonoidalError, match="overflows 64 bits"):
            Expression(source).evaluate_row({"a": value})


def test_case_branch_is_evaluated_only_on_its_rows():
    assert evaluate("case when a < 10 then a * a else -1 end", a=[3, 2**62, None]) == [9, -1, -1]
    assert evaluate("case when a <> 'x' then cast(a as int) end", a=["x", "12"]) == [None, 12]


def test_cast_to_date_accepts_only_iso_8601():
    texts = ["2020-01-02", "2020-01-02 03:04", "2020-01-02T03:04:05.5"]
    assert evaluate("a::timestamp", a=texts) == list(map(dt.datetime.fromisoformat, texts))
    actual = evaluate("try_cast(a as date)", a=["01/02/2020", texts[0]])
    assert actual == [None, dt.date(2020, 1, 2)]
    with pytest.raises(MonoidalError, match="'01/02/2020' is not an ISO 8601 date"):
        evaluate("cast(a as date)", a=["01/02/2020"])


@pytest.mark.parametrize(
    "text", ["2020-01-01 12:00", "2020-01-01T11:00:00Z", "2020-01-01 13:00+02:00"]
)
def test_time_literal_uses_its_offset_or_the_column_zone(text):
    noon = pl.Series([dt.datetime(2020, 1, 1, 12)]).dt.replace_time_zone("Europe/Paris")
    assert evaluate(f"a = '{text}'", a=noon) == [True]


def test_narrow_floats_and_categories_widen():
    assert evaluate("a * a", a=pl.Series([2.0**100], dtype=pl.Float32)) == [2.0**200]
    levels = pl.Series(["low", "high"], dtype=pl.Enum(["low", "high"]))
    assert evaluate("a < 'k'", a=levels) == [False, True]
    assert evaluate("upper(a)", a=levels.cast(pl.Categorical)) == ["LOW", "HIGH"]


@pytest.mark.parametrize(
    ("source", "other"),
    [
        *((sql, "x") for sql in ("upper(a)", "a like 'x%' or true", "coalesce(upper(a), 'none')")),
        *((sql, 1.5) for sql in ("abs(a)", "round(a, 1)", "case when a > 1 then 1 else 2 end")),
        *((source, True) for source in ("a and a", ~a, "case when a then 1 else 2 end")),
        ("hour(a) * 60", dt.datetime(2020, 1, 1)),
        ("a > '2020-01-01'", dt.datetime(2020, 1, 1, tzinfo=dt.UTC)),
        ("concat(a, '!')", "x"),
        (a.struct.field("x"), {"x": 1}),
    ],
)
def test_result_for_null_is_independent_of_column_type(source, other):
    expected = evaluate(source, a=pl.Series([None, other]))[0]
    assert evaluate(source, a=[None, None]) == [expected, expected]
    assert Expression(source).evaluate_row({"a": None}) == expected


def test_mixed_columns_keep_each_value_and_its_type():
    assert repr(evaluate("a + 1", a=[2**53 + 1, 0.5, None])) == repr([2**53 + 2, 1.5, None])
    assert evaluate("a is null", a=[(1, 2), {3}, None, 2**200]) == [False, False, True, False]


def test_lists_dicts_and_aware_datetimes_evaluate_as_native_types():
    assert evaluate(a.list.sum(), a=[[1, 2], None, [0.5]]) == [3, None, 0.5]
    assert evaluate("a.x + 1", a=[{"x": 1}, {"x": 2, "y": 3}]) == [2, 3]
    assert evaluate("hour(a)", a=[dt.datetime(2020, 1, 1, 9, tzinfo=ZoneInfo("Asia/Tokyo"))]) == [9]


def test_constants_and_empty_frames_keep_the_height():
    assert evaluate("1 + 2", a=[0, 0, 0]) == [3, 3, 3]
    assert evaluate("true", a=[]) == []
    assert evaluate("case when a > 1 then a / 2 end", a=pl.Series([], dtype=pl.Int64)) == []


def test_row_wise_polars_expressions_are_supported():
    assert evaluate(pl.struct(a, twice=a * 2), a=[1]) == [{"a": 1, "twice": 2}]
    assert evaluate(a.map_elements(abs, return_dtype=pl.Int64), a=[-1, 2]) == [1, 2]
    words = a.str.split(" ").list.eval(pl.element().str.to_uppercase())
    assert evaluate(words, a=["x y"]) == [["X", "Y"]]
    assert evaluate(a.replace({1: 5}).alias("z"), a=[1, 2]) == [5, 2]
    assert evaluate('"^a.*$" + 1', **{"^a.*$": [1], "ab": [5]}) == [2]


@pytest.mark.parametrize(
    "source",
    [
        *("sum(a)", "a / max(a)", "count(*)", "row_number() over ()", "random()", "unnest(a)"),
        *("lag(a) over (order by b)", "a > all(b)", "columns('a.*')", "random() > 0.5"),
        *(a.shift(), a.cum_sum(), a.rank(), a.mean().over("b"), a.drop_nulls(), a.reverse()),
        *(a.filter(b), a.is_in(b.implode()), a.forward_fill(), a.is_duplicated(), pl.len()),
        *(a.map_batches(abs), a.str.to_date(), a + pl.Series([1, 2]), pl.all(), pl.col("a", "b")),
    ],
    ids=str,
)
def test_non_row_wise_expression_is_rejected(source):
    with pytest.raises(MonoidalError, match="one row's"):
        Expression(source)


@pytest.mark.parametrize(
    "sql",
    [
        "a in (select x from read_csv('{}'))",
        "a in (SELECT x FROM '{}')",
        "exists (from '{}')",
        "exists (/* */FROM read_csv('{}'))",
        "exists ( -- note\n from '{}')",
        "exists (values (1) union from '{}')",
        "exists (with t as (from '{}') from t)",
        "select * from '{}'",
    ],
)
def test_subquery_is_rejected_before_opening_file(sql, tmp_path):
    # If Polars opened the file, the error would be that it does not exist.
    with pytest.raises(MonoidalError, match="contains a query"):
        Expression(sql.format(tmp_path / "absent.csv"))


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("dely > 1", "no column 'dely'; did you mean 'delay'"),
        ("delay >", "cannot evaluate 'delay >'"),
        ("delay AA", "is an operator missing"),
        ("delay; drop", "unexpected token"),
        ("", "cannot evaluate"),
        ("nonesuch(delay)", "unsupported function"),
        ("delay = 'x'", "cannot compare string with numeric"),
        ("power(delay, -1)", "negative integer power"),
        (" or ".join(["delay = 1"] * 900), "over 150 conditions"),
        (a.list.eval(pl.element() * 2), "cannot be checked for overflow"),
        (5, "expected SQL text"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_invalid_expression_raises_one_line_error(source, message):
    with pytest.raises(MonoidalError, match=message) as caught:
        evaluate(source, delay=[1])
    assert "\n" not in str(caught.value)


def test_max_length_chain_pickles_and_evaluates():
    expression = pickle.loads(pickle.dumps(Expression(" or ".join(f"a = {n}" for n in range(150)))))
    assert expression.evaluate(pl.DataFrame({"a": [149, 150]})).to_list() == [True, False]


def test_identity_is_by_content_and_survives_pickling():
    def build_expressions():
        lists = [a.is_in([*range(50), middle, *range(50)]) for middle in (1, 2)]
        casts = [a.cast(pl.Int8, strict=strict) for strict in (True, False)]
        sources = ["a > 1.5", "a > 2", a > 1, a > math.inf, a > math.nan, *lists, *casts]
        return [Expression(source) for source in sources]

    expressions = build_expressions()
    assert len({expression.text for expression in expressions}) == len(expressions)
    copies = pickle.loads(pickle.dumps(expressions))
    assert copies == expressions and set(copies) == set(build_expressions())
    expected = [expression.evaluate_row({"a": 2}) for expression in expressions]
    assert [copy.evaluate_row({"a": 2}) for copy in copies] == expected


@pytest.mark.parametrize("constant", [True, 1, -3, 2**63 - 1])
@pytest.mark.parametrize("combine", [operator.add, operator.sub, operator.mul])
def test_integer_constant_with_decimals_matches_python(combine, constant):
    values = [Decimal("1.25"), Decimal("-0.07")]
    assert evaluate(combine(constant, a), a=values) == [combine(constant, x) for x in values]
    assert evaluate(combine(a, constant), a=values) == [combine(x, constant) for x in values]


@pytest.mark.parametrize("text", ["x + 0", "0 - x", "x - 0", "x * 0", "1 - x", "x * 0.1"])
def test_arithmetic_with_a_constant_gives_the_signs_of_python(text):
    values = [0.0, -0.0, -1.5]
    results = Expression(text).evaluate(pl.DataFrame({"x": values}))
    assert repr(results.to_list()) == repr([eval(text, {"x": value}) for value in values])
