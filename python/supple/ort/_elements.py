"""Element types, as ONNX numbers them and as ONNX Runtime and NumPy name them."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from supple._types import dtype_named, holds_strings, name_of
from supple.ort._errors import RuntimeFault

# Types of less than a byte are missing: ONNX Runtime packs them, and NumPy does not.
_NAMES = {
    1: "float32",
    2: "uint8",
    3: "int8",
    4: "uint16",
    5: "int16",
    6: "int32",
    7: "int64",
    9: "bool",
    10: "float16",
    11: "float64",
    12: "uint32",
    13: "uint64",
    16: "bfloat16",
    17: "float8_e4m3fn",
    18: "float8_e4m3fnuz",
    19: "float8_e5m2",
    20: "float8_e5m2fnuz",
    24: "float8_e8m0fnu",
}
_STRING = 8
_NUMBERS = {name: number for number, name in _NAMES.items()}
_RESPELT = {
    "float32": "float",
    "float64": "double",
    "float4_e2m1fn": "float4e2m1",
    "float8_e8m0fnu": "float8e8m0",
}


def dtype_of(element_type: int | DTypeLike) -> np.dtype[Any]:
    """From ONNX's number for a type, or anything that NumPy takes for one."""
    if not isinstance(element_type, int):
        element_type = number_of(np.dtype(element_type))
    if element_type not in _NAMES:
        raise RuntimeFault(f"ONNX's element type {element_type} cannot be laid over plain memory")
    return dtype_named(_NAMES[element_type])


def number_of(dtype: np.dtype[Any]) -> int:
    if holds_strings(dtype):
        return _STRING
    if dtype.name not in _NUMBERS:
        raise RuntimeFault(f"the element type {dtype} cannot be laid over plain memory")
    return _NUMBERS[dtype.name]


def tensor_type(name: str) -> str:
    """Such as "tensor(float)" for "float32"."""
    return f"tensor({_RESPELT.get(name, name.replace('_', ''))})"


def map_type(keys: np.dtype[Any], values: np.dtype[Any]) -> str:
    return f"map({name_of(keys)},{tensor_type(name_of(values))})"
