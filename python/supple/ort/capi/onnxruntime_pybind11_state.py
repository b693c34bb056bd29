"""The names of ONNX Runtime's native module: above all, the exceptions that clients catch."""

from typing import Any

from supple.ort import _interface, _original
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
from supple.ort._interface import *  # noqa: F403

__all__ = [
    "DeviceReset",
    "EngineError",
    "EPFail",
    "Fail",
    "InvalidArgument",
    "InvalidGraph",
    "InvalidProtobuf",
    "ModelLoadCanceled",
    "ModelLoaded",
    "ModelRequiresCompilation",
    "NoModel",
    "NoSuchFile",
    "NotFound",
    "NotImplemented",
    "RuntimeException",
]
__all__ += _interface.__all__

# The functions with which the tools rewrite weights and list operators. None runs a model.
_OF_THE_TOOLS = ("quantize_", "pack_", "get_all_operator_schema", "get_all_opkernel_def")


def __getattr__(name: str) -> Any:
    if name.startswith(_OF_THE_TOOLS) and _original.folder():
        return getattr(_original.extension(name), name)
    raise AttributeError(f"supple.ort, which stands in for ONNX Runtime, has no '{name}'")
