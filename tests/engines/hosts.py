"""Hosts for a test cluster: this machine's loopback interface, or Linux namespaces."""

import os
import secrets
import signal
import subprocess
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

_SUBNET = "10.231.0"
# The hosts' directories share one parent. Mounting a host's own directory over that parent gives
# every host the same path with different contents, and hides the other hosts' files.
_ENTER_HOST = """
set -e
hostname "$1"
mount --bind "$2/hosts" /etc/hosts
mount --bind "$2" "$3"
cd "$3"
export TMPDIR="$3/tmp" JAVA_TOOL_OPTIONS="-Djava.io.tmpdir=$3/tmp -XX:TieredStopAtLevel=1"
shift 3
exec "$@"
"""


@dataclass
class LoopbackHost:
    directory: Path
    address = bind_address = "127.0.0.1"

    @property
    def visible_directory(self):
        return self.directory

    def wrap_command(self, command):
        return command


@dataclass
class NamespaceHost:
    """Has its own network stack, host name, working directory and temporary directory."""

    namespace: str
    address: str
    directory: Path
    bind_address = "0.0.0.0"  # all interfaces of the namespace

    @property
    def visible_directory(self):
        """The path of `directory` for the host's own processes."""
        return self.directory.parent

    def wrap_command(self, command):
        shell = ["sh", "-c", _ENTER_HOST, "sh", self.directory.name, self.directory]
        namespaces = ["ip", "netns", "exec", self.namespace, "unshare", "--uts"]
        return [*namespaces, *shell, self.visible_directory, *command]

    def kill_processes(self):
        """Kill every process on this host, as a power failure would."""
        while process_ids := _run_ip(f"netns pids {self.namespace}").split():
            for process_id in process_ids:
                with suppress(ProcessLookupError):
                    os.kill(int(process_id), signal.SIGKILL)

    @contextmanager
    def enter_network(self):
        """Move the calling thread, and the processes that it starts, to this host's network."""
        with (
            open("/proc/thread-self/ns/net") as original,
            open(f"/run/netns/{self.namespace}") as target,
        ):
            os.setns(target, os.CLONE_NEWNET)
            try:
                yield
            finally:
                os.setns(original, os.CLONE_NEWNET)


def _run_ip(arguments):
    command = ["ip", *arguments.split()]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


@contextmanager
def create_hosts(directory, names):
    """Yield a host per name. A bridge in the first connects them; none has an external route."""
    prefix = f"monoidal-{secrets.token_hex(4)}"
    hosts = [
        NamespaceHost(f"{prefix}-{name}", f"{_SUBNET}.{number}", directory / name)
        for number, name in enumerate(names, 1)
    ]
    hosts_file = "127.0.0.1 localhost\n"
    hosts_file += "".join(f"{host.address} {host.directory.name}\n" for host in hosts)
    with ExitStack() as stack:
        for index, host in enumerate(hosts):
            (host.directory / "tmp").mkdir(parents=True)
            (host.directory / "hosts").write_text(hosts_file)
            _run_ip(f"netns add {host.namespace}")
            stack.callback(_run_ip, f"netns delete {host.namespace}")
            stack.callback(host.kill_processes)
            bridge_link = f"-netns {hosts[0].namespace} link"
            if index == 0:
                _run_ip(f"{bridge_link} add eth0 type bridge")
            else:
                _run_ip(
                    f"{bridge_link} add port{index} type veth peer name eth0 netns {host.namespace}"
                )
                _run_ip(f"{bridge_link} set port{index} master eth0 up")
            _run_ip(f"-netns {host.namespace} address add {host.address}/24 dev eth0")
            _run_ip(f"-netns {host.namespace} link set eth0 up")
            _run_ip(f"-netns {host.namespace} link set lo up")
        yield hosts
