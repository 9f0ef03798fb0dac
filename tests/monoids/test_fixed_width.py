"""A `Monoid` with a `dtype` is compiled, and gives the same bytes on every path."""

import functools
import math
import operator
import subprocess
import sys
import types
from collections import namedtuple
from math import inf, nan

import apache_beam as beam
import duckdb
import numpy as np
import polars as pl
import pytest
from apache_beam.internal import pickler

import monoidal as m
from monoidal import pipelines as mp
from monoidal.monoids.fixed_width import FixedWidthAccumulator
from monoidal.monoids.inputs.tuple_items import TupleItems
from monoidal.monoids.state_codecs import decode_states, encode_states
from monoidal.values.columns.conversion import to_object_column, to_values
from tests.support.aggregation import (
    add_each,
    aggregate_by_group,
    build_group_states,
    build_state,
    evaluate_all_paths,
)


def merge_boxes(a, b):
    return min(a[0], b[0]), min(a[1], b[1]), max(a[2], b[2]), max(a[3], b[3])


BOXES = m.Monoid(lambda: (inf, inf, -inf, -inf), merge_boxes, commutative=True, dtype=("f8",) * 4)
BOX = m.Aggregator(BOXES, prepare=lambda p: (p[0], p[1], p[0], p[1]), name="box")
EXTENT = BOX.map_input(("lon", "lat"))


def make_sum(dtype, prepare=None, **options):
    monoid = m.Monoid(int, operator.add, commutative=True, dtype=dtype, **options)
    return m.Aggregator(monoid, prepare, name="sum")


def assert_all_paths_return(aggregator, items, expected):
    assert list(map(repr, evaluate_all_paths(aggregator, items))) == [repr(expected)] * 4


@pytest.fixture(scope="module")
def points():
    random = np.random.default_rng(0)
    lon = pl.Series(random.normal(size=900)).scatter(range(0, 900, 7), None)
    lat = random.normal(size=900).astype(np.float32)
    return pl.DataFrame({"g": random.integers(0, 300, 900), "lon": lon, "lat": lat})


def query_extents(points):
    rows = duckdb.sql(
        "select g, min(lon), min(lat), max(lon), max(lat) from points"
        " where lon is not null group by g"
    ).fetchall()
    return dict.fromkeys(points["g"], BOXES.zero()) | {row[0]: row[1:] for row in rows}


def test_grouped_tuples_equal_duckdb_without_the_scalar_path(points, monkeypatch):
    monkeypatch.setattr(FixedWidthAccumulator, "add", None)
    monkeypatch.setattr(FixedWidthAccumulator, "merge", None)
    monkeypatch.setattr(TupleItems, "values", None)
    assert aggregate_by_group(EXTENT, points) == query_extents(points)


def test_pipeline_stores_merges_and_writes_tuples(points, tmp_path):
    record = m.Record(box=EXTENT)
    for index, part in enumerate(points.iter_slices(450)):
        with beam.Pipeline(runner="FnApiRunner") as p:
            states = p | beam.Create(part.to_dicts()) | mp.Aggregate(record, by="g").states()
            states | mp.WriteStates(str(tmp_path / f"{index}.state"))
    with beam.Pipeline(runner="FnApiRunner") as p:
        results = p | mp.ReadStates(str(tmp_path / "*.state"), record) | mp.Rollup()
        results | mp.Write(str(tmp_path / "boxes.parquet"))
    written = pl.read_parquet(tmp_path / "boxes.parquet")
    assert {key: tuple(box) for key, box in written.rows()} == query_extents(points)


