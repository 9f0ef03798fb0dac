"""Resolving a cluster's master address, and calling Flink's REST API."""

import contextlib
import http.client
import json
import socket
import time
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from monoidal._internal.errors import MonoidalError

_TIMEOUT_SECONDS = 5
_HEARTBEAT_EXPIRY_SECONDS = 180  # Flink's default for client.heartbeat.timeout
_REST_ERRORS = (OSError, http.client.HTTPException, ValueError, KeyError, TypeError)


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def is_local(self) -> bool:
        return self.host in ("localhost", "127.0.0.1", "::1")


def resolve_master(engine_name: str, master: str, scheme: str, default_port: int) -> Address:
    """Parse `[scheme://]host[:port]` and test the connection, which engines retry for minutes."""
    address = None
    with contextlib.suppress(ValueError, TypeError):
        url = urlsplit(master if "://" in master else f"{scheme}://{master}")
        if url.scheme == scheme and url.hostname and not url.path.strip("/"):
            address = Address(url.hostname, url.port or default_port)
    if address is None:
        raise MonoidalError(f"`master` must have the form {scheme}://HOST:PORT; got {master!r}")
    try:
        socket.create_connection(address, _TIMEOUT_SECONDS).close()
    except OSError as error:
        cause = error.strerror or error
        raise MonoidalError(
            f"cannot reach the {engine_name} master at {address}: {cause}"
        ) from None
    return address


def fetch_flink_version(address: Address) -> str:
    """Return the minor version, such as `1.20`, of the Flink cluster at `address`."""
    try:
        version = _call_flink(address, "GET", "/config")["flink-version"]
    except _REST_ERRORS:
        raise MonoidalError(f"{address} is not Flink's REST port") from None
    return ".".join(str(version).split(".")[:2])


def send_flink_heartbeat(address: Address, job_name: str) -> None:
    """Postpone the cancellation of the running jobs named `job_name`."""
    expiry = {"expiredTimestamp": int((time.time() + _HEARTBEAT_EXPIRY_SECONDS) * 1000)}
    # The next heartbeat replaces a lost one, and the job server reports a lost cluster.
    with contextlib.suppress(*_REST_ERRORS):
        for job in _call_flink(address, "GET", "/jobs/overview")["jobs"]:
            if job["name"] == job_name and job["end-time"] < 0:
                _call_flink(address, "PATCH", f"/jobs/{job['jid']}/clientHeartbeat", expiry)


def _call_flink(address: Address, method: str, path: str, body: object = None) -> Any:
    with contextlib.closing(http.client.HTTPConnection(*address, _TIMEOUT_SECONDS)) as connection:
        connection.request(method, path, None if body is None else json.dumps(body))
        return json.load(connection.getresponse())
