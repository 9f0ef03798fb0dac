"""The traversals match the structure of Beam's `AppliedPTransform` tree."""

from types import SimpleNamespace

import apache_beam as beam
import pytest

from monoidal.beam_compat import pipeline_graph
from tests.support.pipelines import make_beam_pipeline


class Composite(beam.PTransform):
    def expand(self, table):
        return table | beam.Map(repr) | beam.Map(str)


def is_composite(transform):
    return isinstance(transform, Composite)


@pytest.fixture
def graph():
    pipeline = make_beam_pipeline()
    source = pipeline | "Source" >> beam.Impulse()
    side = pipeline | "Side" >> beam.Impulse()
    composed = source | Composite()
    output = composed | beam.Map(max, beam.pvalue.AsSingleton(side))
    return SimpleNamespace(source=source, side=side, composed=composed, output=output)


def test_iter_steps_yields_composites_before_their_parts(graph):
    steps = pipeline_graph.iter_steps(pipeline_graph.get_root_step(graph.source.pipeline))
    labels = [step.transform.label for step in steps]
    assert labels == ["Impulse", "Impulse", "Composite", "Map(repr)", "Map(str)", "Map(max)"]


def test_producer_has_its_inputs_and_outputs(graph):
    step = pipeline_graph.get_producer(graph.output)
    assert step.inputs == [graph.composed]
    assert step.side_inputs == [graph.side]
    assert step.outputs == [graph.output]


def test_outermost_producer_is_the_composite(graph):
    assert pipeline_graph.get_producer(graph.composed).transform.label == "Map(str)"
    step = pipeline_graph.find_outermost_producer(graph.composed, is_composite)
    assert step.inputs == [graph.source]
    assert pipeline_graph.find_outermost_producer(graph.output, is_composite) is None


def test_iter_consumers_yields_matching_steps_and_none_for_others(graph):
    [step] = pipeline_graph.iter_consumers(graph.source, is_composite)
    assert step.outputs == [graph.composed]
    assert list(pipeline_graph.iter_consumers(graph.source, lambda _: False)) == [None]
    assert list(pipeline_graph.iter_consumers(graph.side, is_composite)) == [None]
    assert list(pipeline_graph.iter_consumers(graph.output, is_composite)) == []


def test_iter_consumers_sees_a_step_that_is_applied_later(graph):
    assert list(pipeline_graph.iter_consumers(graph.output, is_composite)) == []
    _ = graph.output | "Later" >> beam.Map(str)
    assert list(pipeline_graph.iter_consumers(graph.output, is_composite)) == [None]


@pytest.mark.parametrize("follow_side_inputs", [False, True])
def test_upstream_tables_include_the_sources(graph, follow_side_inputs):
    tables = pipeline_graph.find_upstream_tables(
        graph.output, follow_side_inputs=follow_side_inputs
    )
    expected = {graph.source, graph.side} if follow_side_inputs else {graph.source}
    assert set(filter(pipeline_graph.is_source, tables)) == expected
