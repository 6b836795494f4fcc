"""The modules' names and signatures, and `python -m ingot.pytriton`."""

import importlib
import inspect
import os
import pickle
import subprocess
import sys

import pytest

import ingot
from ingot.pytriton import exceptions
from ingot.pytriton.client import exceptions as client_exceptions

CLIENT = (
    "url, model_name, model_version=None, *, lazy_init=True, init_timeout_s=None, "
    "inference_timeout_s=None, model_config=None, ensure_model_is_ready=True, access_token=None"
)
INFER = "*inputs, parameters=None, headers=None, **named_inputs"
EVERY_CLIENT = [f"infer_sample({INFER})", f"infer_batch({INFER})", "wait_for_model(timeout_s)"]
ASYNCIO_CLIENT = [
    *EVERY_CLIENT,
    "close()",
    "model_config",
    "from_existing_client(existing_client)",
    "create_client_from_url(url, network_timeout_s=None)",
    "get_lib()",
]
BLOCKING_CLIENT = [
    *ASYNCIO_CLIENT,
    "is_batching_supported",
    "wait_for_server(timeout_s)",
    "load_model(config=None, files=None)",
    "unload_model()",
]
EVERY_TRITON = [
    "bind(model_name, infer_func, inputs, outputs, model_version=1, config=None, strict=False, "
    "trace_config=None)",
    "serve(monitoring_period_s=10.0)",
    *["connect()", "stop()", "is_alive()", "is_connected()"],
]
TRITON_CONFIG = """
    model_repository id log_verbose log_file exit_timeout_secs exit_on_error strict_readiness
    allow_http http_address http_port http_header_forward_pattern http_thread_count
    http_restricted_api allow_grpc grpc_address grpc_port grpc_header_forward_pattern
    grpc_infer_allocation_pool_size grpc_use_ssl grpc_use_ssl_mutual grpc_server_cert
    grpc_server_key grpc_root_cert grpc_infer_response_compression_level grpc_keepalive_time
    grpc_keepalive_timeout grpc_keepalive_permit_without_calls grpc_http2_max_pings_without_data
    grpc_http2_min_recv_ping_interval_without_data grpc_http2_max_ping_strikes
    grpc_restricted_protocol allow_metrics allow_gpu_metrics allow_cpu_metrics metrics_interval_ms
    metrics_port metrics_address allow_sagemaker sagemaker_port sagemaker_safe_port_range
    sagemaker_thread_count allow_vertex_ai vertex_ai_port vertex_ai_thread_count
    vertex_ai_default_model metrics_config trace_config cache_config cache_directory
    buffer_manager_thread_count
"""
MODEL = "model_name, model_version=None"
ERRORS = "Validation InvalidOperation BadParameter ModelConfig Unrecoverable Runtime"
CLIENT_ERRORS = """
    Value InvalidUrl Timeout ModelUnavailable Closed ModelDoesntSupportBatching InferenceServer
    QueueFull
"""


def members(owner, entries):
    return [f"{owner}.{entry}" for entry in entries]


