"""The schema of a table does not depend on the order or the grouping of its batches."""

from itertools import permutations

import polars as pl
import pytest

from monoidal.values.columns.observed_schema import ObservedSchema

FRAMES = [
    pl.DataFrame({"b": [None], "d": [1.5]}),
    pl.DataFrame({"a": [1], "b": ["x"], "d": ["y"]}),
    pl.DataFrame(schema={"c": pl.Null, "b": pl.Null}),
]


@pytest.mark.parametrize("frames", list(permutations(FRAMES)))
def test_merge_orders_columns_by_empty_batches_and_then_by_width(frames):
    schema = ObservedSchema.merge(map(ObservedSchema.from_frame, frames))
    assert schema.names == ["c", "b", "a", "d"]
    assert schema.dtypes == {"a": pl.Int64, "b": pl.String}


@pytest.mark.parametrize("frames", list(permutations(FRAMES)))
def test_headers_alone_give_the_same_column_order(frames):
    schema = ObservedSchema()
    for frame in frames:
        schema = schema.with_header(frame.columns, has_rows=frame.height > 0)
        assert set(frame.columns) <= set(schema.names)
    assert schema.names == ["c", "b", "a", "d"]
