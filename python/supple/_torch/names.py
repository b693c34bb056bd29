"""Gives an exported program's outputs and dims the names that its author knows them by."""

import re
from typing import Any

import onnx_ir as ir
from onnx_ir.passes.common import NameFixPass

from supple._torch import dims


def name_ports(model: ir.Model, program: Any) -> None:
    _name_dims(model, dims.symbol_names(program))
    name_outputs(model, _output_names(program))


def name_outputs(model: ir.Model, names: list[str]) -> None:
    """Each gets a value of its own, since it may also be an input, a weight or another output."""
    graph = model.graph
    taken = {value.name for value in graph.inputs}
    for index, (value, name) in enumerate(zip(list(graph.outputs), names, strict=True)):
        while name in taken:
            name += "_output"
        taken.add(name)
        output = ir.Value(name=name, type=value.type, shape=value.shape)
        graph.append(ir.node("Identity", [value], outputs=[output]))
        graph.outputs[index] = output
    NameFixPass()(model)


def _output_names(program: Any) -> list[str]:
    """The keys and fields that the model returns, or else "output", "output_0" and so on."""
    outputs = program.graph_signature.user_outputs
    paths = _paths(program.call_spec.out_spec)
    return [
        "_".join(map(str, path if path and isinstance(path[0], str) else ("output", *path)))
        for path, output in zip(paths, outputs, strict=True)
        if output is not None
    ]


def _paths(spec: Any) -> list[tuple[str | int, ...]]:
    if spec.is_leaf():
        return [()]
    keys = getattr(spec.context, "_fields", spec.context)
    children = spec.children()
    if isinstance(keys, list) and keys and isinstance(keys[0], list):
        keys = keys[0]  # A dataclass lists its fields, and then those that are None.
    is_named = isinstance(keys, list | tuple) and all(isinstance(key, str) for key in keys)
    if not is_named or len(keys) != len(children):
        keys = range(len(children))
    return [(key, *rest) for key, each in zip(keys, children, strict=True) for rest in _paths(each)]


def _name_dims(model: ir.Model, names: dict[str, str]) -> None:
    def renamed(size: int | ir.SymbolicDim) -> int | str | None:
        if isinstance(size, int):
            return size
        return size.value and re.sub(r"\w+", lambda word: names.get(word[0], word[0]), size.value)

    results = [value for node in model.graph.all_nodes() for value in node.outputs]
    for value in (*model.graph.inputs, *results):
        if value.shape is not None:
            value.shape = ir.Shape([renamed(size) for size in value.shape])
