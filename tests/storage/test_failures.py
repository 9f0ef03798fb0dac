"""A failure of the storage is a one-line error, and leaves the earlier output intact."""

import errno
import itertools
import random

import polars as pl
import pytest

from monoidal.pipelines.io import storage_factory
from monoidal.runners.pipeline_options import set_storage_options
from monoidal.storage.errors import make_storage_error
from monoidal.storage.remote.hdfs import HdfsStorage
from monoidal.storage.remote.s3 import S3Storage
from tests.support.hdfs_server import run_hdfs_server
from tests.support.s3_server import READER, run_s3_server

remote = pytest.mark.remote
on_servers = pytest.mark.parametrize("store", ["s3", "hdfs"], indirect=True)
#: The options that write an output, and the command that reads it back.
OUTPUTS = {
    "file": ("-o @/out.csv", "select @/out.csv"),
    "shards": ("-o @/out/", "select @/out"),
    "hive": ("-o @/out/ --hive-by k", "select @/out --columns k,n"),
    "state": ("--save @/out.state", "merge @/out.state"),
    "sharded state": ("--save @/out.state/", "merge @/out.state"),
}
OLD_CSV, NEW_CSV = "k,n\na,1\n", "k,n\nb,2\n"


def assert_one_line_error(result, *fragments):
    message = result.assert_error()
    assert result.exit_code == 1
    assert all(fragment in message for fragment in fragments), message


@pytest.fixture
def run_on_store(run_command):
    def run_on_store(store, command, *beam_args):
        arguments = command.replace("@", store.root).split()
        return run_command(*arguments, beam_args=[*store.beam_args, *beam_args])

    return run_on_store


def prepare_job(store, run_on_store, output_options):
    """Write the earlier output, and return the command that would replace it."""
    store.write({"old.csv": OLD_CSV.encode(), "new.csv": NEW_CSV.encode()})
    command = f"aggregate @/{{}}.csv --by k -a n=sum(n) {output_options}"
    run_on_store(store, command.format("old")).assert_success()
    return command.format("new")


@pytest.mark.parametrize(
    ("path", "message"), [("s3://b/k", "monoidal[s3]"), ("gs://b/k", "monoidal[gcs]")]
)
def test_missing_extra_is_named(path, message, run_command, monkeypatch):
    monkeypatch.setattr(storage_factory, "_is_installed", lambda package: False)
    assert_one_line_error(run_command("select", path), path, message)


@pytest.mark.parametrize(
    ("beam_args", "message"), [([], "hdfs_host"), (["--hdfs_host=127.0.0.1"], "hdfs_full_urls")]
)
def test_incomplete_hdfs_options_are_named(beam_args, message, run_command):
    result = run_command("select", "hdfs://127.0.0.1:8020/a.csv", beam_args=beam_args)
    assert_one_line_error(result, message)


@remote
def test_hdfs_full_urls_are_read(open_store, hdfs_server, run_on_store):
    store = open_store("hdfs", hdfs_server)
    store.write({"a.csv": OLD_CSV.encode()})
    url = store.root.replace("hdfs://", "hdfs://127.0.0.1:8020/")
    assert run_on_store(store, f"select {url}/*.csv", "--hdfs_full_urls") == (0, OLD_CSV, "")


@remote
@pytest.mark.parametrize("root", ["hdfs://", "hdfs:///"])
def test_hdfs_root_is_written_and_read(root, open_store, hdfs_server, run_on_store):
    store = open_store("hdfs", hdfs_server)
    store.write({"a.csv": OLD_CSV.encode()})
    for output in "root.csv", "root/":
        assert run_on_store(store, f"select @/a.csv -o {root}{output}") == (0, "", "")
    assert run_on_store(store, f"select {root}root*.csv") == (0, OLD_CSV, "")
    assert run_on_store(store, f"select {root}root") == (0, OLD_CSV, "")


@remote
@pytest.mark.parametrize("output", ["shards", "sharded state"])
def test_commit_is_kept_if_the_index_source_is_not_deleted(
    output, open_store, s3_server, run_on_store, monkeypatch
):
    def remove_unless_listing(storage, path):
        if path in moved_listings:
            raise make_storage_error(errno.EIO, path)
        remove(storage, path)

    def record_move(storage, source, target):
        if target.endswith((".monoidal-shards", "_state.parquet")):
            moved_listings.append(source)
        move(storage, source, target)

    store = open_store("s3", s3_server)
    moved_listings = []
    output_options, read_command = OUTPUTS[output]
    command = prepare_job(store, run_on_store, output_options)
    remove, move = S3Storage.remove, S3Storage.move
    monkeypatch.setattr(S3Storage, "remove", remove_unless_listing)
    monkeypatch.setattr(S3Storage, "move", record_move)
    assert_one_line_error(run_on_store(store, command), "Input/output error")
    assert run_on_store(store, read_command) == (0, NEW_CSV, "")


