"""A model's inputs, outputs and metadata, in ONNX Runtime's terms."""

import re
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

import numpy as np

from supple import Executable, Port
from supple._types import dtype_named, map_types
from supple.ort import _elements
from supple.ort._outline import Outline, Shape

_WRAPPERS = {"sequence of ": "seq", "optional ": "optional"}
# The metadata keys under which the importer keeps the model's own fields.
_MODEL_FIELDS = ("producer_name", "graph_name", "domain", "description", "version")


@dataclass(frozen=True)
class NodeArg:
    """An input or an output."""

    name: str
    type: str
    """Such as "tensor(float)", "seq(tensor(int64))" or "map(string,tensor(float))"."""
    shape: Shape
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
    return NodeArg(port.name, _onnx_type(port.type), list(port.shape or ()))


def output_args(exe: Executable, declared: Outline) -> list[NodeArg]:
    """Clients compute sizes from the model's own names, such as "past_length + 1"."""
    # Once an input's axis is made dynamic, what the model says of its outputs is out of date.
    outdated = any(
        isinstance(stated, int) and stated != size
        for port in exe.inputs
        for stated, size in zip(
            declared.inputs.get(port.name) or (), port.shape or (), strict=False
        )
    )
    outputs = []
    for port in exe.outputs:
        output, stated = node_arg(port), declared.outputs.get(port.name)
        if stated and not outdated and (port.shape is None or len(port.shape) == len(stated)):
            output.shape[:] = [
                inferred if isinstance(inferred, int) or own is None else own
                for inferred, own in zip_longest(output.shape, stated)
            ]
        outputs.append(output)
    return outputs


def has_default(port: Port) -> bool:
    return not port.required and not port.type.startswith("optional ")


def _onnx_type(text: str) -> str:
    """Respells `Port.type`."""
    for prefix, wrapper in _WRAPPERS.items():
        if text.startswith(prefix):
            return f"{wrapper}({_onnx_type(text.removeprefix(prefix))})"
    if types := map_types(text):
        return _elements.map_type(*types)
    return _elements.tensor_type(text.partition("[")[0])


def tensor_dtype(port: Port) -> np.dtype[Any] | None:
    """The element type of a tensor or of an optional tensor."""
    optional = re.match(r"optional (\w+)\[", port.type)
    return dtype_named(optional[1]) if optional else port.dtype


def model_metadata(exe: Executable, graph_description: str) -> ModelMetadata:
    custom = exe.metadata
    fields: dict[str, Any] = {name: custom.pop(f"onnx.{name}", "") for name in _MODEL_FIELDS}
    fields["version"] = int(fields["version"] or 0)
    return ModelMetadata(**fields, graph_description=graph_description, custom_metadata_map=custom)
