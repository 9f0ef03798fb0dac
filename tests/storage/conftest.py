import secrets
from dataclasses import dataclass

import pytest

from monoidal.pipelines.io.storage_factory import get_storage_for_path
from monoidal.runners.pipeline_options import set_storage_options
from tests.support.hdfs_server import run_hdfs_server
from tests.support.s3_server import BUCKET, run_s3_server

REMOTE_SYSTEMS = ["s3", "hdfs", "gcs", "azure"]


@dataclass
class Store:
    """An empty directory on one file system."""

    root: str
    beam_args: list[str]

    @property
    def storage(self):
        return get_storage_for_path(self.root)

    def write(self, contents_by_name):
        for name, contents in contents_by_name.items():
            self.storage.replace(f"{self.root}/{name}", contents)

    def read(self, name):
        with self.storage.open(f"{self.root}/{name}") as file:
            return file.read()

    def list_files(self, directory=""):
        """Return the relative paths of all files, including hidden ones."""
        names = []
        for entry in self.storage.list_directory(f"{self.root}/{directory}"):
            name = directory + entry.name
            names += [name] if entry.type.name == "FILE" else self.list_files(f"{name}/")
        return sorted(names)


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    with run_s3_server(tmp_path_factory.mktemp("s3")) as server:
        yield server


@pytest.fixture(scope="session")
def hdfs_server(tmp_path_factory):
    with run_hdfs_server(tmp_path_factory.mktemp("hdfs")) as server:
        yield server


@pytest.fixture
def open_store(monkeypatch, tmp_path):
    def open_store(system, server=None):
        beam_args = []
        if system == "local":
            root = tmp_path
        elif system == "s3":
            root = f"s3://{BUCKET}"
            for name, value in server.environment.items():
                monkeypatch.setenv(name, value)
        elif system == "hdfs":
            root = "hdfs://test"
            beam_args = server.beam_args
        else:
            from tests.support import cloud_fakes

            cloud_fakes.install_gcs_fake(monkeypatch, BUCKET)
            cloud_fakes.install_azure_fake(monkeypatch)
            root = f"gs://{BUCKET}" if system == "gcs" else f"azfs://account/{BUCKET}"
        set_storage_options(beam_args)
        return Store(f"{root}/{secrets.token_hex(4)}", beam_args)

    return open_store


@pytest.fixture(
    params=["local", *(pytest.param(name, marks=pytest.mark.remote) for name in REMOTE_SYSTEMS)]
)
def store(request, open_store):
    has_server = request.param in ("s3", "hdfs")
    server = request.getfixturevalue(f"{request.param}_server") if has_server else None
    return open_store(request.param, server)


@pytest.fixture
def run_command(run_command):
    """The shared fixture, with the storage options cleared as they are in a new process."""

    def run_without_storage_options(*arguments, **options):
        set_storage_options([])
        return run_command(*arguments, **options)

    return run_without_storage_options
