"""The sizes that a user asks for."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

from supple._core import Error
from supple._report.sizes import input_dims
from supple._text import listed

MOST_ELEMENTS = 2**46

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Request:
    shapes: Mapping[str, Shape] = field(default_factory=dict)
    """By an input's name, in which * stands for anything."""
    dims: Mapping[str, int] = field(default_factory=dict)
    """By a dim's name, or as INPUT:AXIS."""

    def __post_init__(self) -> None:
        for size in chain(self.dims.values(), *self.shapes.values()):
            if size > MOST_ELEMENTS:
                raise Error(f"the size {size} is too large")


def shapes_by_input(report: Mapping[str, Any], request: Request) -> dict[str, Shape]:
    ports = {port["name"]: port for port in report["inputs"]}
    shapes = {}
    for pattern, shape in request.shapes.items():
        matcher = re.compile(".*".join(map(re.escape, pattern.split("*"))), re.DOTALL)
        names = [pattern] if pattern in ports else [*filter(matcher.fullmatch, ports)]
        if not names:
            known = listed([f"'{name}'" for name in ports], 8) or "none"
            raise Error(f"the model has no input '{pattern}'; it has {known}")
        for name in names:
            if name != pattern and name in request.shapes:
                continue
            declared = ports[name]["shape"]
            if declared is not None and (
                len(declared) != len(shape)
                or any(isinstance(a, int) and a != b for a, b in zip(declared, shape, strict=True))
            ):
                raise Error(f"input '{name}' is {ports[name]['type']}, and cannot be {list(shape)}")
            shapes[name] = shape
    return shapes


def sizes_by_dim(
    report: Mapping[str, Any], shapes: Mapping[str, Shape], dims: Mapping[str, int]
) -> tuple[dict[str, int], set[str]]:
    """The sizes that `shapes` and `dims` give the report's dims, and the `dims` that name none."""
    sizes = {}
    unknown = set(dims)
    for dim in input_dims(report):
        for axis in dim["axes"]:
            for key in (axis["name"], dim["name"], f"{axis['input']}:{axis['axis']}"):
                if key in dims:
                    sizes[dim["name"]] = dims[key]
                    unknown.discard(key)
        shaped = [shapes[a["input"]][a["axis"]] for a in dim["axes"] if a["input"] in shapes]
        if shaped:
            sizes[dim["name"]] = max(shaped)  # Any other is 1 and broadcasts, or a run refuses it.
    return sizes, unknown
