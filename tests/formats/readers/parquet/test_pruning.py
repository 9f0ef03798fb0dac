"""Filter pushdown gives the rows of an unfiltered read that pass the condition, in their order."""

import io
import math
import random
import struct
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import polars as pl
import pyarrow as pa
import pytest
from thrift.Thrift import TType

from monoidal import MonoidalError
from monoidal.formats.scan_hints import ScanHints
from monoidal.values.expressions import Expression
from monoidal.values.expressions.vectorized_evaluator import cast_to_python_type, compile_vectorized
from tests.support.parquet_files import EditableFile, connect_duckdb, write_parquet
from tests.support.parquet_reading import read_results

GROUP_ROWS = 3
GROUP_COUNT = 24
CONDITIONS_PER_COLUMN = 5
LONG_PREFIX = "x" * 300  # Writers truncate longer statistics.
MIDNIGHT = datetime(2024, 3, 31)
TIMES = [MIDNIGHT + timedelta(hours=hours) for hours in (-25, -2, -1, 0, 1, 2, 24)]
TIME_CONSTANTS = ["'2024-03-31'", "date '2024-03-31'", "'2024-03-30 23:00:00'", "'2024-04-01'"]
TEXTS = ["", "a", "ab", "aé", "b", f"{LONG_PREFIX}a", f"{LONG_PREFIX}é", "é", "\uffff", "😀"]

#: The type, the values in ascending order, and the SQL constants of each column.
COLUMNS = {
    "i8": (pa.int8(), [-128, -1, 0, 1, 2, 3, 127], ["-128", "0", "2", "2.5", "300", "-300"]),
    "i64": (
        pa.int64(),
        [-(2**63), 0, 2**53, 2**53 + 1, 2**53 + 2, 2**63 - 1],
        ["0", "0.5", str(2**53 + 1), f"{2**53}.0", str(2**63 - 1), str(2**64)],
    ),
    "u32": (pa.uint32(), [0, 1, 2**31 - 1, 2**31, 2**32 - 1], ["-1", "1", str(2**31)]),
    "u64": (pa.uint64(), [0, 1, 2**63 - 1, 2**63, 2**64 - 1], ["-1", "1", str(2**63)]),
    "f32": (pa.float32(), [-1.5, -0.0, 0.0, 0.1, 2.0, math.nan], ["0", "0.1", "2", "-1.5"]),
    "f64": (
        pa.float64(),
        [-math.inf, -0.0, 0.0, 0.1, 2.0, math.inf, math.nan],
        ["0", "-0.0", "0.1", "2", "1e300", "cast('NaN' as double)"],
    ),
    "d9": (
        pa.decimal128(9, 2),
        list(map(Decimal, ["-300.00", "-0.01", "0.00", "0.05", "0.07", "1.28", "24.00"])),
        ["0", "0.05", "0.055", "-0.01", "24", "1e20"],
    ),
    "d38": (
        pa.decimal128(38, 0),
        list(map(Decimal, [1 - 10**38, -1, 0, 128, 10**38 - 1])),
        ["0", "0.5", "128"],
    ),
    "text": (pa.string(), TEXTS, [f"'{text}'" for text in TEXTS]),
    "category": (pa.dictionary(pa.int32(), pa.string()), ["a", "b", "é"], ["'a'", "'c'", "'é'"]),
    "flag": (pa.bool_(), [False, True], ["true", "false"]),
    "day": (
        pa.date32(),
        [1 - 2**31, *(date(2024, 3, day).toordinal() - 719163 for day in (29, 30, 31)), 2**31 - 1],
        ["'2024-03-30'", "date '2024-03-31'", "timestamp '2024-03-30 12:00:00'"],
    ),
    "local_ms": (pa.timestamp("ms"), [datetime(1, 1, 1), *TIMES], TIME_CONSTANTS),
    "local_ns": (pa.timestamp("ns"), TIMES, [*TIME_CONSTANTS, "date '9999-01-01'"]),
    "zoned": (
        pa.timestamp("us", "Europe/Paris"),
        [time.replace(tzinfo=UTC) for time in TIMES],
        [*TIME_CONSTANTS, "'2024-03-31 01:00:00Z'"],
    ),
}


def make_table():
    """Return a table in which each row group has a few adjacent values of each column."""
    rng = random.Random(0)
    columns = {"id": pa.array(range(GROUP_COUNT * GROUP_ROWS))}
    for name, (arrow_type, values, _) in COLUMNS.items():
        rows = []
        for _ in range(GROUP_COUNT):
            start = rng.randrange(len(values) + 1)
            candidates = values[start : start + rng.randint(1, 4)]
            if not candidates or rng.random() < 0.3:
                candidates.append(None)
            rows += rng.choices(candidates, k=GROUP_ROWS)
        columns[name] = pa.array(rows, arrow_type)
    return pa.table(columns)