# As in PyTriton 0.7. Ingot's signatures may go on with optional arguments.
NAMES = {
    "triton": [
        "Triton(*, config=None, workspace=None, triton_lifecycle_policy=None, "
        "security_config=None)",
        *members("Triton", [*EVERY_TRITON, "run()", "get_access_token()"]),
        "RemoteTriton(url, workspace=None, access_token=None)",
        *members("RemoteTriton", EVERY_TRITON),
        f"TritonConfig(*, {', '.join(f'{field}=None' for field in TRITON_CONFIG.split())})",
        *members("TritonConfig", ["to_dict()", "from_dict(config)", "from_env()"]),
        "TritonSecurityConfig(access_token=None, restricted_endpoints=None)",
        "TritonLifecyclePolicy(launch_triton_on_startup=True, local_model_store=False)",
        *["TritonBase", "DefaultTritonLifecyclePolicy", "TRITON_ACCESS_HEADER"],
        *["DEFAULT_PROTECTED_ENDPOINTS", "VALID_TRITON_ENDPOINTS", "VertextAILifecyclePolicy"],
    ],
    "model_config": [
        "Tensor(shape, dtype, name=None, optional=False)",
        "ModelConfig(batching=True, max_batch_size=4, batcher=<factory>, response_cache=False, "
        "decoupled=False, model_warmup=None)",
        "DynamicBatcher(max_queue_delay_microseconds=0, preferred_batch_size=None, "
        "preserve_ordering=False, priority_levels=0, default_priority_level=0, "
        "default_queue_policy=None, priority_queue_policy=None)",
        "QueuePolicy(timeout_action=<TimeoutAction.REJECT: 'REJECT'>, "
        "default_timeout_microseconds=0, allow_timeout_override=False, max_queue_size=0)",
        *members("DeviceKind", ["KIND_AUTO", "KIND_CPU", "KIND_GPU"]),
        "TimeoutAction.DELAY",
    ],
    "model_config.common": [
        *["DeviceKind", "DynamicBatcher", "QueuePolicy", "TimeoutAction"],
        "ModelWarmup(name, batch_size, inputs, count=1)",  # PyTriton has no default.
        "WarmupInput(dtype, shape, zero_data=False, random_data=False, input_data_file=None)",
    ],
    "model_config.model_config": ["ModelConfig"],
    "model_config.tensor": ["Tensor"],
    "model_config.triton_model_config": [
        "ResponseCache(enable)",
        "TensorSpec(name, shape, dtype, optional=False)",
        "TritonModelConfig(model_name, model_version=1, max_batch_size=4, batching=True, "
        "batcher=None, instance_group=<factory>, decoupled=False, backend_parameters=<factory>, "
        "inputs=None, outputs=None, response_cache=None, model_warmup=None)",
        "TritonModelConfig.backend",
    ],
    "model_config.parser": members(
        "ModelConfigParser", ["from_dict(model_config_dict)", "from_file(*, config_path)"]
    ),
    "decorators": [
        *["batch", "sample", "group_by_keys", "pad_batch", "triton_context", "ModelConfigDict"],
        "group_by_values(*keys, pad_fn=None)",
        "fill_optionals(**defaults)",
        "first_value(*keys, squeeze_single_values=True, strict=True)",
        "ConstantPadder(pad_value=0)",
        "TritonContext(model_configs=<factory>)",
        "get_triton_context(wrapped, instance)",
        "get_model_config(wrapped, instance)",
        "convert_output(outputs, wrapped=None, instance=None, model_config=None)",
        "get_inference_request_batch_size(inference_request)",
        *["InputNames", "InferenceRequest", "InferenceRequests"],
        *["InferenceResult", "InferenceResults"],
    ],
    "exceptions": [f"PyTriton{kind}Error" for kind in ["", *ERRORS.split()]],
    "proxy.types": [
        "Request(data, parameters=None, span=None, requested_output_names=None)",
        *members("Request", ["items()", "keys()", "values()", "traced_span(span_name)"]),
        "Response(data)",
        *members("Response", ["items()", "keys()", "values()"]),
        *["Requests", "Responses"],
    ],
    "constants": [f"DEFAULT_{name}_PORT" for name in ("HTTP", "GRPC", "METRICS")],
    "client": [
        *(
            entry
            for kind in ("", "Decoupled")
            for entry in (
                f"{kind}ModelClient({CLIENT})",
                *members(f"{kind}ModelClient", BLOCKING_CLIENT),
                f"Asyncio{kind}ModelClient({CLIENT})",
                *members(f"Asyncio{kind}ModelClient", ASYNCIO_CLIENT),
            )
        ),
        f"FuturesModelClient(url, {MODEL}, *, max_workers=128, max_queue_size=128, "
        "non_blocking=False, init_timeout_s=None, inference_timeout_s=None)",
        *members("FuturesModelClient", [*EVERY_CLIENT, "model_config()", "close(wait=True)"]),
    ],
    "client.client": ["BaseModelClient", "ModelClient", "DEFAULT_INFERENCE_TIMEOUT_S"],
    "client.exceptions": [f"PyTritonClient{kind}Error" for kind in ["", *CLIENT_ERRORS.split()]],
    "client.warnings": ["PyTritonWarning", "NotSupportedTimeoutWarning"],
    "client.auth": ["create_auth_headers(access_token, protocol)"],
    "client.utils": [
        *members("ModelState", ["LOADING", "UNLOADING", "UNAVAILABLE", "READY"]),
        "TritonUrl(scheme, hostname, port)",
        *members("TritonUrl", ["from_url(url)", "with_scheme", "without_scheme"]),
        "create_client_from_url(url, network_timeout_s=None)",
        "wait_for_server_ready(client, timeout_s=None, headers=None)",
        f"wait_for_model_ready(client, {MODEL}, timeout_s=None, headers=None)",
        f"get_model_config(client, {MODEL}, timeout_s=None, headers=None)",
        f"get_model_state(client, {MODEL}, headers=None)",
    ],
    "client.asyncio_utils": [
        "asyncio_wait_for_server_ready(asyncio_client, sleep_time_s)",
        f"asyncio_wait_for_model_ready(asyncio_client, {MODEL}, timeout_s=60.0)",
        f"asyncio_get_model_config(client, {MODEL}, timeout_s=60.0)",
        "asyncio_wait_for_model_status_loaded(asyncio_client, model_name, sleep_time_s, "
        "model_version=None)",
        f"asyncio_get_model_state(client, {MODEL})",
    ],
}


