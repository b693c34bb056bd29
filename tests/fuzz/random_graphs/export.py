"""Writes the part of a graph that some outputs need as an ONNX model."""

from collections.abc import Callable
from dataclasses import dataclass

import onnx
from onnx import helper, numpy_helper

from .graph import Body, Case, Dim, Node, Scope, Value, is_static


@dataclass(frozen=True)
class Export:
    model: onnx.ModelProto
    inputs: list[Value]
    computed: list[Value]
    """What the nodes give and something uses, in subgraphs too."""

    def feed(self, run: int, wild: dict | None = None) -> dict:
        return {value.name: (wild or {}).get(value, value.samples[run]) for value in self.inputs}


def export(outputs: list[Value], is_cut: Callable[[Value], bool]) -> Export:
    """A node whose subgraph is not part of the model moves to the nearest graph that is."""
    writer = _Writer(is_cut)
    graph = writer.graph(Body((), [], outputs))
    graph.input.extend(writer.declare(value) for value in writer.inputs)
    graph.initializer.extend(writer.constants)
    opsets = [helper.make_opsetid("", writer.opset), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=10)
    return Export(model, writer.inputs, writer.computed)


def export_case(case: Case) -> Export:
    return export(case.outputs, case.cuts.__contains__)


def _info(value: Value, shape) -> onnx.ValueInfoProto:
    make = (
        helper.make_tensor_sequence_value_info
        if value.is_sequence
        else helper.make_tensor_value_info
    )
    return make(value.name, helper.np_dtype_to_tensor_dtype(value.dtype), shape)


class _Writer:
    def __init__(self, is_cut):
        self.inputs: list[Value] = []
        self.computed: list[Value] = []
        self.constants: list[onnx.TensorProto] = []
        self.opset = 21
        self._is_cut = is_cut
        self._seen: set[Value | Node] = set()
        self._open: dict[Scope, list[onnx.NodeProto]] = {}
        self._dim_names: dict[Dim, str] = {}

    def graph(self, body: Body) -> onnx.GraphProto:
        self._seen.update(body.parameters)
        self._open[body.scope] = []
        results = [self._result(value, body.scope) for value in body.results]
        parameters = [_info(p, [None] * p.rank if p.has_shape else None) for p in body.parameters]
        name = f"body{body.scope[-1]}" if body.scope else "random"
        return helper.make_graph(self._open.pop(body.scope), name, parameters, results)

    def declare(self, value: Value) -> onnx.ValueInfoProto:
        if not value.has_shape:
            return _info(value, None)
        return _info(value, [self._dim(dim) for dim in value.shape])

    def _dim(self, dim: Dim) -> int | str:
        if is_static(dim):
            return dim[0]
        return self._dim_names.setdefault(dim, f"d{len(self._dim_names)}")

    def _result(self, value: Value, scope: Scope) -> onnx.ValueInfoProto:
        """ONNX Runtime wants each result of a subgraph to come from a node in that subgraph."""
        self._visit(value)
        info = _info(value, None)
        if scope and not any(value.name in node.output for node in self._open[scope]):
            info.name = f"{value.name}_{scope[-1]}_{len(self._open[scope])}"
            self._open[scope].append(helper.make_node("Identity", [value.name], [info.name]))
        return info

    def _visit(self, value: Value) -> None:
        if value in self._seen:
            return
        self._seen.add(value)
        if value.is_constant:
            self.constants.append(numpy_helper.from_array(value.samples[0], value.name))
        elif value.node is None or self._is_cut(value):
            self.inputs.append(value)
        else:
            self._write(value.node)
            self.computed.append(value)

    def _write(self, node: Node) -> None:
        if node in self._seen:
            return
        self._seen.add(node)
        for value in filter(None, node.inputs):
            self._visit(value)
        attributes = {
            name: self.graph(value) if isinstance(value, Body) else value
            for name, value in node.attributes.items()
        }
        inputs = [value.name if value else "" for value in node.inputs]
        scope = node.scope
        while scope not in self._open:
            scope = scope[:-1]
        domain, _, op = node.op.rpartition(".")
        written = helper.make_node(op, inputs, node.output_names, domain=domain, **attributes)
        self._open[scope].append(written)
        self.opset = node.opset
