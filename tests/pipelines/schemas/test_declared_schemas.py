"""`ToRows(schema=MyRow)` and `with_output_types(MyRow)`."""

import dataclasses
import enum
import math
from datetime import UTC, date, datetime
from decimal import Decimal
from typing import NamedTuple

import apache_beam as beam
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from apache_beam.utils.timestamp import Timestamp

import monoidal as m
from monoidal import patterns
from monoidal import pipelines as mp
from monoidal.pipelines.schemas.converters import make_field_converter
from monoidal.runners import pipeline
from tests.support.pipelines import collect_elements, collect_outputs, make_beam_pipeline


class Suit(enum.Enum):
    HEARTS = 1


class Sale(NamedTuple):
    shop: str
    n: int


@dataclasses.dataclass
class Total:
    n: Decimal


class Note(NamedTuple):
    shop: str
    comment: str | None


SALES = [{"t": 1, "n": 1, "shop": "a"}, {"t": 2, "n": 2, "shop": "b"}]
TOTAL = m.Record(n=m.Sum("n"))
TRANSFORMS = {
    "aggregate": lambda: mp.Aggregate(TOTAL, by="shop"),
    "rolling": lambda: mp.Rolling(m.Count(), time="t", epoch="s", window="1h"),
    "select": lambda: mp.Select("t > 0"),
    "project": lambda: mp.Project("*", z="n"),
    "distinct": mp.Distinct,
    "sort": lambda: patterns.Sort("t"),
    "rows": mp.ToRows,
    "join": lambda: mp.Join("t"),
}


@pytest.fixture(scope="module", params=["rows", "file"])
def typed_outputs(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("sales") / "sales.csv"
    path.write_text("t,n,shop\n1,1,a\n2,2,b\n")

    def build(p):
        outputs = {"read": p | mp.Read(path).with_output_types(Sale)}
        for name, create_transform in TRANSFORMS.items():
            source = mp.Read(path) if request.param == "file" else beam.Create(SALES)
            table = p | f"Source {name}" >> source
            inputs = [table, table] if name == "join" else table
            outputs[name] = inputs | name >> create_transform().with_output_types(Sale)
        assert {table.element_type for table in outputs.values()} == {Sale}
        # A consumer of one field must not prune the others from the file.
        outputs["pruned"] = outputs["join"] | mp.Project("shop")
        return outputs

    return collect_outputs(build)


@pytest.mark.parametrize("name", ["read", *TRANSFORMS])
def test_output_type_is_honored(typed_outputs, name):
    expected = [Sale("a", 1), Sale("b", 2)]
    assert repr(sorted(typed_outputs[name].elements)) == repr(expected)


def test_beam_transforms_follow_a_named_tuple(tmp_path):
    def build(p):
        rows = p | beam.Create(SALES) | mp.Aggregate(TOTAL, by="shop") | mp.ToRows(schema=Sale)
        _ = rows | beam.io.WriteToParquet(str(tmp_path / "sales"), shard_name_template="")
        return rows | beam.GroupBy("n") | beam.MapTuple(lambda n, sales: (n, list(sales)))

    groups = collect_elements(build, pipeline=make_beam_pipeline())
    assert sorted(groups) == [(1, [Sale("a", 1)]), (2, [Sale("b", 2)])]
    table = pq.read_table(tmp_path / "sales").sort_by("n")
    assert table.to_pylist() == [{"shop": "a", "n": 1}, {"shop": "b", "n": 2}]


def test_pairs_are_converted_and_decimal_holds_a_sum_past_int64():
    def build(p):
        pairs = p | beam.Create([("a", {"n": 2**62})] * 4)
        totals = pairs | mp.AggregateByKey(TOTAL).with_output_types(tuple[str, Total])
        assert totals.element_type == beam.typehints.Tuple[str, Total]
        return totals

    assert repr(collect_elements(build)) == repr([("a", Total(Decimal(2**64)))])


def test_field_that_a_known_table_lacks_fails_at_construction():
    totals = pipeline("direct") | beam.Create(SALES) | mp.Aggregate(TOTAL, by="t")
    with pytest.raises(m.MonoidalError, match="no column 'shop'"):
        _ = totals | mp.ToRows(schema=Sale)


def test_optional_field_must_be_in_some_row():
    rows = [{"shop": "a"}, {"shop": "b", "comment": "new"}]
    notes = collect_elements(lambda p: p | beam.Create(rows) | mp.ToRows(schema=Note))
    assert sorted(notes) == [("a", None), ("b", "new")]
    with pytest.raises(m.MonoidalError, match="no field 'comment'"):
        collect_elements(lambda p: p | beam.Create(SALES) | mp.ToRows(schema=Note))


@pytest.mark.parametrize("schema", [None, dict, Sale("a", 1), {"n": int}])
def test_invalid_schema_is_rejected(schema):
    with pytest.raises(m.MonoidalError, match="`schema` must be True, a NamedTuple class"):
        mp.ToRows(schema=schema)


@pytest.mark.parametrize(
    ("hint", "value", "expected"),
    [
        (float, 3, 3.0),
        (int, 3.0, 3),
        (int, np.int32(3), 3),
        (int, -(2**63), -(2**63)),
        (np.float32, 0.5, 0.5),
        (float, Decimal("NaN"), math.nan),
        (Decimal, 2**70, Decimal(2**70)),
        (Suit, 1, Suit.HEARTS),
        (list[int], {2, 1}, [1, 2]),
        (dict[str, float], {"a": 1}, {"a": 1.0}),
        (int | str, "a", "a"),
        (Sale, {"n": 1.0, "shop": "a", "other": 0}, Sale("a", 1)),
        (Timestamp, datetime(1969, 12, 31, 23, 59, 59, 1, UTC), Timestamp(micros=-999_999)),
        (Timestamp, pd.Timestamp(1, tz="UTC"), Timestamp(0, 1, 9)),
        (datetime, Timestamp(0), datetime(1970, 1, 1, tzinfo=UTC)),
    ],
)
def test_value_is_converted_to_an_equal_one(hint, value, expected):
    assert repr(make_field_converter("f", hint)(value)) == repr(expected)


@pytest.mark.parametrize(
    ("hint", "value"),
    [
        (int, 2**63),
        (int | None, 2**63),
        (int, 1.5),
        (int, math.nan),
        (int, "1"),
        (int, None),
        (np.int8, 128),
        (float, 2**53 + 1),
        (float, Decimal("0.1")),
        (np.float32, 0.1),
        (str, 1),
        (bool, 1),
        (date, datetime(2024, 1, 1, 12)),
        (Timestamp, datetime(2024, 1, 1)),
        (list[int], [1, None]),
        (list[str], "abc"),
        (Suit, 2),
        (Sale, 5),
    ],
)
def test_value_that_does_not_fit_is_rejected(hint, value):
    with pytest.raises(m.MonoidalError, match=r"the field 'f' .*; declare"):
        make_field_converter("f", hint)(value)
