"""Where ONNX Runtime keeps its exceptions, and so where its clients import them from."""

from . import onnxruntime_pybind11_state

__all__ = ["onnxruntime_pybind11_state"]
