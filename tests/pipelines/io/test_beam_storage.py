"""Sources and sinks on an object store that is reached through a Beam file system."""

import gzip
import io

import apache_beam as beam
import polars as pl
import pytest

import monoidal as m
from monoidal import pipelines as mp
from monoidal.runners import pipeline
from tests.support.memory_file_system import install_memory_file_system
from tests.support.pipelines import collect_case, make_beam_pipeline
from tests.support.states import load_results, save_states


@pytest.fixture
def objects(monkeypatch):
    return install_memory_file_system(monkeypatch)


def read_rows(path, **options):
    return collect_case(mp.Read(path, **options)).tuples


@pytest.mark.parametrize(("path", "copy_count"), [("text", 2), ("text/*.gz", 1), ("t.parquet", 1)])
def test_read_returns_the_rows_of_objects(objects, path, copy_count):
    table = pl.DataFrame({"n": range(300)})
    parquet = io.BytesIO()
    table.write_parquet(parquet, row_group_size=50)
    text = table.write_csv().encode()
    objects["memory://b/text/1.csv"] = text
    objects["memory://b/text/2.csv.gz"] = gzip.compress(text)
    objects["memory://b/text/_SUCCESS"] = b"done"
    objects["memory://b/t.parquet"] = parquet.getvalue()
    assert read_rows(f"memory://b/{path}", split_bytes=500) == table.rows() * copy_count


def test_missing_object_is_an_error(objects):
    with pytest.raises(m.MonoidalError, match="no such file or directory"):
        read_rows("memory://b/nothing")


@pytest.mark.parametrize(("name", "object_count"), [("out.parquet", 1), ("shards/", 2)])
def test_write_replaces_the_earlier_objects(objects, name, object_count):
    for value in 1, 2:
        with make_beam_pipeline() as p:
            _ = p | beam.Create([{"a": value}]) | mp.Write(f"memory://b/{name}")
    assert len(objects) == object_count
    [parquet] = (data for path, data in objects.items() if path.endswith(".parquet"))
    assert pl.read_parquet(parquet).item() == 2


def test_unknown_scheme_is_rejected():
    with pytest.raises(m.MonoidalError, match="no file system for nowhere://"):
        mp.Write("nowhere://host/out.csv")


@pytest.mark.parametrize(("total_name", "object_count"), [("total.state", 2), ("total.state/", 4)])
def test_state_is_merged_in_place(objects, total_name, object_count):
    for name in total_name, "day.state":
        save_states(f"memory://b/{name}", [{"k": 1}, {"k": 2}], m.Count(), "k")
    paths = ["memory://b/total.state", "memory://b/day*"]
    with pipeline("direct") as p:
        _ = p | mp.ReadStates(paths) | mp.WriteStates(paths[0], shard_bytes=1)
    assert load_results(paths[0]) == [{"k": 1, "value": 2}, {"k": 2, "value": 2}]
    assert len(objects) == object_count
