import apache_beam as beam
import pytest
from apache_beam.portability import common_urns

import monoidal as m
from tests.support.pipelines import make_beam_pipeline


@pytest.mark.parametrize("fanout", [None, 2])
def test_checked_combiner_is_a_composite_around_a_liftable_one(fanout):
    pipeline = make_beam_pipeline()
    combiner = beam.CombinePerKey(m.Mean("x")).with_hot_key_fanout(fanout)
    pipeline | "Pairs" >> beam.Create([("a", {"x": 1})]) | "Mean" >> combiner
    transforms = pipeline.to_runner_api().components.transforms.values()
    urns = {transform.unique_name: transform.spec.urn for transform in transforms}
    combiner_urn = common_urns.composites.COMBINE_PER_KEY.urn
    liftable_names = [name for name, urn in urns.items() if urn == combiner_urn]
    assert liftable_names
    assert all(name.startswith("Mean/Combine") for name in liftable_names)
    assert "Mean/CheckFields" in urns


def test_checked_combine_values_is_a_composite():
    pipeline = make_beam_pipeline()
    groups = pipeline | beam.Create([("a", {"x": 1})]) | beam.GroupByKey()
    groups | "Mean" >> beam.CombineValues(m.Mean("x"))
    transforms = pipeline.to_runner_api().components.transforms.values()
    combiner_urn = common_urns.combine_components.COMBINE_GROUPED_VALUES.urn
    names = [
        transform.unique_name for transform in transforms if transform.spec.urn == combiner_urn
    ]
    assert names == ["Mean/Combine"]
