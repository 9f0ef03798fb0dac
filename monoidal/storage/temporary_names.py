"""Names of temporary files. They identify their process, so abandoned files can be removed."""

import functools
import hashlib
import os
import re
import secrets
import socket
import time
from contextlib import suppress
from pathlib import Path

_MAX_NAME_LENGTH = 40  # of the final name within a temporary one; file systems allow 255 bytes
# A process on another machine cannot be checked, so its files stay for longer than any job runs.
_MAX_AGE_SECONDS = 7 * 24 * 60 * 60
_OWNER = re.compile(r"-(?P<machine>[0-9a-f]{12})-(?P<pid>\d{1,9})-(?P<created>\d+)(-swap)?$")


def create_token() -> str:
    """Return a unique string of the form RANDOM-MACHINE-PID-TIME."""
    return f"{secrets.token_hex(6)}-{_get_machine_id()}-{os.getpid()}-{int(time.time())}"


def get_job_id(token: str) -> str:
    """Return the random part of a token, for names that outlive the job."""
    return token.partition("-")[0]


def get_temporary_path(path: str, token: str) -> str:
    """Return a hidden path in the same directory as `path`, and so on the same file system."""
    directory, _, name = path.replace(os.sep, "/").rpartition("/")
    if len(name) > _MAX_NAME_LENGTH:
        digest = hashlib.blake2s(os.fsencode(name), digest_size=4).hexdigest()
        name = name[: _MAX_NAME_LENGTH - len(digest)] + digest
    return f"{directory}/.{name}.monoidal-{token}"


def get_shard_scratch_path(directory: str, token: str) -> str:
    """Return the scratch directory of a job inside its output `directory`."""
    return get_temporary_path(os.path.join(directory, "shards"), token)


def is_abandoned(name: str) -> bool:
    """Return whether `name` ends with the token of a process that no longer runs."""
    owner = _OWNER.search(name)
    if owner is None:
        return False
    if owner["machine"] == _get_machine_id() and os.name == "posix":
        return not _is_running(int(owner["pid"]))
    return time.time() - int(owner["created"]) > _MAX_AGE_SECONDS


def _is_running(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError as error:
        return not isinstance(error, ProcessLookupError)
    return True


@functools.cache
def _get_machine_id() -> str:
    """Return an id that is equal for the processes of one boot and one PID namespace."""
    identity = socket.gethostname()
    with suppress(OSError):
        identity += Path("/proc/sys/kernel/random/boot_id").read_text()
        identity += os.readlink("/proc/self/ns/pid")
    return hashlib.blake2s(os.fsencode(identity), digest_size=6).hexdigest()
