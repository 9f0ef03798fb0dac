import datetime as dt
import gzip
import io
import uuid
from decimal import Decimal

import fastavro
import polars as pl
import pytest

from monoidal import MonoidalError
from monoidal.values.columns.conversion import to_rows
from tests.support.avro_files import encode_avro, make_logical_type, make_record
from tests.support.corruption import corrupt_bytes

INSTANT = dt.datetime(2024, 2, 29, 3, 4, 5, 678000, dt.UTC)
ID = uuid.UUID(int=2**100 + 5)
ENUM = {"type": "enum", "name": "suit", "symbols": ["b", "a"]}
FIXED_UUID = make_logical_type("fixed", "uuid", name="id", size=16)
#: A type, its values, and the expected dtype.
TYPES = {
    "null": ("null", [None], pl.Null),
    "int": ("int", [-(2**31), 7], pl.Int32),
    "long": ("long", [2**63 - 1], pl.Int64),
    "float": ("float", [0.5], pl.Float32),
    "bytes": ("bytes", [b"\xff", b""], pl.Binary),
    "null first": (["null", "string"], ["é", None, ""], pl.String),
    "null last": (["boolean", "null"], [True, None], pl.Boolean),
    "one branch": (["int"], [1], pl.Int64),
    "union": (["null", "int", "string"], [1, "a", None], pl.Object),
    "numeric union": (["long", "double"], [2**53 + 1, 0.5], pl.Object),
    "uniform union": (["long", "string"], ["a", "b"], pl.String),
    "union of records": (
        [make_record("a", x="int"), make_record("b", y={"type": "map", "values": "int"})],
        [{"x": 1}, {"y": {"k": 2}}],
        pl.Object,
    ),
    "enum": (["null", ENUM], ["a", None, "b"], pl.Categorical),
    "map": (
        ["null", {"type": "map", "values": ["null", "long"]}],
        [{"a": 1, "b": None}, None, {}],
        pl.Map(pl.String, pl.Int64),
    ),
    "array": ({"type": "array", "items": ENUM}, [["a"], []], pl.List(pl.Categorical)),
    "named types": (
        make_record("n.pair", a=make_record("point", x="int"), b="point", c=["null", "n.point"]),
        [{"a": {"x": 1}, "b": {"x": 2}, "c": None}],
        pl.Struct(dict.fromkeys("abc", pl.Struct({"x": pl.Int32}))),
    ),
    "fixed": ({"type": "fixed", "name": "two", "size": 2}, [b"ab"], pl.Binary),
    "decimal": (
        make_logical_type("bytes", "decimal", precision=9, scale=2),
        [Decimal("-1.25")],
        pl.Decimal(9, 2),
    ),
    "fixed decimal": (
        make_logical_type("fixed", "decimal", name="d", size=8, precision=18, scale=0),
        [Decimal(-7)],
        pl.Decimal(18, 0),
    ),
    "BIGNUMERIC": (
        make_logical_type("bytes", "decimal", precision=77, scale=38),
        [Decimal(f"{'5' * 39}.{'1' * 38}")],
        pl.Object,
    ),
    "date": (make_logical_type("int", "date"), [INSTANT.date()], pl.Date),
    "time-millis": (make_logical_type("int", "time-millis"), [INSTANT.time()], pl.Time),
    "time-micros": (make_logical_type("long", "time-micros"), [INSTANT.time()], pl.Time),
    "instant": (make_logical_type("long", "timestamp-millis"), [INSTANT], pl.Datetime("ms", "UTC")),
    "local timestamp": (
        make_logical_type("long", "local-timestamp-micros"),
        [INSTANT.replace(tzinfo=None)],
        pl.Datetime("us"),
    ),
    "unknown logical type": (make_logical_type("string", "datetime"), ["x"], pl.String),
}
#: Types that fastavro reads differently: a type, the written value, and the expected value.
CONVERTED_TYPES = {
    "uuid": (make_logical_type("string", "uuid"), ID, str(ID)),
    "fixed uuid": ({"type": "array", "items": ["null", FIXED_UUID]}, [ID.bytes], [str(ID)]),
    "nanoseconds": (
        make_logical_type("long", "timestamp-nanos"),
        1000,
        dt.datetime(1970, 1, 1, 0, 0, 0, 1, dt.UTC),
    ),
    "duration": (
        make_logical_type("fixed", "duration", name="d", size=12),
        bytes([0, 0, 0, 0, 1, 0, 0, 0, 5, 0, 0, 0]),
        dt.timedelta(days=1, milliseconds=5),
    ),
    "empty record": (make_record("empty"), {}, "{}"),
    "nested null": (make_record("r", a="null"), {"a": None}, '{"a":null}'),
    "recursive": (
        make_record("node", n="int", next=["null", "node"]),
        {"n": 1, "next": {"n": 2, "next": None}},
        '{"n":1,"next":{"n":2,"next":null}}',
    ),
    "recursive row": (
        ["null", "row"],
        {"v": None, "last": 1},
        '{"v":null,"last":1}',
    ),
}
SCHEMA = make_record(n="long", s=["null", "string"], e=ENUM, a={"type": "array", "items": "int"})
RECORDS = [
    {"n": n, "s": f"text {n}" if n % 3 else None, "e": "ab"[n % 2], "a": [n] * (n % 3)}
    for n in range(200)
]
FILE = encode_avro(SCHEMA, RECORDS, sync_interval=300)


