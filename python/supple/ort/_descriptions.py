"""A model's inputs, outputs and metadata, in ONNX Runtime's terms."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from supple import Executable, Port

_ELEMENT_NAMES = {
    "float32": "float",
    "float64": "double",
    "float4_e2m1fn": "float4e2m1",
    "float8_e8m0fnu": "float8e8m0",
}
_WRAPPERS = {"sequence of ": "seq", "optional ": "optional"}
# The metadata keys under which the importer keeps the model's own fields.
_MODEL_FIELDS = ("producer_name", "graph_name", "domain", "description", "version")


@dataclass(frozen=True)
class NodeArg:
    """An input or an output."""

    name: str
    type: str
    """Such as "tensor(float)" or "seq(tensor(int64))"."""
    shape: list[int | str | None]
    """Each axis's size, or if that varies its name or None. Empty unless the rank is fixed."""


@dataclass(frozen=True)
class ModelMetadata:
    producer_name: str
    graph_name: str
    domain: str
    description: str
    version: int
    graph_description: str
    custom_metadata_map: dict[str, str]


def node_arg(port: Port) -> NodeArg:
    return NodeArg(port.name, onnx_type(port.type), list(port.shape or ()))


def onnx_type(text: str) -> str:
    """Respells `Port.type`, or the name of a dtype."""
    for prefix, wrapper in _WRAPPERS.items():
        if text.startswith(prefix):
            return f"{wrapper}({onnx_type(text.removeprefix(prefix))})"
    element = text.partition("[")[0]
    return f"tensor({_ELEMENT_NAMES.get(element, element.replace('_', ''))})"


def tensor_dtype(port: Port) -> np.dtype[Any] | None:
    """The element type of a tensor or of an optional tensor."""
    optional = re.match(r"optional (\w+)\[", port.type)
    if not optional:
        return port.dtype
    if optional[1] not in np.sctypeDict:
        # It teaches NumPy the narrow types, and takes longer to import than most models to load.
        import ml_dtypes  # noqa: F401
    return np.dtype(optional[1])


def model_metadata(exe: Executable, graph_description: str) -> ModelMetadata:
    custom = exe.metadata
    fields: dict[str, Any] = {name: custom.pop(f"onnx.{name}") for name in _MODEL_FIELDS}
    fields["version"] = int(fields["version"])
    return ModelMetadata(**fields, graph_description=graph_description, custom_metadata_map=custom)
