"""A MiniDFSCluster with WebHDFS on loopback. `make .engines/hdfs` resolves its class path."""

import getpass
import subprocess
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from tests.support.servers import ENGINES_DIRECTORY, find_free_ports, run_server

HOST = "127.0.0.1"
_MAIN_CLASS = Path(__file__).with_name("hdfs") / "Cluster.java"


class HdfsServer(NamedTuple):
    #: Beam's options for a client that is the superuser.
    beam_args: list[str]
    process: subprocess.Popen


@contextmanager
def run_hdfs_server(directory):
    [port] = find_free_ports(HOST, 1)
    class_path = f"{ENGINES_DIRECTORY}/hdfs/*"
    command = ["java", "-XX:TieredStopAtLevel=1", "-cp", class_path, _MAIN_CLASS, str(port)]
    beam_args = [f"--hdfs_host={HOST}", f"--hdfs_port={port}", f"--hdfs_user={getpass.getuser()}"]
    with run_server(command, directory, (directory / "ready").exists) as process:
        yield HdfsServer(beam_args, process)