@pytest.mark.parametrize("dtype", [("f8", "f4"), ("f8", "i8"), ("u8", "i1"), ("i8", "?")], ids=str)
def test_tuples_are_written_as_those_of_a_plain_monoid(dtype, tmp_path):
    def make_pair(kinds, number):
        first = number + 0.5 if kinds[0] == "f8" else number << 61
        return first, {"f4": 0.25, "?": True}.get(kinds[1], -number)

    rows = [{"g": g, "pair": make_pair(dtype, g)} for g in range(1, 4 if "?" in dtype else 6)]
    zero = tuple(np.zeros(1, name).item() for name in dtype)
    extensions = "csv", "jsonl", "parquet"
    with beam.Pipeline(runner="FnApiRunner") as p:
        source = p | beam.Create(rows)
        for name, options in {"plain": {}, "compiled": {"dtype": dtype}}.items():
            greatest = m.Monoid(
                lambda: zero, lambda a, b: b if b[0] > a[0] else a, commutative=True, **options
            )
            pair = m.Aggregator(greatest).map_input("pair")
            record = m.Record(pair=pair, nested=m.Record(pair=pair))
            results = source | name >> mp.Aggregate(record, by="g")
            for extension in extensions:
                path = tmp_path / name / f"pairs.{extension}"
                path.parent.mkdir(exist_ok=True)
                results | f"{name} {extension}" >> mp.Write(str(path), order="sorted")
    plain, compiled = (
        {f.name: f.read_bytes() for f in (tmp_path / name).iterdir()}
        for name in ("plain", "compiled")
    )
    assert len(plain) == len(extensions)
    assert compiled == plain


@pytest.mark.parametrize(
    "container",
    [
        list,
        lambda rows: rows * 300,
        np.array,
        pl.Series,
        lambda rows: pl.Series(rows, dtype=pl.Array(pl.Float64, 2)),
    ],
    ids=["tuples", "many tuples", "matrix", "lists", "arrays"],
)
def test_items_may_be_tuples_or_lists(container):
    assert BOX(container([(1.0, 5.0), (3.0, 4.0)])) == (1.0, 4.0, 3.0, 5.0)


def test_row_with_a_null_element_is_skipped():
    rows = [{"lon": 1, "lat": None}, {"lon": 2, "lat": 3.5}, {"lon": None, "lat": 9.0}]
    assert_all_paths_return(EXTENT, rows, (2.0, 3.5, 2.0, 3.5))
    assert_all_paths_return(EXTENT, rows[:1], BOXES.zero())


def test_tuple_of_fields_keeps_nulls_for_other_aggregators():
    rows = [{"a": 1, "b": None}, {"a": 1, "b": "x"}, {"a": 1, "b": None}]
    counts = m.Counts().map_input(("a", pl.col("b")))
    assert evaluate_all_paths(counts, rows) == [{(1, None): 2, (1, "x"): 1}] * 4


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int64", "uint64"])
def test_integers_wrap_as_in_numpy(dtype):
    limits = np.iinfo(dtype)
    values = np.random.default_rng(0).integers(limits.min, limits.max, 600, dtype)
    assert_all_paths_return(make_sum(dtype), [None, *values.tolist()], int(values.sum(dtype=dtype)))


def test_narrow_state_does_not_wrap_inside_plus():
    saturating = m.Monoid(int, lambda a, b: min(a + b, 255), commutative=True, dtype="uint8")
    assert_all_paths_return(m.Aggregator(saturating), [200, 100], 255)


def test_float32_is_rounded_after_each_step_in_row_order():
    values = np.random.default_rng(0).normal(size=600)
    expected = float(functools.reduce(operator.add, values.astype(np.float32)))
    assert_all_paths_return(make_sum("float32"), values.tolist(), expected)


