"""Shows a failing case to the person who must fix it."""

import re
from pathlib import Path

import numpy as np
import onnx

from .export import export_case
from .graph import Case
from .judge import Failure

_MOST_SHOWN = 12


def describe(case: Case, failure: Failure) -> str:
    """The model as ONNX text, without the numbers of long constants, and its inputs."""
    exported = export_case(case)
    long_list = rf"\{{(?:[^{{}},\n]+,){{{_MOST_SHOWN},}}[^{{}}\n]+\}}"
    text = re.sub(long_list, "{...}", onnx.printer.to_text(exported.model.graph))
    settings = ", ".join(f"{name}={value!r}" for name, value in vars(case.settings).items())
    lines = [failure.kind, failure.detail, settings, text]
    if failure.run is not None:
        lines += [f"{name} = {_show(x)}" for name, x in _feed(case, failure).items()]
    return "\n".join(filter(None, lines))


def save(case: Case, failure: Failure, folder: Path) -> None:
    """Writes what `supple run model.onnx inputs.npz` needs."""
    folder.mkdir(parents=True, exist_ok=True)
    onnx.save(export_case(case).model, folder / "model.onnx")
    np.savez(folder / "inputs.npz", **_feed(case, failure))


def _feed(case: Case, failure: Failure) -> dict:
    return export_case(case).feed(failure.run or 0, failure.wild and failure.wild.data)


def _show(tensor: np.ndarray) -> str:
    values = f" {tensor.tolist()}" if 0 < tensor.size <= _MOST_SHOWN else ""
    return f"{tensor.dtype}{list(tensor.shape)}{values}"