@pytest.fixture
def read_rows(read_results):
    def read_rows(*contents, suffix=".avro", **options):
        results = read_results(*contents, suffix=suffix, **options)
        assert len({repr(result.frame.schema) for result in results}) == 1
        return [row for result in results for row in to_rows(result.frame)]

    return read_rows


@pytest.mark.parametrize("name", TYPES)
def test_values_equal_those_of_fastavro(read_results, read_rows, name):
    field_type, values, dtype = TYPES[name]
    records = [{"v": value, "last": 7} for value in values]
    file = encode_avro(make_record(v=field_type, last="int"), records, sync_interval=1)
    assert list(fastavro.reader(io.BytesIO(file))) == records
    assert read_rows(file, split_bytes=20) == records
    assert read_results(file, suffix=".avro")[0].frame.schema["v"] == dtype
    assert read_rows(file, columns=("last",)) == [{"last": 7}] * len(values)


@pytest.mark.parametrize("name", CONVERTED_TYPES)
def test_value_is_converted(read_rows, name):
    field_type, value, expected = CONVERTED_TYPES[name]
    file = encode_avro(make_record(v=field_type, last="int"), [{"v": value, "last": 7}] * 2)
    assert read_rows(file) == [{"v": expected, "last": 7}] * 2


@pytest.mark.parametrize("codec", ["null", "deflate", "snappy", "zstandard", "bzip2", "xz"])
def test_codec_is_read(read_rows, codec):
    assert read_rows(encode_avro(SCHEMA, RECORDS, codec=codec, sync_interval=500)) == RECORDS


@pytest.mark.parametrize("split_bytes", [7, 16, 100, 333, 1000])
def test_each_block_is_in_one_split(read_rows, split_bytes):
    assert read_rows(FILE, split_bytes=split_bytes) == RECORDS


def test_file_of_polars_is_detected_without_a_suffix(read_rows):
    file = io.BytesIO()
    pl.DataFrame({"a b": [1, None]}).write_avro(file, compression="snappy")
    assert read_rows(file.getvalue(), suffix="") == [{"a b": 1}, {"a b": None}]


def test_rows_are_counted_without_columns(read_results):
    assert sum(each.frame.height for each in read_results(FILE, suffix=".avro", columns=())) == 200


def test_file_without_records_has_its_columns(read_frame):
    assert read_frame(encode_avro(SCHEMA, []), suffix=".avro").columns == ["n", "s", "e", "a"]


def test_values_that_are_not_records_are_one_column(read_rows):
    assert read_rows(encode_avro("string", ["a"])) == [{"value": "a"}]


def make_evolved_files():
    money = make_logical_type("bytes", "decimal", precision=4, scale=1)
    old_schema = make_record(id="int", city="string", legacy="int", geo=make_record("g", x="int"))
    new_schema = make_record(
        town="string",
        id="long",
        geo=make_record("g", x="long", y=["null", "int"]),
        note=["null", "string"],
        tier=ENUM,
        fee=money,
        tags={"type": "map", "values": "int"},
    )
    new_schema["fields"][0]["aliases"] = ["city"]
    for field, default in zip(new_schema["fields"][3:], [None, "a", "\xff", {}], strict=True):
        field["default"] = default
    old_row = {"id": 1, "city": "Oslo", "legacy": 5, "geo": {"x": 1}}
    new_row = {"town": "Rome", "id": 2**40, "geo": {"x": 2, "y": 3}, "note": "n", "tier": "b"}
    new_row |= {"fee": Decimal("2.5"), "tags": {"k": 1}}
    return encode_avro(old_schema, [old_row]), encode_avro(new_schema, [new_row]), new_row


