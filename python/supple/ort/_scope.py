"""Narrows options that are meant for many models to the names that one model has."""

from collections.abc import Mapping
from typing import Any

from supple.ort._outline import Outline

_POSITIONS_RANK = 3


def applicable(options: Mapping[str, Any], model: Outline) -> dict[str, Any]:
    """The keywords of `supple.compile`, less the dims, axes and outputs of other models."""
    kept = dict(options)
    if "dynamic" in options:
        kept["dynamic"] = _among(options["dynamic"], set(_axes(model)))
    dynamic = kept.get("dynamic", {})
    free = free_dims(model) | {*dynamic, *dynamic.values()}
    for name in options.keys() & {"dims", "bounds"}:
        kept[name] = _among(options[name], free)
    if "preferred" in options:
        kept["preferred"] = [
            each for sizes in options["preferred"] if (each := _among(sizes, free))
        ]
    if "last_position" in options:
        kept["last_position"] = [
            name for name in options["last_position"] if _may_have_positions(model, name)
        ]
    return kept


def free_dims(model: Outline) -> set[str]:
    """The inputs' dynamic dims, each as "INPUT:AXIS" and by its name."""
    free = {axis: size for axis, size in _axes(model).items() if not isinstance(size, int)}
    return {*free, *filter(None, free.values())}


def _axes(model: Outline) -> dict[str, int | str | None]:
    return {
        f"{name}:{axis}": size
        for name, shape in model.inputs.items()
        for axis, size in enumerate(shape or ())
    }


def _among(given: Mapping[str, Any], names: set[str]) -> dict[str, Any]:
    return {name: value for name, value in given.items() if name in names}


def _may_have_positions(model: Outline, output: str) -> bool:
    """A classifier's output of [batch, classes] often has the name of a language model's."""
    shape = model.outputs.get(output, [])
    return shape is None or len(shape) >= _POSITIONS_RANK
