"""Flink session clusters and standalone Spark clusters, on the hosts of hosts.py."""

import json
import os
import urllib.request
from collections.abc import Callable
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

import yaml
from releases import get_class_path, get_runner

from monoidal.runners.portable import java
from tests.support.servers import find_free_ports, run_server

#: By default, Flink looks for expired client heartbeats once a minute.
FREQUENT_HEARTBEAT_CHECKS = {"$internal.dispatcher.client-aliveness-check.interval": "1s"}
_SCALA_VERSIONS = {"spark-3": "2.12", "spark-4": "2.13"}


class Cluster(NamedTuple):
    master: str
    count_workers: Callable[[], int]
    count_jobs: Callable[[], int]


def run_cluster(release, head, workers):
    """A context manager that yields a `Cluster` with a task manager or worker on each `workers`."""
    run_engine = {"flink": _run_flink_cluster, "spark": _run_spark_cluster}[get_runner(release)]
    return run_engine(release, head, workers)


def _get_json(url):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with opener.open(url, timeout=10) as response:
            return json.load(response)
    except OSError:
        return {}


def _list_engine_jars(release):
    """A cluster has none of Beam's jars: the job uploads them. The first jar of each name wins."""
    jars = {}
    for jar in java.list_jars(get_class_path(release)):
        artifact = Path(jar).name.rpartition("-")[0]
        jars.setdefault(artifact if artifact.startswith("hadoop-client") else jar, jar)
    return [jar for jar in jars.values() if not Path(jar).name.startswith("beam-")]


def _run_daemon(release, host, arguments, is_ready, jvm_flags=(), environment=None):
    main_class, *arguments = map(str, arguments)
    launcher = java.find_jdk(get_runner(release)).path
    jars = _list_engine_jars(release)
    command = java.build_loopback_command(
        launcher, jvm_flags, jars, main_class, host.visible_directory
    )
    log_directory = host.directory / main_class.rpartition(".")[2]
    return run_server(
        host.wrap_command([*command, *arguments]), log_directory, is_ready, environment
    )


def _write_flink_config(host, head, rest_port, rpc_port):
    sizes = {"task.heap": 512, "managed": 256, "task.off-heap": 256, "jvm-metaspace": 256}
    sizes |= {"framework.heap": 128, "framework.off-heap": 128}
    config = {
        **dict.fromkeys(
            ["jobmanager.rpc.address", "rest.address", "rest.bind-address"], head.address
        ),
        "jobmanager.bind-host": head.bind_address,  # It reaches its own blob server at localhost.
        **dict.fromkeys(["taskmanager.host", "taskmanager.bind-host"], host.address),
        "rest.port": rest_port,
        "jobmanager.rpc.port": rpc_port,
        "taskmanager.numberOfTaskSlots": 2,
        "taskmanager.load-balance.mode": "SLOTS",  # Otherwise one task manager gets both tasks.
        # Flink 1 reserves these for each output of each task. The default, 512, is 16 MiB.
        "taskmanager.network.sort-shuffle.min-buffers": 64,
        **FREQUENT_HEARTBEAT_CHECKS,
        "taskmanager.cpu.cores": 2,
        **{f"taskmanager.memory.{pool}.size": f"{size}mb" for pool, size in sizes.items()},
        **{
            f"taskmanager.memory.{pool}.{bound}": "128mb"
            for pool in ("network", "jvm-overhead")
            for bound in ("min", "max")
        },
    }
    (host.directory / "config.yaml").write_text(yaml.safe_dump(config))


@contextmanager
def _run_flink_cluster(release, head, workers):
    rest_port, rpc_port = find_free_ports(head.address, 2)
    master = f"{head.address}:{rest_port}"

    def get_overview():
        return _get_json(f"http://{master}/overview")

    def run_daemon(host, class_name, is_ready):
        _write_flink_config(host, head, rest_port, rpc_port)
        main_class = f"org.apache.flink.runtime.{class_name}"
        return _run_daemon(
            release, host, [main_class, "--configDir", host.visible_directory], is_ready
        )

    cluster = Cluster(
        master,
        count_workers=lambda: get_overview().get("taskmanagers"),
        count_jobs=lambda: get_overview()["jobs-finished"],
    )
    with ExitStack() as stack:
        stack.enter_context(
            run_daemon(head, "entrypoint.StandaloneSessionClusterEntrypoint", get_overview)
        )
        for count, host in enumerate(workers, 1):
            stack.enter_context(
                run_daemon(
                    host,
                    "taskexecutor.TaskManagerRunner",
                    lambda count=count: cluster.count_workers() == count,
                )
            )
        yield cluster


@contextmanager
def _run_spark_cluster(release, head, workers):
    port, web_port = find_free_ports(head.address, 2)
    master = f"spark://{head.address}:{port}"

    def get_overview():
        return _get_json(f"http://{head.address}:{web_port}/json/")

    def run_daemon(host, class_name, arguments, is_ready):
        environment = {
            "SPARK_HOME": str(host.visible_directory),
            "SPARK_SCALA_VERSION": _SCALA_VERSIONS[release],
            "SPARK_LOCAL_IP": host.address,
            "SPARK_LOCAL_DIRS": str(host.visible_directory),
        }
        arguments = [f"org.apache.spark.deploy.{class_name}", "--host", host.address, *arguments]
        jvm_flags = ["-Dspark.master.rest.enabled=false"]
        return _run_daemon(release, host, arguments, is_ready, jvm_flags, environment)

    cluster = Cluster(
        master,
        count_workers=lambda: get_overview().get("aliveworkers"),
        count_jobs=lambda: sum(len(get_overview()[key]) for key in ("activeapps", "completedapps")),
    )
    with ExitStack() as stack:
        arguments = ["--port", port, "--webui-port", web_port]
        stack.enter_context(run_daemon(head, "master.Master", arguments, get_overview))
        for count, host in enumerate(workers, 1):
            (host.directory / "RELEASE").touch()
            (host.directory / "jars").mkdir()
            for jar in _list_engine_jars(release):
                os.symlink(jar, host.directory / "jars" / Path(jar).name)
            arguments = ["--webui-port", 0, "--cores", 1, master]
            stack.enter_context(
                run_daemon(
                    host,
                    "worker.Worker",
                    arguments,
                    lambda count=count: cluster.count_workers() == count,
                )
            )
        yield cluster
