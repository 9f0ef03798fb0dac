import math
from datetime import UTC, date, datetime
from decimal import Decimal
from random import Random
from zoneinfo import ZoneInfo

import apache_beam as beam
import numpy as np
import polars as pl
import pytest
from apache_beam.transforms.window import FixedWindows, Sessions

import monoidal as m
from monoidal import pipelines as mp
from monoidal._internal.errors import MonoidalError
from monoidal.monoids.inputs.items import iter_rows
from monoidal.pipelines.joins.hash_join import join_frames
from monoidal.pipelines.joins.join_plan import JOIN_TYPES, JoinPlan, JoinSpec
from monoidal.runners import pipeline
from monoidal.values.columns.column_hashing import hash_column
from monoidal.values.columns.observed_schema import ObservedSchema
from monoidal.values.hashing import hash_value
from tests.support.pipelines import collect_elements, collect_outputs
from tests.support.sources import create_table
from tests.support.tables import Flight, make_random_frame, query_duckdb, to_multiset

STRATEGIES = "shuffle", "broadcast", "bloom", "skew", "adaptive"
FLOATS = [0.0, -0.0, 1.0, 2.0, 2.5, math.nan, math.inf]
WORDS = ["", "a", "A", "é", "longer than twelve bytes", "longer than twelve bytez"]
DECIMALS = [Decimal("1.00"), Decimal("2.50"), Decimal("-0.01")]
INSTANTS = [datetime(2024, 1, 1, hour, tzinfo=UTC) for hour in range(3)]
#: The dtype and the values of the left key and of the right key.
KEY_COLUMNS = [
    ((pl.Int64, [0, 1, 2, 3, -(2**63)]), (pl.Int64, [1, 2, 3, 4, -(2**63)])),
    ((pl.Int8, [0, 1, 2, -1]), (pl.UInt64, [1, 2, 2**64 - 1])),
    ((pl.Int32, [0, 1, 2, 3]), (pl.Float64, FLOATS)),
    ((pl.Float32, FLOATS), (pl.Float64, FLOATS)),
    ((pl.String, WORDS), (pl.Categorical, WORDS[1:])),
    ((pl.Decimal(9, 2), DECIMALS), (pl.Int64, [0, 1, 2])),
    ((pl.Decimal(9, 2), DECIMALS), (pl.Decimal(20, 4), DECIMALS)),
    ((pl.Datetime("ms", "UTC"), INSTANTS), (pl.Datetime("us", "UTC"), INSTANTS[1:])),
    ((pl.Date, [date(2024, 1, 1), date(1, 1, 1)]),) * 2,
    ((pl.Boolean, [True, False]),) * 2,
]


def make_frame_pair(random, key_columns, left_row_count, right_row_count):
    left_key, right_key = key_columns
    shared = {"g": (pl.Int64, range(3)), "x": (pl.String, WORDS)}
    left = make_random_frame(random, left_row_count, k=left_key, **shared)
    right = make_random_frame(
        random, right_row_count, y=(pl.Int64, range(9)), k=right_key, **shared
    )
    return left, right


def join_with_duckdb(left, right, how):
    """Return the multiset of rows of a join on `k` and `g`."""
    if how == "cross":
        query = "select l.*, r.y, r.k as k_right, r.g as g_right, r.x as x_right from l, r"
        return to_multiset(query_duckdb(query, l=left, r=right))
    if how in ("semi", "anti"):
        columns = "l.*"
    else:
        columns = "coalesce(l.k, r.k) as k, coalesce(l.g, r.g) as g, l.x, r.y, r.x as x_right"
    query = f"select {columns} from l {how} join r on l.k = r.k and l.g = r.g"
    return to_multiset(query_duckdb(query, l=left, r=right))


def create_join(how, **options):
    return mp.Join(None if how == "cross" else ["k", "g"], how, **options)


def join_rows(left_rows, right_rows, transform, workers=1):
    def build(p):
        return (p | "l" >> beam.Create(left_rows), p | "r" >> beam.Create(right_rows)) | transform

    return collect_elements(build, workers)


