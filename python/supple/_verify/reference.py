"""ONNX Runtime, as the reference."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import onnxruntime

from supple._core import Error

_FATAL_ONLY = 4


class Refused(Error):
    """ONNX Runtime does not take a model or its inputs."""


class Reference:
    """Runs each node as the model has it, since ONNX Runtime's own rewrites can be wrong too."""

    def __init__(self, model: Path | bytes) -> None:
        if onnxruntime.__name__ == "supple.ort":
            raise Error("verify needs the real ONNX Runtime, but supple.ort stands in for it")
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.log_severity_level = _FATAL_ONLY
        try:
            self._session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
        except Exception as error:  # Its errors have no base class of their own.
            raise Refused(f"ONNX Runtime cannot load the model: {error}".strip()) from error

    def fixed_sizes(self) -> dict[tuple[str, int], int]:
        """By the input's name and the axis."""
        return {
            (port.name, axis): size
            for port in self._session.get_inputs()
            for axis, size in enumerate(port.shape or ())
            if isinstance(size, int)
        }

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        names = [port.name for port in self._session.get_outputs()]
        try:
            return dict(zip(names, self._session.run(names, dict(inputs)), strict=True))
        except Exception as error:
            raise Refused(f"ONNX Runtime refuses the inputs: {error}".strip()) from error
