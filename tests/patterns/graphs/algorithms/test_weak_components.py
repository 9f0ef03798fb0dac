import networkx as nx
import pytest

from monoidal.patterns import components
from tests.support.graphs import RUN_CONFIGURATIONS, create_pipeline, make_random_edges, to_networkx


@pytest.mark.parametrize(("id_type", "options"), RUN_CONFIGURATIONS)
def test_components_match_networkx(id_type, options):
    edges = make_random_edges(3, id_type=id_type)
    vertex_sets = nx.weakly_connected_components(to_networkx(edges))
    expected = {vertex: min(vertices) for vertices in vertex_sets for vertex in vertices}
    assert components(edges, engine=create_pipeline, **options).to_dict() == expected


def test_empty_graph_has_no_components():
    assert components([], engine=create_pipeline).to_dict() == {}
