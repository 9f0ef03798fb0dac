import apache_beam as beam

from monoidal.beam_compat.multi_input import MultiInputTransform
from tests.support.pipelines import collect_elements


class Concatenate(MultiInputTransform):
    def expand(self, tables):
        return tables | beam.Flatten()


def test_list_of_pcollections_is_applied_in_their_pipeline():
    def build(p):
        return [p | name >> beam.Create([name]) for name in "ab"] | Concatenate()

    assert sorted(collect_elements(build)) == ["a", "b"]
