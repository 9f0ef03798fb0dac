"""The analyses that share `UpstreamAnalysis`, on pipelines with branches."""

import apache_beam as beam
import pytest

from monoidal import pipelines as mp
from monoidal.pipelines.pushdown.filters import get_row_filters
from monoidal.pipelines.pushdown.projection import get_required_columns
from tests.support.pipelines import make_beam_pipeline


class ReturnsInput(beam.PTransform):
    def needed_columns(self, downstream):
        return downstream | {"z"}

    def expand(self, table):
        return table


def apply_branches(branches):
    source = make_beam_pipeline() | beam.Create([{"x": 1, "y": 2, "z": 3}])
    for branch_index, transforms in enumerate(branches):
        table = source
        for step_index, transform in enumerate(transforms):
            table |= f"Step {branch_index}.{step_index}" >> transform
    return source


@pytest.mark.parametrize(
    ("branches", "expected"),
    [
        ([], None),
        ([[mp.Select("y > 1")]], None),
        ([[mp.Select("y > 1"), mp.Project("x")]], {"x", "y"}),
        ([[mp.Project("x")], [mp.Project("y")]], {"x", "y"}),
        ([[mp.Project("x")], [beam.Map(str)]], None),
        ([[ReturnsInput(), mp.Project("x")]], {"x", "z"}),
    ],
)
def test_required_columns_are_the_union_over_consumers(branches, expected):
    assert get_required_columns(apply_branches(branches)) == expected


@pytest.mark.parametrize(
    ("branches", "expected"),
    [
        ([], [[]]),
        ([[mp.Select("x > 1"), mp.Select("y > 1")]], [["x", "y"]]),
        ([[mp.Select("x > 1")], [mp.Select("y > 1")]], [["x"], ["y"]]),
        ([[mp.Select("x > 1")], [beam.Map(str)]], [[]]),
        ([[mp.Select(bool), mp.Select("x > 1")]], [[]]),
    ],
)
def test_row_filters_are_listed_for_each_consumer(branches, expected):
    filters = get_row_filters(apply_branches(branches))
    actual = [[name for condition in chain for name in condition.columns] for chain in filters]
    assert actual == expected
