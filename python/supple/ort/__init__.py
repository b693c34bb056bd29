"""ONNX Runtime's Python interface, on Supple: `import supple.ort as onnxruntime`.

For a library that imports onnxruntime itself, first set `sys.modules["onnxruntime"] = supple.ort`.
"""

from supple.ort import capi
from supple.ort._binding import IOBinding, OrtValue
from supple.ort._descriptions import ModelMetadata, NodeArg
from supple.ort._options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
)
from supple.ort._session import PROVIDER, InferenceSession, set_seed

__version__ = "1.32.0"
"""The release whose interface this follows. Clients compare it with the oldest that they accept."""

__all__ = [
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "capi",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_device",
    "get_version_string",
    "preload_dlls",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "set_seed",
]


def get_available_providers() -> list[str]:
    return [PROVIDER]


def get_all_providers() -> list[str]:
    return [PROVIDER]


def get_device() -> str:
    return "CPU"


def get_version_string() -> str:
    return __version__


def set_default_logger_severity(level: int, /) -> None:
    """Has no effect: Supple's few warnings go to `logging`."""


def set_default_logger_verbosity(level: int, /) -> None:
    """Has no effect: Supple's few warnings go to `logging`."""


def disable_telemetry_events() -> None:
    """Has no effect: Supple sends nothing."""


def enable_telemetry_events() -> None:
    """Has no effect: Supple sends nothing."""


def preload_dlls(*args: object, **kwargs: object) -> None:
    """Has no effect: Supple needs no other libraries."""
