"""Files of earlier releases still load, with the same results."""

from monoidal import pipelines as mp
from monoidal.catalog.registry import REGISTRY
from monoidal.formats.state_files.state_file import VERSION
from monoidal.runners import pipeline
from tests.states.add_fixtures import FIXTURE_DIRECTORY

FIXTURES = sorted(FIXTURE_DIRECTORY.glob("v*/*.state"))


def test_every_registered_aggregator_has_a_fixture():
    fixture_names = {path.stem for path in FIXTURE_DIRECTORY.glob(f"v{VERSION}/*.state")}
    assert set(REGISTRY) <= fixture_names, "run python -m tests.states.add_fixtures"


def test_every_fixture_matches_its_recorded_results(tmp_path):
    names = {path: f"{path.parent.name} {path.stem}.jsonl" for path in FIXTURES}
    with pipeline("direct") as p:
        for path, name in names.items():
            results = p | mp.ReadStates(path) | f"Results {name}" >> mp.Rollup()
            _ = results | f"Write {name}" >> mp.Write(tmp_path / name)
    assert len(names) > len(REGISTRY)
    for path, name in names.items():
        assert (tmp_path / name).read_bytes() == path.with_suffix(".jsonl").read_bytes(), path
