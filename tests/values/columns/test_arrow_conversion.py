import datetime as dt
import uuid
from decimal import Decimal

import pyarrow as pa
import pyarrow.compute as pc
import pytest

from monoidal.values.columns.arrow_conversion import column_from_arrow, frame_from_arrow
from monoidal.values.columns.conversion import to_values

INSTANTS = [dt.datetime(2020, 1, day, tzinfo=dt.UTC) for day in (1, 2, 3)]
ZONED = pa.array(INSTANTS, pa.timestamp("us", "+05:30"))
UUIDS = [uuid.UUID(int=7**power) for power in (1, 20, 45)]
CASES = {
    "zone": (ZONED, INSTANTS),
    "dictionary": (ZONED.dictionary_encode(), INSTANTS),
    "run ends": (pc.run_end_encode(ZONED), INSTANTS),
    "uuid": (pa.array([value.bytes for value in UUIDS], pa.uuid()), list(map(str, UUIDS))),
    "date64": (
        pa.array([0, None, 0], pa.date64()),
        [dt.date(1970, 1, 1), None, dt.date(1970, 1, 1)],
    ),
    "negative scale": (
        pa.array([Decimal("1e2")] * 3, pa.decimal128(3, -2)),
        [Decimal(100)] * 3,
    ),
    "interval": (
        pa.array([(0, 1, 1000), (-1, 0, 0), (0, 0, -1)], pa.month_day_nano_interval()),
        [dt.timedelta(1, 0, 1), "P-1M0D", "P0M0DT-0.000000001S"],
    ),
}
NESTINGS = {
    "flat": (lambda array: array, lambda value: value),
    "list": (lambda array: pa.ListArray.from_arrays([0, 1, 2, 3], array), lambda value: [value]),
    "fixed list": (
        lambda array: pa.FixedSizeListArray.from_arrays(array, 1),
        lambda value: [value],
    ),
    "struct": (
        lambda array: pa.StructArray.from_arrays([array], ["a"]),
        lambda value: {"a": value},
    ),
    "map": (
        lambda array: pa.MapArray.from_arrays([0, 1, 2, 3], ["k"] * 3, array),
        lambda value: {"k": value},
    ),
}


@pytest.mark.parametrize("offset", [0, 1, 3])
@pytest.mark.parametrize("nesting", NESTINGS)
@pytest.mark.parametrize("case", CASES)
def test_sliced_and_nested_arrays_keep_their_values(case, nesting, offset):
    array, values = CASES[case]
    nest_array, nest_value = NESTINGS[nesting]
    chunks = pa.chunked_array([nest_array(array)[offset:]] * 2)
    assert to_values(column_from_arrow(chunks)) == list(map(nest_value, values[offset:])) * 2


def test_frame_keeps_names_and_height():
    table = pa.table({"": ZONED, "*": [1, 2, 3]})
    assert frame_from_arrow(table).to_dict(as_series=False) == {"": INSTANTS, "*": [1, 2, 3]}
    assert frame_from_arrow(table.select([])).shape == (3, 0)
