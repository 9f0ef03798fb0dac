"""The undocumented parts of Beam that submit a job to an engine and start its processes."""

from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.portability.api import beam_runner_api_pb2
from apache_beam.runners.portability.portable_runner import (
    TERMINAL_STATES,
    JobServiceHandle,
    PortableMetrics,
    PortableRunner,
)
from apache_beam.runners.portability.prism_runner import PrismJobServer
from apache_beam.utils.subprocess_server import JavaJarServer

__all__ = [
    "TERMINAL_STATES",
    "WORKER_MAIN_MODULE",
    "JavaJarServer",
    "JobServiceHandle",
    "PortableMetrics",
    "PortableRunner",
    "download_prism",
    "optimize_pipeline",
]

WORKER_MAIN_MODULE = "apache_beam.runners.worker.sdk_worker_main"


def optimize_pipeline(
    pipeline_proto: beam_runner_api_pb2.Pipeline, options: PipelineOptions
) -> beam_runner_api_pb2.Pipeline:
    """Apply the graph rewrites, such as combiner lifting, that `PortableRunner` would."""
    return PortableRunner._optimize_pipeline(pipeline_proto, options)


def download_prism() -> str:
    """Return the path of the Prism binary for this Beam version, downloading it if not cached."""
    server = PrismJobServer(PipelineOptions([]))
    return str(server.local_bin(server.path_to_binary(), server.BIN_CACHE))
