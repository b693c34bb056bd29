"""A model's folder, as in the zoo: model.onnx, and bench-SIZE.npz for each size of input."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import torch

Inputs = dict[str, Any]
SIZES = ("small", "medium", "large")
ORIGINAL = "float32.onnx"
"""Beside a quantized model: the model that it was made from."""


def write_inputs(folder: Path, input_sets: Iterable[Inputs]) -> Path:
    """Returns the path at which the model belongs."""
    print(f"exporting {folder.name}", flush=True)
    folder.mkdir(parents=True, exist_ok=True)
    for size, inputs in zip(SIZES, input_sets, strict=True):
        np.savez(folder / f"bench-{size}.npz", **inputs)
    return folder / "model.onnx"


def read_inputs(folder: Path) -> list[Inputs]:
    return [dict(np.load(folder / f"bench-{size}.npz")) for size in SIZES]


def export(folder: Path, model: Any, input_sets: list[Inputs], axes: dict[int, str]) -> None:
    """Traces a PyTorch module on the medium inputs. `axes` are dynamic in every input."""
    example = input_sets[1]
    torch.onnx.export(
        model.eval(),
        tuple(map(torch.from_numpy, example.values())),
        write_inputs(folder, input_sets),
        input_names=list(example),
        output_names=["y"],
        dynamic_axes=dict.fromkeys(example, axes),
        opset_version=17,
        dynamo=False,
    )
