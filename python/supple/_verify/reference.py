"""ONNX Runtime, as the reference."""

import threading
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from supple._core import DeadlineExceeded, Error
from supple._executable import Port
from supple._types import STRING, holds_strings

_FATAL_ONLY = 4


class Refused(Error):
    """ONNX Runtime does not take a model or its inputs."""


def as_it_takes(inputs: Mapping[str, Any], ports: Sequence[Port]) -> dict[str, Any]:
    """With strings as arrays of `str` objects. ONNX Runtime refuses or misreads other forms."""
    takes_strings = {port.name for port in ports if port.dtype is not None and port.dtype == STRING}
    return {
        name: _as_objects(value) if name in takes_strings else value
        for name, value in inputs.items()
    }


def _as_objects(value: Any) -> Any:
    is_array = isinstance(value, np.ndarray) and holds_strings(value.dtype)
    if not (is_array or isinstance(value, str | list)):
        return value
    objects = np.array(value, STRING)
    for place, each in np.ndenumerate(objects):
        if isinstance(each, bytes):
            objects[place] = each.decode(errors="surrogateescape")
    return objects


class Reference:
    """Runs each node as the model has it, since ONNX Runtime's own rewrites can be wrong too.

    As a peer to be timed it is `optimized`, as it is by default.
    """

    version: str = onnxruntime.__version__

    def __init__(self, model: Path | bytes, *, optimized: bool = False, threads: int = 0) -> None:
        if onnxruntime.__name__ == "supple.ort":
            raise Error("this needs the real ONNX Runtime, but supple.ort stands in for it")
        options = onnxruntime.SessionOptions()
        if not optimized:
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.intra_op_num_threads = threads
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

    def run(self, inputs: Mapping[str, Any], timeout: float | None = None) -> dict[str, Any]:
        """Raises `DeadlineExceeded` at the first node after so many seconds."""
        names = [port.name for port in self._session.get_outputs()]
        options = onnxruntime.RunOptions()
        options.log_severity_level = _FATAL_ONLY
        timer = threading.Timer(timeout or 0, setattr, (options, "terminate", True))
        timer.daemon = True
        if timeout is not None:
            timer.start()
        try:
            return dict(zip(names, self._session.run(names, dict(inputs), options), strict=True))
        except Exception as error:
            if options.terminate:
                raise DeadlineExceeded("ONNX Runtime's run took too long") from error
            raise Refused(f"ONNX Runtime refuses the inputs: {error}".strip()) from error
        finally:
            timer.cancel()

    def bare_run(self, inputs: Mapping[str, Any]) -> Callable[[], object]:
        """A function that does nothing but ONNX Runtime's own call, to be timed."""
        names = [port.name for port in self._session.get_outputs()]
        return partial(self._session.run, names, dict(inputs))
