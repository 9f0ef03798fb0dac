"""The vectorized codecs of state columns agree with the scalar codecs and with DataSketches."""

import math
from decimal import Decimal

import polars as pl
import pytest

import monoidal as m
from monoidal.monoids.inputs.items import Items
from monoidal.monoids.state_codecs import decode_states, encode_states
from monoidal.values.columns.conversion import to_object_column
from monoidal.values.columns.grouping import group_by_keys
from monoidal.values.encoding import encode
from tests.support.second_interpreter import RemoteModule

EXTREME_FLOATS = [0.0, -0.0, 5e-324, 1e308, 1e308, -1e308]
COLUMNS = {
    "floats": [*EXTREME_FLOATS, 0.1, -0.1, 2.0**31, 2.0**32, None, -(2.0**31)],
    "not finite": [math.inf, 1.5, -math.inf, math.inf, math.nan, None, 3.0],
    "integers": [2**63 - 1, 2**63 - 1, -(2**63), 0, 2**31, -(2**31), 2**32, None, 5, -5],
    "decimals": [Decimal("1.50"), Decimal("-1.50"), None, Decimal("99999999.99"), Decimal("0.00")],
    "booleans": [True, False, None, True],
}


def serialize_states(bound, states):
    return list(map(bound.accumulator.serialize, bound.to_states(states)))


def encode_and_verify(aggregator, values, keys):
    """Return the cells of each accumulator. Assert that both paths agree, and the round trip."""
    groups, _ = group_by_keys([pl.Series(keys)], len(keys))
    state_columns = aggregator.plan.update_groups(Items(values), groups)
    cell_columns = []
    for bound, states in zip(aggregator.plan.accumulators, state_columns, strict=True):
        cells = encode_states(bound, states)
        scalar_cells = encode_states(bound, to_object_column(bound.to_states(states)))
        assert repr(cells.to_list()) == repr(scalar_cells.to_list())
        decoded = decode_states(bound, cells)
        assert decoded.dtype != pl.Object
        assert encode(serialize_states(bound, decoded)) == encode(serialize_states(bound, states))
        cell_columns.append(cells)
    return cell_columns


@pytest.mark.parametrize("values", COLUMNS.values(), ids=COLUMNS)
@pytest.mark.parametrize("group_size", [1, 2, 3])
def test_vectorized_cells_equal_scalar_cells(values, group_size):
    stats = m.Record(n=m.Count(), variance=m.Variance(), max=m.Max(), distinct=m.ApproxDistinct())
    encode_and_verify(stats, pl.Series(values), [row // group_size for row in range(len(values))])


COUNTED_VALUES = {
    "floats": COLUMNS["floats"] + COLUMNS["not finite"] + [-math.nan, 1.0],
    "integers": [
        sign * 2**bits + step for bits in range(63) for sign in (1, -1) for step in (0, -1)
    ]
    + COLUMNS["integers"],
    "strings": ["", "é", None, "a\0", "a", *("x" * length for length in (127, 128, 256, 20_000))],
}


@pytest.mark.parametrize("values", COUNTED_VALUES.values(), ids=COUNTED_VALUES)
@pytest.mark.parametrize("group_size", [1, 7, 1000])
def test_vectorized_counts_by_value_equal_scalar_cells(values, group_size):
    values = values + values[:1] * 300
    keys = [row // group_size for row in range(len(values))]
    encode_and_verify(m.Counts(), pl.Series(values), keys)


@pytest.mark.parametrize(
    "states", [[{1: 1}, {1.5: 1}], [{1: 1, "a": 2}], [{2**64: 1}], [{"\ud800": 1}], [{1: 2**62}]]
)
def test_other_counts_by_value_are_decoded_on_the_scalar_path(states):
    (bound,) = m.Counts().plan.accumulators
    decoded = decode_states(bound, pl.Series(list(map(encode, states))))
    assert decoded.dtype == pl.Object
    assert serialize_states(bound, decoded) == states


@pytest.mark.parametrize("precision", [4, 7, 8, 12])
def test_datasketches_reads_hyperloglog_cells_of_every_size(precision):
    oracle = RemoteModule("tests.support.datasketches_oracle")
    sizes = [0, 1, 3, 4, 7, 8, 9, 24, 25, 31, 32, 63, 64, 384, 385, 1023, 1024, 5000]
    keys = [size for size in sizes for _ in range(size + 1)]
    values = pl.Series([value or None for size in sizes for value in range(size + 1)])
    (cells,) = encode_and_verify(m.ApproxDistinct(precision=precision), values, keys)
    for size, cell in zip(sizes, cells, strict=True):
        estimate = oracle.merge_hll([cell], precision).estimate
        assert estimate == pytest.approx(size, rel=3 * 1.04 / 2 ** (precision / 2))
        reference = oracle.build_hll(range(1, size + 1), precision)
        union = oracle.merge_hll([cell, reference.image], precision)
        assert union.estimate == pytest.approx(estimate, rel=0.02)