@pytest.mark.parametrize("how", JOIN_TYPES)
@pytest.mark.parametrize("row_counts", [(30, 12), (12, 30), None], ids=["left", "right", "tiny"])
@pytest.mark.parametrize(
    "key_columns", KEY_COLUMNS, ids=lambda columns: f"{columns[0][0]}-{columns[1][0]}"
)
def test_join_frames_matches_duckdb(key_columns, row_counts, how):
    random = Random(str((key_columns, row_counts, how)))
    row_counts = row_counts or random.choice([(0, 5), (5, 0), (0, 0), (1, 1)])
    left, right = make_frame_pair(random, key_columns, *row_counts)
    key_names = () if how == "cross" else ("k", "g")
    spec = JoinSpec(how, (key_names, key_names), "_right")
    plan = JoinPlan(spec, ObservedSchema.from_frame(left), ObservedSchema.from_frame(right))
    batches = join_frames(plan, [list(left.iter_slices(7)), list(right.iter_slices(7))])
    actual = [row for batch in batches for row in iter_rows(batch)]
    assert to_multiset(actual) == join_with_duckdb(left, right, how)


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize(
    ("representation", "how", "workers", "row_counts", "key_columns"),
    [
        *(("file", how, 3, (25, 200), KEY_COLUMNS[2]) for how in JOIN_TYPES),
        *(("rows", how, 2, (150, 40), KEY_COLUMNS[4]) for how in ("full", "anti")),
    ],
)
def test_strategy_matches_duckdb(
    strategy, representation, how, workers, row_counts, key_columns, tmp_path
):
    left, right = make_frame_pair(Random(strategy), key_columns, *row_counts)

    def build(p):
        left_table = create_table(p, "l", left, representation, tmp_path)
        right_table = create_table(p, "r", right, representation, tmp_path)
        transform = create_join(how, strategy=strategy, partitions=9)
        return {"output": (left_table, right_table) | transform}

    output = collect_outputs(build, workers)["output"]
    assert to_multiset(output.rows) == join_with_duckdb(left, right, how)
    assert set(map(type, output.elements)) == {dict if representation == "rows" else mp.Batch}


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize("empty_side", [0, 1], ids=["left", "right"])
def test_empty_side_keeps_its_columns(empty_side, strategy):
    frames = list(make_frame_pair(Random(1), KEY_COLUMNS[0], 50, 50))
    frames[empty_side] = frames[empty_side].clear()
    left, right = frames

    def build(p):
        tables = create_table(p, "l", left, "batches"), create_table(p, "r", right, "batches")
        return {"output": tables | create_join("full", strategy=strategy, partitions=3)}

    output = collect_outputs(build)["output"]
    assert to_multiset(output.rows) == join_with_duckdb(left, right, "full")
    dtypes = {"k": pl.Int64, "g": pl.Int64, "x": pl.String, "y": pl.Int64, "x_right": pl.String}
    schemas = {tuple(batch.frame.schema.items()) for batch in output.elements}
    assert schemas == {tuple(dtypes.items())}


FLIGHTS = [Flight(1, "BOS"), Flight(2, "LAX")]


@pytest.mark.parametrize(
    ("left", "right", "transform", "expected"),
    [
        pytest.param(
            FLIGHTS,
            [beam.Row(code="BOS", id=7, id_b=8)],
            mp.Join({"to": "code"}, suffix="_b"),
            [{"id": 1, "to": "BOS", "code": "BOS", "id_b_b": 7, "id_b": 8}],
            id="repeated suffix",
        ),
        pytest.param(
            FLIGHTS,
            [{"id": 1}, {"id": 2, "note": "late"}, {"note": "lost"}],
            mp.Join(how="right"),
            [
                {"id": 1, "to": "BOS", "note": None},
                {"id": 2, "to": "LAX", "note": "late"},
                {"id": None, "to": None, "note": "lost"},
            ],
            id="natural join of sparse rows",
        ),
        pytest.param(
            FLIGHTS, [], mp.Join(how="left"), list(map(Flight._asdict, FLIGHTS)), id="no rows"
        ),
        pytest.param(
            [{"k": None}, {"k": "x"}],
            [{"k": None}, {"k": None}, {"k": "x"}],
            mp.Join("k", "left"),
            [{"k": None}, {"k": "x"}],
            id="null keys",
        ),
    ],
)
def test_join_of_rows_outputs_expected_dicts(left, right, transform, expected):
    assert to_multiset(join_rows(left, right, transform)) == to_multiset(expected)


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_keys_match_by_python_equality(strategy):
    noon = datetime(2024, 1, 1, 12, tzinfo=UTC)
    keys = [1, 1.0, np.int64(1), Decimal(1), "1", 2**53 + 1, 2.0**53, 2**53, 2**70, 2.0**70, 0.5]
    keys += [(1, "a"), (1.0, "a"), noon, noon.astimezone(ZoneInfo("Asia/Tokyo")), noon.date()]
    left = [{"k": key, "a": index} for index, key in enumerate(keys)]
    right = [{"k": key, "b": index} for index, key in enumerate(keys)]
    rows = join_rows(left, right, mp.Join("k", strategy=strategy), workers=3)
    keys[2] = 1  # NumPy's `==` differs from Python's.
    expected = [(a, b) for a, x in enumerate(keys) for b, y in enumerate(keys) if x == y]
    assert sorted((row["a"], row["b"]) for row in rows) == expected


