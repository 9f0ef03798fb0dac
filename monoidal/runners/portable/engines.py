"""The location, start command and job options of Flink, Spark and Prism."""

import os
import re
import shutil
from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import ClassVar

import polars as pl
import yaml
from apache_beam.options import pipeline_options as beam_options
from apache_beam.options.pipeline_options import PipelineOptions

from monoidal._internal.errors import MonoidalError
from monoidal.beam_compat.portability import JavaJarServer, download_prism
from monoidal.runners.pipeline_options import get_explicit_options
from monoidal.runners.portable import masters
from monoidal.runners.portable.java import build_loopback_command, find_jdk, list_jars

# Spark buffers a task's entire output in its heap until the task ends, so tasks must be small.
_INPUT_BYTES_PER_TASK = 128 << 20
_TASKS_PER_WORKER = 4
_MAX_SCALED_TASK_COUNT = 4096  # A shuffle has a connection for each pair of tasks.
# The Hadoop client inside Beam's Spark job server calls `Subject.getSubject`, which throws from
# this Java version on. A newer client earlier on the class path replaces it.
_MIN_JAVA_WITHOUT_GET_SUBJECT = 23
_HADOOP_CLIENT_VERSION = "3.5.0"


class Engine(ABC):
    """Validated settings for one job service. Engines with equal `settings` can share one."""

    name: ClassVar[str]
    worker_plugins: ClassVar[tuple[str, ...]] = ()
    default_flags: ClassVar[tuple[str, ...]] = ()
    is_local = True  # Its tasks run on this machine, so they can use the local worker pool.
    retries_tasks = True  # If False, `retries` resubmits the entire job.

    def __init__(self, workers: int, retries: int) -> None:
        self.workers = workers
        self.retries = retries

    @property
    def settings(self) -> tuple[str, dict[str, object]]:
        return self.name, vars(self)

    @abstractmethod
    def build_command(self, port: int, scratch_directory: Path) -> list[str]:
        """Return the command that serves Beam's job API on `port`."""

    def scale_to_input(self, input_bytes: int) -> None:  # noqa: B027 (only Spark needs it)
        """Adapt the settings to a job's input, before the engine starts."""

    def get_job_options(self) -> dict[str, object]:
        """Return default pipeline options, which the user can override."""
        return {}

    def get_worker_environment(self) -> dict[str, str]:
        """Return default environment variables for the pool's workers."""
        return {}

    def send_heartbeat(self, job_id: str) -> None:  # noqa: B027 (only Flink needs it)
        """Tell the cluster that the driver of this job is alive."""

    def _get_location(self, option_value: str | None) -> str | None:
        return option_value or os.environ.get(self._location_variable)

    @property
    def _location_variable(self) -> str:
        return f"MONOIDAL_{self.name.upper()}"

    def _run_download[T](self, download: Callable[[], T]) -> T:
        try:
            return download()
        except (OSError, RuntimeError) as error:
            raise MonoidalError(
                f"cannot download the {self.name} engine; set {self._location_variable} to a"
                f" local copy ({error})"
            ) from None


