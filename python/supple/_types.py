"""Element types and maps, as `Port.type` spells them."""

import re
from typing import Any

import numpy as np

STRING = np.dtype(object)

_MAP = re.compile(r"map from (\w+) to (\w+)")


def dtype_named(name: str) -> np.dtype[Any]:
    if name == "string":
        return STRING
    if name not in np.sctypeDict:
        # It teaches NumPy the narrow types, and takes longer to import than most models to load.
        import ml_dtypes  # noqa: F401
    return np.dtype(name)


def holds_strings(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "OSTU"


def name_of(dtype: np.dtype[Any]) -> str:
    return "string" if holds_strings(dtype) else dtype.name


def described(array: np.ndarray) -> str:
    """Such as "float32[2, 3]"."""
    return f"{name_of(array.dtype)}{list(array.shape)}"


def map_types(port_type: str) -> tuple[np.dtype[Any], np.dtype[Any]] | None:
    """Those of the keys and of the values. None unless it is a map."""
    found = _MAP.fullmatch(port_type)
    return (dtype_named(found[1]), dtype_named(found[2])) if found else None
