"""Inputs and outputs as JSON, which has maps and any text, but no element types."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from supple._core import Error
from supple._data import Data
from supple._executable import Port
from supple._types import holds_strings, map_types, name_of


def to_input(port: Port, value: Any) -> Any:
    """A tensor from nested lists, or a map from an object."""
    try:
        if (types := map_types(port.type)) and isinstance(value, dict):
            keys = [*value] if holds_strings(types[0]) else [*map(_integer, value)]
            return dict(zip(keys, to_tensor([*value.values()], types[1]).tolist(), strict=True))
        if port.dtype is not None and not isinstance(value, dict):
            return to_tensor(value, port.dtype)
        raise ValueError("a map is an object, and a tensor is nested lists")
    except (ValueError, OverflowError) as error:
        raise Error(f"input '{port.name}' is {port.type}: {error}") from None


def to_text(outputs: Mapping[str, Any]) -> str:
    def plain(value: np.ndarray | Data) -> Any:
        return value.fields if isinstance(value, Data) else value.tolist()

    return json.dumps(outputs, default=plain) + "\n"


def _integer(key: str) -> int:
    try:
        return int(key)
    except ValueError:
        raise ValueError(f"the key {json.dumps(key)} is no integer") from None


def to_tensor(value: Any, dtype: np.dtype[Any]) -> np.ndarray:
    """Floats are rounded to the type. Other values must fit it exactly."""
    objects = np.array(value, object)
    is_float = "float" in dtype.name
    allowed = (str, bytes) if holds_strings(dtype) else (int, float) if is_float else (int,)
    elements = objects.ravel().tolist()
    if not all(issubclass(kind, allowed) for kind in {*map(type, elements)}):
        wrong = next(each for each in elements if not isinstance(each, allowed))
        if isinstance(wrong, list):
            raise ValueError("its rows differ in length")
        raise ValueError(f"{json.dumps(wrong, default=str)} is no {name_of(dtype)}")
    if holds_strings(dtype):
        # JSON can spell half of a surrogate pair, which is no text.
        "".join(each for each in elements if isinstance(each, str)).encode(errors="surrogateescape")
    with np.errstate(over="ignore"):
        array = objects.astype(np.float64 if is_float else dtype).astype(dtype)
    if not is_float and (changed := objects[array.astype(object) != objects]).size:
        raise ValueError(f"{changed[0]} is no {dtype}")
    return array