@pytest.mark.parametrize("split_bytes", [50, 1 << 20])
@pytest.mark.parametrize("step", [1, -1])
def test_evolved_schemas_are_merged(read_rows, split_bytes, step):
    *files, new_row = make_evolved_files()
    old_row = {"id": 1, "town": "Oslo", "legacy": 5, "geo": {"x": 1, "y": None}, "note": None}
    old_row |= {"tier": "a", "fee": Decimal("-0.1"), "tags": {}}
    expected = [old_row, new_row | {"legacy": None}]
    assert read_rows(*files[::step], split_bytes=split_bytes) == expected[::step]


def test_renamed_column_is_selected_by_either_name(read_rows):
    *files, _ = make_evolved_files()
    assert read_rows(*files, columns=("city", "TOWN", "note")) == [
        {"city": "Oslo", "TOWN": "Oslo", "note": None},
        {"city": "Rome", "TOWN": "Rome", "note": "n"},
    ]
    with pytest.raises(MonoidalError, match="no column 'nte'; did you mean 'note'"):
        read_rows(*files, columns=("nte",))


def test_incompatible_schemas_are_an_error(read_rows):
    def encode_field(field_type, **attributes):
        schema = make_record(v=field_type)
        schema["fields"][0] |= attributes
        return encode_avro(schema, [])

    with pytest.raises(MonoidalError, match=r"001\.avro: column 'v' is String, but Int32"):
        read_rows(encode_field("int"), encode_field("string"))
    with pytest.raises(MonoidalError, match="different defaults for the column 'v'"):
        read_rows(FILE, encode_field("int", default=1), encode_field("int", default=2))


FIRST_BLOCK = FILE.index(FILE[-16:]) + 16


def replace_byte(offset, value):
    return FILE[:offset] + bytes([value]) + FILE[offset + 1 :]


DAMAGED_FILES = {
    "empty": b"",
    "text": b"a,b\n1,2\n",
    "truncated header": FILE[:50],
    "truncated block": FILE[:-30],
    "truncated marker": FILE[:-1],
    "trailing bytes": FILE + b"\0",
    "marker": replace_byte(FILE.index(FILE[-16:], len(FILE) // 2), 0),
    "lower count": replace_byte(FIRST_BLOCK, FILE[FIRST_BLOCK] - 2),
    "higher count": replace_byte(FIRST_BLOCK, FILE[FIRST_BLOCK] + 2),
    "zero count": replace_byte(FIRST_BLOCK, 0),
    "negative count": replace_byte(FIRST_BLOCK, 1),
    "invalid UTF-8": FILE.replace(b"text 50", b"text\xff50"),
    "unknown type": FILE.replace(b'"long"', b'"lung"'),
    "unknown codec": FILE.replace(b"codec\x08null", b"codec\x08lzo!"),
    "checksum": encode_avro(SCHEMA, RECORDS, codec="snappy").replace(b"text", b"test", 1),
}


@pytest.mark.parametrize("split_bytes", [200, 1 << 20])
@pytest.mark.parametrize("name", DAMAGED_FILES)
def test_damaged_file_is_an_error(read_rows, name, split_bytes):
    with pytest.raises(MonoidalError, match=r"^\S+000\.avro cannot be read as Avro: .+$"):
        read_rows(DAMAGED_FILES[name], split_bytes=split_bytes)


def test_changed_byte_loses_no_row(read_results, capfd):
    def count_rows(data):
        try:
            return sum(result.frame.height for result in read_results(data, suffix=".avro"))
        except MonoidalError:
            return "error"

    assert set(map(count_rows, corrupt_bytes(FILE, 300))) == {"error", len(RECORDS)}
    assert not capfd.readouterr().err


def test_compressed_file_is_an_error(read_rows):
    with pytest.raises(MonoidalError, match="is an Avro file, not text; decompress it"):
        read_rows(gzip.compress(FILE), suffix=".avro.gz")
