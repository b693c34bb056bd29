"""Exports one of Dynamo's graphs to ONNX, with its weights as inputs until they are frozen."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
import torch
from torch.export import Dim
from torch.fx.experimental.symbolic_shapes import SYMPY_INTERP

from supple._core import Error
from supple._torch import exporter, names
from supple._torch.graph import Graph, Input
from supple._torch.tensors import to_array


class Trace:
    """The ONNX model of a graph, for some values of its floats and nearly always for all sizes.

    Attributes:
        inputs: Those of the model.
        changed: Those that the graph changes in place. Their new values follow its results.
    """

    def __init__(self, graph: Graph, arguments: Sequence[Any], fixed: Mapping[Input, str]) -> None:
        """`fixed` has the floats that become constants, as `float.hex` spells them."""
        self.fixed = fixed
        sizes = {symbol for input in graph.tensors for symbol in input.symbols if symbol}
        integers = [input for input in graph.integers if input.symbols[0] not in sizes]
        self.inputs = [*graph.tensors, *integers, *(f for f in graph.floats if f not in fixed)]
        self.changed: list[Input] = []
        function = _Function(graph, self.inputs, fixed, len(arguments), self.changed)
        # Without these two, nothing counts the changes of a tensor.
        with exporter.exporting(), torch.inference_mode(False), torch.no_grad():
            examples = tuple(_example(input, arguments[input.position]) for input in self.inputs)
            shapes = tuple(map(_dynamic_shape, self.inputs, examples))
            program = torch.export.export(function, (examples,), dynamic_shapes=(shapes,))
            self._model, changed = exporter.convert(program, may_change_inputs=True)
        by_name = dict(zip(program.graph_signature.user_inputs, self.inputs, strict=True))
        if unseen := [by_name[name].name for name in changed if by_name[name] not in self.changed]:
            raise Error(f"the model changes {unseen[0]!r} in a way that Supple cannot follow")
        self._guards = _guards(program, self.inputs)
        for value in self._model.graph.inputs:
            value.name = by_name[value.name].name
        count = len(self._model.graph.outputs)
        names.name_outputs(self._model, [f"output_{index}" for index in range(count)])

    def holds_for(self, arguments: Sequence[Any]) -> bool:
        """Tracing again may assume more of the sizes than Dynamo, which checks only its own."""
        return bool(eval(self._guards, SYMPY_INTERP, {"arguments": arguments}))

    def model_with(self, frozen: Sequence[Input], arguments: Sequence[Any]) -> ir.Model:
        """A copy in which those inputs are constants."""
        model = self._model.clone()
        values = {value.name: value for value in model.graph.inputs}
        for input in frozen:
            value = values[input.name]
            model.graph.inputs.remove(value)
            value.const_value = _constant(input, arguments[input.position])
            model.graph.register_initializer(value)
        return model


def array_for(input: Input, argument: Any) -> Any:
    if not isinstance(argument, torch.Tensor):
        return np.array(argument, np.int64)
    return to_array(argument).transpose(input.order)


def in_user_order(tensor: Any, order: tuple[int, ...]) -> Any:
    axes = sorted(range(len(order)), key=order.__getitem__)
    return tensor if axes == sorted(axes) else tensor.permute(axes)


def _in_memory_order(tensor: Any, order: tuple[int, ...] | None) -> Any:
    return tensor if order is None or list(order) == sorted(order) else tensor.permute(order)


class _Function(torch.nn.Module):  # type: ignore[misc]
    """Calls the graph as the ONNX model will be called, and notes the inputs that it changes."""

    def __init__(
        self,
        graph: Graph,
        inputs: list[Input],
        fixed: Mapping[Input, str],
        count: int,
        changed: list[Input],
    ) -> None:
        super().__init__()
        self.body = graph.module

        def call(values: Sequence[Any]) -> tuple[Any, ...]:
            given = dict(zip(inputs, values, strict=True))
            arguments: list[Any] = [None] * count
            sizes: dict[str, Any] = {}
            for input, value in given.items():
                arguments[input.position] = in_user_order(value, input.order)
            for input in graph.tensors:
                for symbol, size in zip(input.symbols, given[input].shape, strict=True):
                    if symbol is not None:
                        torch._check(sizes.setdefault(symbol, size) == size)
            for input in graph.integers:
                if input not in given:
                    arguments[input.position] = sizes[input.symbols[0] or ""]
            for input, text in fixed.items():
                arguments[input.position] = np.float64(float.fromhex(text))
            versions = {input: given[input]._version for input in graph.tensors}
            results = self.body(*arguments)
            changed[:] = [input for input, old in versions.items() if given[input]._version != old]
            orders = [result.order for result in graph.results]
            return (*map(_in_memory_order, results, orders), *map(given.get, changed))

        self.forward = call


def _example(input: Input, argument: Any) -> Any:
    """Dense, and without values, so that its memory is never touched."""
    if not isinstance(argument, torch.Tensor):
        return argument
    return torch.empty([argument.size(axis) for axis in input.order], dtype=argument.dtype)


def _dynamic_shape(input: Input, example: Any) -> Any:
    if not isinstance(example, torch.Tensor):
        return Dim.AUTO
    return {axis: Dim.AUTO for axis, symbol in enumerate(input.symbols) if symbol}


def _guards(program: Any, inputs: list[Input]) -> Any:
    """Code that says whether the program holds for `arguments`."""
    specs = program.graph_signature.input_specs
    values = {node.name: node.meta["val"] for node in program.graph.find_nodes(op="placeholder")}
    examples = [values[spec.arg.name] for spec in specs if spec.kind.name == "USER_INPUT"]
    sizes = {}
    for input, example in zip(inputs, examples, strict=True):
        argument = f"arguments[{input.position}]"
        if not isinstance(example, torch.Tensor):
            sizes[argument] = example
            continue
        for axis, symbol, size in zip(input.order, input.symbols, example.shape, strict=True):
            if symbol is not None:
                sizes[f"{argument}.size({axis})"] = size
    conditions = [f"{source} == {size}" for source, size in sizes.items() if isinstance(size, int)]
    symbolic = {source: size for source, size in sizes.items() if not isinstance(size, int)}
    if symbolic:
        environment = next(iter(symbolic.values())).node.shape_env
        code = environment.produce_guards_expression(list(symbolic.values()), ignore_static=False)
        for index, source in enumerate(symbolic):
            code = code and code.replace(f"L['t{index}']", source)
        conditions.append(code or "True")
    return compile(" and ".join(conditions) or "True", "<guards>", "eval")


def _constant(input: Input, weight: Any) -> ir.TensorProtocol:
    """Read from a clone, since handing out the weight's own memory counts as a write."""

    def read() -> ir.Tensor:
        return ir.Tensor(array_for(input, weight.detach().clone()), name=input.name)

    dtype = ir.Tensor(to_array(torch.empty(0, dtype=weight.dtype))).dtype
    shape = ir.Shape([weight.size(axis) for axis in input.order])
    return ir.LazyTensor(read, dtype, shape, name=input.name)
