"""The sketches through the pipeline and the command line."""

import base64
import io
import json

import numpy as np
import polars as pl
import pytest

import monoidal as m
from monoidal import pipelines as mp
from monoidal.catalog.specs import parse_record
from tests.support.pipelines import collect_elements

SPECS = [
    "users=approx_distinct(user, 6)",
    "quartiles=quantile(v, [0.25, 0.75])",
    "sample=theta(user, 5)",
    "seen=bloom(user, capacity=300)",
    "counts=count_min(user, 0.05)",
    "signature=min_hash(user, 16)",
    "top=heavy_hitters(day, 7)",
]


@pytest.fixture(scope="module")
def events(tmp_path_factory):
    """Keys from very frequent to rare, of which key 3 has only nulls."""
    rng, path = np.random.default_rng(1), tmp_path_factory.mktemp("events") / "events.parquet"
    columns = {"user": rng.integers(0, 3000, 9000), "day": rng.integers(0, 7, 9000)}
    table = pl.DataFrame({"k": rng.zipf(1.5, 9000) % 60, "v": rng.random(9000), **columns})
    table = table.with_columns(pl.when(pl.col("k") != 3).then(pl.exclude("k")))
    table.write_parquet(path, row_group_size=1000)
    record = parse_record(SPECS)
    return path, {k: record(rows.to_dicts()) for (k,), rows in table.group_by("k")}


def test_multiple_workers_match_single_pass(events):
    path, expected = events
    aggregate = mp.Aggregate(parse_record(SPECS), by="k")
    rows = collect_elements(
        lambda p: p | mp.Read(path, split_bytes=20_000) | aggregate | mp.ToRows(),
        workers=3,
    )
    assert {row.pop("k"): row for row in rows} == expected


def test_printed_sketches_can_be_loaded(events, run_command):
    path, expected = events
    result = run_command("aggregate", path, "--by=k", *(f"-a{spec}" for spec in SPECS))
    rows = pl.read_csv(io.StringIO(result.assert_success())).to_dicts()
    assert [row["k"] for row in rows] == sorted(expected)
    readers = {
        "sample": lambda image: m.ThetaSketch.from_datasketches(image, precision=5),
        "seen": m.BloomFilter.from_bytes,
        "counts": m.CountMinSketch.from_bytes,
    }
    for row in rows:
        assert json.loads(row["top"]) == expected[row["k"]]["top"]
        for name, read in readers.items():
            assert read(base64.b64decode(row[name])) == expected[row["k"]][name]
