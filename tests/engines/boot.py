"""Starts a worker for Beam's PROCESS environment, as the `boot` program of Beam's images does.

The worker uses the installed wheel, and shares neither import path nor memory with the driver.
"""

import argparse
import os
import sys

import grpc
from apache_beam.portability.api import beam_provision_api_pb2, beam_provision_api_pb2_grpc
from google.protobuf import json_format

parser = argparse.ArgumentParser()
parser.add_argument("--id")
parser.add_argument("--provision_endpoint")
args, _ = parser.parse_known_args()
worker_id = args.id.strip("'")  # Prism quotes it

with grpc.insecure_channel(args.provision_endpoint) as channel:
    provisioner = beam_provision_api_pb2_grpc.ProvisionServiceStub(channel)
    request = beam_provision_api_pb2.GetProvisionInfoRequest()
    info = provisioner.GetProvisionInfo(request, metadata=[("worker_id", worker_id)]).info

environment = os.environ | {
    "WORKER_ID": worker_id,
    "CONTROL_API_SERVICE_DESCRIPTOR": str(info.control_endpoint),
    "PIPELINE_OPTIONS": json_format.MessageToJson(info.pipeline_options),
}
worker_command = [sys.executable, "-I", "-m", "apache_beam.runners.worker.sdk_worker_main"]
os.execve(sys.executable, worker_command, environment)
