"""Makes a model's inputs from formats that do not keep element types, such as JSON."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

import supple


def to_input(port: supple.Port, value: Any) -> NDArray[Any] | dict[Any, Any]:
    """Floats are rounded to the input's type. Other values must fit it exactly."""
    if port.type.startswith("map from "):
        return _to_map(port, value)
    return _to_strings(port, value) if port.dtype == object else _to_numbers(port, value)


def _to_map(port: supple.Port, value: Any) -> dict[Any, Any]:
    """JSON's keys are strings. The VM checks the values."""
    key = str if port.type.startswith("map from string") else int
    try:
        return {key(name): each for name, each in value.items()}
    except (AttributeError, ValueError):
        raise supple.Error(f"input '{port.name}': expected {port.type}, as an object") from None


def _to_strings(port: supple.Port, value: Any) -> NDArray[Any]:
    array = np.array(value, object)
    if not all(isinstance(each, str) for each in array.flat):
        raise supple.Error(f"input '{port.name}': expected {port.type}, as an array of strings")
    return array


def _to_numbers(port: supple.Port, value: Any) -> NDArray[Any]:
    try:
        given = np.asarray(value)
    except ValueError:
        raise supple.Error(f"input '{port.name}': its rows differ in length") from None
    if port.dtype is None or given.dtype.kind not in "biuf":
        raise supple.Error(f"input '{port.name}': expected {port.type}, as an array of numbers")
    with np.errstate(invalid="ignore", over="ignore"):
        array = given.astype(port.dtype, copy=False)
    if "float" in port.dtype.name:
        return array
    if (changed := given[array != given]).size:
        raise supple.Error(f"input '{port.name}': {changed[0]} is no {port.dtype}")
    # One float in a list makes floats of all its integers.
    if given.dtype.kind == "f" and np.any(np.abs(given) >= np.float64(2**53)):
        raise supple.Error(f"input '{port.name}': floats cannot hold integers that large")
    return array
