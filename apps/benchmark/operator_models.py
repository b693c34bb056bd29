"""Describes a model of one operator or a short chain, with its inputs."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper, parser

Array = NDArray[Any]
Fill = Callable[[np.random.Generator, tuple[int, ...]], Array]


@dataclass
class Tensor:
    """In `shape`, "n:8 64" is a symbolic axis `n` that is run at 8, and a fixed one of 64."""

    shape: str
    fill: Fill
    is_input: bool = True
    is_initializer: bool = False

    def dims(self) -> list[str | int]:
        return [axis.split(":")[0] if ":" in axis else int(axis) for axis in self.shape.split()]

    def draw(self, rng: np.random.Generator) -> Array:
        sizes = tuple(int(axis.split(":")[-1]) for axis in self.shape.split())
        return np.asarray(self.fill(rng, sizes))


def real(shape: str, low: float = -1, high: float = 1, dtype: Any = np.float32) -> Tensor:
    return Tensor(shape, lambda r, s: (r.random(s, np.float32) * (high - low) + low).astype(dtype))


def whole(shape: str, high: int, low: int = 0, dtype: Any = np.int64) -> Tensor:
    return Tensor(shape, lambda r, s: r.integers(low, high, s, dtype))


def mask(shape: str, share: float = 0.5) -> Tensor:
    return Tensor(shape, lambda r, s: r.random(s, np.float32) < share)


def boxes(shape: str) -> Tensor:
    def fill(rng: np.random.Generator, sizes: tuple[int, ...]) -> Array:
        corner = rng.uniform(0, 600, (*sizes[:-1], 2))
        return np.concatenate([corner, corner + rng.uniform(10, 150, corner.shape)], -1, dtype="f")

    return Tensor(shape, fill)


def fixed(tensor: Tensor) -> Tensor:
    return Tensor(tensor.shape, tensor.fill, is_input=False, is_initializer=True)


def weight(shape: str, dtype: Any = np.float32) -> Tensor:
    return fixed(real(shape, -0.1, 0.1, dtype))


def overridable(shape: str) -> Tensor:
    """A weight that is listed as an input too, as by `keep_initializers_as_inputs`."""
    return Tensor(shape, weight(shape).fill, is_initializer=True)


def const(values: object, dtype: Any = np.int64) -> Tensor:
    array = np.array(values, dtype)
    return fixed(Tensor(" ".join(map(str, array.shape)), lambda r, s: array))


def floats(values: object) -> Tensor:
    return const(values, np.float32)


@dataclass
class Case:
    name: str
    nodes: str
    """In ONNX's text form. The values whose names start with `y` are the outputs."""
    tensors: dict[str, Tensor]
    tolerance: float
    opset: int

    def build(self) -> tuple[bytes, dict[str, Array]]:
        rng = np.random.default_rng(0)
        graph = parser.parse_graph(f"case () => () {{ {self.nodes} }}")
        feed = {}
        for name, tensor in self.tensors.items():
            array = tensor.draw(rng)
            if tensor.is_input:
                kind = helper.np_dtype_to_tensor_dtype(array.dtype)
                graph.input.append(helper.make_tensor_value_info(name, kind, tensor.dims()))
            if tensor.is_initializer:
                graph.initializer.append(numpy_helper.from_array(array, name))
            else:
                feed[name] = array
        names = [name for node in graph.node for name in node.output if name.startswith("y")]
        graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
        opsets = [helper.make_opsetid("", self.opset), helper.make_opsetid("com.microsoft", 1)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=10)
        return model.SerializeToString(), feed
