"""Errors that are raised before a job runs, with a fake Java and fake masters."""

import http.server
import socket
import sys
import threading

import apache_beam as beam
import pytest
from apache_beam.runners.portability import prism_runner
from apache_beam.utils.subprocess_server import JavaJarServer

from monoidal._internal.errors import MonoidalError
from monoidal.pipelines import Read
from monoidal.runners import pipeline

JDK_25 = "java.base@25.0.1 jdk.compiler@25.0.1"
parametrize_java_runners = pytest.mark.parametrize("runner", ["flink", "spark"])


@pytest.fixture(autouse=True)
def install_java(tmp_path, monkeypatch):
    """A function that installs a `java` that lists `modules` and otherwise runs out of memory."""

    def install(modules):
        java = tmp_path / "bin" / "java"
        java.parent.mkdir(exist_ok=True)
        java.write_text(
            f'#!/bin/sh\n[ "$1" = --list-modules ] && printf "%s\\n" {modules} && exit\n'
            f'echo "$@" > {tmp_path}/arguments\n'
            "echo 'Error: could not reserve the heap'; echo goodbye; exit 1\n"
        )
        java.chmod(0o755)

    install(JDK_25)
    monkeypatch.setenv("JAVA_HOME", str(tmp_path))
    jar = tmp_path / "beam-runners-flink-1.20-job-server.jar"
    jar.touch()
    for name in ("FLINK", "SPARK", "PRISM"):
        monkeypatch.setenv(f"MONOIDAL_{name}", str(jar))
    return install


@pytest.fixture
def start_master():
    """A function that starts an HTTP server with a fixed response, and returns its address."""
    servers = []

    def start_server(response):
        class Handler(http.server.BaseHTTPRequestHandler):
            def do_GET(self):
                self.send_response(200)
                self.end_headers()
                self.wfile.write(response)

        servers.append(http.server.HTTPServer(("127.0.0.1", 0), Handler))
        threading.Thread(target=servers[-1].serve_forever, args=(0.01,)).start()
        return f"127.0.0.1:{servers[-1].server_port}"

    yield start_server
    for server in servers:
        server.shutdown()
        server.server_close()


@parametrize_java_runners
def test_missing_java_is_rejected(runner, monkeypatch, tmp_path):
    monkeypatch.delenv("JAVA_HOME")
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(MonoidalError, match=f"the {runner} runner needs a JDK.*was not found"):
        pipeline(runner)


@pytest.mark.parametrize(
    ("modules", "message"),
    [
        ("", "is Java 8 or older"),
        ("java.base@9 jdk.compiler@9", "version 11 or later, and .* is Java 9"),
        ("java.base@17.0.2", "has no compiler"),
    ],
)
def test_unsuitable_java_is_rejected(install_java, modules, message):
    install_java(modules)
    with pytest.raises(MonoidalError, match=message):
        pipeline("spark")


@pytest.mark.parametrize("runner", ["flink", "spark", "prism"])
def test_nonexistent_engine_location_is_rejected(runner, monkeypatch, tmp_path):
    monkeypatch.setenv(f"MONOIDAL_{runner.upper()}", str(tmp_path / "absent"))
    with pytest.raises(MonoidalError, match=r"no (job server|Prism) at .*absent"):
        pipeline(runner)


def test_jar_option_overrides_environment_variable(tmp_path):
    with pytest.raises(MonoidalError, match=r"no job server at .*other\.jar"):
        pipeline("flink", flink_job_server_jar=str(tmp_path / "other.jar"))


@parametrize_java_runners
def test_start_failure_reports_logged_error(runner):
    expected = f"^{runner} did not start: Error: could not reserve the heap$"
    with pytest.raises(MonoidalError, match=expected), pipeline(runner) as p:
        p | beam.Create([1])


@pytest.mark.skipif(sys.platform != "linux", reason="other systems have one loopback address")
def test_engine_listening_on_other_addresses_is_stopped(tmp_path, monkeypatch):
    prism = tmp_path / "prism"
    prism.write_text(
        f"#!{sys.executable} -S\nimport socket, sys, time\n"
        "port = int(sys.argv[1].removeprefix('--job_port='))\n"
        "servers = [socket.create_server((f'127.0.0.{n}', port)) for n in (2, 1)]\n"
        "time.sleep(30)\n"
    )
    prism.chmod(0o755)
    monkeypatch.setenv("MONOIDAL_PRISM", str(prism))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    with pytest.raises(MonoidalError, match="listens on every interface"), pipeline("prism") as p:
        p | beam.Create([1])
    assert not list(tmp_path.glob("monoidal-*"))


