"""Values of any form as named arrays, to be saved, shown or compared."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from supple._core import Error
from supple._data import Data
from supple._types import STRING

KEYS = ".keys"
VALUES = ".values"


def flatten(outputs: Mapping[str, Any]) -> Iterator[tuple[str, np.ndarray]]:
    """Each tensor among the outputs. One that is part of another is named as "OUTPUT.POSITION".

    A map is "OUTPUT.keys" and "OUTPUT.values". So are ZipMap's maps, with a row of values for each.
    """
    pending = list(outputs.items())[::-1]
    while pending:
        name, value = pending.pop()
        if isinstance(value, np.ndarray):
            yield name, value
        elif isinstance(value, dict):
            yield name + KEYS, _vector([*value])
            yield name + VALUES, _vector([*value.values()])
        elif _share_their_keys(value):
            yield name + KEYS, _vector([*value[0]])
            yield name + VALUES, np.array([[*row.values()] for row in value], np.float32)
        elif value is not None:
            parts = value.fields if isinstance(value, Data) else value
            pending += [(f"{name}.{position}", part) for position, part in enumerate(parts)][::-1]


def to_map(name: str, keys: np.ndarray, values: np.ndarray) -> dict[Any, Any]:
    if keys.ndim != 1 or keys.shape != values.shape:
        raise Error(f"'{name}{KEYS}' and '{name}{VALUES}' must be vectors of one length")
    return dict(zip(keys.tolist(), values.tolist(), strict=True))


def _vector(items: list[Any]) -> np.ndarray:
    return np.array(items, STRING if items and isinstance(items[0], str) else None)


def _share_their_keys(value: Any) -> bool:
    if not (isinstance(value, list) and value and isinstance(value[0], dict)):
        return False
    keys = [*value[0]]
    return all([*row] == keys for row in value)
