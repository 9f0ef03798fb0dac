import socket
import subprocess
from pathlib import Path
from typing import NamedTuple

import apache_beam as beam
import pyarrow.parquet as pq
import pytest
from apache_beam.utils import subprocess_server
from apache_beam.yaml.yaml_transform import YamlTransform, expand_pipeline

import monoidal as m
from monoidal import pipelines as mp
from monoidal.pipelines import beam_yaml
from tests.support.pipelines import collect_elements, make_beam_pipeline

EXAMPLE = Path(__file__).parents[2] / "examples" / "orders.yaml"
PROVIDERS = {"Aggregate": beam_yaml.aggregate, "Trailing": beam_yaml.rolling}


class Count(NamedTuple):
    k: str
    n: int


@pytest.fixture(autouse=True)
def forbid_services_and_downloads(monkeypatch):
    def fail(*arguments, **_):
        pytest.fail(f"Beam YAML started a process or opened a connection: {arguments}")

    monkeypatch.setattr(subprocess_server.SubprocessServer, "start", fail)
    monkeypatch.setattr(subprocess_server.JavaJarServer, "local_jar", fail)
    monkeypatch.setattr(subprocess.Popen, "__init__", fail)
    monkeypatch.setattr(socket, "getaddrinfo", fail)
    monkeypatch.setattr(socket.socket, "connect", fail)


def test_example_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with make_beam_pipeline() as p:
        expand_pipeline(p, EXAMPLE.read_text())
    (path,) = tmp_path.glob("countries.parquet*")
    expected = {"country": "FR", "orders": 3, "customers": 2, "best_week": 60.5}
    assert pq.read_table(path).to_pylist() == [expected]


@pytest.mark.parametrize("schema", [True, Count])
def test_yaml_filter_follows_to_rows(schema):
    def build(p):
        rows = p | beam.Create([beam.Row(k=key) for key in "aab"])
        counts = rows | mp.Aggregate(m.Record(n=m.Count()), by="k") | mp.ToRows(schema=schema)
        return counts | YamlTransform("{type: Filter, config: {language: python, keep: n > 1}}")

    assert collect_elements(build, pipeline=make_beam_pipeline()) == [("a", 2)]


def test_rolling_takes_inputs_by_name():
    spec = """
        type: Trailing
        input: {events: events, labels: labels}
        config: {time: t, epoch: s, window: 1m, aggregates: {total: sum(x), half: total / 2}}
    """

    def build(p):
        events = p | "Events" >> beam.Create([beam.Row(t=1, x=5), beam.Row(t=9, x=100)])
        labels = p | "Labels" >> beam.Create([beam.Row(t=9)])
        return {"events": events, "labels": labels} | YamlTransform(spec, PROVIDERS)

    assert collect_elements(build, pipeline=make_beam_pipeline()) == [(9, 5, 2.5)]


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("{aggregates: {n: sum(usdd)}}", "no field 'usdd'; did you mean 'usd'"),
        ("{aggregates: [count()]}", "`aggregates` must map names to specs"),
        ("{aggregates: {n: count()}, bye: usd}", "unexpected argument 'bye'"),
    ],
)
def test_invalid_config_fails_at_construction(config, message):
    rows = make_beam_pipeline() | beam.Create([beam.Row(usd=1)])
    with pytest.raises(ValueError, match=message):
        _ = rows | YamlTransform(f"{{type: Aggregate, config: {config}}}", PROVIDERS)


def test_join_rejects_other_input_names():
    rows = make_beam_pipeline() | beam.Create([beam.Row(k=1)])
    with pytest.raises(m.MonoidalError, match="must be left and right; got a, b"):
        _ = {"a": rows, "b": rows} | beam_yaml.join("k")
