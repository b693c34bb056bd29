"""ONNX Runtime's Python interface, on Supple: `import supple.ort as onnxruntime`.

For a library that imports onnxruntime itself, first call `supple.ort.install()`.
"""

import importlib
import sys
from importlib.util import find_spec
from types import ModuleType

from supple.ort import _facts, _interface, _original, capi
from supple.ort._binding import IOBinding
from supple.ort._facts import preload_dlls
from supple.ort._install import install
from supple.ort._interface import *  # noqa: F403

__version__ = _facts.VERSION

__all__ = ["IOBinding", "capi", "install", "preload_dlls"]
__all__ += _interface.__all__


def __getattr__(name: str) -> ModuleType:
    """For `from onnxruntime import quantization`, which Python would seek under `supple.ort`."""
    stands_in = sys.modules.get(_original.PACKAGE) is sys.modules[__name__]
    if stands_in and name in _original.SUBPACKAGES and find_spec(f"{_original.PACKAGE}.{name}"):
        return importlib.import_module(f"{_original.PACKAGE}.{name}")
    raise AttributeError(f"supple.ort, which stands in for ONNX Runtime, has no '{name}'")
