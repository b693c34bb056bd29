"""ONNX Runtime's Python interface, on Supple: `import supple.ort as onnxruntime`.

For a library that imports onnxruntime itself, first call `supple.ort.install()`.
"""

import importlib
import sys
from importlib.util import find_spec
from types import ModuleType

from supple.ort import _original, capi
from supple.ort._binding import IOBinding
from supple.ort._descriptions import ModelMetadata, NodeArg
from supple.ort._facts import (
    disable_telemetry_events,
    enable_telemetry_events,
    get_all_providers,
    get_available_providers,
    get_build_info,
    get_device,
    get_version_string,
    preload_dlls,
    register_execution_provider_library,
    set_default_logger_severity,
    set_default_logger_verbosity,
)
from supple.ort._install import install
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

__version__ = get_version_string()

__all__ = [
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "OrtAllocatorType",
    "OrtArenaCfg",
    "OrtDevice",
    "OrtMemType",
    "OrtMemoryInfo",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "capi",
    "copy_tensors",
    "create_and_register_allocator",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_build_info",
    "get_device",
    "get_version_string",
    "install",
    "preload_dlls",
    "register_execution_provider_library",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "set_global_thread_pool_sizes",
    "set_seed",
]


def __getattr__(name: str) -> ModuleType:
    """For `from onnxruntime import quantization`, which Python would seek under `supple.ort`."""
    stands_in = sys.modules.get(_original.PACKAGE) is sys.modules[__name__]
    if stands_in and name in _original.SUBPACKAGES and find_spec(f"{_original.PACKAGE}.{name}"):
        return importlib.import_module(f"{_original.PACKAGE}.{name}")
    raise AttributeError(f"supple.ort, which stands in for ONNX Runtime, has no '{name}'")
