"""A model in a form that ONNX Runtime reads."""

import os
from pathlib import Path

from supple import _arguments
from supple._compile import serialized
from supple._core import Error
from supple._model_files import is_onnx_file


def onnx_source(name: str, model: object) -> Path | bytes:
    """`name` is that of the argument."""
    if not isinstance(model, str | os.PathLike):
        return serialized(model)
    path = _arguments.path(name, model)
    if not is_onnx_file(path):
        raise Error(f"'{path}' is no ONNX file, and ONNX Runtime needs one")
    return path
