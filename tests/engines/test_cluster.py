"""`master=` against a real Flink session cluster and a standalone Spark one, both on loopback."""

import time

import apache_beam as beam
import pytest
import yaml
from clusters import FREQUENT_HEARTBEAT_CHECKS, run_cluster
from hosts import LoopbackHost
from releases import RELEASES, get_runner

import monoidal as m
from monoidal import pipelines as mp
from monoidal.runners import counters, pipeline, stop_engine
from monoidal.runners.portable import java


@pytest.mark.parametrize("release", RELEASES)
def test_job_runs_on_cluster(release, local_downloads, use_release, tmp_path, no_engine_running):
    """Monoidal chooses the job server, except for Spark 4, for which Beam's SDK names none."""
    runner = use_release(release) if release == "spark-4" else get_runner(release)
    # These arguments precede an executor's main class, which restricts it to loopback too.
    _, *flags, _, _, source, _ = java.build_loopback_command("java", [], [], "", tmp_path)
    executor_flags = f"-Dspark.executor.extraJavaOptions={' '.join([*flags, source])}"
    (tmp_path / "in.csv").write_text("k,v\n" + "".join(f"{n % 2},{n}\n" for n in range(101)))

    host = LoopbackHost(tmp_path)
    with run_cluster(release, host, [host]) as cluster:
        options = {"parallelism": 2, "job_server_jvm_properties": [executor_flags]}
        with pipeline(runner, master=cluster.master, workers=2, **options) as p:
            table = p | mp.Read(tmp_path / "in.csv") | mp.Aggregate(m.Sum("v"), by="k")
            table | mp.Write(tmp_path / "out.csv")
        stop_engine()
        assert cluster.count_jobs() == 1
    assert (tmp_path / "out.csv").read_text() == "k,value\n0,2550\n1,2500\n"


def assert_outlasts_heartbeat_timeout(runner, directory, master=None):
    """Flink cancels a job whose client sends no heartbeat, by default after three minutes."""

    def sleep_past_timeout(_):
        time.sleep(20)
        beam.metrics.Metrics.counter("monoidal", "rows_in").inc()

    config = {"client.heartbeat.timeout": "15s", "client.heartbeat.interval": "5s"}
    directory.mkdir()
    (directory / "config.yaml").write_text(yaml.safe_dump(config | FREQUENT_HEARTBEAT_CHECKS))
    with pipeline(runner, master=master, workers=1, flink_conf_dir=str(directory)) as p:
        p | beam.Impulse() | "Sleep" >> beam.Map(sleep_past_timeout)
    stop_engine()
    assert counters(p.result) == {"Sleep": {"rows_in": 1}}


def test_local_flink_job_outlasts_heartbeat_timeout(use_release, tmp_path):
    assert_outlasts_heartbeat_timeout(use_release("flink-1.20"), tmp_path / "client")


@pytest.mark.parametrize("release", ["flink-1.20", "flink-2.1"])
def test_flink_cluster_job_outlasts_heartbeat_timeout(
    release, use_release, tmp_path, no_engine_running
):
    host = LoopbackHost(tmp_path)
    with run_cluster(release, host, [host]) as cluster:
        assert_outlasts_heartbeat_timeout(use_release(release), tmp_path / "client", cluster.master)
