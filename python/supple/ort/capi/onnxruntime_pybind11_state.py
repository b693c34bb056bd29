"""The names of ONNX Runtime's native module: above all, the exceptions that clients catch."""

from typing import Any

from supple.ort import _original
from supple.ort._descriptions import ModelMetadata, NodeArg
from supple.ort._errors import (
    DeviceReset,
    EngineError,
    EPFail,
    Fail,
    InvalidArgument,
    InvalidGraph,
    InvalidProtobuf,
    ModelLoadCanceled,
    ModelLoaded,
    ModelRequiresCompilation,
    NoModel,
    NoSuchFile,
    NotFound,
    NotImplemented,
    RuntimeException,
)
from supple.ort._facts import (
    disable_telemetry_events,
    enable_telemetry_events,
    get_all_providers,
    get_available_providers,
    get_build_info,
    get_device,
    get_version_string,
    register_execution_provider_library,
    set_default_logger_severity,
    set_default_logger_verbosity,
)
from supple.ort._memory import OrtAllocatorType, OrtArenaCfg, OrtDevice, OrtMemoryInfo, OrtMemType
from supple.ort._options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
)
from supple.ort._process import (
    create_and_register_allocator,
    set_global_thread_pool_sizes,
    set_seed,
)
from supple.ort._session import InferenceSession
from supple.ort._value import OrtValue, copy_tensors

__all__ = [
    "DeviceReset",
    "EPFail",
    "EngineError",
    "ExecutionMode",
    "ExecutionOrder",
    "Fail",
    "GraphOptimizationLevel",
    "InferenceSession",
    "InvalidArgument",
    "InvalidGraph",
    "InvalidProtobuf",
    "ModelLoadCanceled",
    "ModelLoaded",
    "ModelMetadata",
    "ModelRequiresCompilation",
    "NoModel",
    "NoSuchFile",
    "NodeArg",
    "NotFound",
    "NotImplemented",
    "OrtAllocatorType",
    "OrtArenaCfg",
    "OrtDevice",
    "OrtMemType",
    "OrtMemoryInfo",
    "OrtValue",
    "RunOptions",
    "RuntimeException",
    "SessionOptions",
    "copy_tensors",
    "create_and_register_allocator",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_build_info",
    "get_device",
    "get_version_string",
    "register_execution_provider_library",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "set_global_thread_pool_sizes",
    "set_seed",
]

# The functions with which the tools rewrite weights and list operators. None runs a model.
_OF_THE_TOOLS = ("quantize_", "pack_", "get_all_operator_schema", "get_all_opkernel_def")


def __getattr__(name: str) -> Any:
    if name.startswith(_OF_THE_TOOLS) and _original.folder():
        return getattr(_original.extension(name), name)
    raise AttributeError(f"supple.ort, which stands in for ONNX Runtime, has no '{name}'")
