"""Looking into a model or an executable."""

import json
import os
import re
from typing import Any

from supple import _arguments, _torch
from supple._arguments import StrPath
from supple._compile import ModelProto, compile
from supple._core import Error
from supple._executable import Executable, Port, load
from supple._model_files import is_executable_file
from supple._report import Report

_KERNEL_CALL = re.compile(r"\bcall_(?:kernel|routine) ([^\s,]+).*?; site \d+(?:, (.*))?$", re.M)


def inspect(
    model: StrPath | bytes | ModelProto | _torch.ExportedProgram | Executable, **options: Any
) -> Report:
    """Says what is dynamic in a model and why, which sizes it takes, and what it compiles to.

    Args:
        model: Anything that `compile` takes, an `Executable`, or the path of a saved one. A model
            with unsupported operators is described as far as it does not depend on them.
        options: Those of `compile`, such as shape hints. An executable takes none.
    """
    title = "Model"
    operators = options.pop("custom_operators", ())
    if isinstance(model, os.PathLike) or (isinstance(model, str) and "def @" not in model):
        path = _arguments.path("model", model)
        title = path.name
        if is_executable_file(path):
            model = load(path)
    if not isinstance(model, Executable):
        model = compile(model, custom_operators=operators, **{"skip_unsupported": True, **options})
    elif options:
        raise Error(f"the option {next(iter(options))} needs the model, not an executable")
    stored = model._core.report()
    data = json.loads(stored) if stored else _outline(model)
    return Report(data | {"levels": model.levels, "level": model.level}, title)


def _outline(exe: Executable) -> dict[str, Any]:
    """A report from the signature and the bytecode, for an executable that holds none."""

    def port(each: Port) -> dict[str, Any]:
        shape = each.shape and [size if isinstance(size, int) else None for size in each.shape]
        return {"name": each.name, "type": each.type, "shape": shape}

    step = {"kind": "kernel", "reads": [], "depth": 0, "type": "", "device": "cpu"}
    graph = [
        step | {"name": name, "operators": [name], "nodes": [node] if node else []}
        for name, node in _KERNEL_CALL.findall(exe.disassemble())
    ]
    return {
        "format": 0,
        "inputs": [port(each) for each in exe.inputs],
        "outputs": [port(each) for each in exe.outputs],
        "graph": graph,
        "memory": None,
        "abbreviations": {},
        **{field: [] for field in ("dims", "constraints", "waits", "preferred", "unsupported")},
    }
