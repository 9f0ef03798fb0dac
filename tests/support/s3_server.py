"""A SeaweedFS server with the S3 API. `make .engines/seaweedfs/bin/weed` installs it."""

import json
import os
import subprocess
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import boto3
import botocore.exceptions
from botocore.config import Config

from tests.support.servers import ENGINES_DIRECTORY, find_free_ports, run_server

WEED = ENGINES_DIRECTORY / "seaweedfs" / "bin" / "weed"
BUCKET = "test"
#: Each identity's name is also its access key and its secret.
WRITER, READER = "writer", "reader"
_ACTIONS = {WRITER: ["Admin", "Read", "List", "Write"], READER: ["Read", "List"]}
_PORT_FLAGS = [
    f"{service}.{port}"
    for service in ("s3", "master", "volume", "filer")
    for port in ("port", "port.grpc")
]


class S3Server(NamedTuple):
    endpoint: str
    #: The variables that point a client at this server, and at nothing else.
    environment: dict[str, str]
    #: A boto3 client.
    client: Any
    process: subprocess.Popen


@contextmanager
def run_s3_server(directory, host="127.0.0.1"):
    """Yield an `S3Server` that listens on `host` and has the empty bucket `BUCKET`."""
    directory = Path(directory)
    directory.mkdir(parents=True, exist_ok=True)
    identities = [
        {"name": name, "credentials": [{"accessKey": name, "secretKey": name}], "actions": actions}
        for name, actions in _ACTIONS.items()
    ]
    (directory / "s3.json").write_text(json.dumps({"identities": identities}))
    ports = dict(zip(_PORT_FLAGS, find_free_ports(host, len(_PORT_FLAGS)), strict=True))
    endpoint = f"http://{host}:{ports['s3.port']}"
    environment = {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ACCESS_KEY_ID": WRITER,
        "AWS_SECRET_ACCESS_KEY": WRITER,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    }
    command = [
        *(WEED, "server", f"-dir={directory}", f"-ip={host}", f"-ip.bind={host}"),
        *("-master.telemetry=false", "-master.volumeSizeLimitMB=1024", "-volume.max=64"),
        *("-s3", "-s3.config=s3.json", "-s3.port.iceberg=0"),
        *(f"-{flag}={port}" for flag, port in ports.items()),
    ]
    client = boto3.client(
        "s3",
        endpoint_url=endpoint,
        aws_access_key_id=WRITER,
        aws_secret_access_key=WRITER,
        region_name="us-east-1",
        config=Config(retries={"mode": "standard"}),
    )

    def accepts_writes():
        try:
            if not client.list_buckets()["Buckets"]:
                client.create_bucket(Bucket=BUCKET)
            client.put_object(Bucket=BUCKET, Key="probe", Body=bytes(1 << 20))
            client.delete_object(Bucket=BUCKET, Key="probe")
        except botocore.exceptions.BotoCoreError, botocore.exceptions.ClientError:
            return False
        return True

    with run_server(command, directory, accepts_writes, environment) as process:
        yield S3Server(endpoint, environment, client, process)