def test_integer_column_matches_float_column_exactly():
    left = [{"k": 2**53 + 1, "a": "above"}, {"k": 2**53, "a": "equal"}]
    rows = join_rows(left, [{"k": 2.0**53, "b": "float"}], mp.Join("k"), workers=3)
    assert [(row["a"], row["b"]) for row in rows] == [("equal", "float")]


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_self_join_matches_duckdb(strategy, tmp_path):
    staff = pl.DataFrame({"id": [1, 2, 3], "boss": [None, 1, 1], "name": ["a", "b", "c"]})

    def build(p):
        table = create_table(p, "staff", staff, "file", tmp_path)
        joined = (table, table) | mp.Join({"boss": "id"}, "left", strategy=strategy)
        return {"output": joined | mp.Project("name", "name_right")}

    actual = collect_outputs(build)["output"].rows
    query = "select l.name, r.name as name_right from s l left join s r on l.boss = r.id"
    assert to_multiset(actual) == to_multiset(query_duckdb(query, s=staff))


def test_only_required_columns_are_shuffled(tmp_path):
    frame = pl.DataFrame({"k": range(1000), "v": range(1000), "padding": "x" * 500})

    def build(p):
        tables = tuple(create_table(p, label, frame, "file", tmp_path) for label in "lr")
        joined = tables | mp.Join("k", strategy="shuffle")
        return {"sum": joined | mp.Aggregate(m.Sum("v_right"))}

    outputs = collect_outputs(build)
    assert outputs["sum"].rows == [{"value": 499_500}]
    assert outputs.get_counter("Join", "bytes_shuffled") == 2 * 1000 * 16


def test_rows_match_only_within_their_windows():
    def create_windowed_table(p, name, timestamps):
        rows = [beam.window.TimestampedValue({"k": 1, name: time}, time) for time in timestamps]
        table = p | name >> beam.Create(rows)
        return table | f"{name} windows" >> beam.WindowInto(beam.window.SlidingWindows(10, 5))

    def add_window_start(row, window=beam.DoFn.WindowParam):
        return int(window.start), row["a"], row["b"]

    def build(p):
        tables = create_windowed_table(p, "a", [1, 6]), create_windowed_table(p, "b", [7, 30])
        return tables | mp.Join(how="full") | beam.Map(add_window_start)

    rows = sorted(collect_elements(build, workers=2), key=lambda row: (row[0], row[1] or 0))
    assert rows == [(-5, 1, None), (0, 1, 7), (0, 6, 7), (5, 6, 7), (25, None, 30), (30, None, 30)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"how": "outter"}, "no join type 'outter'"),
        ({"strategy": "blom"}, "'bloom'"),
        ({"on": "k", "how": "cross"}, "takes no keys"),
        ({"on": [("k",)]}, "a pair of names"),
        ({"on": "kee"}, "the left table has no column 'kee'"),
        ({"on": {"key": "kee"}}, "the right table has no column 'kee'"),
        ({}, "no column in common"),
        ({"on": {"key": "text"}}, "contains numbers in one table and 'text' text in the other"),
        ({"on": {"key": "text"}, "strategy": "merge"}, "written partitioned by the keys"),
    ],
)
def test_join_rejects_invalid_options(options, message):
    with pytest.raises(MonoidalError, match=message), pipeline("direct") as p:
        left = create_table(p, "l", pl.DataFrame({"key": [1]}), "batches")
        right = create_table(p, "r", pl.DataFrame({"text": ["1"]}), "batches")
        _ = (left, right) | mp.Join(**options)


def test_join_rejects_single_table():
    table = pipeline("direct") | beam.Create([{"k": 1}])
    with pytest.raises(MonoidalError, match=r"applied as \(left, right\)"):
        _ = table | mp.Join()


@pytest.mark.parametrize(
    ("left_windows", "right_windows", "strategy", "message"),
    [
        (FixedWindows(3), FixedWindows(5), "auto", "the same windows"),
        (Sessions(5), Sessions(5), "auto", "windows that do not merge"),
        (FixedWindows(5), FixedWindows(5), "bloom", "needs the global window"),
    ],
)
def test_join_rejects_unsupported_windows(left_windows, right_windows, strategy, message):
    rows = pipeline("direct") | beam.Create([{"k": 1}])
    left = rows | "Left" >> beam.WindowInto(left_windows)
    right = rows | "Right" >> beam.WindowInto(right_windows)
    with pytest.raises(MonoidalError, match=message):
        _ = (left, right) | mp.Join(strategy=strategy)


@pytest.mark.parametrize("texts", [["1", "-7", "0"], ["1", "2.5"], ["1", str(2**63)]])
def test_decimal_key_column_hashes_like_its_values(texts):
    keys = pl.Series(map(Decimal, texts), dtype=pl.Decimal(30, 2))
    assert hash_column(keys).T.tolist() == [list(hash_value(key)) for key in keys]
