import datetime as dt
import uuid
from decimal import Decimal

import apache_beam as beam
import duckdb
import polars as pl
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet as pq
import pytest

from monoidal import pipelines as mp
from tests.support.avro_files import encode_avro, make_record
from tests.support.memory_file_system import install_memory_file_system
from tests.support.pipelines import collect_cases, make_beam_pipeline

TABLE = pa.table(
    {
        "n": pa.array([1, 2, None], pa.int16()),
        "id": pa.array([uuid.UUID(int=7).bytes, None, None], pa.uuid()),
        "price": pa.array([Decimal("1.50"), None, None], pa.decimal128(5, 2)),
        "wide": pa.array([Decimal(10**45), None, None], pa.decimal256(50, 0)),
        "at": pa.array([dt.datetime(2024, 1, 1), None, None], pa.timestamp("ms", "Europe/Paris")),
        "time": pa.array([dt.time(1), None, None], pa.time32("ms")),
        "size": pa.DictionaryArray.from_arrays(
            pa.array([1, 0, None], pa.int32()),
            pa.array(["S", "L"], pa.large_string()),
            ordered=True,
        ),
        "tags": pa.array([[("a", 1)], [], None], pa.map_(pa.large_string(), pa.int64())),
        "point": pa.array([[1.0, 2.0], [3.0, 4.0], None], pa.list_(pa.float64(), 2)),
    }
)


def copy_tables(*source_and_target_paths, **write_options):
    with make_beam_pipeline() as p:
        for index, (source, target) in enumerate(source_and_target_paths):
            write = mp.Write(target, **write_options)
            _ = p | f"Read {index}" >> mp.Read(source) | f"Write {index}" >> write


def test_types_are_kept_through_arrow(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pq.write_table(TABLE, "in.parquet")
    duckdb.sql("copy (select interval '14 months 3 days' as i) to 'interval.parquet'")
    copy_tables(
        ("in.parquet", "file.arrow"),
        ("in.parquet", "stream.arrows"),
        ("interval.parquet", "interval.feather"),
    )
    copy_tables(("file.arrow", "copy.arrows"), ("stream.arrows", "copy.parquet"))
    assert pa.ipc.open_file("file.arrow").read_all() == TABLE
    assert pa.ipc.open_stream("copy.arrows").read_all() == TABLE
    assert pq.read_table("copy.parquet").to_pylist() == TABLE.to_pylist()
    assert pq.read_schema("copy.parquet").types == pq.read_schema("in.parquet").types
    assert pa.ipc.open_file("interval.feather").read_all()["i"][0].as_py() == (14, 3, 0)


@pytest.mark.parametrize("extension", ["arrow", "arrows"])
def test_bytes_do_not_depend_on_the_batches(tmp_path, extension):
    frame = pl.DataFrame({"n": range(20), "b": [True, False] * 10, "s": list("ab") * 10})
    # The filter leaves the numbers in memory, under the nulls.
    frame = frame.with_columns(x=pl.when("b").then("n"), pair=pl.struct("s", "b"))
    rebuilt_frames = [pl.DataFrame([row], frame.schema) for row in reversed(frame.to_dicts())]
    with make_beam_pipeline() as p:
        for name, frames in {"one": [frame], "many": rebuilt_frames}.items():
            batches = p | f"Create {name}" >> beam.Create(list(map(mp.Batch, frames)))
            _ = batches | name >> mp.Write(tmp_path / f"{name}.{extension}")
    assert len({path.read_bytes() for path in tmp_path.glob(f"*.{extension}")}) == 1


def test_remote_avro_is_copied_to_arrow_shards(tmp_path, monkeypatch):
    objects = install_memory_file_system(monkeypatch)
    old_rows, new_rows = [{"n": n} for n in range(50)], [{"n": 50, "s": "a"}]
    objects["memory://in/day=1/a.avro"] = encode_avro(
        make_record(n="int"), old_rows, sync_interval=9
    )
    objects["memory://in/day=2/b.avro"] = encode_avro(make_record(n="long", s="string"), new_rows)
    copy_tables(
        ("memory://in/", "memory://out/"), ("memory://in/", f"{tmp_path}/out/"), format="arrow"
    )
    expected = [{"n": n, "s": None, "day": 1} for n in range(50)] + [{"n": 50, "s": "a", "day": 2}]
    paths = "memory://in/", "memory://out/"
    outputs = collect_cases({path: (mp.Read(path, split_bytes=100),) for path in paths})
    assert outputs["memory://in/"].rows == expected
    assert sorted(outputs["memory://out/"].rows, key=lambda row: row["n"]) == expected
    shards = pyarrow.dataset.dataset(tmp_path / "out", format="arrow")
    assert shards.to_table().sort_by("n").to_pylist() == expected
