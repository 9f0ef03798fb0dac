import apache_beam as beam
import pytest

from monoidal import pipelines as mp
from tests.support.pipelines import collect_elements, make_beam_pipeline


@pytest.mark.parametrize(
    "transform",
    [
        mp.Union(),
        mp.Union(all=True),
        mp.CoGroup("k"),
        *(mp.Join("k", strategy=name) for name in ("shuffle", "broadcast", "bloom", "skew")),
    ],
    ids=repr,
)
def test_operator_passes_type_checks_without_warnings(transform, caplog):
    def build(p):
        return tuple(p | label >> beam.Create([{"k": 1}]) for label in "lr") | transform

    rows = collect_elements(build, pipeline=make_beam_pipeline("--runtime_type_check"))
    assert {row["k"] for row in rows} == {1}
    assert "type hint" not in caplog.text