def write_with_pyarrow(table, **options):
    return write_parquet(table, row_group_size=GROUP_ROWS, **options)


def write_with_polars(table):
    file = io.BytesIO()
    pl.from_arrow(table).write_parquet(file, row_group_size=GROUP_ROWS)
    return file.getvalue()


def write_with_duckdb(table, directory):
    """DuckDB's row groups have at least 2,048 rows, so each group is a file."""
    path = directory / "group.parquet"
    with connect_duckdb() as connection:
        for offset in range(0, len(table), GROUP_ROWS):
            connection.from_arrow(table.slice(offset, GROUP_ROWS)).write_parquet(str(path))
            yield path.read_bytes()


@pytest.fixture(scope="module", params=["pyarrow", "polars", "duckdb"])
def files(request, tmp_path_factory):
    table = make_table()
    if request.param == "duckdb":
        return list(write_with_duckdb(table, tmp_path_factory.mktemp("duckdb")))
    return [write_with_pyarrow(table) if request.param == "pyarrow" else write_with_polars(table)]


def make_comparison(rng, name):
    first, second = rng.choices(COLUMNS[name][2], k=2)
    operator = rng.choice(["=", "<>", "<", "<=", ">", ">="])
    negation = rng.choice(["", "not"])
    templates = [
        f"{name} {operator} {first}",
        f"{first} {operator} {name}",
        f"not ({name} {operator} {first})",
        f"{name} {negation} between {first} and {second}",
        f"{name} {negation} in ({first}, {rng.choice([second, 'null'])})",
        f"{name} is {negation} null",
    ]
    if name == "text":
        templates.append(f"{name} {negation} like {first[:-1]}%'")
    return rng.choice(templates)


def make_condition(rng, name):
    comparison = make_comparison(rng, name)
    if rng.random() < 0.6:
        return comparison
    other = make_comparison(rng, rng.choice([name, "i8"]))
    return f"{rng.choice(['', 'not'])} ({comparison} {rng.choice(['and', 'or'])} {other})"


def select_ids(frame, condition):
    """Return the ids of the rows that pass, or "error". Each node is evaluated on its own."""
    try:
        widened = pl.DataFrame([cast_to_python_type(frame[name]) for name in condition.columns])
        mask = compile_vectorized(condition.tree)(widened)
    except MonoidalError, pl.exceptions.PolarsError, pl.exceptions.PanicException:
        return "error"
    return frame["id"].filter(mask.cast(pl.Boolean)).to_list()


def read_filtered(files, condition, **options):
    """Return what `select_ids` does, after a read with pushdown, and the number of skipped rows."""
    hints = ScanHints(((condition,),), condition, condition.columns - {"id"})
    columns = tuple(sorted({"id", *condition.columns}))
    results, _ = read_results(*files, columns=columns, hints=hints, **options)
    ids = []
    for result in results:
        is_filtered = result.dropped_rows is not None
        selected = result.frame["id"] if is_filtered else select_ids(result.frame, condition)
        if isinstance(selected, str):
            return selected, 0
        ids += list(selected)
    return ids, sum(result.skipped_rows for result in results)


def read_unfiltered(files):
    return pl.concat(result.frame for result in read_results(*files)[0])


@pytest.mark.parametrize("name", COLUMNS)
def test_random_conditions_select_the_rows_of_an_unfiltered_read(files, name):
    rng = random.Random(f"{name} {len(files[0])}")
    frame = read_unfiltered(files)
    expected, actual = {}, {}
    for text in (make_condition(rng, name) for _ in range(CONDITIONS_PER_COLUMN)):
        try:
            condition = Expression(text)
        except MonoidalError:  # Polars' SQL rejects some lists of mixed types.
            continue
        expected[text] = select_ids(frame, condition)
        actual[text], _ = read_filtered(files, condition)
    assert actual == expected != {}


@pytest.mark.parametrize(
    "text",
    [
        "i8 > 2.5",
        "i64 in (0, 7)",
        "u32 >= 2147483648",
        "u64 < 2",
        "i8 >= 0 and i8 % 2 = 0 and i8 / 4 < 1",
        "f32 = 0",
        "f64 < 0.1 and f64 * 2 < 1",
        "d9 between 0.05 and 0.07",
        "d38 < 0",
        "text like 'a%'",
        "text > 'é' or text is null",
        "category = 'b'",
        "flag <> true",
        "day = '2024-03-30'",
        "local_ms < '2024-03-31'",
        "not (local_ns < date '2024-03-31')",
        "zoned >= '2024-03-31 01:00:00+00:00'",
    ],
)
def test_row_groups_are_skipped_and_rows_match_duckdb(files, text):
    table = make_table()
    relation = (
        connect_duckdb().from_arrow(table).query("rows", "from rows offset 0")
    )  # No pushdown.
    expected = [row_id for (row_id,) in relation.filter(text).select("id").order("id").fetchall()]
    ids, skipped_rows = read_filtered(files, Expression(text))
    assert ids == expected
    assert skipped_rows > 0


