"""ONNX Runtime's other name for its native module."""

from supple.ort.capi.onnxruntime_pybind11_state import *  # noqa: F403
from supple.ort.capi.onnxruntime_pybind11_state import __getattr__ as __getattr__
