import datetime as dt
import math
import operator
from decimal import Decimal

import numpy as np
import polars as pl
import pytest
from hypothesis import strategies as st

import monoidal as m
from monoidal import laws
from monoidal.catalog.registry import REGISTRY
from monoidal.catalog.specs import parse_spec

FLOATS = st.floats() | st.floats(-100, 100) | st.sampled_from([0.0, -0.0, 0.1, 1.0, 2.0**53])
INTEGERS = st.integers(-3, 3) | st.integers(-(2**63), 2**63 - 1)
DECIMALS = st.decimals(-1000, 1000, places=2)
STRINGS = st.sampled_from(["", "a", "b", "é" * 9]) | st.text(max_size=20)
NUMBERS = {
    "floats": FLOATS,
    "integers": INTEGERS,
    "decimals": DECIMALS,
    "mixed": FLOATS | st.integers() | st.sampled_from([Decimal("1.0"), Decimal(1), True]),
}
KEYS = {
    "strings": STRINGS,
    "floats": FLOATS,
    "bytes": st.binary(max_size=14),
    "unsigned": st.integers(2**63 - 2, 2**63 + 2),
    "dates": st.dates(),
    "instants": st.datetimes(
        dt.datetime(1900, 1, 1), dt.datetime(2100, 1, 1), timezones=st.just(dt.UTC)
    ),
    "tuples": st.tuples(st.sampled_from([1, 1.0, float("nan"), None]), STRINGS),
}


def make_row_strategy(numbers):
    """Generate rows with the columns that the example of a registered aggregator may read."""
    columns = {"x": numbers, "y": numbers, "i": INTEGERS, "s": STRINGS, "b": st.booleans()}
    columns["t"] = st.datetimes() | st.datetimes(dt.datetime(2024, 1, 1), dt.datetime(2025, 1, 1))
    columns["v"] = st.lists(numbers | st.none(), min_size=2, max_size=2)
    return st.fixed_dictionaries({name: values | st.none() for name, values in columns.items()})


@pytest.mark.parametrize("numbers", NUMBERS)
@pytest.mark.parametrize("name", sorted(REGISTRY))
def test_registered_aggregator_satisfies_laws(name, numbers):
    aggregator = parse_spec(REGISTRY[name].example)
    reads_numbers = aggregator.plan.columns & {"x", "y", "v"}
    laws.check(aggregator, make_row_strategy(NUMBERS[numbers]), examples=20 if reads_numbers else 5)


@pytest.mark.parametrize("convert", [int, lambda unscaled: Decimal(f"{unscaled}e-18")])
def test_sums_of_128_bit_numbers_satisfy_laws(convert):
    boundaries = st.sampled_from([2**63, -(2**63) - 1, 2**64, 2**126, 10**38 - 1, 1 - 10**38])
    numbers = (boundaries | st.integers(1 - 10**38, 10**38 - 1) | st.integers(-9, 9)).map(convert)
    sums = m.Record(sum=m.Sum("x"), stddev=m.Stddev("x"), mean=m.WeightedMean("x", "y"))
    laws.check(sums, st.fixed_dictionaries({"x": numbers | st.none(), "y": FLOATS}), examples=40)


@pytest.mark.parametrize("keys", KEYS)
def test_aggregators_satisfy_laws_for_every_value_type(keys):
    record = m.Record(
        minimum=m.Min(),
        maximum=m.Max(),
        counts=m.Counts(),
        values=m.ToSet(),
        all=m.Concat(),
        sketch=m.ApproxDistinct(precision=4),
        bloom=m.Bloom(capacity=10),
    )
    laws.check(record, KEYS[keys] | st.none(), examples=20)


def test_compositions_satisfy_laws():
    longest = m.Aggregator(m.Monoid(lambda: 0, max, commutative=True), prepare=len)
    composed = m.Record(
        positive=m.Record(n=m.Count(), total=m.Sum("x")).where("x > 0"),
        scaled=m.Mean().map_input(pl.col("x") / 2).map_output(repr),
        by_text=m.ByKey("s", m.ByKey("b", m.Record(stddev=m.Stddev("x"), ys=m.ToSet("y")))),
        by_number=m.ByKey("x", longest.map_input("s")),
        callables=m.Max(lambda row: row["y"]).where(lambda row: row["b"]),
    )
    laws.check(composed, make_row_strategy(FLOATS), examples=30)


def test_check_accepts_lawful_user_monoid():
    laws.check(m.Aggregator(m.Monoid(lambda: 0, max, commutative=True), prepare=len), st.text())
    laws.check(m.Monoid(str, str.__add__, commutative=False), st.text(), examples=20)


SHARED_ZERO = []


def concat_and_clear_right(a, b):
    merged = a + b
    b.clear()
    return merged


def average_pair(a, b):
    if a is None:
        return b
    return a if b is None else (a + b) / 2


