import apache_beam as beam

from monoidal.beam_compat.portability import optimize_pipeline
from tests.support.pipelines import make_beam_pipeline


def test_optimize_pipeline_lifts_combiners():
    pipeline = make_beam_pipeline("--experiments=pre_optimize=lift_combiners")
    pipeline | beam.Create([("a", 1)]) | beam.CombinePerKey(sum)
    optimized = optimize_pipeline(pipeline.to_runner_api(), pipeline.options)
    urns = {transform.spec.urn for transform in optimized.components.transforms.values()}
    assert "beam:transform:combine_per_key_precombine:v1" in urns
