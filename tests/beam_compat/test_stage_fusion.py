import apache_beam as beam
import pytest
from apache_beam.pvalue import AsSingleton
from apache_beam.runners.portability.fn_api_runner import translations

from monoidal.beam_compat import stage_fusion
from tests.support.pipelines import collect_outputs, make_beam_pipeline


def add_each_others_value():
    def build(p):
        a, b = (p | name >> beam.Impulse() | f"{name}!" >> beam.Map(lambda _: 1) for name in "ab")
        return {
            "first": a | "Add b" >> beam.Map(lambda x, y: x + y, AsSingleton(b)),
            "second": b | "Add a" >> beam.Map(lambda x, y: x + 2 * y, AsSingleton(a)),
        }

    outputs = collect_outputs(build, pipeline=make_beam_pipeline())
    return [output.elements for output in outputs.values()]


def test_sources_can_be_each_others_side_inputs():
    assert add_each_others_value() == [[2], [3]]


def test_beam_alone_fails_on_mutual_side_inputs(monkeypatch):
    monkeypatch.setattr(translations, "greedily_fuse", stage_fusion._fuse_greedily)
    with pytest.raises(AssertionError):
        add_each_others_value()