@pytest.mark.parametrize(
    ("law", "monoid", "prepare"),
    [
        (
            "associativity|commutativity|split",
            m.Monoid(lambda: None, average_pair, commutative=True),
            float,
        ),
        (
            "fresh zeros",
            m.Monoid(lambda: SHARED_ZERO, list.__add__, commutative=False),
            lambda n: [n],
        ),
        (
            "second argument",
            m.Monoid(list, concat_and_clear_right, commutative=False),
            lambda n: [n],
        ),
        ("first argument", m.Monoid(list, list.__iadd__, commutative=False), lambda n: [n]),
        ("identity", m.Monoid(lambda: 0, max, commutative=True), int),
        ("commutativity", m.Monoid(str, str.__add__, commutative=True), str),
        (
            "associativity|commutativity|split",
            m.Monoid(float, float.__add__, commutative=True),
            lambda n: n / 10,
        ),
        (
            "stored bytes",
            m.Monoid(int, int.__add__, commutative=True, codec=(int, lambda n: -n)),
            int,
        ),
    ],
)
def test_check_names_broken_law(law, monoid, prepare):
    with pytest.raises(AssertionError, match=law):
        laws.check(m.Aggregator(monoid, prepare), st.integers(-50, 50))


def test_check_detects_incorrect_vectorized_path(monkeypatch):
    monkeypatch.setattr(m.Count, "finalize_groups", lambda self, counts: counts + 1)
    with pytest.raises(AssertionError, match="vectorized path"):
        laws.check(m.Count(), st.integers())


def add_pairs(a, b):
    return a[0] + b[0], a[1] + b[1]


TENTHS = st.integers(1, 50).map(lambda n: n / 10)
FLOAT_SUM = m.Monoid(float, operator.add, commutative=True, dtype="float64")
PAIR_SUM = m.Aggregator(m.Monoid(lambda: (0, 0.0), add_pairs, commutative=True), lambda x: (1, x))


@pytest.mark.parametrize(
    "aggregator",
    [FLOAT_SUM, PAIR_SUM, m.Record(n=m.Count(), sums=m.ByKey(lambda x: x > 9, PAIR_SUM))],
    ids=["compiled", "tuple", "nested"],
)
def test_equal_accepts_rounding_errors(aggregator):
    with pytest.raises(AssertionError, match=r"associativity|commutativity|split|vectorized"):
        laws.check(aggregator, TENTHS)
    laws.check(aggregator, TENTHS, examples=20, equal=math.isclose)


def test_equal_still_detects_broken_law():
    average = m.Monoid(lambda: None, average_pair, commutative=True)
    with pytest.raises(AssertionError, match=r"associativity|commutativity|split"):
        laws.check(average, TENTHS, equal=math.isclose)


@pytest.mark.parametrize("name", [None, "vectors"])
def test_check_accepts_numpy_states(name):
    monoid = m.Monoid(lambda: np.zeros(2), np.add, commutative=True, inverse=np.negative)
    vectors = st.tuples(st.integers(0, 9), st.integers(0, 9)).map(
        lambda pair: np.array(pair, float)
    )
    laws.check(m.Aggregator(monoid, name=name), vectors, examples=10)
    tenths = m.Aggregator(m.Monoid(monoid.zero, np.add, commutative=True), lambda x: np.full(2, x))
    laws.check(m.Record(n=m.Count(), sum=tenths), TENTHS, examples=10, equal=np.allclose)
    with pytest.raises(AssertionError, match="breaks"):
        laws.check(tenths, TENTHS)


def test_check_detects_mutated_numpy_state():
    monoid = m.Monoid(lambda: np.zeros(2), operator.iadd, commutative=True)
    with pytest.raises(AssertionError, match="first argument"):
        laws.check(m.Aggregator(monoid, lambda n: np.full(2, float(n))), st.integers(1, 9))


@pytest.mark.parametrize("dtype", [None, "int64"])
def test_check_tests_the_inverse(dtype):
    def make_group(inverse):
        return m.Monoid(int, operator.add, commutative=True, inverse=inverse, dtype=dtype)

    laws.check(make_group(operator.neg), st.integers(-9, 9), examples=10)
    with pytest.raises(AssertionError, match="'inverse'"):
        laws.check(make_group(operator.pos), st.integers(-9, 9))


def test_check_detects_incorrect_vectorized_inverse(monkeypatch):
    accumulator_class = type(m.Count().plan.accumulators[0].accumulator)
    monkeypatch.setattr(accumulator_class, "invert_groups", lambda self, counts: counts)
    with pytest.raises(AssertionError, match="vectorized path"):
        laws.check(m.Count(), st.integers())


BYTE_SUM = m.Monoid(int, operator.add, commutative=True, dtype="uint8")


@pytest.mark.parametrize(
    ("aggregator", "maximum", "message"),
    [
        (BYTE_SUM, 255, r"plus\(\d+, \d+\) is \d+ in Python, but wraps to"),
        (m.ByKey(bool, m.Aggregator(BYTE_SUM)), 255, "plus"),
        (
            m.Aggregator(BYTE_SUM, operator.neg),
            9,
            r"prepare\(1\) is -1 in Python, but wraps to 255",
        ),
        (m.Monoid(int, max, commutative=True, dtype="uint8"), 999, "type uint8; got 256"),
    ],
    ids=["plus", "by key", "prepare", "input"],
)
def test_check_reports_integers_that_wrap(aggregator, maximum, message):
    with pytest.raises(AssertionError, match=f"integers do not wrap.*{message}"):
        laws.check(aggregator, st.integers(0, maximum))


def test_check_accepts_explicit_wrapping():
    checksum = m.Monoid(
        int,
        lambda a, b: (a + b) & 0xFFFF_FFFF_FFFF_FFFF,
        commutative=True,
        dtype="uint64",
        inverse=lambda state: -state & 0xFFFF_FFFF_FFFF_FFFF,
    )
    laws.check(checksum, st.integers(0, 2**64 - 1) | st.none(), examples=20)