def test_prism_download_has_the_sdk_version(monkeypatch):
    def fail_download(_, url, cache):
        raise OSError(url)

    monkeypatch.delenv("MONOIDAL_PRISM")
    monkeypatch.setattr(prism_runner.PrismJobServer, "local_bin", fail_download)
    expected = f"apache_beam-v{beam.__version__}-prism"
    with pytest.raises(MonoidalError, match=expected), pipeline("prism") as p:
        p | beam.Create([1])


@pytest.fixture
def get_downloads(tmp_path, monkeypatch):
    """A function that starts a job, and returns the file names on the job server's class path."""
    monkeypatch.delenv("MONOIDAL_FLINK")
    monkeypatch.delenv("MONOIDAL_SPARK")
    monkeypatch.setattr(JavaJarServer, "local_jar", lambda url: url.rpartition("/")[2])

    def get_downloads(runner, **options):
        with pytest.raises(MonoidalError, match="did not start"), pipeline(runner, **options) as p:
            p | beam.Create([1])
        arguments = (tmp_path / "arguments").read_text().split()
        return arguments[arguments.index("-cp") + 1].split(":")

    return get_downloads


@pytest.mark.parametrize(
    ("options", "version"),
    [
        ({}, "1.20"),
        ({"flink_version": "2.1"}, "2.1"),
        ({"beam_args": ["--flink_version=2.2"]}, "2.2"),  # equal to Beam's own default
    ],
)
def test_flink_version_selects_the_job_server(get_downloads, options, version):
    expected = f"beam-runners-flink-{version}-job-server-{beam.__version__}.jar"
    assert get_downloads("flink", **options) == [expected]


@pytest.mark.parametrize(
    ("java_version", "hadoop_jars"),
    [(21, []), (25, ["hadoop-client-api-3.5.0.jar", "hadoop-client-runtime-3.5.0.jar"])],
)
def test_spark_gets_a_hadoop_client_for_its_java(
    get_downloads, install_java, java_version, hadoop_jars
):
    install_java(f"java.base@{java_version} jdk.compiler@{java_version}")
    job_server = f"beam-runners-spark-3-job-server-{beam.__version__}.jar"
    assert get_downloads("spark") == [*hadoop_jars, job_server]


@pytest.mark.parametrize(
    ("input_bytes", "options", "task_count"),
    [(1, {}, 8), (10 << 30, {}, 80), (10 << 30, {"parallelism": 3}, 3), (10 << 40, {}, 4096)],
)
def test_spark_task_count_scales_with_input_size(
    input_bytes, options, task_count, tmp_path, monkeypatch
):
    (tmp_path / "a.csv").write_text("n\n1\n")
    monkeypatch.setattr(Read, "total_bytes", input_bytes)
    with pytest.raises(MonoidalError), pipeline("spark", workers=2, **options) as p:
        p | Read(tmp_path / "a.csv")
    java_arguments = (tmp_path / "arguments").read_text().split()
    assert f"-Dspark.default.parallelism={task_count}" in java_arguments


@parametrize_java_runners
def test_unreachable_master_is_rejected(runner):
    with socket.socket() as idle_socket:
        idle_socket.bind(("127.0.0.1", 0))  # Bound, but not listening.
        address = f"127.0.0.1:{idle_socket.getsockname()[1]}"
        with pytest.raises(MonoidalError, match=f"cannot reach .* {address}: Connection refused$"):
            pipeline(runner, master=address)


@parametrize_java_runners
@pytest.mark.parametrize("address", ["ftp://127.0.0.1:1", "127.0.0.1:port", ":1", "127.0.0.1:1/x"])
def test_malformed_master_is_rejected(runner, address):
    with pytest.raises(MonoidalError, match="`master` must have the form"):
        pipeline(runner, master=address)


@pytest.mark.parametrize(
    ("response", "message"),
    [
        (b'{"flink-version": "1.19.3"}', r"runs Flink 1\.19, and .* is for Flink 1\.20$"),
        (b"<html>", "is not Flink's REST port"),
        (b"{}", "is not Flink's REST port"),
    ],
)
def test_incompatible_flink_master_is_rejected(start_master, response, message):
    with pytest.raises(MonoidalError, match=message):
        pipeline("flink", master=start_master(response))


def test_remote_cluster_requires_environment_type(start_master, monkeypatch):
    monkeypatch.setattr("monoidal.runners.portable.masters.Address.is_local", False)
    address = start_master(b'{"flink-version": "1.20.3"}')
    with pytest.raises(MonoidalError, match="`environment_type`"):
        pipeline("flink", master=address)
    assert isinstance(pipeline("flink", master=address, environment_type="DOCKER"), beam.Pipeline)
