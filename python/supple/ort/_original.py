"""The ONNX Runtime that is installed, if any. It rewrites models for its tools, and runs none."""

import importlib
import os
import sys
import threading
from importlib.machinery import ExtensionFileLoader, PathFinder
from importlib.util import module_from_spec
from types import ModuleType

from supple.ort import _errors

PACKAGE = "onnxruntime"
TOOLS = ("quantization", "tools", "transformers")
"""The subpackages that rewrite models."""
SUBPACKAGES = (*TOOLS, "backend", "datasets")

_EXTENSION = f"{PACKAGE}.capi.onnxruntime_pybind11_state"

_extension: ModuleType | None = None
_loading = threading.Lock()


def folder() -> str | None:
    spec = PathFinder.find_spec(PACKAGE)
    return os.path.dirname(spec.origin) if spec and spec.origin else None


def is_tool(source_file: str) -> bool:
    """By the file, since the tools also import each other as top-level modules."""
    return any(f"/{PACKAGE}/{tool}/" in source_file for tool in TOOLS)


def remember_extension() -> None:
    """A process can load it only once, so it is kept when its name goes to Supple's module."""
    global _extension
    module = sys.modules.get(_EXTENSION)
    if isinstance(getattr(module, "__loader__", None), ExtensionFileLoader):
        _extension = module


def extension(purpose: str) -> ModuleType:
    """ONNX Runtime's native module. `purpose` is for the error if there is none."""
    global _extension
    with _loading:
        remember_extension()
        _extension = _extension or _load_extension(purpose)
        return _extension


def _load_extension(purpose: str) -> ModuleType:
    place = folder()
    spec = PathFinder.find_spec(_EXTENSION, [f"{place}/capi"]) if place else None
    if spec is None or spec.loader is None:
        raise _errors.NotImplemented(f"{purpose} needs the package onnxruntime to be installed")
    # It reports its use over the network otherwise, and a program that runs on Supple cannot know
    # that it has to say no.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    if sys.modules.get(PACKAGE) is not sys.modules[__package__]:
        return importlib.import_module(_EXTENSION)
    module = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