@pytest.mark.parametrize(
    ("dtype", "prepare", "values", "expected"),
    [
        ("int64", lambda x: 12 // x + 12 % x, [0, 5], 4),
        ("int64", lambda x: (1 << x) + (64 >> x), [3, 64, 70, -1] * 150, 16 * 150),
        ("float64", lambda x: 1 / x, [0.0, 2.0], inf),
        ("float64", lambda x: x / x, [0.0, 2.0], nan),
        ("uint64", lambda x: (x - 7) // 2 < 0, [2**64 - 1, 5, 2**63 + 99], 1),
        ("int64", lambda x: (x ^ 1) % 1000, [2**64 - 1, 4], 614 + 5),
    ],
    ids=["integer division", "shifts", "float division", "NaN", "type by value", "uint64"],
)
def test_arithmetic_is_the_same_on_every_path(dtype, prepare, values, expected):
    assert_all_paths_return(make_sum(dtype, prepare), values, expected)


@pytest.mark.parametrize("dtype", [pl.Int8, pl.UInt8, pl.UInt64])
def test_column_dtype_does_not_change_the_arithmetic(dtype):
    assert make_sum("int64", lambda x: min(x - 100, 0))(pl.Series([1, 2], dtype=dtype)) == -197


@pytest.mark.parametrize("values", [[0.0, -0.0], [-0.0, 0.0], [nan, 1.0], [1.0, -nan]], ids=str)
def test_stored_cells_have_one_zero_and_one_nan(values):
    least = m.Aggregator(m.Monoid(lambda: inf, np.minimum, commutative=True, dtype="float64"))
    (bound,) = least.plan.accumulators
    expected = np.array([0.0 if 0.0 in values else nan], "<f8").tobytes()
    (vectorized,) = build_group_states(least, values, [0, 0], 1)
    assert encode_states(bound, vectorized).item() == expected
    assert encode_states(bound, to_object_column([add_each(least, values)])).item() == expected


def test_mixed_tuple_is_stored_inverted_and_presented():
    monoid = m.Monoid(
        lambda: (0, 0.0, False),
        lambda a, b: (a[0] + b[0], a[1] + b[1], a[2] ^ b[2]),
        commutative=True,
        dtype=(np.int16, "float32", bool),
        inverse=lambda state: (-state[0], -state[1], state[2]),
    )
    totals = m.Aggregator(monoid, lambda x: (1, x / 2, x % 2 == 1))
    (bound,) = totals.plan.accumulators
    (states,) = build_group_states(totals, [3, 4, 6], [0, 0, 2], 3, batches=2)
    expected = [(2, 3.5, True), (0, 0.0, False), (1, 3.0, False)]
    assert to_values(totals.compute_results([states])) == expected
    assert bound.to_states(decode_states(bound, encode_states(bound, states))) == expected
    assert bound.to_states(bound.invert_groups(states)) == list(map(monoid.invert, expected))
    assert bound.compare_groups_to_zero(states).tolist() == [1, 0, 1]
    assert totals.subtract(build_state(totals, [3, 4, 6]), expected[0]) == expected[2]


def test_order_is_kept_for_a_monoid_that_is_not_commutative():
    last = m.Monoid(lambda: -1, lambda a, b: a if b < 0 else b, commutative=False, dtype=int)
    assert_all_paths_return(m.Aggregator(last), [5, 9, 2, None], 2)


def test_state_of_another_dtype_is_rejected():
    with pytest.raises(m.MonoidalError, match=r"dtype='int8'"):
        make_sum("int64").loads(make_sum("int8").dumps(1))


def compute_gcd(a, b):
    return a if b == 0 else compute_gcd(b, a % b)


def test_functions_may_call_plain_functions_and_read_constants():
    module = types.ModuleType("arithmetic")
    module.compute_gcd = compute_gcd
    weights = np.array([6, 10])

    def scale(x, factor=2):
        return x * factor

    monoid = m.Monoid(int, lambda a, b: module.compute_gcd(a, b), commutative=True, dtype="int64")
    aggregator = m.Aggregator(monoid, lambda x: scale(weights[x]))
    assert_all_paths_return(aggregator, [0, 1], 4)
    with pytest.raises(IndexError):
        aggregator(pl.Series([2]))


def test_closures_are_distinguished_by_their_values():
    def make_prepare(point_class, offset):
        return lambda x: point_class(x, offset).a

    ab, ba = namedtuple("Point", "a b"), namedtuple("Point", "b a")
    prepares = [make_prepare(ab, 1), make_prepare(ba, 1), make_prepare(ba, 2)]
    assert [make_sum("int64", prepare)([7]) for prepare in prepares] == [7, 1, 2]


def parse_digits(x):
    return int(f"{x}".split(".")[0], 16)


@pytest.mark.parametrize(
    ("prepare", "cause"),
    [
        (lambda x: x / 2, "it returns float64; expected int64"),
        (lambda x: (x, x), r"it returns \(int64, int64\); expected int64"),
        (lambda x: x + undefined, "name 'undefined' is not defined"),  # noqa: F821
        (lambda x: x.bit_length(), "Unknown attribute 'bit_length'"),
        (lambda x: parse_digits(x), r"int.*test_fixed_width.py:\d+$"),
    ],
)
@pytest.mark.parametrize("container", [list, pl.Series])
def test_compilation_error_names_function_and_cause(prepare, cause, container):
    pattern = rf"^cannot compile the prepare function <lambda> \(.*py:\d+\) for int64: .*{cause}"
    with pytest.raises(m.MonoidalError, match=pattern) as error:
        make_sum("int64", prepare)(container([1]))
    assert "\n" not in str(error.value)


def test_compilation_error_names_plus():
    with pytest.raises(m.MonoidalError, match="plus function fsum for float64 and float64"):
        m.Monoid(float, math.fsum, commutative=True, dtype="float64")([1.0])


@pytest.mark.parametrize("container", [list, pl.Series])
@pytest.mark.parametrize("value", [1.5, "1", 128, (1, 2)])
def test_value_outside_dtype_is_rejected(container, value):
    with pytest.raises(m.MonoidalError, match="expected a value of type int8"):
        make_sum("int8")(container([value]))


@pytest.mark.parametrize("items", [["a"], pl.Series(["a"]), pl.DataFrame({"x": [1]}), [2**64]])
def test_input_of_prepare_must_be_numeric(items):
    with pytest.raises(m.MonoidalError, match="convert the input with map_input"):
        make_sum("int64", abs)(items)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dtype": "str"}, "must be one of bool, int8"),
        ({"dtype": ()}, "must be one of"),
        ({"dtype": ("int64", "int64")}, "zero: expected a value of type"),
        ({"dtype": "int64", "codec": (int, int)}, "remove `codec`"),
    ],
)
def test_invalid_dtype_is_rejected(options, message):
    with pytest.raises(m.MonoidalError, match=message):
        m.Monoid(int, max, commutative=True, **options)