@pytest.mark.parametrize(
    "condition",
    [
        pl.col("i8").is_between(0, 3, closed="none"),
        ~pl.col("i8").is_between(0, 2.5),
        pl.col("i8").is_in([None, 2], nulls_equal=True),
        pl.col("f64").is_in([math.nan, -0.0]),
        ~pl.col("f64").is_between(-1, 1),
        pl.col("d9") > 0.05,
        pl.col("zoned") < datetime(2024, 3, 31, tzinfo=UTC),
        pl.col("flag"),
        ~pl.col("flag"),
        (pl.col("id") < 0) & pl.col("d38").is_between(Decimal("0.5"), 1),
    ],
    ids=str,
)
def test_polars_conditions_select_the_rows_of_an_unfiltered_read(files, condition):
    expected = select_ids(read_unfiltered(files), Expression(condition))
    assert read_filtered(files, Expression(condition))[0] == expected


@pytest.mark.parametrize(
    "text", ["id < 0 and i64 * 4 > 0", "id < 0 and cast(text as int) > 0", "id < 0 and text > 1"]
)
def test_condition_fails_even_in_row_groups_that_it_rules_out(text):
    assert read_filtered([write_with_pyarrow(make_table())], Expression(text))[0] == "error"


def test_absent_statistics_skip_nothing():
    file = write_with_pyarrow(make_table(), write_statistics=False)
    assert read_filtered([file], Expression("id = 4")) == ([4], 0)


@pytest.mark.parametrize(
    ("values", "minimum", "maximum", "text"),
    [
        (pa.array(["a", "aé", "ab"]), b"a", b"ab", "v = 'aé'"),
        (pa.array([0, 2**31, 1], pa.uint32()), b"\0\0\0\0", b"\1\0\0\0", "v > 1"),
    ],
)
def test_statistics_in_legacy_signed_order_are_ignored(values, minimum, maximum, text):
    file = EditableFile(write_with_pyarrow({"id": range(3), "v": values}))
    del file.footer[7]  # column_orders
    file.footer[6][1] = b"legacy-writer version 1.0.0"
    file.get_chunks()[1][12][1] = {1: [TType.STRING, maximum], 2: [TType.STRING, minimum]}
    assert read_filtered([file.to_bytes()], Expression(text)) == ([1], 0)


@pytest.mark.parametrize(
    ("values", "minimum", "maximum", "text"),
    [
        (["a", "é", "b"], b"a", b"\xc4", "v = 'é'"),
        ([0.0, 1.0, 2.0], struct.pack("<d", math.nan), struct.pack("<d", 2), "v = 1"),
        ([0, 1, 2], struct.pack("<q", 9), struct.pack("<q", 5), "v = 1"),
    ],
    ids=["truncated inside a character", "NaN", "inverted"],
)
def test_invalid_bounds_are_ignored(values, minimum, maximum, text):
    file = EditableFile(write_with_pyarrow({"id": range(3), "v": values}))
    file.get_chunks()[1][12][1] = {5: [TType.STRING, maximum], 6: [TType.STRING, minimum]}
    assert read_filtered([file.to_bytes()], Expression(text)) == ([1], 0)


@pytest.mark.parametrize("text", ["id > 5", "v > 5"])
def test_filtered_pages_with_too_few_rows_are_rejected(text):
    file = EditableFile(write_parquet({"id": range(30), "v": range(30)}))
    file.footer[3][1] = file.row_groups[0][3][1] = 40
    for chunk in file.get_chunks():
        chunk[5][1] = 40
    with pytest.raises(MonoidalError, match="gives 40 rows"):
        read_filtered([file.to_bytes()], Expression(text))


def test_null_markers_apply_before_the_condition():
    file = write_with_pyarrow(pa.table({"id": [0, 1], "n": [-999, 5]}))
    assert read_filtered([file], Expression("n is null"), null=("-999",)) == ([0], 0)


def test_condition_sees_the_common_type_of_all_files():
    files = [
        write_with_pyarrow(pa.table({"id": [index], "n": [value]}))
        for index, value in enumerate([2**53, 0.5])
    ]
    assert read_filtered(files, Expression(f"n = {2**53 + 1}"))[0] == [0]


def test_remote_file_is_fetched_only_where_rows_may_pass():
    rng = random.Random(0)
    table = pa.table({"id": range(30), "payload": [rng.randbytes(200_000) for _ in range(30)]})
    file = write_with_pyarrow(table)
    hints = ScanHints(((Expression("id = 16"),),))
    results, requests = read_results(file, remote=True, hints=hints)
    assert [row_id for result in results for row_id in result.frame["id"]] == [15, 16, 17]
    assert sum(stop - start for start, stop in requests) < len(file) / 3
