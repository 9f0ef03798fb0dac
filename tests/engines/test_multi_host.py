"""A cluster on three hosts that share no working directory, with all data on an S3 server.

The head runs the S3 server, the engine's master and the driver. Two other hosts run the tasks.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest
from clusters import run_cluster
from hosts import create_hosts
from inputs import write_inputs

from tests.support.polling import wait_until
from tests.support.s3_server import BUCKET, run_s3_server

DRIVER = Path(__file__).with_name("multi_host_driver.py")
JOB_TIMEOUT_SECONDS = 900

pytestmark = pytest.mark.timeout(3 * JOB_TIMEOUT_SECONDS)


@pytest.fixture
def hosts(tmp_path, no_engine_running):
    if sys.platform != "linux" or os.geteuid() != 0:
        pytest.skip("creating network namespaces needs root on Linux")
    assert shutil.which("ip"), "creating network namespaces needs the ip command of iproute2"
    names = ["head", "worker1", "worker2"]
    with create_hosts(tmp_path / "hosts", names) as hosts, hosts[0].enter_network():
        yield dict(zip(names, hosts, strict=True))


@pytest.fixture
def s3_client(hosts, tmp_path, monkeypatch):
    write_inputs(tmp_path)
    pl.DataFrame({"uid": range(0, 16_000, 7)}).with_row_index("n").write_csv(tmp_path / "users.csv")
    with run_s3_server(tmp_path / "s3", host=hosts["head"].address) as server:
        for name, value in server.environment.items():
            monkeypatch.setenv(name, value)
        for name in ("events.parquet", "users.csv"):
            body = (tmp_path / name).read_bytes()
            server.client.put_object(Bucket=BUCKET, Key=f"input/{name}", Body=body)
        yield server.client


def read_objects(client, prefix):
    keys = [
        item["Key"] for item in client.list_objects_v2(Bucket=BUCKET, Prefix=prefix)["Contents"]
    ]
    return {
        key.removeprefix(prefix): client.get_object(Bucket=BUCKET, Key=key)["Body"].read()
        for key in keys
    }


def strip_parquet_footer(data):
    """A state file's footer has the timestamp and the random id of the save."""
    footer_size = int.from_bytes(data[-8:-4], "little") + 8
    return data[:-footer_size]


def kill_paused_host(driver, pause_file, hosts):
    wait_until(lambda: pause_file.is_symlink() or driver.poll() is not None, JOB_TIMEOUT_SECONDS)
    assert pause_file.is_symlink()
    hosts[os.readlink(pause_file)].kill_processes()


@pytest.mark.parametrize("release", ["flink-1.20", "flink-2.1", "spark-4"])
def test_outputs_equal_embedded_with_and_without_host_failure(
    release, use_release, hosts, s3_client, process_worker_flags, tmp_path
):
    head, *workers = hosts.values()

    def run_job(name, *arguments, kill_host=False):
        pause_file = tmp_path / f"{name}.paused"
        if not kill_host:
            pause_file.touch()
        command = [sys.executable, DRIVER, f"s3://{BUCKET}/{name}", pause_file, *arguments]
        driver = subprocess.Popen(head.wrap_command(command))
        if kill_host:
            kill_paused_host(driver, pause_file, hosts)
        assert driver.wait(JOB_TIMEOUT_SECONDS) == 0
        outputs = read_objects(s3_client, f"{name}/")
        return outputs | {"saved.state": strip_parquet_footer(outputs["saved.state"])}

    expected = run_job("embedded", "direct")
    assert set(expected) == {"aggregate.csv", "join.csv", "saved.state"}

    with run_cluster(release, head, workers) as cluster:
        # Keeping Python workers between stages saves minutes, and a host's workers die with it.
        flags = [*process_worker_flags, "--parallelism=2", "--environment_cache_millis=60000"]
        arguments = [use_release(release), cluster.master, *flags]

        assert run_job("intact", *arguments) == expected
        assert all((host.directory / "tmp/has-read-input").exists() for host in workers)

        assert run_job("host-failure", *arguments, kill_host=True) == expected
        assert cluster.count_workers() == 1