def test_worker_compiles_once_for_all_unpickled_copies():
    """The functions belong to a `__main__` that the worker does not have."""
    main = {"__name__": "__main__"}
    source = "def widen(x): return x * SCALE\nSCALE = 3\nprepare = lambda x: widen(x)"
    exec(source, main)
    aggregator = make_sum("int64", main["prepare"])
    assert aggregator([1]) == 3  # Compiled code must not be pickled.
    script = """
import sys, polars as pl
from apache_beam.internal import pickler
from numba.core import event
data = sys.stdin.buffer.read()
for _ in range(3):
    with event.install_recorder("numba:compile") as recorder:
        print(pickler.loads(data)(pl.Series([1, 2])), len(recorder.buffer) > 0)
"""
    output = subprocess.check_output(
        [sys.executable, "-c", script], input=pickler.dumps(aggregator)
    )
    assert output.decode().splitlines() == ["9 True", "9 False", "9 False"]


def test_kernels_of_different_closures_are_cached_separately(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    script = """
import sys, numpy as np
from monoidal.monoids.grouped_reduction import reduce_groups
from monoidal.values.columns.grouping import Groups
def make_adder(modulus):
    return lambda a, b: (a + b) % modulus
for modulus in map(int, sys.argv[1:]):
    print(reduce_groups(np.array([7, 8]), Groups.create_single(2), make_adder(modulus), 0)[0])
"""

    def run_script(*moduli):
        output = subprocess.check_output([sys.executable, "-c", script, *moduli], text=True)
        return output.split()

    def list_cache_entries():
        return {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*reduce_rows*.nbc")}

    assert run_script("4") == ["3"]
    assert run_script("7") == ["1"]
    entries = list_cache_entries()
    assert len(entries) == 2
    assert run_script("7", "4") == ["1", "3"]
    assert list_cache_entries() == entries