@remote
def test_beam_options_override_the_environment(open_store, s3_server, run_on_store, monkeypatch):
    store = open_store("s3", s3_server)
    store.write({"a.csv": OLD_CSV.encode()})
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:1")
    assert (
        run_on_store(store, "select @/a.csv", f"--s3_endpoint_url={s3_server.endpoint}").stdout
        == OLD_CSV
    )


@remote
def test_s3_directory_markers_are_not_files(open_store, s3_server, run_on_store):
    store = open_store("s3", s3_server)
    store.write({"t/day=1/a.csv": OLD_CSV.encode(), "t/day=1_$folder$": b""})
    bucket, prefix = store.root.removeprefix("s3://").split("/")
    s3_server.client.put_object(Bucket=bucket, Key=f"{prefix}/t/day=2/")
    assert [entry.name for entry in store.storage.walk(store.root)] == ["a.csv"]


@remote
@pytest.mark.parametrize(
    "command",
    [
        "select s3://missing/a.csv",
        "select s3://missing/*.csv",
        "select @/a.csv -o s3://missing/out.csv",
        "select @/a.csv -o s3://missing/out/",
        "select @/a.csv --scratch s3://missing",
        "aggregate @/a.csv -a count() --save s3://missing/out.state",
        "merge s3://missing/out.state",
    ],
)
def test_missing_bucket_is_named(command, open_store, s3_server, run_on_store):
    store = open_store("s3", s3_server)
    store.write({"a.csv": OLD_CSV.encode()})
    assert_one_line_error(run_on_store(store, command), "s3://missing", "no bucket 'missing'")


@remote
@on_servers
@pytest.mark.parametrize("output", OUTPUTS)
def test_denied_write_keeps_the_earlier_output(store, output, run_on_store):
    output_options, read_command = OUTPUTS[output]
    command = prepare_job(store, run_on_store, output_options)
    files = store.list_files()
    read_only = (
        f"--s3_access_key_id={READER}",
        f"--s3_secret_access_key={READER}",
        "--hdfs_user=guest",
    )
    assert_one_line_error(run_on_store(store, command, *read_only), f"{store.root}/out", "denied")
    assert run_on_store(store, read_command) == (0, OLD_CSV, "") and store.list_files() == files


@remote
def test_denied_read_is_reported_without_the_secret(open_store, s3_server, run_on_store):
    store = open_store("s3", s3_server)
    store.write({"a.csv": OLD_CSV.encode()})
    unknown_credentials = "--s3_access_key_id=unknown", "--s3_secret_access_key=unknown-secret"
    result = run_on_store(store, "select @/a.csv", *unknown_credentials)
    assert_one_line_error(result, "a.csv", "access denied")
    assert "unknown-secret" not in result.stderr


@remote
@on_servers
@pytest.mark.parametrize("output", OUTPUTS)
def test_connection_loss_at_any_request_leaves_one_complete_output(
    store, output, run_on_store, monkeypatch
):
    """From the n-th request of the job on, the client is sent to a closed port."""
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    output_options, read_command = OUTPUTS[output]
    command = prepare_job(store, run_on_store, output_options)
    storage_type = type(store.storage)
    request = storage_type._request
    results = []
    for failing_request in itertools.count(step=3):
        request_numbers = itertools.count()

        def send_request(storage, path, numbers=request_numbers, limit=failing_request):
            if next(numbers) == limit:
                closed_port = "--s3_endpoint_url=http://127.0.0.1:1", "--hdfs_port=1"
                set_storage_options([*store.beam_args, *closed_port])
            return request(storage, path)

        with monkeypatch.context() as patch:
            patch.setattr(storage_type, "_request", send_request)
            result = run_on_store(store, command)
        exit_code, table, stderr = run_on_store(store, read_command)
        assert (exit_code, stderr) == (0, "") and table in (OLD_CSV, NEW_CSV)
        results.append(table)
        if result.exit_code == 0:
            break
        assert_one_line_error(result, store.root)
    assert results[0] == OLD_CSV and results[-1] == NEW_CSV


@remote
@pytest.mark.parametrize("system", ["s3", "hdfs"])
def test_server_killed_during_the_job_keeps_the_earlier_output(
    system, open_store, run_on_store, monkeypatch, tmp_path
):
    run_server, storage_type = {
        "s3": (run_s3_server, S3Storage),
        "hdfs": (run_hdfs_server, HdfsStorage),
    }[system]
    output = tmp_path / "out.csv"
    output.write_text(OLD_CSV)
    table = tmp_path / "table.parquet"
    pl.DataFrame({"n": random.Random(1).sample(range(1 << 40), 100_000)}).write_parquet(table)
    with run_server(tmp_path / "server") as server:
        store = open_store(system, server)
        store.write({"table.parquet": table.read_bytes()})
        stage_ranges = storage_type.stage_ranges

        def kill_and_stage(*arguments):
            server.process.kill()
            server.process.wait()
            return stage_ranges(*arguments)

        monkeypatch.setattr(storage_type, "stage_ranges", kill_and_stage)
        result = run_on_store(store, f"aggregate @/table.parquet -a sum(n) -o {output}")
    assert_one_line_error(result, "table.parquet", "127.0.0.1")
    assert output.read_text() == OLD_CSV
