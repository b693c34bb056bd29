"""A model's inputs and outputs as the protocol's tensors."""

import math
import struct
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from supple import _json_values
from supple._executable import Executable, Port
from supple._flat import KEYS, VALUES, flatten, to_map
from supple._serving.limits import Refusal
from supple._text import listed
from supple._types import STRING, map_types, name_of

DATATYPES = {
    "bool": "BOOL",
    **{
        f"{kind}{bits}": f"{kind.upper()}{bits}"
        for kind in ("uint", "int")
        for bits in (8, 16, 32, 64)
    },
    **{f"float{bits}": f"FP{bits}" for bits in (16, 32, 64)},
    "string": "BYTES",
    "bfloat16": "BF16",
}
"""The protocol's name for each element type that it has, in the order of their numbers."""

_LENGTH = struct.Struct("<I")
_MOST_AXES = 32


@dataclass(frozen=True)
class Tensor:
    """As metadata describes it. A size that varies is -1."""

    name: str
    dtype: np.dtype[Any]
    datatype: str
    shape: tuple[int, ...]
    required: bool


class Interface:
    """The protocol has only tensors, so a map is two: NAME.keys and NAME.values."""

    def __init__(self, exe: Executable) -> None:
        self.inputs = {each.name: each for port in exe.inputs for each in _tensors("input", port)}
        self.outputs = {
            each.name: each for port in exe.outputs for each in _tensors("output", port)
        }
        self._map_inputs = [port.name for port in exe.inputs if map_types(port.type)]
        self._has_map_outputs = any(port.dtype is None for port in exe.outputs)

    def to_array(self, name: str, datatype: object, shape: object, content: Any) -> np.ndarray:
        """`content` is a list of the elements, flat or nested, or else their bytes."""
        tensor = self.inputs.get(name)
        if tensor is None:
            raise Refusal(f"unknown input {name!r}: the model takes {_names(self.inputs)}")
        try:
            if datatype != tensor.datatype:
                raise ValueError(f"expected the datatype {tensor.datatype}, got {datatype!r}")
            sizes = _checked(shape)
            count = math.prod(sizes)
            if isinstance(content, list):
                elements = _json_values.to_tensor(content, tensor.dtype)
            else:
                elements = _from_bytes(content, tensor.dtype, count)
            if elements.size != count:
                raise ValueError(
                    f"the shape {sizes} has {count} elements, but {elements.size} came"
                )
            if elements.ndim > 1 and elements.shape != tuple(sizes):
                raise ValueError(f"the shape is {sizes}, but the data has {[*elements.shape]}")
            return elements.reshape(sizes)
        except (ValueError, OverflowError) as error:
            raise Refusal(f"input '{name}': {error}") from None

    def to_inputs(self, arrays: Sequence[tuple[str, np.ndarray]]) -> dict[str, Any]:
        inputs: dict[str, Any] = {}
        for name, array in arrays:
            if inputs.setdefault(name, array) is not array:
                raise Refusal(f"input '{name}' is given twice")
        for name in self._map_inputs:
            if missing := {name + KEYS, name + VALUES} - inputs.keys():
                raise Refusal(f"input '{min(missing)}' is missing")
            inputs[name] = to_map(name, inputs.pop(name + KEYS), inputs.pop(name + VALUES))
        return inputs

    def wanted(self, names: Collection[str]) -> Collection[Tensor]:
        """The outputs of these names, or all if there are none."""
        if not names:
            return self.outputs.values()
        for name in names:
            if name not in self.outputs:
                raise Refusal(f"unknown output {name!r}: the model has {_names(self.outputs)}")
        return [self.outputs[name] for name in dict.fromkeys(names)]

    def from_outputs(
        self, outputs: Mapping[str, Any], wanted: Collection[Tensor]
    ) -> Iterator[tuple[Tensor, np.ndarray]]:
        arrays = dict(flatten(outputs)) if self._has_map_outputs else outputs
        for tensor in wanted:
            # Maps for no rows have no keys either.
            array = (
                arrays[tensor.name] if tensor.name in arrays else np.empty([0] * len(tensor.shape))
            )
            yield tensor, array.astype(tensor.dtype, copy=False)


def to_bytes(array: np.ndarray) -> bytes:
    """Little-endian and row by row. A string follows its length."""
    if array.dtype != STRING:
        return array.tobytes()
    strings = (each.encode(errors="surrogateescape") for each in array.flat)
    return b"".join(_LENGTH.pack(len(each)) + each for each in strings)


def _from_bytes(content: bytes | memoryview, dtype: np.dtype[Any], count: int) -> np.ndarray:
    if dtype == STRING:
        return _strings_from_bytes(bytes(content))
    if len(content) != count * dtype.itemsize:
        raise ValueError(f"its shape takes {count * dtype.itemsize} bytes, but {len(content)} came")
    # Kernels count on a bool being 0 or 1.
    return (
        np.frombuffer(content, np.uint8) != 0
        if dtype.kind == "b"
        else np.frombuffer(content, dtype)
    )


def _strings_from_bytes(content: bytes) -> np.ndarray:
    strings, end = [], 0
    while end + _LENGTH.size <= len(content):
        start = end + _LENGTH.size
        end = start + _LENGTH.unpack_from(content, end)[0]
        strings.append(content[start:end])
    if end != len(content):
        raise ValueError("its bytes end within a string, or within the 4 bytes of a length")
    return np.array(strings, STRING)


def _checked(shape: Any) -> list[int]:
    is_list = isinstance(shape, list) and len(shape) <= _MOST_AXES
    if is_list and {*map(type, shape)} <= {int} and min(shape, default=0) >= 0:
        return [*shape]
    raise ValueError(f"its shape must be a list of at most {_MOST_AXES} sizes, none negative")


def _names(tensors: Mapping[str, Tensor]) -> str:
    return listed([f"'{name}'" for name in tensors], 12) or "none"


def _tensors(kind: str, port: Port) -> list[Tensor]:
    parts: list[tuple[str, np.dtype[Any], tuple[int, ...]]] = []
    map_type = port.type.removeprefix("sequence of ") if kind == "output" else port.type
    if port.dtype is not None:
        sizes = (None,) if port.shape is None else port.shape
        parts = [("", port.dtype, tuple(n if isinstance(n, int) else -1 for n in sizes))]
    elif types := map_types(map_type):
        rank = 1 if map_type == port.type else 2
        parts = [(KEYS, types[0], (-1,)), (VALUES, types[1], (-1,) * rank)]
    if parts and all(name_of(dtype) in DATATYPES for _, dtype, _ in parts):
        return [
            Tensor(port.name + suffix, dtype, DATATYPES[name_of(dtype)], shape, port.required)
            for suffix, dtype, shape in parts
        ]
    if not port.required:
        return []
    raise Refusal(f"{kind} '{port.name}' is {port.type}, which the protocol has no form for")
