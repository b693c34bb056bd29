"""What an ONNX file declares, read without its nodes and weights and without the onnx package."""

from dataclasses import dataclass, field
from pathlib import Path

from supple import _core

Shape = list[int | str | None]


@dataclass
class ExternalTensor:
    element_type: int
    shape: list[int]
    place: dict[str, str]
    """Its "location", and perhaps "offset" and "length"."""


@dataclass
class Outline:
    inputs: dict[str, Shape | None] = field(default_factory=dict)
    """The shape is None unless it is a tensor with a declared rank."""
    outputs: dict[str, Shape | None] = field(default_factory=dict)
    denotations: dict[str, str] = field(default_factory=dict)
    """Of the inputs' axes, by "INPUT:AXIS"."""
    description: str = ""
    external: dict[str, ExternalTensor] = field(default_factory=dict)
    """The main graph's initializers whose data is in another file."""


def outline(model: Path | bytes) -> Outline:
    """Stops quietly at damage, which is the compiler's to report."""
    try:
        _, inputs, outputs, external, description = _core.outline(model)
    except _core.Error:
        return Outline()
    return Outline(
        inputs={name: _shape(dims) for name, dims in inputs.items()},
        outputs={name: _shape(dims) for name, dims in outputs.items()},
        denotations={
            f"{name}:{axis}": denotation
            for name, dims in inputs.items()
            for axis, (_, _, denotation) in enumerate(dims or ())
            if denotation
        },
        description=description.decode(errors="replace"),
        external={name: ExternalTensor(*fields) for name, fields in external.items()},
    )


def _shape(dims: list[tuple[int, str, str]] | None) -> Shape | None:
    if dims is None:
        return None
    return [size if size >= 0 else name or None for size, name, _ in dims]