@pytest.mark.parametrize("module", NAMES)
def test_pytritons_names_and_signatures(module):
    for entry in NAMES[module]:
        path, is_callable, expected = entry.removesuffix(")").partition("(")
        found = importlib.import_module(f"ingot.pytriton.{module}")
        for name in path.split("."):
            found = getattr(found, name)
        if is_callable:
            parameters = [
                parameter.replace(annotation=parameter.empty)
                for parameter in inspect.signature(found).parameters.values()
                if parameter.name != "self"
            ]
            while len(str(inspect.Signature(parameters))) > len(expected) + 2:
                assert parameters.pop().default is not inspect.Parameter.empty, entry
            assert str(inspect.Signature(parameters)) == f"({expected})", entry


@pytest.mark.parametrize("module", [exceptions, client_exceptions])
def test_exceptions_have_one_base_and_a_message(module):
    base, *others = (getattr(module, n) for n in NAMES[module.__name__.split(".", 2)[2]])
    for kind in others:
        error = pickle.loads(pickle.dumps(kind("why")))
        assert isinstance(error, base) and (error.message, str(error)) == ("why", "why")
    assert exceptions.PyTritonUnrecoverableError is ingot.UnrecoverableError


def run(*arguments, **options):
    command = [sys.executable, "-m", "ingot.pytriton", *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, **options)


SCRIPT = f"""
import importlib, multiprocessing, sys
import neighbour
from pytriton.triton import Triton

def check():
    for name in ["", *(f".{{module}}" for module in {list(NAMES)})]:
        module = importlib.import_module(f"pytriton{{name}}")
        assert module is sys.modules[f"ingot.pytriton{{name}}"]

if __name__ == "__main__":
    check()
    child = multiprocessing.get_context("spawn").Process(target=check)
    child.start()
    child.join()
    try:
        import pytriton.server
    except ModuleNotFoundError as error:
        print(child.exitcode, sys.argv[1:], error)
    sys.exit(7)
"""


@pytest.mark.parametrize("as_module", [False, True])
def test_a_script_gets_the_same_modules_even_if_pytriton_is_installed(tmp_path, as_module):
    installed, folder = tmp_path / "site" / "pytriton", tmp_path / "my é"
    for path, text in [
        (installed / "__init__.py", "raise SystemExit('the installed one')"),
        (installed / "server.py", ""),
        (folder / "neighbour.py", ""),
        (folder / "script.py", "\ufeff" + SCRIPT.replace("\n", "\r\n")),
    ]:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode())
    search_path = os.pathsep.join([str(installed.parent), *sys.path])
    result = run(
        *(["-m", "script"] if as_module else [folder / "script.py"]),
        *["--help", "a b"],
        cwd=folder if as_module else tmp_path,
        env={**os.environ, "PYTHONPATH": search_path},
    )
    assert result.stdout.startswith("0 ['--help', 'a b'] No module named"), result.stderr
    assert result.returncode == 7


def test_a_missing_script():
    result = run("absent.py")
    assert result.returncode == 2 and "there is no script 'absent.py'" in result.stderr