class _JavaEngine(Engine):
    main_class: ClassVar[str]
    worker_plugins = ("monoidal.beam_compat.data_channel",)

    def __init__(
        self, workers: int, retries: int, options: PipelineOptions, class_path: str | None
    ) -> None:
        super().__init__(workers, retries)
        server_options = options.view_as(beam_options.JobServerOptions)
        self.jdk = find_jdk(self.name, server_options.job_server_java_launcher)
        self.jvm_flags = list(server_options.job_server_jvm_properties)
        self.artifacts_directory = server_options.artifacts_dir
        location = self._get_location(class_path)
        self.jars = list_jars(location) if location else ()

    def get_worker_environment(self) -> dict[str, str]:
        # Each running task has a process, and each process would start a thread per core.
        core_count = pl.thread_pool_size()
        thread_count = min(core_count, max(2, core_count // self.workers))
        return {"POLARS_MAX_THREADS": str(thread_count)}

    def get_job_options(self) -> dict[str, object]:
        return {
            # By default all the tasks of a JVM share one Python process, restarted for each stage.
            "sdk_worker_parallelism": self.workers if self.is_local else 0,
            "environment_cache_millis": 60_000,
        }

    def _get_jar_urls(self, gradle_project: str) -> list[str]:
        """Return the jars to download if no location is set, in class path order."""
        return [JavaJarServer.path_to_beam_jar(f":runners:{gradle_project}:job-server:shadowJar")]

    def _build_server_command(
        self, gradle_project: str, flags: list[str], port: int, scratch_directory: Path
    ) -> list[str]:
        def download_jars() -> list[str]:
            urls = self._get_jar_urls(gradle_project)
            return [str(JavaJarServer.local_jar(url)) for url in urls]

        jars = list(self.jars) or self._run_download(download_jars)
        jvm_flags = [*flags, *self.jvm_flags]
        command = build_loopback_command(
            self.jdk.path, jvm_flags, jars, self.main_class, scratch_directory
        )
        return [
            *command,
            *(f"--job-port={port}", "--artifact-port=0", "--expansion-port=-1"),
            f"--artifacts-dir={self.artifacts_directory or scratch_directory / 'artifacts'}",
        ]


class Flink(_JavaEngine):
    name = "flink"
    main_class = "org.apache.beam.runners.flink.FlinkJobServerDriver"
    # Beam runs batch jobs on Flink 2 as streams, which keep a shuffle in the heap.
    default_flags = ("--flink_version=1.20",)

    def __init__(
        self, master: str | None, workers: int, retries: int, options: PipelineOptions
    ) -> None:
        flink_options = options.view_as(beam_options.FlinkRunnerOptions)
        super().__init__(workers, retries, options, flink_options.flink_job_server_jar)
        jar_versions = re.findall(r"beam-runners-flink-(\d+\.\d+)", " ".join(self.jars))
        self.version = jar_versions[0] if jar_versions else flink_options.flink_version
        self.slot_count = workers
        if not self.version.startswith("1."):
            # On Flink 2 all stages run at once, and a job with too few slots never starts.
            self.slot_count = max(workers, flink_options.parallelism)
        explicit_directory = get_explicit_options(options).get("flink_conf_dir")
        self.config_directory = explicit_directory or os.environ.get("FLINK_CONF_DIR")
        self.master = master or flink_options.flink_master
        self.address: masters.Address | None = None
        if self.master in ("[auto]", "[local]"):
            self.master = "[local]"
        else:
            self.address = masters.resolve_master("Flink", self.master, "http", 8081)
            self.master = str(self.address)
            self.is_local = self.address.is_local
            self.version = masters.fetch_flink_version(self.address)
            self._validate_version(jar_versions)
            # A Flink 1 cluster never receives the restart strategy of a batch job.
            self.retries_tasks = not self.version.startswith("1.")

    def _validate_version(self, jar_versions: list[str]) -> None:
        supported = jar_versions or beam_options.FlinkRunnerOptions.PUBLISHED_FLINK_VERSIONS
        if self.version not in supported:
            raise MonoidalError(
                f"the cluster at {self.master} runs Flink {self.version},"
                f" and Beam's job server is for Flink {', '.join(supported)}"
            )

    def build_command(self, port: int, scratch_directory: Path) -> list[str]:
        config_text = yaml.safe_dump(self._build_config(), sort_keys=False)
        (scratch_directory / "config.yaml").write_text(config_text)
        command = self._build_server_command(f"flink:{self.version}", [], port, scratch_directory)
        return [*command, f"--flink-master={self.master}", f"--flink-conf-dir={scratch_directory}"]

    def send_heartbeat(self, job_id: str) -> None:
        # Beam's job server sends none, so Flink would cancel every job after three minutes.
        if self.address is not None:
            job_name, _, _ = job_id.rpartition("_")  # Beam appends a UUID.
            masters.send_flink_heartbeat(self.address, job_name)

    def _build_config(self) -> dict[str, object]:
        config: dict[str, object] = {}
        if self.master != "[local]":
            # The cluster then cancels a job whose driver has died: see `send_heartbeat`.
            config["execution.shutdown-on-attached-exit"] = True
        if self.retries:
            config["restart-strategy.type"] = "fixed-delay"
            config["restart-strategy.fixed-delay.attempts"] = self.retries
            if self.master != "[local]":
                # A cluster takes two heartbeats of 10 s to notice a dead task manager, and every
                # restart before then deploys tasks to it again.
                config["restart-strategy.fixed-delay.delay"] = "30s"
        if self.master == "[local]":
            # Every task allocates buffers for each of its peers, and the default pool is 64 MB.
            network_memory = f"{max(256, self.slot_count**2 // 4)}mb"
            # A local Flink 1 gives each stage a task for each slot, whatever the job's parallelism.
            config["taskmanager.numberOfTaskSlots"] = self.slot_count
            config["taskmanager.memory.network.min"] = network_memory
            config["taskmanager.memory.network.max"] = network_memory
        if self.config_directory:
            path = Path(self.config_directory, "config.yaml")
            if not path.is_file():
                raise MonoidalError(f"no Flink configuration at {str(path)!r}")
            config |= yaml.safe_load(path.read_text()) or {}
        if self.master == "[local]":
            host_keys = ("jobmanager.bind-host", "taskmanager.bind-host", "taskmanager.host")
            config |= dict.fromkeys([*host_keys, "rest.bind-address", "rest.address"], "localhost")
        return config

    def get_job_options(self) -> dict[str, object]:
        return super().get_job_options() | {
            "parallelism": self.workers,
            # The end of a bundle flushes the mapper's partial states, so keep bundles large.
            "max_bundle_size": 1_000_000_000,
            # Pipelined exchanges need a slot for every task at once, and can deadlock.
            "execution_mode_for_batch": "BATCH_FORCED",
        }


class Spark(_JavaEngine):
    name = "spark"
    main_class = "org.apache.beam.runners.spark.SparkJobServerDriver"

    def __init__(
        self, master: str | None, workers: int, retries: int, options: PipelineOptions
    ) -> None:
        spark_options = options.view_as(beam_options.SparkRunnerOptions)
        super().__init__(workers, retries, options, spark_options.spark_job_server_jar)
        # Beam defines `parallelism` among Flink's options only.
        self._parallelism = options.view_as(beam_options.FlinkRunnerOptions).parallelism
        self.task_count = (
            self._parallelism if self._parallelism > 0 else _TASKS_PER_WORKER * workers
        )
        explicit_master = get_explicit_options(options).get("spark_master_url")
        # Beam copies every jar for each job unless the master is exactly `local[N]`.
        local_master = f"local[{workers},{retries + 1}]" if retries else f"local[{workers}]"
        self.master = master or explicit_master or local_master
        if not re.fullmatch(r"local(\[.+\])?", self.master):
            address = masters.resolve_master("Spark", self.master, "spark", 7077)
            self.master = f"spark://{address}"
            self.is_local = address.is_local

    def scale_to_input(self, input_bytes: int) -> None:
        if self._parallelism <= 0:
            scaled_count = min(input_bytes // _INPUT_BYTES_PER_TASK, _MAX_SCALED_TASK_COUNT)
            self.task_count = max(self.task_count, scaled_count)

    def _get_jar_urls(self, gradle_project: str) -> list[str]:
        urls = super()._get_jar_urls(gradle_project)
        if self.jdk.version < _MIN_JAVA_WITHOUT_GET_SUBJECT:
            return urls
        hadoop_urls = [
            JavaJarServer.path_to_maven_jar(artifact, "org.apache.hadoop", _HADOOP_CLIENT_VERSION)
            for artifact in ("hadoop-client-api", "hadoop-client-runtime")
        ]
        return [*hadoop_urls, *urls]

    def build_command(self, port: int, scratch_directory: Path) -> list[str]:
        properties: dict[str, object] = {
            "ui.enabled": "false",
            "default.parallelism": self.task_count,
        }
        if self.retries:
            properties["task.maxFailures"] = self.retries + 1
        if self.is_local:
            properties |= dict.fromkeys(["driver.host", "driver.bindAddress"], "127.0.0.1")
        flags = [f"-Dspark.{name}={value}" for name, value in properties.items()]
        command = self._build_server_command("spark:3", flags, port, scratch_directory)
        return [*command, f"--spark-master-url={self.master}"]

    def get_job_options(self) -> dict[str, object]:
        # Data that does not fit in memory would otherwise be recomputed for each consumer.
        return super().get_job_options() | {"storage_level": "MEMORY_AND_DISK"}


class Prism(Engine):
    name = "prism"

    def __init__(
        self, master: str | None, workers: int, retries: int, options: PipelineOptions
    ) -> None:
        super().__init__(workers, retries)
        location = self._get_location(
            options.view_as(beam_options.PrismRunnerOptions).prism_location
        )
        self.binary = shutil.which(os.path.abspath(location)) if location else None
        if location and not self.binary:
            raise MonoidalError(f"no Prism at {location!r}: it is not an executable file")

    def build_command(self, port: int, scratch_directory: Path) -> list[str]:
        binary = self.binary or self._run_download(download_prism)
        return [binary, f"--job_port={port}", "--serve_http=false", "--log_kind=text"]


ENGINES: dict[str, type[Flink | Spark | Prism]] = {"flink": Flink, "spark": Spark, "prism": Prism}
