"""The installed Beam has each private name that a module of `beam_compat` uses.

A failure here names the module to adapt. The other files in this directory test the behaviour.
"""

import inspect
import pkgutil

import pytest

RUNNER = "runners.portability.fn_api_runner"
CHANNEL = "runners.worker.data_plane:_GrpcDataChannel"
PORTABLE = "runners.portability.portable_runner"

#: By module: names under `apache_beam`, each with the leading parameters of its signature.
PRIVATE_NAMES = {
    "combine_per_key_hook": {"transforms.core:_CombinePerKeyWithHotKeyFanout.expand": "self pcoll"},
    "combiner_hook": {
        "transforms.core:CombineFn.from_callable": "fn",
        "transforms.core:CombineFn.maybe_from_callable": "fn",
    },
    "data_channel": {
        f"{CHANNEL}._WRITES_FINISHED": None,
        f"{CHANNEL}._enqueue_to_send": None,
        f"{CHANNEL}._get_element_size_bytes": "self element",
        f"{CHANNEL}.output_stream": None,
        "runners.worker.data_plane:_DEFAULT_SIZE_FLUSH_THRESHOLD": None,
    },
    "embedded_runner": {
        f"{RUNNER}:FnApiRunner._get_bundle_manager": "self bundle_context_manager",
        f"{RUNNER}.worker_handlers:EmbeddedWorkerHandler": None,
        "runners.worker.sdk_worker:SdkWorker.process_bundle": "self request",
        "runners.worker.sdk_worker:BundleProcessorCache.get": "self instruction_id",
        "runners.worker.statesampler:StateSampler.start": "self",
        "runners.worker.statesampler:StateSampler.stop_if_still_running": "self",
        "runners.worker.statesampler:set_current_tracker": "tracker",
    },
    "file_system_options": {"io.filesystems:FileSystems._pipeline_options": None},
    "inspection_cache": {
        "transforms.core:CallableWrapperDoFn": "fn",
        "transforms.core:_check_fn_use_yield_and_return": None,
        "transforms.core:get_function_args_defaults": None,
        "transforms.userstate:get_dofn_specs": "dofn",
        "typehints.decorators:IOTypeHints.from_callable": None,
    },
    "multi_input": {"transforms.ptransform:PTransform._extract_input_pvalues": "self pvalueish"},
    "pipeline_graph": {"pipeline:AppliedPTransform.inputs": None},
    "portability": {
        f"{PORTABLE}:JobServiceHandle": "job_service options retain_unknown_options",
        f"{PORTABLE}:JobServiceHandle.encode_pipeline_options": "all_options",
        f"{PORTABLE}:JobServiceHandle.get_pipeline_options": "self",
        f"{PORTABLE}:JobServiceHandle.submit": "self proto_pipeline",
        f"{PORTABLE}:PortableMetrics": "job_metrics_response",
        f"{PORTABLE}:PortableRunner._optimize_pipeline": "proto_pipeline options",
        f"{PORTABLE}:PortableRunner.run_portable_pipeline": "self pipeline options",
        f"{PORTABLE}:TERMINAL_STATES": None,
        "runners.portability.prism_runner:PrismJobServer.BIN_CACHE": None,
        "runners.portability.prism_runner:PrismJobServer.local_bin": "url",
        "runners.portability.prism_runner:PrismJobServer.path_to_binary": "self",
        "runners.worker.sdk_worker_main:main": None,
        "utils.subprocess_server:JavaJarServer.local_jar": "url",
        "utils.subprocess_server:JavaJarServer.path_to_beam_jar": "gradle_target",
        "utils.subprocess_server:JavaJarServer.path_to_maven_jar": "artifact_id group_id version",
    },
    "repeated_job": {
        f"{RUNNER}:FnApiRunner._execute_bundle": (
            "self runner_execution_context bundle_context_manager bundle_input"
        ),
        f"{RUNNER}:FnApiRunner._schedule_ready_bundles": "self runner_execution_context",
        f"{RUNNER}:FnApiRunner.run_stages": "self stage_context stages",
        f"{RUNNER}.execution:FnApiRunnerExecutionContext": (
            "stages worker_handler_manager pipeline_components safe_coders data_channel_coders"
        ),
    },
    "serialization_hook": {
        "transforms.core:ParDo.runner_api_requires_keyed_input": "self",
        "transforms.core:ParDo.to_runner_api_parameter": "self context",
    },
}


@pytest.mark.parametrize(
    ("module", "name", "parameters"),
    [
        pytest.param(module, name, parameters, id=name.partition(":")[2])
        for module, names in PRIVATE_NAMES.items()
        for name, parameters in names.items()
    ],
)
def test_beam_has_private_name_with_its_parameters(module, name, parameters):
    message = f"Beam changed apache_beam.{name}; adapt monoidal/beam_compat/{module}.py"
    try:
        value = pkgutil.resolve_name(f"apache_beam.{name}")
    except ImportError, AttributeError:
        pytest.fail(message)
    if parameters is not None:
        expected = parameters.split()
        assert list(inspect.signature(value).parameters)[: len(expected)] == expected, message
