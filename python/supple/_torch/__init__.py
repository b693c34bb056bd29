"""Models from PyTorch, by way of its own ONNX exporter. This file alone does not import torch."""

import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Protocol

from supple._core import Error

Bounds = Mapping[str, tuple[int | None, int | None]]


class ExportedProgram(Protocol):
    """Stands for `torch.export.ExportedProgram` in annotations."""

    @property
    def range_constraints(self) -> Any: ...


def is_from_torch(model: object) -> bool:
    """Whether it is an exported program, or a module that the user has yet to export."""
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(model, torch.export.ExportedProgram | torch.nn.Module)


@contextmanager
def as_onnx(program: object, bounds: Bounds | None = None) -> Iterator[tuple[bytes | Path, Bounds]]:
    """Gives the program as an ONNX model, and the bounds of its dims, narrowed by `bounds`.

    A model that is too large for bytes is a temporary file, which lasts until the block ends.
    """
    require_exporter()
    from supple._torch import conditions, dims, exporter, names

    exporter.check_program(program)
    with conditions.of(program) as required:
        model, _ = exporter.convert(program)
    names.name_ports(model, program)
    conditions.enforce(model, required)
    narrowed = dims.bounds_of(model, program, bounds)
    with exporter.saved(model) as saved:
        yield saved, narrowed


def require_exporter() -> None:
    if find_spec("onnxscript") is None:
        raise Error("PyTorch's ONNX exporter needs onnxscript: pip install 'supple[torch]'")
